"""The trace function's side: calls of modules and functions, their lines and variables."""
