"""Printing an analysed run: one set of views, as HTML, Markdown, DOT, SVG and Mermaid."""
