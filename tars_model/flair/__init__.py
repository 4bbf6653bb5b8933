"""This package reads checkpoints of Flair's TARSClassifier, without Flair."""
