"""Counts how many of a library's models run with `--toy` alone.

    python -m benchmarks.project_coverage Time-Series-Library 'models/*.py'
    python -m benchmarks.project_coverage TFB/ts_benchmark/baselines '*/model*/*.py' 'fits/*_model.py'

Files that hold no model, or none that stands out, are not counted.
"""

import argparse
import sys
import time
from pathlib import Path

from shapetrace.capture.quiet import quietly
from shapetrace.errors import NoObviousModel, UsageError
from shapetrace.targets import prepare
from shapetrace.targets.messages import one_line


def outcome_of(file: Path, verbose: bool) -> tuple[bool, str]:
    """Whether the model runs, and its shapes or the reason why not."""
    try:
        with quietly():
            prepared = prepare(str(file), toy=True)
            trace = prepared.trace(values=False)
    except NoObviousModel:
        raise
    except UsageError as error:
        return False, one_line(error, 500)
    if trace.error:
        return False, one_line(f"{trace.error.type}: {trace.error.message}")
    inputs = [tensors[0].shape for tensors in trace.inputs.values() if tensors]
    lines = [f"{' '.join(map(str, inputs))} → {' '.join(str(it.shape) for it in trace.outputs[:2])}"]
    if verbose:
        settings = prepared.settings.read
        lines += [" ".join(f"{key}={settings[key]}({it.kind})" for key, it in trace.run.origins.items())]
    return True, "\n    ".join(lines + prepared.warnings * verbose)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["**/model*/*.py"], help="of the models' files")
    parser.add_argument("--verbose", action="store_true", help="list each setting with its origin")
    options = parser.parse_args()
    files = sorted({file for pattern in options.patterns for file in options.folder.glob(pattern)})
    results = []
    for file in (file for file in files if file.stem != "__init__"):
        start = time.process_time()
        try:
            runs, details = outcome_of(file, options.verbose)
        except NoObviousModel as error:
            print(f"-    {file.relative_to(options.folder)}: {len(error.models)} models")
            continue
        results.append(runs)
        seconds = time.process_time() - start
        print(
            f"{'ok  ' if runs else 'FAIL'} {file.relative_to(options.folder)} ({seconds:.1f} s): {details}",
            flush=True,
        )
    print(f"{sum(results)} of {len(results)} models run with --toy alone.")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
