import re
from pathlib import Path

import pytest

import shapetrace
from shapetrace.report.options import LANGUAGES
from shapetrace.report.wording import catalogue


def entries(lang):
    tables = catalogue(lang)
    return {f"{table}.{key}": words for table in tables for key, words in tables[table].items()}


@pytest.mark.parametrize("lang", [lang for lang in LANGUAGES if lang != "en"])
def test_a_catalogue_has_the_same_entries_and_fields_as_the_english(lang):
    def fields(language):
        return {key: set(re.findall(r"\{(\w+)\}", words)) for key, words in entries(language).items()}

    assert fields(lang) == fields("en")


def test_no_chinese_sentence_was_left_in_english():
    def has_phrase(words):
        return re.search(r"[a-z]{2,} [a-z]{2,} [a-z]{2,}", re.sub(r"`[^`]*`|\{\w+\}", "_", words))

    assert not [key for key, words in entries("zh").items() if has_phrase(words)]


def test_every_key_that_the_code_spells_out_has_an_entry():
    known = entries("en")
    package = Path(shapetrace.__file__).parent
    sources = [*package.rglob("*.py"), *(package.parent / "templates").glob("*.j2")]
    spelled = {
        key
        for source in sources
        for key in re.findall(
            r"""(?:say|say\.text|phrase)\(\s*["'](\w+\.\w+)["']""", source.read_text("utf-8")
        )
    }
    assert len(spelled) > 100 and not spelled - known.keys()
