"""The user's own model, named by its file or module."""
