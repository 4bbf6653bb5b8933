"""What a scoring run has to do, as pure functions: facts in, a plan out, and nothing read, written or logged."""
