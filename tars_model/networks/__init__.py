"""Torch modules. Each takes the tensors of a `Batch`, and gives a logit or a unit vector per row.

Suffixes name a tensor's axes: B rows, L tokens, Q tokens that attend, H heads, D hidden size, E head size.
"""
