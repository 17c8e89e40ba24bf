"""Notation as LaTeX and MathML: it means what the tree means, and every renderer takes it."""

import html
import json
import math
import random
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import awkward
import pytest
from markdown_it import MarkdownIt
from notes_support import awkward_trace
from sample_statements import STATEMENTS, TYPESETTER, b, c, cell, latex_of, op, s, statement_with, t, total
from tools import npm_package
from toys import toy

from shapetrace.analysis.equations.notation import DisplayLine, Name, Operation, Scripted
from shapetrace.report.typesetting.lines import for_markdown, to_latex, to_mathml

NAMES = [*awkward.TEXTS, *awkward.scrambled(200), "a_b_c", "x_", "季节_分量", "α", "x̅", "{}", "$", "é"]


def in_katex(formulas):
    command = ["node", Path(__file__).with_name("katex_texts.js"), npm_package("katex")]
    ran = subprocess.run(
        command, input=json.dumps(formulas), capture_output=True, encoding="utf-8", check=True
    )
    results = json.loads(ran.stdout)
    assert not [(latex, result) for latex, result in zip(formulas, results, strict=True) if "error" in result]
    return [html.unescape(result["text"]) for result in results]


@pytest.mark.parametrize(
    ("term", "latex"),
    [
        (op("add", op("multiply", 2, t), op("multiply", -1, s), -1), "2 t - s - 1"),
        (op("subtract", b, op("add", c, 1)), "b - (c + 1)"),
        (op("multiply", total(s, s), t), r"\Bigl(\sum_{s} s\Bigr) \cdot t"),
        (op("multiply", t, total(s, op("add", s, 1))), r"t \cdot \sum_{s} (s + 1)"),
        (op("power", Name("t", 1), 2), "(t')^{2}"),
        (Scripted(b, above=(t,)), "b^{(t)}"),
        (cell("x_enc", op("divide", t, 2)), r"\mathrm{x\_enc}[t / 2]"),
        (op("add", op("wrapped", op("add", t, 1), s), 1), r"((t + 1) \bmod s) + 1"),
        (1e-5, "10^{-5}"),
        (0.044715, "0.044715"),
        (1 - 1e-7, "0.9999999"),
        (8**-0.5, "0.3536"),
        (10000.0, "10000"),
        (-math.inf, r"-\infty"),
    ],
)
def test_a_term_is_written_as_a_paper_would(term, latex):
    assert TYPESETTER.set(term).latex == latex


_ARITHMETIC = {
    "add": lambda *terms: sum(terms),
    "subtract": lambda left, right: left - right,
    "multiply": lambda *factors: math.prod(factors),
    "divide": lambda above, below: above / below,
    "negative": lambda term: -term,
    "square": lambda term: term**2,
}
_VALUES = {"b": 1.37, "c": -2.11, "t": 0.59}


def random_term(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice([b, c, t, 2, -1, -3, 0.5])
    function = rng.choice(list(_ARITHMETIC))
    count = {"negative": 1, "square": 1, "subtract": 2, "divide": 2}.get(function) or rng.randint(2, 3)
    return op(function, *(random_term(rng, depth - 1) for _ in range(count)))


def value_of(term):
    if isinstance(term, Operation):
        return _ARITHMETIC[term.function](*map(value_of, term.args))
    return _VALUES[term.text] if isinstance(term, Name) else term


def as_python(element):
    """What a reader sees: only a fraction and a script group without brackets."""
    parts = [as_python(child) for child in element]
    if element.tag == "mfrac":
        return f"(({parts[0]}) / ({parts[1]}))"
    if element.tag == "msup":
        return f"{parts[0]} ** ({parts[1]})"
    if element.tag == "mspace":
        return "*" * ("width" in element.attrib)
    return "".join(parts) or element.text.replace("−", "-").replace("⋅", "*")


def test_what_is_printed_has_the_value_of_the_tree():
    rng, compared = random.Random(0), 0
    for term in (random_term(rng, 4) for _ in range(400)):
        try:
            expected = value_of(term)
        except ZeroDivisionError:
            continue
        printed = as_python(ElementTree.fromstring(TYPESETTER.set(term).mathml))
        assert eval(printed, dict(_VALUES)) == pytest.approx(expected, abs=1e-9), printed
        compared += 1
    assert compared > 300


def test_katex_takes_all_notation_and_any_name():
    formulas = [*map(latex_of, STATEMENTS), latex_of(*STATEMENTS), latex_of(STATEMENTS[9], STATEMENTS[9])]
    texts = in_katex(formulas)
    assert in_katex([for_markdown(latex) for latex in formulas]) == texts
    assert texts[-1].count("[out,attn]") == 2
    named = [latex_of(statement_with(text)) for text in NAMES]
    in_katex(named + [for_markdown(latex) for latex in named])


@pytest.mark.parametrize("text", ["a_b_c", "_x_", "季节_分量", "{a}", "$x$", "a#1%&", "<b>", "w[0]"])
def test_a_name_stays_text(text):
    sides = TYPESETTER.sides(DisplayLine(Name(text), 0))
    assert in_katex([to_latex([sides])]) == [f"{text}=0"]
    assert "".join(ElementTree.fromstring(to_mathml(*sides)[0]).itertext()) == f"{text}=0"


def test_a_formula_survives_being_read_as_markdown_first():
    """As on GitHub, which hands its math renderer the text of the paragraph."""
    statements = [*STATEMENTS, *map(statement_with, NAMES)]
    formulas = [for_markdown(latex_of(statement)) for statement in statements]
    parser, read = MarkdownIt("commonmark").enable(["table", "strikethrough"]), []
    for latex in formulas:
        _, paragraph, _ = parser.parse(f"$$\n{latex}\n$$")
        assert {child.type for child in paragraph.children} == {"text", "softbreak"}, latex
        read.append("".join(child.content or "\n" for child in paragraph.children)[3:-3])
        assert read[-1] == latex.replace(r"\_", "_").replace(r"\$", "$")
    in_katex([latex for latex in read if "$" not in latex])  # KaTeX, unlike MathJax, refuses a bare `$`


def test_a_long_equation_is_split_at_its_outermost_signs():
    terms = [
        op("multiply", cell(f"first_factor_{n}", b, t), cell(f"second_factor_{n}", b, t)) for n in range(4)
    ]
    lines = latex_of(DisplayLine(cell("y", b, t), op("add", *terms))).split(r" \\ ")
    assert len(lines) == 4 and all(re.match(r"&\\quad \{\} \+ ", line) for line in lines[1:])


def test_katex_takes_every_equation_of_the_built_ins():
    traces = [toy("dlinear"), toy("dlinear", individual=True), toy("autoformer"), awkward_trace()]
    traces += [toy("autoformer", train=True), toy("autoformer-encoder", distil=True)]
    formulas = list({equation.latex for trace in traces for equation in trace.equations()})
    texts = in_katex(formulas)
    assert len(texts) > 50 and any("趋势" in text for text in texts)
    assert in_katex([for_markdown(latex) for latex in formulas]) == texts
