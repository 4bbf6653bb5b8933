"""The experiments of the TARS paper: transfer, a new class and retention. docs/paper.md has the results."""
