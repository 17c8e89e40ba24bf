"""Sizes as expressions: polynomials, rounding, the equations between them, and their text."""
