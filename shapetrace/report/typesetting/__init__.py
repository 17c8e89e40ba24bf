"""Equations as LaTeX and as MathML."""
