"""From a model's results to scores."""
