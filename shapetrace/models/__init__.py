"""The built-in models: ordinary torch code."""
