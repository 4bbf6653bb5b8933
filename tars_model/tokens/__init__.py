"""Turns strings into padded batches of token ids, in NumPy."""
