"""`tars score`."""
