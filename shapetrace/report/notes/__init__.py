"""Markdown notes, and keeping the reader's own words in them."""
