"""Options and output that the subcommands share."""

import argparse
import json
import sys
from collections.abc import Iterable
from pathlib import Path

from gpu_suite.history.store import DEFAULT_STORE, Store, nearest_store
from gpu_suite.model.text import inert


def add_store(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store",
        type=Path,
        metavar="DIR",
        help=f"the history (default: the nearest {DEFAULT_STORE} from this folder upwards)",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print only JSON")


def open_store(args: argparse.Namespace, *, required: bool = False) -> Store:
    """The store that the user means. One that does not exist is empty, unless ``required``."""
    store = Store(args.store or nearest_store(Path.cwd()))
    if required:
        store.require()
    else:
        store.check()
    return store


def print_json(data: object) -> None:
    """ASCII only, so that any text survives any terminal's encoding."""
    print(json.dumps(data, indent=2))


def print_line(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(inert(text).encode(encoding, "backslashreplace").decode(encoding))


def print_problems(problems: Iterable[str]) -> None:
    for problem in problems:
        print(f"gpu-suite: warning: {inert(problem)}", file=sys.stderr)


def positive(text: str) -> int:
    """An argparse type."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, not {text!r}")
    return int(text)
