"""Finds credentials and machine paths in text, and compares values of which parts were hidden.

Which run-time strings a trace may hold at all is decided in `capture/redaction.py`. The patterns here are for
text that is public by that rule and may still hold a credential: source code, and what the user typed.
"""

import re
from collections.abc import Iterator

from shapetrace.records.schema import Value

HIDDEN = "(hidden)"  # in place of a whole string
CUT = "…"  # in place of a part of one
HIDDEN_KEY = "#"  # followed by the entry's position, in place of a dict's key

_SECRET = (
    r"secrets?|pass(?:word|wd?|phrase|code)s?|(?:db|sql|user|admin|root|smtp|ftp|ssh)pass|pwd|credentials?|authorization"
    r"|(?:api|access|auth|private|secret|license|signing|session|account|client|bearer|refresh|hf|hub|wandb)"
    r"[_-]?(?:key|token)s?"
)
# `pass` is also a word of signal processing and of training.
_PASS = r"(?<!low)(?<!high)(?<!band)(?<!ward)(?<!first)(?<!second)(?<!single)_pass"
_SECRET_NAME = re.compile(rf"(?:{_SECRET})(?:_|\d|$)|(?:^pass|{_PASS}|(?:^|_)(?:auth|creds?|pw|cookies?))$")
# In a model, `key` and `token` mostly hold words: `image_key = "pixel_values"`, `pad_token = "<pad>"`.
_AMBIGUOUS_NAME = re.compile(r"(?:^|_)(?:key|token)s?$")
_NUMBERS = re.compile(r"(?:\d{1,7}+\b|\W)*+")  # `max_tokens = 4096`
_FLAG_OR_SMALL_NUMBER = re.compile(r"(?i)true|false|none|null|\d{1,3}")  # `use_auth = true`, `pw = 16`
_PLAIN_WORDS = re.compile(r"(?:\W|(?:[A-Za-z][a-z]{0,11}|[A-Z]{1,6})\b)*+")
MENTIONS_CREDENTIAL = re.compile(r"(?i)secret|pass|pw|cred|auth|key|token|cookie|login")  # a quick first test
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|\W+")

# The last group that matches is the credential. A pattern is tried only on lines with one of its hints.
_CREDENTIALS = {
    "://": r"://([^\s/:'\"]*+:[^\s'\"]{0,256}|[^\s/'\"]{16,})@",
    "bearer": r"(?i:\bbearer) +(?!tokens?\b)([\w.~+/=-]{4,})",
    "basic token": r"\b(?:Basic|Token) +((?=[A-Za-z]*+[\d=]|(?:[a-z]*+[A-Z]){4})[\w+/=-]{8,})",
    "secret pass pwd credential auth api access private license signing session account client bearer "
    "refresh hf hub wandb": (
        rf"(?i:{_SECRET}|{_PASS})\\?['\"]?\]? *[:=] *"
        r"(?:[rb]?\\?['\"]([^'\"\n]+)|((?i:bearer |basic )?[^\s'\";&,]+))"
    ),
    "key= token= sig= signature= auth= pass=": r"[?&;](?i:key|token|sig|signature|auth|pass)=([^\s'\";&]+)",
    "--password --token --api-key": r"--(?i:password|token|api-key) +([^\s'\"]+)",
    "sk- pk- rk- xox glpat": r"\b((?:sk|pk|rk|xox[a-z]|glpat)-[\w-]{6,})",
    "akia asia aiza eyj": r"\b((?:AKIA|ASIA)[A-Z\d]{12,}|AIza[\w-]{20,}|eyJ[\w-]{8,}\.[\w.-]+)",
    "ghp_ gho_ ghu_ ghs_ ghr_ github_ _live_ _test_ hf_": (
        r"\b((?:gh[pousr]|github_pat|[sr]k_live|[sr]k_test)_\w{8,}|hf_[A-Za-z\d]{16,})"
    ),
    # A long run of letters and digits in no order is no word. A link to a commit or a paper stays.
    "0 1 2 3 4 5 6 7 8 9": (
        r"(?<![A-Za-z\d])(?=[A-Za-z\d]{20})(?<!/blob/)(?<!/tree/)(?<!/commit/)"
        r"(?![\da-f]{32}-(?:Paper|Abstract|Supplemental))"
        r"((?=(?:[A-Za-z]*+\d++[A-Za-z]){3})[A-Za-z\d]+)"
    ),
}
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY-----((?s:.*?))(?:-----END|\Z)"
_FOLDER = r"(?:[^\n'\"\\/:*?<>|]|(?<=\w)'(?=\w))++[\\/]+"
# The folders of a POSIX, Windows or UNC path, which may have spaces in their names, or a home folder.
_FOLDERS = re.compile(
    r"(?:(?<![\w.:/\\)\]}>…*+-])|(?<=file://)|(?<=:///))"
    r"(?:[A-Za-z]:[\\/]+|~\w*[\\/]+|(?://?)(?=[\w.$@-]++/)|(\\{1,2})\1(?=[\w.$?-]++\1(?!\\)))"
    rf"(?:{_FOLDER})*(?:(?:(?<=\Whome/)|(?<=\WUsers[\\/])|(?<=\WUsers\\\\))[^\n'\"\\/]+)?"
)
_ADDRESS = re.compile(r" at 0x[\da-fA-F]+")


def _snake_case(name: str) -> str:
    return _WORD_BOUNDARY.sub("_", name).lower().strip("_")


def names_a_credential(name: str, text: str = "") -> bool:
    """Whether a variable or setting called `name` holds a credential, given that it holds `text`."""
    name = _snake_case(name)
    if _SECRET_NAME.search(name):
        return not _FLAG_OR_SMALL_NUMBER.fullmatch(text)
    if not _AMBIGUOUS_NAME.search(name) or _NUMBERS.fullmatch(text):
        return False
    if "_" in name:  # `out_key = "layer4"`
        text = re.sub(r"(?<=[a-z])\d\d?(?![^\W_])", "", text)
    return "secret" in text.lower() or not (" " in text or _PLAIN_WORDS.fullmatch(text.replace("_", " ")))


def _matches_near(hints: str, pattern: str | re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """For a pattern that spans no lines. It is far slower than a search for its hints."""
    lowered = text.lower()
    present = [hint for hint in hints.split() if hint in lowered]
    start = 0
    for line in text.split("\n") if present else ():
        if any(map(line.lower().__contains__, present)):
            yield from re.compile(pattern).finditer(text, start, start + len(line))
        start += len(line) + 1


def _credential_ranges(text: str) -> Iterator[tuple[int, int]]:
    for hints, pattern in _CREDENTIALS.items():
        yield from (match.span(match.lastindex or 0) for match in _matches_near(hints, pattern, text))
    if "-----BEGIN" in text:
        yield from (match.span(1) for match in re.finditer(_PRIVATE_KEY, text))


def private_ranges(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each credential in `text`, and of the folders of each absolute path."""
    yield from _credential_ranges(text)
    yield from (match.span() for match in _matches_near("/ \\", _FOLDERS, text))


def scrubbed(text: str) -> str:
    """`text` without credentials and memory addresses, and with each absolute path cut to its last part."""
    text, pieces, done = _ADDRESS.sub("", text), [], 0
    for start, end in sorted(_credential_ranges(text)):
        if start >= done:
            pieces += [text[done:start], CUT]
        done = max(done, end)
    text = "".join([*pieces, text[done:]])
    return _FOLDERS.sub(f"{CUT}/", text).encode(errors="replace").decode()


def typed_text(text: str, name: str = "") -> str:
    """What the user typed for the setting `name`, as a report or the name of its folder may show it."""
    return HIDDEN if names_a_credential(name, text) or any(_credential_ranges(text)) else scrubbed(text)


def same_value(first: Value, second: Value) -> bool | None:
    """Whether two stored values are equal. None if that depends on text which was hidden."""
    if type(first) is str and type(second) is str:
        if HIDDEN in (first, second):
            return None
        if CUT not in first + second:
            return first == second
        (start, end), (other_start, other_end) = _known_ends(first), _known_ends(second)
        starts_agree = start.startswith(other_start) or other_start.startswith(start)
        return None if starts_agree and (end.endswith(other_end) or other_end.endswith(end)) else False
    if type(first) is list and type(second) is list:
        return len(first) == len(second) and _all_same(list(map(same_value, first, second)))
    if type(first) is dict and type(second) is dict and "fields" in first and "fields" in second:
        return first["object"] == second["object"] and _same_fields(first["fields"], second["fields"])
    return first == second


def is_hidden_key(key: str) -> bool:
    return key.startswith(HIDDEN_KEY) and key[1:].isdecimal()


def _known_ends(text: str) -> tuple[str, str]:
    return text.partition(CUT)[0], text.rpartition(CUT)[2].lstrip("/")


def _same_fields(first: dict[str, Value], second: dict[str, Value]) -> bool | None:
    if len(first) != len(second):
        return False
    shared = [
        same_value(first[key], second[key]) for key in first if key in second and not is_hidden_key(key)
    ]
    if any(map(is_hidden_key, (*first, *second))):
        return _all_same([*shared, None])
    return first.keys() == second.keys() and _all_same(shared)


def _all_same(verdicts: list[bool | None]) -> bool | None:
    return False if False in verdicts else None if None in verdicts else True
