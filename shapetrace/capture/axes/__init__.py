"""Axis names, followed through the computation."""
