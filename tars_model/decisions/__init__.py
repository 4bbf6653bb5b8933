"""Turn scores into labels, and hold the thresholds, metrics and reuse of stored scores that go with that."""
