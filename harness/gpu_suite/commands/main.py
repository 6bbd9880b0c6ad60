"""The ``gpu-suite`` command: picks a subcommand and turns bad input into exit code 2."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from gpu_suite.errors import BadInput
from gpu_suite.hashing import start_again_with_seed

# Each is a module of this package with `add_arguments(parser)` and `run(args) -> int`.
# Only the chosen one is imported, so that `explain` does not wait for pandas.
SUBCOMMANDS = {
    "bisect": "diagnose one test: over tests, over GPU states, or over commits",
    "fix": "print the last run's patches, or apply them",
    "report": "write the page of a run, or the nightly site",
    "compare": "list regressions between runs",
    "explain": "find the root GPU error in a log",
    "budget": "tell which kernels cannot launch, without a GPU",
    "merge": "join stores, and the shards of a run",
    "prune": "remove old runs from a store",
    "export": "write a store's frames as CSV or Parquet",
    "doctor": "check this machine",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 when nothing is wrong, 1 for a finding and 2 for bad input."""
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None and words[:1] == ["bisect"]:
        start_again_with_seed()
    parser = argparse.ArgumentParser(
        prog="gpu-suite", description="Diagnose GPU test failures and read their history."
    )
    subparsers = parser.add_subparsers(dest="subcommand", required=True, metavar="SUBCOMMAND")
    for name, job in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")
        if words[:1] == [name]:
            module = import_module(f"gpu_suite.commands.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    pytest_args: list[str] = []
    if words[:1] == ["bisect"] and "--" in words:
        split = words.index("--")
        words, pytest_args = words[:split], words[split + 1 :]
    args = parser.parse_args(words, argparse.Namespace(pytest_args=pytest_args))
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except BadInput as error:
        print(f"gpu-suite {args.subcommand}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
