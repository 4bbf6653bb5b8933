"""`tars score` tags a corpus into an output folder."""
