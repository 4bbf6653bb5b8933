"""Runners carry out scoring and training, in this process or on Ray."""
