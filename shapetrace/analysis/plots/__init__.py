"""Finds what is worth a plot in a run, and which recorded cells it shows."""
