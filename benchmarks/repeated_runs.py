"""Counts false alarms on real runs: an unchanged suite, again and again, into one store.

Usage: python benchmarks/repeated_runs.py [--runs N] [--store DIR] [-- PYTEST_ARGS]
The default suite is suites/operators, which needs a GPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from gpu_suite.history.frames import load
from gpu_suite.history.regressions import Baseline
from gpu_suite.history.store import Store

OPERATORS = Path(__file__).absolute().parents[1] / "suites" / "operators"


def tally(store: Store) -> Counter[str]:
    counts: Counter[str] = Counter()
    for run_id in store.finished_ids():
        frames = load(store, runs=[run_id])
        run = frames.stored[0][0]
        if not run["complete"] or not (baseline := Baseline.choose(store, run)):
            continue
        comparison = baseline.compare(frames)
        false = [each for each in comparison["regressions"] if each["confirmed"]]
        for each in false:
            print(run_id, *map(each.get, ("nodeid", "metric", "before", "after")), file=sys.stderr)
        counts.update(runs=1, tests=len(frames.tests), false=len(false))
        counts.update(suspects=len(baseline.suspected(frames)), slow=bool(comparison["machine"]))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument("--store", help="keep the runs here, and count those that it has too")
    parser.add_argument("suite", nargs="*", default=[OPERATORS, "--gpu-require"])
    args = parser.parse_args()
    environ = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with tempfile.TemporaryDirectory() as folder:
        store = Store(args.store or folder)
        options = ["--gpu-suite", "--gpu-mode=sequence", f"--gpu-store={store.path}"]
        command = [sys.executable, "-m", "pytest", "-q", "-p", "gpu_suite", *options, *args.suite]
        for _ in range(args.runs):
            done = subprocess.run(command, env=environ, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"The suite must pass:\n{done.stdout}{done.stderr}")
        counts = tally(store)
    if not (runs := counts["runs"]):
        sys.exit("It takes two runs to compare.")
    print("| Case | Target | Measured | One sample |\n|---|---|---|---|")
    print(
        f"| false alarms in {runs} runs of {counts['tests'] // runs:,} tests | under {runs / 20:g} "
        f"| {counts['false']} | {counts['suspects']} |\n"
        f"| runs reported as slow all over | | {counts['slow']} | |"
    )


if __name__ == "__main__":
    main()
