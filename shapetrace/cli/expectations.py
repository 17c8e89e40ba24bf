"""`--expect AXIS=VERDICT`: reads the option, and checks it against a trace."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, NamedTuple

from shapetrace.errors import UsageError

if TYPE_CHECKING:
    from shapetrace.analysis.mixing.answers import Mixing
    from shapetrace.result import Trace

# An axis whose positions never meet has no position that sees a later one.
_ACCEPTED = {"separate": ("separate",), "causal": ("separate", "causal"), "mixed": ("mixed",)}
_WORST_FIRST = ("mixed", "unknown", "causal", "separate")


class Expectation(NamedTuple):
    """One `--expect`. Without an `input`, it is about every input that has the axis."""

    text: str
    input: str | None
    axis: str
    verdict: str


def parse_expectation(text: str) -> Expectation:
    subject, _, verdict = (part.strip() for part in text.rpartition("="))
    input, _, axis = (part.strip() for part in subject.rpartition(":"))
    if not axis:
        raise argparse.ArgumentTypeError(f"expected AXIS=VERDICT, as in B=separate, not {text!r}")
    if verdict.lower() not in _ACCEPTED:
        raise argparse.ArgumentTypeError(f"unknown verdict {verdict!r}; choose from {', '.join(_ACCEPTED)}")
    return Expectation(f"{subject}={verdict.lower()}", input or None, axis, verdict.lower())


def check(trace: Trace, expectation: Expectation) -> tuple[bool, str]:
    """Whether it holds, and a line that says on what evidence. An unknown verdict never holds."""
    found = _mixings_for(trace, expectation)
    if not found:
        reason = "it has only one position, or no output has it"
        return False, f"{expectation.text} cannot be checked: {reason}."
    worst = min(found, key=lambda each: (_WORST_FIRST.index(each.verdict), each.proven))
    about = f"{expectation.axis} of {worst.input}"
    if worst.verdict == "unknown":
        reason = "the experiments did not settle it" if trace.run.experiments else "it takes experiments"
        return False, f"{expectation.text} cannot be checked: {about} is unknown, and {reason}."
    if worst.verdict not in _ACCEPTED[expectation.verdict]:
        expression = f", at `{worst.expression}`" if worst.expression else ""
        place = f" ({worst.file}:{worst.line})" if worst.line else ""
        return False, f"{expectation.text} does not hold: {about} is {worst.verdict}{expression}{place}."
    tried = [each.trials for each in found if not each.proven and worst.verdict != "mixed"]
    if tried:
        return True, f"{expectation.text} held in {sum(tried)} trials, and is not proven."
    return True, f"{expectation.text} holds, and is proven."


def _mixings_for(trace: Trace, expectation: Expectation) -> list[Mixing]:
    inputs = {name: tensors for name, tensors in trace.inputs.items() if expectation.input in (None, name)}
    if not inputs:
        choices = ", ".join(trace.inputs) or "none"
        raise UsageError(f"--expect {expectation.text}: there is no such input. The model has {choices}.")
    axes = [name for tensors in inputs.values() for tensor in tensors for name in tensor.axes]
    if expectation.axis in axes:
        return [each for each in trace.mixings if each.input in inputs and each.axis == expectation.axis]
    if expectation.input and expectation.axis.isdecimal():
        return [trace.mixing(expectation.input, int(expectation.axis))]
    names = ", ".join(dict.fromkeys(filter(None, axes)))
    hint = f"Choose from {names}, or give" if names else "Name the axes with --input, or give"
    raise UsageError(
        f"--expect {expectation.text}: no input has an axis {expectation.axis}. "
        f"{hint} an input and a place, as in {next(iter(inputs))}:0."
    )
