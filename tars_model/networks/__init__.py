"""These torch modules take the tensors of a `Batch`, and give a logit or a unit vector for each row.

Suffixes name a tensor's axes: B rows, L tokens, Q tokens that attend, H heads, D hidden size, E head size.
"""
