"""Scoring, training and adapting on a GPU, beside Transformers and sentence-transformers, with no network."""
