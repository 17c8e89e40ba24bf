"""`shapetrace run`: builds a model, records it and writes its report."""

from __future__ import annotations

import argparse
import gc
import io
import sys

from shapetrace.cli.expectations import check
from shapetrace.cli.statuses import DONE, MODEL_RAISED, UNEXPECTED
from shapetrace.cli.terminal import print_to, progress, trial_announcer, warn
from shapetrace.cli.writing import check_output_options, write_report


def run(options: argparse.Namespace) -> int:
    from shapetrace.cli.default_folders import target_origin
    from shapetrace.targets import prepare
    from shapetrace.targets.progress import following_trials
    from shapetrace.targets.settings import parse_settings, split_assignments

    settings = parse_settings(options.set)
    inputs = split_assignments("--input", options.input)
    check_output_options(options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for what the model prints
    with progress() as announce, following_trials(trial_announcer(announce)):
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
        trace = prepared.trace(options.values, options.max_ops, options.probe, options.backward)
    warn(prepared.warnings)
    if options.owns_process:
        gc.freeze()  # a report may bring on a collection, which then skips torch and the model
    write_report(trace, options, target_origin(prepared.request.target))
    if trace.error:
        return MODEL_RAISED
    checks = [check(trace, expectation) for expectation in options.expect]
    for _, line in checks:
        print_to(sys.stderr, f"shapetrace: {line}")
    return DONE if all(holds for holds, _ in checks) else UNEXPECTED
