"""``gpu-suite merge``: join stores, and the shards of a run."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

from gpu_suite.commands.common import (
    add_json,
    add_store,
    open_store,
    print_json,
    print_line,
    print_problems,
)
from gpu_suite.diagnosis.policy import GATES, Policy
from gpu_suite.errors import BadInput
from gpu_suite.history.frames import load
from gpu_suite.history.joining import Joined
from gpu_suite.history.merging import Merge
from gpu_suite.history.regressions import Baseline, Shift
from gpu_suite.history.store import Store
from gpu_suite.model.records import FINDINGS, Entry, Run
from gpu_suite.model.text import count
from gpu_suite.session import summary
from gpu_suite.session.publishing import NO_BASELINE
from gpu_suite_reports.regressions import beyond_findings
from gpu_suite_reports.rows import records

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
    parser.add_argument(
        "--fail-on",
        default="none",
        metavar="LIST",
        help="as --gpu-fail-on, for the joined run (default: none)",
    )
    add_store(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    """Return 1 if a joined run lacks a shard or a test, or has what `--fail-on` names."""
    fail_on = frozenset(re.findall(r"[^,\s]+", args.fail_on))
    if unknown := fail_on.difference(GATES):
        raise BadInput(
            f"--fail-on: invalid value {min(unknown)!r}; expected any of {', '.join(GATES)}"
        )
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
    judged = [_judged(target, each.run, Policy(fail_on=fail_on)) for each in merge.joined]
    if args.json:
        joined = [
            {"id": each.run["id"], "complete": each.run["complete"], "shards": each.run["shards"]}
            | {name: getattr(each, name) for name in _LISTS}
            | {"findings": result.findings, "regressions": result.regressions}
            for each, result in zip(merge.joined, judged, strict=True)
        ]
        print_json({"added": merge.added, "joined": joined, "problems": merge.problems})
    else:
        print_line(f"Added {count(len(merge.added), 'run')} to {target.path}")
        for each, result in zip(merge.joined, judged, strict=True):
            for line in (*_account(each), *_findings(result, target)):
                print_line(line)
    whole = all(each.run["complete"] for each in merge.joined)
    if not merge.joined and fail_on - {"none"}:
        raise BadInput("--fail-on has no run to judge: these stores hold no shards to join")
    return int(not whole or any(result.fails for result in judged))


class _Judged(NamedTuple):
    findings: list[Entry]
    regressions: list[Shift]
    remarks: list[str]
    fails: bool


def _judged(store: Store, run: Run, policy: Policy) -> _Judged:
    frames = load(store, runs=[run["id"]], warn=False)
    rows = frames.tests[frames.tests["verdict"].isin(FINDINGS)].drop(columns="run_id")
    blank = dict.fromkeys(("error", "reproduce", "new"))
    findings = [cast(Entry, blank | row) for row in records(rows)]
    counted = {entry["verdict"] for entry in findings if "quarantined" not in entry}
    remarks, regressions = list(run.get("bad_endings") or []), []
    counted |= {"failed"} if remarks else set()
    if (baseline := Baseline.choose(store, run)) is None:
        remarks += [NO_BASELINE] * ("regression" in policy.fail_on and bool(counted))
        policy = policy.without_baseline()
    else:
        comparison = baseline.compare(frames)
        regressions = [each for each in comparison["regressions"] if each["confirmed"]]
        counted |= {"regression"} if regressions else set()
        is_new = baseline.novelty(run, comparison)
        for entry in findings:
            entry["new"] = is_new(entry["nodeid"])
    return _Judged(findings, regressions, remarks, bool(counted & policy.fail_on))


def _findings(result: _Judged, store: Store) -> Iterator[str]:
    yield f"  {count(len(result.findings), 'finding')}"
    if result.findings:
        yield ""
    lines = summary.all_findings(result.findings, store.path, Path.cwd(), result.remarks)
    yield from (text for text, _ in lines)
    if beyond := beyond_findings({"regressions": result.regressions}):
        yield from (text for text, _ in summary.regression_lines(beyond))
    yield from result.remarks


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
