"""Thresholds fitted to labelled rows."""
