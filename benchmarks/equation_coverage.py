"""How many of the computing ops of real models stand in a checked equation.

python -m benchmarks.equation_coverage [PATH/TO/Time-Series-Library] [--traces FILE.json ...]

An op computes unless it returns no cells, reads no tensor, or only copies, moves, joins or pads cells by
their position. An op without a formula computes. The models are traced with the default settings.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import shapetrace
from benchmarks.library import isolate_library, library_parser
from benchmarks.measuring import table
from benchmarks.op_coverage import architecture_runs, forecaster_runs
from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.equations.page_equations import EquationDeriver
from shapetrace.analysis.outline import Outline
from shapetrace.ops import EntryFault
from shapetrace.records.schema import Op, Run

OUTCOMES = ("checked", "checked op by op", "unmarked", "in none")


def computes(formulas: SharedFormulas, op: Op) -> bool:
    if not op.outputs or not op.reads or 0 in formulas.run.tensors[op.outputs[0]].shape:
        return False
    formula = formulas.of(op).formula
    return formula is None or not formula.only_moves or any(access.steers for access in formula.accesses())


def tally(run: Run) -> Counter[tuple[str, str]]:
    """The computing ops, by outcome and name."""
    outline, formulas = Outline(CallTree(run)), SharedFormulas(run)
    equations = EquationDeriver(outline, formulas)
    found = [equation for page in outline.pages for equation in equations.of(page.calls)]
    outcomes = {op: "unmarked" for equation in found for op in equation.ops}
    outcomes |= {op: OUTCOMES[each.op_by_op] for each in found if each.checked for op in each.ops}
    return Counter((outcomes.get(op.id, "in none"), op.name) for op in run.ops if computes(formulas, op))


def totals_of(counts: Counter[tuple[str, str]]) -> list[int]:
    return [sum(n for (outcome, _), n in counts.items() if outcome == each) for each in OUTCOMES]


def share_of(counts: Counter[tuple[str, str]]) -> float:
    return sum(totals_of(counts)[:2]) / max(counts.total(), 1)


def main() -> int:
    parser = library_parser(__doc__)
    parser.add_argument("--traces", nargs="+", type=Path, help="stored traces, in place of the models")
    options = parser.parse_args()
    isolate_library()
    warnings.simplefilter("error", EntryFault)

    groups: dict[str, Iterable[Run]] = {"Architectures": architecture_runs(options.only)}
    if options.library:
        groups["Forecasters"] = forecaster_runs(options.library, options.only, train=False)
    if options.traces:
        groups = {"Traces": (shapetrace.load(path).run for path in options.traces)}
    rows, everything = [], Counter()
    for title, runs in groups.items():
        tallies = [tally(run) for run in runs if run.error is None]
        counts = sum(tallies, Counter())
        shares = f"{share_of(counts):.2%}", f"{min(map(share_of, tallies), default=0):.2%}"
        rows.append([title, len(tallies), counts.total(), *totals_of(counts), *shares])
        everything += counts
    print(table(["", "models", "computing ops", *OUTCOMES, "share checked", "in the worst model"], rows))
    for each in OUTCOMES[2:]:
        print(
            f"{each}:",
            ", ".join(f"{name} ×{n}" for (kind, name), n in everything.most_common() if kind == each),
        )
    return int(share_of(everything) < 0.95)


if __name__ == "__main__":
    sys.exit(main())
