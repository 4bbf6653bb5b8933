"""Checkpoints of Flair's TARSClassifier, read without Flair."""
