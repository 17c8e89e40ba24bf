"""A total that starts at zero is one line, as a paper writes it.

y = 0,  y_last = y + Σ_i f(i)        becomes        y = Σ_i f(i)
"""

from msgspec.structs import replace

from shapetrace.analysis.equations.drafts import NamedNumber, TensorSymbol, parts_of, substituted
from shapetrace.analysis.equations.loops import Derived
from shapetrace.analysis.equations.notation import BigOperator, DisplayLine, Indexed, Operation


def without_zero_starts(equations: list[Derived]) -> list[Derived]:
    """Of one call's drafts. Later lines then read the total under the start's symbol."""
    for place in reversed(range(len(equations))):
        match equations[place].lines:
            case [DisplayLine(Indexed(TensorSymbol(below=()) as start), NamedNumber(0), (), "=")]:
                others = equations[:place] + equations[place + 1 :]
                equations = _summed_from(start, others) or equations
    return equations


def _summed_from(start: TensorSymbol, equations: list[Derived]) -> list[Derived] | None:
    """None unless a sum is all that reads the start, and no round but its last is named anywhere."""
    symbols = [part for each in equations for part in parts_of(each.lines) if type(part) is TensorSymbol]
    for total in equations if symbols.count(start) == 1 else ():
        match total.lines:
            case [
                DisplayLine(
                    Indexed(TensorSymbol(below=(_,)) as last),
                    Operation("add", (Indexed(first), BigOperator() as terms)),
                ) as line
            ] if first == start:
                rounds = {
                    each
                    for each in symbols
                    if each.below and (each.name, each.above) == (last.name, last.above)
                }
                if rounds != {last}:
                    return None
                total.lines = (replace(line, right=terms),)
                return [replace(each, lines=substituted(each.lines, last, start)) for each in equations]
    return None
