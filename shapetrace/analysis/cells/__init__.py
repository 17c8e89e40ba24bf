"""Single elements: where each came from, and one worked out."""
