"""What a report can be asked for. This imports nothing, so that `--help` can list it."""

FORMATS = ("html", "md", "svg", "png", "dot", "mermaid")
LANGUAGES = ("en", "zh")
EXCERPT_FORMS = ("mermaid", "dot", "svg", "table", "latex")
