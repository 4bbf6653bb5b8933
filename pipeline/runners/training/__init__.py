"""Trains a model, in this process or on Ray Train."""
