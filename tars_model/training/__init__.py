"""Train a model in one process. In a torch process group, each worker takes its share of every batch."""
