"""The colours of source code."""

from pathlib import Path

from shapetrace.report import html


def test_highlighting_plain_text_in_runs_changes_no_colour(monkeypatch):
    source = Path(html.__file__).read_text("utf-8") + 'y = rb"a" if x.real else f"{x!r}" @ .5\n'
    fast = html.highlighted.__wrapped__(source)
    monkeypatch.setattr(html, "_Lexer", html.PythonLexer)
    assert fast == html.highlighted.__wrapped__(source)
