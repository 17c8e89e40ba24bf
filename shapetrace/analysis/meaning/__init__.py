"""What ops do and what steps are for: sentences, titles and semantic groups."""
