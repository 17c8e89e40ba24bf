"""The report as plain data, which HTML and Markdown both print."""
