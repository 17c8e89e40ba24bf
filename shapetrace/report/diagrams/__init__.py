"""Diagrams: their model, their layout, and each format."""
