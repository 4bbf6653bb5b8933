"""From scores to labels: rules, thresholds, metrics, and stored scores put to use again."""
