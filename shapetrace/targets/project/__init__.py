"""Reads the settings that a project states in its Python files and shell scripts, without running them."""
