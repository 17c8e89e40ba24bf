"""One page over many reports: a table of their models, and each one's figure."""
