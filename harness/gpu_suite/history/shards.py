"""Split a suite into parts of about equal time."""

import heapq
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpu_suite.errors import BadInput

UNITS = ("file", "class", "test")
_OVERHEAD = 0.001  # no test is free, so instant ones are spread by their number
_TOO_LARGE = 1.25  # times an even share


class Shard(NamedTuple):
    nodeids: set[str]
    largest: tuple[str, float] | None  # a file or class that is too large, and its share of all


def _unit(nodeid: str, by: str) -> str:
    path, _, name = nodeid.partition("::")
    outermost, nested, _ = name.partition("[")[0].partition("::")
    return path if by == "file" else f"{path}::{outermost}" if by == "class" and nested else nodeid


def pick_shard(
    nodeids: Sequence[str], k: int, n: int, seconds: Mapping[str, float], by: str = "file"
) -> Shard:
    """Part ``k`` of ``n``, counted from 1: the longest unit goes to the lightest part, and so on.

    The split depends only on the set of ids and their times, so machines that collect in
    different orders agree. A test without a recorded time counts as a typical one.
    """
    if not 1 <= k <= n:
        raise BadInput(f"there is no shard {k}/{n}: K/N needs 1 <= K <= N")
    ids = sorted(set(nodeids))
    known = {nodeid: seconds[nodeid] for nodeid in ids if seconds.get(nodeid, -1.0) >= 0}
    typical = statistics.median(known.values()) if known else 0.0
    units = {nodeid: _unit(nodeid, by) for nodeid in ids}
    times: dict[str, float] = defaultdict(float)
    for nodeid, unit in units.items():
        times[unit] += known.get(nodeid, typical) + _OVERHEAD
    ranked = sorted(times, key=lambda unit: (-times[unit], unit))
    parts = [(0.0, part) for part in range(1, min(n, len(ranked)) + 1)]
    picked = set()
    for unit in ranked:
        load, part = parts[0]
        heapq.heapreplace(parts, (load + times[unit], part))
        if part == k:
            picked.add(unit)
    largest = None
    if ranked and Counter(units.values())[ranked[0]] > 1:
        share = times[ranked[0]] / sum(times.values())
        largest = (ranked[0], share) if share * n > _TOO_LARGE else None
    return Shard({nodeid for nodeid, unit in units.items() if unit in picked}, largest)
