"""The kinds of model, behind one call."""
