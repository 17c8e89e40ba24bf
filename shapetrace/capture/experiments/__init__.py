"""Experiments: run the model again with one position of an input changed, and see what else changes."""
