"""`shapetrace run` with several targets: each model's report as a lone run writes it, and their index."""

import argparse
import gc
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shapetrace.cli.expectations import check
from shapetrace.cli.failure_files import forget_failures, store_failures, stored_failures
from shapetrace.cli.index import find_traces, read_entries, write_by_options
from shapetrace.cli.preloading import preload
from shapetrace.cli.run import record
from shapetrace.cli.statuses import DONE, SOME_FAILED
from shapetrace.cli.target_lists import Target, expand
from shapetrace.cli.terminal import print_to, warn
from shapetrace.cli.workers import Ending, Task, run_apart
from shapetrace.cli.writing import REPORTS, conclude, write_report
from shapetrace.errors import NoObviousModel, UnknownSettings, UsageError
from shapetrace.report.index.entries import FailedTarget, IndexEntry, entry_of
from shapetrace.report.index.output import require_room_for_index
from shapetrace.report.index.view import IndexView
from shapetrace.report.views.labels import printable
from shapetrace.targets.messages import describe, one_line, some_of

_MOST_JOBS = 4
_LINES_SHOWN = 12  # of what one model's run prints


@dataclass
class _Outcome:
    """What became of one target. Its worker makes it, unless that crashed."""

    target: Target
    problem: str = ""  # for the terminal; empty if all went well
    entry: IndexEntry | None = None
    failure: FailedTarget | None = None
    is_passed_over: bool = False
    unknown_settings: Sequence[str] = ()


def run_library(options: argparse.Namespace) -> int:
    root: Path = options.output or REPORTS
    require_room_for_index(root)
    targets, without_model = expand(options.targets)
    if not targets:
        raise UsageError(
            f"No file of {some_of(options.targets, 3)} defines a model. Name a factory as in file.py:Name, "
            "or search the folders below with a pattern in quotes, as in 'models/**/*.py'."
        )
    outcomes = _run_all(targets, options, root)
    entries = [outcome.entry for outcome in outcomes if outcome.entry]
    if not entries:
        raise UsageError(f"No report was written.\n{_summary(outcomes, without_model)}")

    failures = _all_failures(outcomes, root)
    earlier = set(find_traces([root])).difference(entry.trace for entry in entries)
    others, unreadable = read_entries(sorted(earlier), root, options.lang)
    view = IndexView([*entries, *others], [*failures, *unreadable], root, options.lang, options.title)
    conclude(_summary(outcomes, without_model), write_by_options(view, options), options)
    return SOME_FAILED if any(each.problem and not each.is_passed_over for each in outcomes) else DONE


def _run_all(targets: Sequence[Target], options: argparse.Namespace, root: Path) -> list[_Outcome]:
    """A model that lacks some keys of --set runs again without them, if another model has them."""
    # A fork is safe only on Linux, and only before this process has run anything in torch.
    may_fork = options.owns_process and sys.platform == "linux"
    if may_fork:
        preload(options)
        gc.freeze()
    is_small = options.toy and options.device == "cpu"
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    jobs = options.jobs or (min(cores, _MOST_JOBS) if is_small else 1)
    outcomes: dict[Target, _Outcome] = {}
    left_out: dict[Target, set[str]] = {target: set() for target in targets}
    while todo := [each for each in targets if each not in outcomes or outcomes[each].unknown_settings]:
        tasks = {_task(target, options, root, left_out[target]): target for target in todo}
        for ending in run_apart(list(tasks), jobs, options.timeout, may_fork, _remind):
            target = tasks[ending.task]
            outcome = outcomes[target] = ending.result or _cut_short(target, ending, options.timeout)
            left_out[target].update(outcome.unknown_settings)
            if not outcome.unknown_settings:
                done = sum(not each.unknown_settings for each in outcomes.values())
                _announce(f"[{done}/{len(targets)}]", outcome, ending.printed, left_out[target])
        built = [each for each in outcomes.values() if each.entry or each.unknown_settings]
        if built and (typos := set.intersection(*(set(each.unknown_settings) for each in built))):
            raise UsageError(f"--set {min(typos)}: none of the models that could be built has this setting.")
    return [outcomes[target] for target in targets]


def _key_of(assignment: str) -> str:
    return assignment.partition("=")[0].partition(".")[0].strip()


def _task(target: Target, options: argparse.Namespace, root: Path, left_out: set[str]) -> Task:
    settings = [text for text in options.set if _key_of(text) not in left_out]
    own = argparse.Namespace(**{**vars(options), "set": settings, "output": None, "title": None})
    # Of two files of one name, the first always gets the folder `net` and the second `net-2`.
    turn = (target.file.stem if target.file else target.text).casefold()
    return Task(target.text, turn, partial(_run_one, target, own, root))


def _run_one(target: Target, options: argparse.Namespace, root: Path) -> _Outcome:
    """In the worker's process, which ends with it."""
    try:
        trace, origin = record(target.text, options, logs_trials=False)
        report, written = write_report(trace, options, origin, root)
    except NoObviousModel as error:
        return _Outcome(target, str(error) if error.models else "", is_passed_over=True)
    except (Exception, SystemExit) as error:
        if isinstance(error, UnknownSettings) and set(error.keys) <= set(map(_key_of, options.set)):
            return _Outcome(target, unknown_settings=error.keys)
        problem = str(error) if isinstance(error, UsageError) else describe(error)
        return _Outcome(target, problem, failure=_failure(target, error))
    warn(written.warnings)
    outcome = _Outcome(target, entry=entry_of(report, written.report.with_name("trace.json").resolve()))
    if trace.error:
        place = f" ({trace.error.file}:{trace.error.line})" if trace.error.line else ""
        outcome.problem = f"It raised {trace.error.type}: {one_line(trace.error.message)}{place}."
        return outcome
    for expectation in options.expect:
        try:
            holds, line = check(trace, expectation)
        except UsageError as error:
            holds, line = False, str(error)
        if holds:
            print_to(sys.stderr, line)
        else:
            outcome.problem = f"{outcome.problem} {line}".lstrip()
    return outcome


def _failure(target: Target, error: BaseException | None) -> FailedTarget:
    while error and not isinstance(error, ModuleNotFoundError):
        error = error.__context__
    package = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    is_missing = package.isidentifier() and package not in sys.modules
    return (
        FailedTarget(target.name, "missing", package) if is_missing else FailedTarget(target.name, "refused")
    )


def _cut_short(target: Target, ending: Ending, seconds: int) -> _Outcome:
    place = f" at {ending.place}" if ending.place else ""
    if ending.is_late:
        problem = f"It was stopped{place} after {seconds} seconds. Allow more with --timeout."
        return _Outcome(target, problem, failure=FailedTarget(target.name, "timeout", str(seconds)))
    hint = " That often means that it ran out of memory." if ending.status == "SIGKILL" else ""
    problem = f"Its process ended{place} with {ending.status}.{hint}"
    return _Outcome(target, problem, failure=FailedTarget(target.name, "crashed", ending.status))


def _remind(names: list[str]) -> None:
    print_to(sys.stderr, f"shapetrace: still running {some_of(names)}")


def _announce(count: str, outcome: _Outcome, printed: str, left_out: set[str]) -> None:
    folder = outcome.entry and os.path.relpath(outcome.entry.trace.parent)
    state = "passed over" if outcome.is_passed_over else "failed" if outcome.problem else "done"
    lines = [line.removeprefix("shapetrace: ") for line in printed.splitlines() if line.strip()]
    lines = ["…"] * (len(lines) > _LINES_SHOWN) + lines[-_LINES_SHOWN:]
    lines += [f"It has no setting {some_of(sorted(left_out))}, and ran without."] * bool(left_out and folder)
    first = f"{count} {outcome.target.text}: {state}" + (f", in {folder}" if folder else "")
    print_to(sys.stderr, "\n    ".join(map(printable, [first, *lines])))


def _all_failures(outcomes: Sequence[_Outcome], root: Path) -> list[FailedTarget]:
    """Those of this run, and those of earlier runs whose files this one did not try again."""
    by_file: dict[Path | None, list[FailedTarget]] = defaultdict(list)
    for outcome in outcomes:
        file = outcome.target.file and outcome.target.file.resolve()
        by_file[file] += filter(None, [outcome.failure])
    for file, failures in by_file.items():
        if file and failures:
            store_failures(file, failures, root)
        elif file:
            forget_failures(file, root)
    return [*stored_failures(root), *by_file[None]]


def _summary(outcomes: Sequence[_Outcome], without_model: list[str]) -> str:
    ran = [each for each in outcomes if not each.is_passed_over]
    lines = [f"{sum(not each.problem for each in ran)} of {len(ran)} models done."]
    lines += _section("Failed:", [each for each in ran if each.problem])
    lines += _section("Passed over:", [each for each in outcomes if each.is_passed_over and each.problem])
    empty = without_model + [
        each.target.name for each in outcomes if each.is_passed_over and not each.problem
    ]
    lines += ["", f"No model was found in {some_of(empty)}."] * bool(empty)
    return "\n".join(map(printable, lines))


def _section(heading: str, outcomes: Sequence[_Outcome]) -> Iterator[str]:
    """A problem that many share, such as a missing config file, is told once."""
    targets = defaultdict(list)
    for outcome in outcomes:
        targets[outcome.problem].append(outcome.target.text)
    yield from ("", heading) if outcomes else ()
    for problem, names in targets.items():
        first, *rest = problem.splitlines()
        yield from (f"  {some_of(names, 3)}: {first}", *(f"    {line}" for line in rest))
