"""The output folder of a scoring run."""
