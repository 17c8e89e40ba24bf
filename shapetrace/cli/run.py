"""`shapetrace run`: builds a model, records it and writes its report."""

from __future__ import annotations

import argparse
import gc
import io
import os
import sys
from contextlib import chdir
from typing import TYPE_CHECKING

from shapetrace.cli.expectations import check
from shapetrace.cli.statuses import DONE, MODEL_RAISED, UNEXPECTED
from shapetrace.cli.terminal import print_to, progress, trial_announcer, warn
from shapetrace.cli.writing import check_output_options, conclude_report, write_report

if TYPE_CHECKING:
    from shapetrace.cli.default_folders import TargetIdentity
    from shapetrace.result import Trace


def run(options: argparse.Namespace) -> int:
    from shapetrace.cli.target_lists import names_several

    is_library = names_several(options.targets)
    _check_model_options(options)
    check_output_options(options, is_one_run=not is_library)
    if is_library:
        from shapetrace.cli.library import run_library

        return run_library(options)
    trace, origin = record(options.targets[0], options)
    conclude_report(*write_report(trace, options, origin), options)
    if trace.error:
        return MODEL_RAISED
    checks = [check(trace, expectation) for expectation in options.expect]
    for _, line in checks:
        print_to(sys.stderr, f"shapetrace: {line}")
    return DONE if all(holds for holds, _ in checks) else UNEXPECTED


def _check_model_options(options: argparse.Namespace) -> None:
    """Find the mistakes that do not depend on the model, before torch is imported."""
    from shapetrace.targets.settings import parse_settings, split_assignments
    from shapetrace.targets.specs import parse_spec

    parse_settings(options.set)
    for name, text in split_assignments("--input", options.input).items():
        parse_spec(name, text)


def record(
    target: str, options: argparse.Namespace, logs_trials: bool = True
) -> tuple[Trace, TargetIdentity]:
    from shapetrace.cli.default_folders import target_origin
    from shapetrace.targets import prepare
    from shapetrace.targets.progress import following_trials
    from shapetrace.targets.settings import parse_settings, split_assignments

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for what the model prints
    # The model's code may change the working directory, from which the report's folder is found.
    with (
        chdir(os.curdir),
        progress() as announce,
        following_trials(trial_announcer(announce) if logs_trials else announce),
    ):
        announce("Building the model")
        prepared = prepare(
            target,
            options.toy,
            parse_settings(options.set),
            config=options.config,
            inputs=split_assignments("--input", options.input),
            data=options.data,
            start=options.start,
            scale=options.scale,
            date_order=options.date_order,
            weights=options.weights,
            pretrained=options.pretrained,
            train=options.train,
            device=options.device,
            seed=options.seed,
        )
        announce("Recording")
        trace = prepared.trace(options.values, options.max_ops, options.probe, options.backward)
    warn(prepared.warnings)
    if options.owns_process:
        gc.freeze()  # a report may bring on a collection, which then skips torch and the model
    return trace, target_origin(prepared.request.target)
