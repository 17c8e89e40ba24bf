"""Credentials and paths in text, and the comparison of values that were partly hidden."""

import pytest

from shapetrace.privacy import HIDDEN, same_value, scrubbed, typed_text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("db_url", "postgres://u:pw@h/x"),
        ("url", "redis://:p/w@host"),
        ("header", "Bearer abc.def"),
        ("header", "Basic dXNlcjpwdw=="),
        ("authorization", "anything"),
        ("db_pass", "swordfish"),
        ("db_pass", "1234"),
        ("dbPassword", "swordfish"),
        ("dbpass", "swordfish"),
        ("passw", "swordfish"),
        ("db.password", "swordfish"),
        ("OPENAI_API_KEY", "swordfish"),
        ("key", "a81b-77"),
        ("token", "mysecret"),
        ("option", "sk-0123456789abcdef"),
        ("option", "Server=h;Pwd=swordfish;"),
        ("option", "https://h/x?token=swordfish"),
        ("option", '{"password": "swordfish"}'),
        ("option", "9f8a7b6c5d4e3f2a1b0c9d8e"),
    ],
)
def test_a_typed_credential_is_hidden(name, text):
    assert typed_text(text, name) == HIDDEN


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("activation", "gelu"),
        ("image_key", "pixel_values"),
        ("max_tokens", "4096"),
        ("d_key", "[64, 32]"),
        ("use_auth", "true"),
        ("pw", "16"),
        ("out_key", "layer4"),
        ("pad_token", "<pad>"),
        ("cls_token", "[CLS]"),
        ("low_pass", "butterworth"),
        ("author", "someone"),
        ("tokenizer", "org/model-v2"),
        ("backbone", "vit_base_patch16_224_in21k"),
        ("url", "https://example.com/a/b"),
        ("data", "./data/ETTh1.csv"),
        ("paper", "https://example.com/paper/2017/file/3f5ee243547dee91fbd053c1c4a845aa-Paper.pdf"),
        ("note", "Basic Transformer block, scaled by 1/sqrt(d) / 2 // 3"),
        ("note", r"\\alpha\\beta"),
    ],
)
def test_other_typed_text_stays(name, text):
    assert typed_text(text, name) == text


@pytest.mark.parametrize(
    "folder",
    [
        "/home/Some Name/my data/",
        "/mnt/O'Name (old)/",
        "~/Some Name/",
        "C:\\Users\\Some Name\\",
        "C:/Users/Some Name/",
        "\\\\server\\Some Name\\",
        "//server/Some Name/",
    ],
)
def test_an_absolute_path_is_cut_to_its_last_part(folder):
    assert scrubbed(f"{folder}a.pt") == "…/a.pt"
    assert scrubbed(f"cannot open {folder + 'a.pt'!r}: no").replace('"', "'") == "cannot open '…/a.pt': no"


def test_a_home_folder_does_not_give_its_owner_away():
    assert scrubbed("/home/someone") == scrubbed("C:\\Users\\Some Name") == "…/"
    assert scrubbed("file:///home/someone/a.pt") == "file://…/a.pt"


def fields(**entries):
    return {"object": "dict", "fields": {key.replace("_", "#"): value for key, value in entries.items()}}


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        ("a", "a", True),
        ("a", "b", False),
        (HIDDEN, HIDDEN, None),
        (HIDDEN, "a", None),
        (HIDDEN, None, False),
        ("…/a.pt", "…/a.pt", None),
        ("…/a.pt", "…/b.pt", False),
        ([HIDDEN, 1], [HIDDEN, 1], None),
        ([HIDDEN, 1], [HIDDEN, 2], False),
        ([HIDDEN], [HIDDEN, HIDDEN], False),
        (fields(a=1, b=2), fields(b=2, a=1), True),
        (fields(a=1), fields(b=1), False),
        (fields(a=1), fields(_0=1), None),
        (fields(a=1, _1=2), fields(a=2, _1=2), False),
    ],
)
def test_hidden_text_is_neither_equal_nor_different(first, second, verdict):
    assert same_value(first, second) is same_value(second, first) is verdict
