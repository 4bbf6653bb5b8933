"""Carrying out work on Ray: starting or joining it, sizing pools, and getting models to its nodes."""
