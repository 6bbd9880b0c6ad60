"""``gpu-suite merge``: join stores, and the shards of a run."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from gpu_suite.commands.common import (
    add_json,
    add_store,
    open_store,
    print_json,
    print_line,
    print_problems,
)
from gpu_suite.errors import BadInput
from gpu_suite.history.joining import Joined
from gpu_suite.history.merging import Merge
from gpu_suite.history.store import Store
from gpu_suite.model.text import count

_LISTED = 20
_LISTS = ("missing_shards", "unfinished_shards", "missing_tests", "repeated_tests")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        type=Path,
        metavar="STORE",
        help="stores to take runs from; with none, only the shards in --store are joined",
    )
    add_store(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    """Return 1 if a joined run lacks a shard or a test."""
    sources = [Store(path) for path in dict.fromkeys(args.sources)]
    for source in sources:
        source.require()
    target = open_store(args, required=not sources)
    target.prepare()
    merge = Merge(target)
    try:
        merge.take([source for source in sources if not source.path.samefile(target.path)])
    except OSError as error:
        raise BadInput(f"cannot merge into {target.path}: {error.strerror or error}") from error
    print_problems(merge.problems)
    if args.json:
        joined = [
            {"id": each.run["id"], "complete": each.run["complete"], "shards": each.run["shards"]}
            | {name: getattr(each, name) for name in _LISTS}
            for each in merge.joined
        ]
        print_json({"added": merge.added, "joined": joined, "problems": merge.problems})
    else:
        print_line(f"Added {count(len(merge.added), 'run')} to {target.path}")
        for each in merge.joined:
            for line in _account(each):
                print_line(line)
    return 0 if all(each.run["complete"] for each in merge.joined) else 1


def _account(joined: Joined) -> Iterator[str]:
    numbers = ", ".join(sorted({part["shard"] for part in joined.run["shards"]}, key=_by_number))
    yield f"Run {joined.run['id']} joins {numbers}"
    if joined.missing_shards:
        yield f"  missing: shard {', shard '.join(joined.missing_shards)}"
    if joined.unfinished_shards:
        yield f"  ended early: shard {', shard '.join(joined.unfinished_shards)}"
    for words, tests in [
        ("no shard ran", joined.missing_tests),
        ("more than one shard ran", joined.repeated_tests),
    ]:
        if tests:
            yield f"  {words} {count(len(tests), 'test')}:"
            yield from (f"    {nodeid}" for nodeid in tests[:_LISTED])
        if len(tests) > _LISTED:
            yield f"    and {len(tests) - _LISTED:,} more, which --json lists"
    unexplained = joined.missing_tests and not (joined.missing_shards or joined.unfinished_shards)
    if unexplained or joined.repeated_tests:
        yield "  The shards split the suite differently. Give all the same history and selection."


def _by_number(label: str) -> tuple[int, str]:
    return len(label), label
