"""Ranks earlier tests by what the probes saw them change. A rank is a lead, never a verdict."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpu_suite.diagnosis.search import Steps
from gpu_suite.model.executions import Execution
from gpu_suite.model.records import Change

NOTABLE_BYTES = 1 << 20
_SINGLES = 3
# What a kind of error makes one think of first.
_RELEVANT = {
    "out-of-memory": ("limit", "allocator", "fraction"),
    "capture": ("capture", "stream"),
    "launch-resources": ("env:", "global:"),
}


class Trace(NamedTuple):
    """What the probes saw of one earlier test."""

    changes: Sequence[Change]
    retained: int  # bytes


def trace_of(execution: Execution) -> Trace:
    row = execution.row
    retained = (row.get("gpu_retained_bytes") or 0) + (row.get("gpu_local_bytes") or 0) * any(
        "stack" in change["what"] for change in execution.changes
    )
    return Trace(execution.changes, max(retained or execution.host_grown, 0))


def lasting(traces: Sequence[Trace]) -> dict[str, list[int]]:
    """For each value that is still different at the end, the steps that made it so."""
    first: dict[str, str | None] = {}
    authors: dict[str, list[int]] = {}
    for step, trace in enumerate(traces):
        for change in trace.changes:
            what = change["what"]
            first.setdefault(what, change["before"])
            if change["after"] == first[what] and change["after"] != change["before"]:
                authors.pop(what, None)  # a cleaner
            else:
                authors.setdefault(what, []).append(step)
    return authors


def _partly_undone(traces: Sequence[Trace], authors: Mapping[str, list[int]], step: int) -> bool:
    return any(step not in authors.get(change["what"], ()) for change in traces[step].changes)


def lasted(traces: Sequence[Trace], steps: Sequence[int]) -> bool:
    """Whether each step had the last word on some value, and nothing of its doing was put back."""
    authors = lasting(traces)
    last = {chain[-1] for chain in authors.values()}
    return all(step in last and not _partly_undone(traces, authors, step) for step in steps)


def hints(traces: Sequence[Trace], kind: str, text: str) -> list[Steps]:
    """Sets worth trying before a search, best first. `text` is the failure, with its source."""
    words = set(re.findall(r"\w+", text.lower()))
    authors = lasting(traces)
    scores: Counter[int] = Counter()
    for what, steps in authors.items():
        name = re.split(r"[:./\\]", what.removesuffix(".py"))[-1].lower()
        # A value that many tests touch is a counter or a cache.
        score = 1 / len(steps) + 2 * (name in words)
        score += any(word in what for word in _RELEVANT.get(kind, ()))
        scores[steps[-1]] = max(scores[steps[-1]], round(score * 100))
    holders = [step for step, trace in enumerate(traces) if trace.retained >= NOTABLE_BYTES]
    if holders and kind == "out-of-memory":
        scores[max(holders, key=lambda step: traces[step].retained)] += 150
    # What is left of a step that was cleaned up after may be beside the point.
    ranked = sorted(
        scores, key=lambda step: (_partly_undone(traces, authors, step), -scores[step], -step)
    )
    found: list[Steps] = [(step,) for step in ranked[:_SINGLES]]
    everyone = {step for steps in authors.values() for step in steps}
    if kind == "out-of-memory":
        everyone.update(holders)
    if len(everyone) > 1 and (len(everyone) <= len(traces) / 2 or len(traces) <= 64):
        found.append(tuple(sorted(everyone)))
    return found


def by_amount(traces: Sequence[Trace], kind: str) -> bool:
    """Whether these culprits all do the same thing, so that it is their number that matters."""
    if len(traces) < 2:
        return False
    if all(trace.retained >= NOTABLE_BYTES for trace in traces):
        return True
    common = set.intersection(*({change["what"] for change in trace.changes} for trace in traces))
    return kind == "out-of-memory" or len(traces) > 5 or (len(traces) > 3 and bool(common))


def net_changes(steps: Sequence[Sequence[Change]]) -> list[Change]:
    """What a series of changes comes to."""
    net: dict[str, Change] = {}
    for changes in steps:
        for change in changes:
            earlier = net.get(change["what"])
            if earlier is None:
                net[change["what"]] = change.copy()
            elif change["after"] == earlier["before"] != change["before"]:
                del net[change["what"]]
            else:
                earlier["after"] = change["after"]
    return list(net.values())
