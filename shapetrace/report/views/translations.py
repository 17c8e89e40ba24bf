"""The source's comments and docstrings in the words that annotations give them, as in another language."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from shapetrace.analysis.annotations import LocalisedText, in_language
from shapetrace.records.schema import Source

_COMMENT = re.compile(r'''(?P<mark>(?<!\S)# +|^ *""")(?P<text>.+?)(?=(?:""")?$)''', re.MULTILINE)


class Translations:
    """One language's words for comments, for titles, openings and listings. A text without any stays."""

    def __init__(self, comments: Mapping[str, LocalisedText], lang: str) -> None:
        self._words = {
            text: " ".join(in_language(words, lang).split())
            for text, words in comments.items()
            if isinstance(words, str) or lang in words
        }

    def of_text(self, comment: str) -> str:
        return self._words.get(comment, comment)

    def of_source(self, source: Source) -> Source:
        """Its code stays on the same lines."""
        if not (source.text and self._words):
            return source
        text = _COMMENT.sub(lambda match: match["mark"] + self.of_text(match["text"]), source.text)
        return replace(source, text=text)
