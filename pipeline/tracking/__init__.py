"""Log runs to MLflow, and look up models in its registry."""
