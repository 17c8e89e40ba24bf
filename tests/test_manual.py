"""The manual's links lead somewhere, it names every option, and the two READMEs agree."""

import argparse
import re
from pathlib import Path

import pytest

from shapetrace.cli.parser import make_parser

ROOT = Path(__file__).parents[1]
DOCS = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS]


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def links_in(page):
    return re.findall(r"\]\((?!http)([^)]+)\)", re.sub(r"`[^`]*`", "", prose_of(page)))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in links_in(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in DOCS} <= set(links_in(ROOT / "README.md"))


def test_the_readmes_have_the_same_links_and_figures():
    def facts(page):
        links = [link.replace("-zh", "") for link in links_in(page)[1:]]
        return links, sorted(re.findall(r"\d+(?:\.\d+)?", text_of(page)))

    assert facts(ROOT / "README.md") == facts(ROOT / "README.zh.md")


def test_every_option_is_in_the_manual():
    words = set(re.findall(r"-[-\w]+", " ".join(map(text_of, DOCS))))
    (commands,) = [each for each in make_parser()._actions if isinstance(each, argparse._SubParsersAction)]
    for command in commands.choices.values():
        for option in command._actions:
            assert not option.option_strings or words & set(option.option_strings), option
