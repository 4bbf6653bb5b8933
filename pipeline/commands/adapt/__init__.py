"""`tars adapt`, and `tars distill`, which is the same with only the teacher trusted."""
