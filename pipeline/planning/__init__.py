"""Plan a scoring run with pure functions, which read, write and log nothing."""
