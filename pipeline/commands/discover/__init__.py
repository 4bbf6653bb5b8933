"""This package holds `tars discover`, which sorts a corpus into groups and writes them as a catalog."""
