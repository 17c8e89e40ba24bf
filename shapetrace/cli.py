"""The command line. Each command imports what it needs, so that only `run` and `watch` load torch."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from shapetrace import api
from shapetrace.errors import UsageError

if TYPE_CHECKING:
    from shapetrace.result import Trace

DONE, MODEL_RAISED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
RUNS_DIFFER = 1
FORMATS = ("html", "md", "svg", "png", "dot", "mermaid")
LANGUAGES = ("en", "zh")

_EXAMPLES = """examples:
  shapetrace run dlinear --toy
  shapetrace run models/PatchTST.py --toy
  shapetrace run net.py:Net --set width=16 --input x=B,10,width
  shapetrace run hf:openai-community/gpt2 --toy
  shapetrace watch --class DLinear -- run.py --model DLinear

exit status: 0 done; 1 the model raised (the report is still written); 2 bad usage or input"""


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # not every terminal can print × or Chinese
    try:
        options = _parser().parse_args(argv)
        status = options.command(options)
        sys.stdout.flush()
        return status
    except UsageError as error:
        print(f"shapetrace: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("shapetrace: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE


def _run(options: argparse.Namespace) -> int:
    from shapetrace.targets import prepare
    from shapetrace.targets.settings import parse_value, split_assignments

    settings = {key: parse_value(text) for key, text in split_assignments("--set", options.set).items()}
    inputs = split_assignments("--input", options.input)
    _check_output_options(options)
    if "torch" not in sys.modules:
        _collect_garbage_rarely()
    with _progress() as announce:
        announce("Building the model")
        prepared = prepare(
            options.target,
            options.toy,
            settings,
            config=options.config,
            inputs=inputs,
            weights=options.weights,
            pretrained=options.pretrained,
            train=options.train,
            device=options.device,
            seed=options.seed,
        )
        announce("Recording")
        trace = prepared.trace(options.values, options.max_ops)
    _warn(prepared.warnings)
    _report(trace, options)
    return MODEL_RAISED if trace.error else DONE


def _collect_garbage_rarely() -> None:
    """Importing torch makes many lasting objects, and scanning them takes as long as a small report."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _watch(options: argparse.Namespace) -> int:
    from shapetrace.targets.settings import split_assignments
    from shapetrace.targets.specs import parse_spec

    inputs = {
        name: parse_spec(name, text) for name, text in split_assignments("--input", options.input).items()
    }
    _check_output_options(options)
    from shapetrace.targets.watch import Watch

    home, failures = Path.cwd(), []

    def on_trace(trace: Trace) -> None:
        from contextlib import chdir

        failures.append(trace.error)
        with chdir(home):  # the script may have moved
            _report(trace, options)

    watch = Watch(
        options.class_name,
        on_trace,
        inputs,
        options.call,
        options.keep_going,
        options.values,
        options.max_ops,
    )
    status = watch.run(options.script[options.script[:1] == ["--"] :])
    return MODEL_RAISED if any(failures) else status


def _render(options: argparse.Namespace) -> int:
    _check_output_options(options)
    _report(api.load(options.trace), options)
    return DONE


def _show(options: argparse.Namespace) -> int:
    text = api.load(options.trace).show(options.page, options.form, groups=options.groups, lang=options.lang)
    print(text.rstrip("\n"))
    return DONE


def _diff(options: argparse.Namespace) -> int:
    _check_output_options(options)
    before, after = api.load(options.a), api.load(options.b)
    folder = options.output or Path("reports", f"{_folder_name(before)}-vs-{_folder_name(after)}")
    for trace in (before, after) if options.annotations else ():
        trace.annotate(options.annotations)
    with _progress() as announce:
        announce("Comparing")
        changes = api.diff(before, after, focus=options.focus)
        written = changes.write(folder, options.formats, options.lang)
    _conclude(changes.summary(options.lang), written, options)
    return RUNS_DIFFER if options.check and changes.structure_differs else DONE


def _list(options: argparse.Namespace) -> int:
    from shapetrace.targets.catalogue import describe_targets

    print(describe_targets())
    return DONE


def _check_output_options(options: argparse.Namespace) -> None:
    """Find what would make the report fail before the long work, not after it."""
    folder = options.output or Path("reports")
    existing = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        problem = "is not writable" if existing.is_dir() else "is not a folder"
        raise UsageError(
            f"Cannot write to {folder}: {existing} {problem}. Choose another folder with -o DIR."
        )
    if getattr(options, "annotations", None):
        from shapetrace.analysis.annotations import read

        read(options.annotations)


def _folder_name(trace: Trace) -> str:
    from shapetrace.targets.request import folder_name

    return folder_name(trace.run.name or next((call.name.partition(".")[0] for call in trace.run.calls), ""))


def _report(trace: Trace, options: argparse.Namespace) -> None:
    if options.annotations:
        trace.annotate(options.annotations)
    with _progress() as announce:
        announce("Writing the report")
        written = trace.write(
            options.output or Path("reports", _folder_name(trace)),
            formats=options.formats,
            lang=options.lang,
            focus=options.focus,
            wikilinks=options.wikilinks,
            mermaid=options.mermaid_blocks,
        )
    _conclude(trace.summary(lang=options.lang, focus=options.focus), written, options)


def _conclude(summary: str, written: Any, options: argparse.Namespace) -> None:
    _warn(written.warnings)
    print(f"{summary.rstrip()}\n\n{written.report}", flush=True)
    if options.open:
        import webbrowser

        if not webbrowser.open(written.report.resolve().as_uri()):
            _warn(["No browser was found to open the report."])


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        print(f"shapetrace: warning: {warning}", file=sys.stderr)


@contextmanager
def _progress() -> Iterator[Callable[[str], object]]:
    """Yields a function that announces a stage of the work, which only a terminal shows."""
    if not sys.stderr.isatty():
        yield lambda stage: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), "{task.description}", TimeElapsedColumn())
    console = Console(file=sys.stderr)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        task = progress.add_task("")
        yield lambda stage: progress.update(task, description=stage, refresh=True)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def _formats(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in FORMATS:
            raise argparse.ArgumentTypeError(f"unknown format {name!r}; choose from {','.join(FORMATS)}")
    return names


def _whole_number(lowest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and lowest <= int(text) < 2**63):
            raise argparse.ArgumentTypeError(f"expected a whole number from {lowest} up, not {text!r}")
        return int(text)

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="shapetrace",
        description="Run a PyTorch model once and write close-reading notes on it.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, action: Callable[[argparse.Namespace], int], summary: str
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(command=action)
        return subparser

    run = command("run", _run, "build a model, run it once and write its report")
    _add_model_options(run)
    _add_recording_options(run)
    _add_output_options(run)

    watch = command("watch", _watch, "run a script unchanged and record one call of a class")
    _add_script_options(watch)
    _add_recording_options(watch)
    _add_output_options(watch)

    render = command("render", _render, "write the report of a saved trace")
    render.add_argument("trace", metavar="TRACE", help=_TRACE_HELP)
    _add_output_options(render)

    show = command("show", _show, "print one page's diagram or shape table, for pasting")
    show.add_argument("trace", metavar="TRACE", help=_TRACE_HELP)
    show.add_argument(
        "page", metavar="PAGE", nargs="?", help="a call's name or a module's path (default: the top)"
    )
    show.add_argument(
        "--as",
        dest="form",
        choices=("mermaid", "dot", "svg", "table"),
        default="mermaid",
        help="default: mermaid",
    )
    show.add_argument("--groups", action="store_true", help="the semantic groups, not the sequence diagram")
    show.add_argument("--lang", choices=LANGUAGES, default="en", help="default: en")

    diff = command("diff", _diff, "compare two saved traces")
    diff.add_argument("a", metavar="A", help=_TRACE_HELP)
    diff.add_argument("b", metavar="B", help="the one to compare it with")
    diff.add_argument("--check", action="store_true", help="exit 1 if shapes or structure differ")
    _add_output_options(diff, one_run=False)

    command("list", _list, "list the built-in models and their settings")
    return parser


_TRACE_HELP = "a trace.json, or a folder that holds one"


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="TARGET",
        help="a built-in model (see `list`), path/file.py[:Name], package.module:Name or hf:ID-OR-FOLDER",
    )
    add = parser.add_argument_group("model").add_argument
    add("--toy", action="store_true", help="use sizes small enough to read every value")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting or size; may be repeated")
    add("--config", metavar="FILE", help="settings from a YAML, JSON or TOML file")
    add(
        "--input",
        action="append",
        default=[],
        metavar="NAME=SPEC",
        help="an input: x=B,seq_len,7, ids=B,T=16:int64:0..100, x=batch.npy or mask=none; may be repeated",
    )
    add("--weights", metavar="FILE", help="a state dict or safetensors file")
    add("--pretrained", action="store_true", help="fetch an hf: model's published weights")
    add("--train", action="store_true", help="run in train mode, with gradients")
    add("--device", default="cpu", help="cpu (default), cuda, or meta for shapes without values")
    add("--seed", type=_whole_number(0), default=0, metavar="N", help="for weights and inputs (default: 0)")


def _add_script_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --class NAME [options] -- SCRIPT.py [ARGS ...]"
    add = parser.add_argument
    add("script", nargs=argparse.REMAINDER, metavar="SCRIPT.py [ARGS ...]", help="what would follow `python`")
    add(
        "--class",
        dest="class_name",
        required=True,
        metavar="NAME",
        help="the nn.Module class; for one called Model, the name of its file",
    )
    add(
        "--input",
        action="append",
        default=[],
        metavar="NAME=DIMS",
        help="name an input's axes: x=B,seq_len,C",
    )
    add("--call", type=_whole_number(1), default=1, metavar="N", help="record the Nth call (default: 1)")
    add("--keep-going", action="store_true", help="let the script go on afterwards")


def _add_recording_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("recording").add_argument
    add("--no-values", dest="values", action="store_false", help="record shapes only")
    add(
        "--max-ops",
        type=_whole_number(1),
        default=api.MAX_OPS,
        metavar="N",
        help="stop a runaway model (default: %(default)s)",
    )


def _add_output_options(parser: argparse.ArgumentParser, one_run: bool = True) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", type=Path, metavar="DIR", help="default: reports/<name>/")
    add(
        "--format",
        dest="formats",
        type=_formats,
        action="extend",
        default=["html"],
        metavar="LIST",
        help=f"add any of {','.join(FORMATS)}",
    )
    add("--lang", choices=LANGUAGES, default="en", help="default: en")
    add("--focus", metavar="MODULE.PATH", help="limit the report to one part, such as encoder.attn_layers.0")
    add("--annotations", type=Path, metavar="FILE", help="your own words for axes, variables and calls")
    if one_run:
        add("--wikilinks", action="store_true", help="with md: link the notes as [[page]]")
        add("--mermaid-blocks", action="store_true", help="with md: Mermaid blocks in place of SVG images")
    add("--open", action="store_true", help="open the report in a browser")
