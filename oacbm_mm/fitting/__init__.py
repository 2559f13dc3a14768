"""From a user's data to a config, a model and its scores."""
