"""Jinja templates, styles, scripts and the wording catalogues."""
