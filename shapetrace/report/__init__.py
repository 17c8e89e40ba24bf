"""Meaning to files: one view model, printed as HTML, Markdown, DOT, SVG and Mermaid."""
