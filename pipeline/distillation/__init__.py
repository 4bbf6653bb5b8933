"""Teaching a fast student from a slow teacher, with no labels."""
