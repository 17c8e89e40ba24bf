import re

import pytest

from shapetrace.report.wording import LANGUAGES, catalogue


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
