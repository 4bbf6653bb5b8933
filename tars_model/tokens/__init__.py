"""From strings to padded batches of token ids, in NumPy."""
