"""Corpora and labelled rows: listing them, describing them, and reading any range of rows as Arrow."""
