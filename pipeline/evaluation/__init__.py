"""Measuring models on labelled data, and promoting those that measure well."""
