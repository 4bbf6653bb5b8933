"""Scores a plan's units, in this process or on Ray Data."""
