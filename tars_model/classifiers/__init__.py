"""Holds a file for each kind of model. All are subclasses of `base.Classifier`."""
