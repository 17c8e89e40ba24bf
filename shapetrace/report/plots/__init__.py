"""Draws plots as SVG, once for the HTML report and the notes."""
