"""The command line's grammar and help. It imports nothing heavy, so that `--help` answers at once."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from shapetrace import api
from shapetrace.cli.expectations import parse_expectation
from shapetrace.errors import UsageError
from shapetrace.report.options import EXCERPT_FORMS, FORMATS, LANGUAGES

_TRACE_HELP = "a trace.json, or a folder that holds one"
_EXAMPLES = """examples:
  shapetrace run dlinear --toy
  shapetrace run models/PatchTST.py --toy
  shapetrace run net.py:Net --set width=16 --input x=B,10,width
  shapetrace run hf:openai-community/gpt2 --toy
  shapetrace run models/ --toy --format md -o site
  shapetrace watch --class DLinear -- run.py --model DLinear

exit status: 0 done; 1 the model raised or --expect failed (the report is still written), or one of
several failed; 2 bad usage or input"""


class _Parser(argparse.ArgumentParser):
    """Raises UsageError, so that bad usage gets one line like any other bad input."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def _formats(text: str, choices: Sequence[str] = FORMATS) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in choices:
            raise argparse.ArgumentTypeError(f"unknown format {name!r}; choose from {','.join(choices)}")
    return names


def _whole_number(lowest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and lowest <= int(text) < 2**63):
            raise argparse.ArgumentTypeError(f"expected a whole number from {lowest} up, not {text!r}")
        return int(text)

    return parse


def make_parser() -> argparse.ArgumentParser:
    """What it parses has the command's name in `command`."""
    parser = _Parser(
        prog="shapetrace",
        description="Record one run of a PyTorch model and write close-reading notes on it.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    run = command("run", "build a model, run it and write its report")
    _add_model_options(run)
    _add_recording_options(run)
    _add_experiment_options(run)
    _add_output_options(run)
    _add_library_options(run)

    watch = command("watch", "run a script unchanged and record one call of a class")
    _add_script_options(watch)
    _add_recording_options(watch)
    _add_output_options(watch)

    render = command("render", "write the report of a saved trace")
    render.add_argument("trace", metavar="TRACE", help=_TRACE_HELP)
    _add_output_options(render, folder="beside the trace")

    show = command("show", "print one page's diagram, shape table or equations, for pasting")
    show.add_argument("trace", metavar="TRACE", help=_TRACE_HELP)
    show.add_argument(
        "page",
        metavar="PAGE",
        nargs="?",
        help="a call's name, a module's path or overview (default: the top call)",
    )
    show.add_argument("--as", dest="form", choices=EXCERPT_FORMS, default="mermaid", help="default: mermaid")
    show.add_argument("--groups", action="store_true", help="the semantic groups, not the sequence diagram")
    show.add_argument("--lang", choices=LANGUAGES, default="en", help="default: en")

    diff = command("diff", "compare two saved traces")
    diff.add_argument("a", metavar="A", help=_TRACE_HELP)
    diff.add_argument("b", metavar="B", help="the one to compare it with")
    diff.add_argument(
        "--check",
        action="store_true",
        help="exit 1 if the structure differs, or the output for the same inputs and parameters",
    )
    _add_output_options(diff, one_run=False)

    annotate = command("annotate", "print an annotations file to fill in, with what is already written")
    annotate.add_argument("trace", metavar="TRACE", help=_TRACE_HELP)
    annotate.add_argument(
        "--annotations", type=Path, metavar="FILE", help="start from these, not the trace's"
    )
    annotate.add_argument("--lang", choices=LANGUAGES, default="en", help="of the hints (default: en)")

    _add_index_options(command("index", "write one page over several reports"))

    command("list", "list the built-in models and their settings")
    return parser


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        metavar="TARGET",
        nargs="+",
        help="a built-in model (see `list`), path/file.py[:Name], package.module:Name or hf:ID-OR-FOLDER; "
        "or several, or a folder of models",
    )
    add = parser.add_argument_group("model").add_argument
    add("--toy", action="store_true", help="use sizes small enough to read every value")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting or size; may be repeated")
    add("--config", metavar="FILE", help="settings from YAML, JSON, TOML, file.py[:NAME] or file.sh[:LINE]")
    add(
        "--input",
        action="append",
        default=[],
        metavar="NAME=SPEC",
        help="an input: x=B,seq_len,7, ids=B,T=16:int64:0..100, x=batch.npy or mask=none; may be repeated",
    )
    add("--data", metavar="FILE.csv", help="cut a forecaster's inputs from the series in this file")
    add(
        "--start",
        type=lambda text: text if text in ("val", "test") else _whole_number(0)(text),
        default=0,
        metavar="ROW",
        help="the row of --data at which the first window begins, from 0 (default), or val or test",
    )
    add("--no-scale", dest="scale", action="store_false", help="do not standardise the series of --data")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="how to read a date such as 01/02/2024 in --data")
    add("--weights", metavar="FILE[:SECTION]", help="a checkpoint or safetensors file, as in last.pt:ema")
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
    add("--backward", action="store_true", help="also record the gradients of a backward pass")
    add(
        "--max-ops",
        type=_whole_number(1),
        default=api.MAX_OPS,
        metavar="N",
        help="stop a runaway model (default: %(default)s)",
    )


def _add_experiment_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("experiments").add_argument
    add(
        "--probe",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="run the model again on changed inputs, to see what depends on what (default: on)",
    )
    add(
        "--expect",
        action="append",
        default=[],
        type=parse_expectation,
        metavar="AXIS=VERDICT",
        help="exit 1 unless the axis is separate, causal or mixed, as in B=separate; may be repeated",
    )


def _add_library_options(parser: argparse.ArgumentParser) -> None:
    about = "-o holds a folder for each model and their index, which --title and --open are then about."
    add = parser.add_argument_group("several targets", about).add_argument
    add(
        "--jobs",
        type=_whole_number(1),
        metavar="N",
        help="how many models run at a time (default: 1, or with --toy one for each core, up to 4)",
    )
    add(
        "--timeout",
        type=_whole_number(1),
        default=600,
        metavar="SECONDS",
        help="give up on a model after this long (default: %(default)s)",
    )


def _add_index_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", metavar="FOLDER", nargs="+", type=Path, help="a report, or a folder with reports below it")
    add("-o", "--output", type=Path, metavar="DIR", help="default: the folder that holds the reports")
    add(
        "--format",
        dest="formats",
        type=partial(_formats, choices=("html", "md", "svg")),
        action="extend",
        default=[],
        metavar="LIST",
        help="html, md and svg are always written; with md, a report that has no notes gets a warning",
    )
    add("--lang", choices=LANGUAGES, default="en", help="default: en")
    add("--title", metavar="TEXT", help="the page's heading")
    add("--wikilinks", action="store_true", help="link to the notes as [[page]]")
    add("--mermaid-blocks", action="store_true", help="Mermaid blocks in place of SVG images")
    add("--open", action="store_true", help="open the page in a browser")
    add("--sidebar", action="store_true", help="print a VitePress sidebar as JSON, and write nothing")
    add("--base", default="", metavar="PATH", help="with --sidebar: where the index lies within the site")


def _add_output_options(
    parser: argparse.ArgumentParser, one_run: bool = True, folder: str = "reports/<name>/"
) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", type=Path, metavar="DIR", help=f"default: {folder}")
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
    add(
        "--annotations",
        type=Path,
        metavar="FILE",
        help="your own words for axes, variables and calls; or a built-in model's, such as dlinear",
    )
    add("--title", metavar="TEXT", help="the report's heading (default: the model's name)")
    if one_run:
        add("--wikilinks", action="store_true", help="with md: link the notes as [[page]]")
        add("--mermaid-blocks", action="store_true", help="with md: Mermaid blocks in place of SVG images")
    add("--open", action="store_true", help="open the report in a browser")
