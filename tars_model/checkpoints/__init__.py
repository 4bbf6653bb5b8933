"""Finds model folders and tells what they hold, without importing torch."""
