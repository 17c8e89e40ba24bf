"""One call of a model inside the user's own script."""
