"""Split a suite into parts of about equal time."""

import heapq
import statistics
from collections.abc import Mapping, Sequence

from gpu_suite.errors import BadInput

_OVERHEAD = 0.001  # no test is free, so instant ones are spread by their number


def pick_shard(nodeids: Sequence[str], k: int, n: int, seconds: Mapping[str, float]) -> set[str]:
    """Part ``k`` of ``n``, counted from 1: the longest test goes to the lightest part, and so on.

    The split depends only on the set of ids and their times, so machines that collect in
    different orders agree. A test without a recorded time counts as a typical one.
    """
    if not 1 <= k <= n:
        raise BadInput(f"there is no shard {k}/{n}: K/N needs 1 <= K <= N")
    ids = set(nodeids)
    known = {nodeid: seconds[nodeid] for nodeid in ids if seconds.get(nodeid, -1.0) >= 0}
    typical = statistics.median(known.values()) if known else 0.0
    parts = [(0.0, part) for part in range(1, min(n, len(ids)) + 1)]
    picked = set()
    for minus_time, nodeid in sorted((-known.get(nodeid, typical), nodeid) for nodeid in ids):
        load, part = parts[0]
        heapq.heapreplace(parts, (load - minus_time + _OVERHEAD, part))
        if part == k:
            picked.add(nodeid)
    return picked
