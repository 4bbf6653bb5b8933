"""Parquet input: finding it, checking it, and reading it in work units."""
