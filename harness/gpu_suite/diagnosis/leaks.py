"""What a test leaves behind, from its evidence.

A setting counts as it was seen. A file, a thread or GPU memory may be a first use, garbage, or
about to go, so it is a lead until a replay shows that the test leaves one every time.
"""

import os
import re
from collections.abc import Sequence

from gpu_suite.diagnosis.evidence import Evidence, Leaked, Purpose
from gpu_suite.diagnosis.suspects import NOTABLE_BYTES
from gpu_suite.model.executions import Execution, Leak

_NORMAL = (Purpose.SEQUENCE, Purpose.ALONE, Purpose.SHORTCUT)
_NEW_ARRAY = re.compile(r"^(ndarray|Tensor)\(|<(ndarray|Tensor)>.*\(changed\)")


def _is_lead(leak: Leak) -> bool:
    return leak[0]["what"] == "threads" or leak[0]["what"].startswith("file:")


def leaks_of(evidence: Evidence) -> tuple[Leak, ...]:
    """Alone, a test also shows what an earlier one had already leaked in the sequence."""
    runs = evidence.runs(*_NORMAL)
    found: dict[str, Leak] = {}
    for run in runs:
        for leak in run.execution.leaks:
            # Alone, each test ends its wide fixtures. In the sequence, one answers for them.
            if not _is_lead(leak) and (not leak[1] or run.purpose is runs[0].purpose):
                found.setdefault(leak[0]["what"], leak)
    return (*found.values(), *(leak for fact in evidence.all(Leaked) for leak in fact.leaks))


def leads_of(evidence: Evidence) -> list[Leak]:
    runs = evidence.runs(*_NORMAL)[:1]
    leads = [leak for run in runs for leak in run.execution.leaks if _is_lead(leak)]
    return [leak for leak in leads if leak[0]["after"] is not None]


def keeps_memory(evidence: Evidence) -> bool:
    return any(_kept(run.execution) for run in evidence.runs(*_NORMAL))


def _kept(run: Execution) -> int:
    """A failure's traceback holds the test's arrays until the next test."""
    size = run.row.get("gpu_retained_bytes") or 0
    return size if size >= NOTABLE_BYTES and run.outcome == "passed" else 0


def upheld(leads: Sequence[Leak], replay: Sequence[Execution]) -> list[Leak]:
    """`replay`: three runs in one process. A test that cannot bear them is held to its first."""
    if len(replay) < 3 or any(run.failure for run in replay):
        over = {"threads"} if replay and not replay[0].failure else set()
        over -= {change["what"] for run in replay[:1] for change, _ in run.leaks}
        return [lead for lead in leads if lead[0]["what"] not in over]
    seen = {change["what"] for run in replay for change, _ in run.leaks} - {"threads"}
    seen |= {change["what"] for run in replay[1:] for change, _ in run.leaks if change["after"]}
    # A temporary file has another name each time.
    folders = {os.path.dirname(what) for what in seen - {change["what"] for change, _ in leads}}
    return [
        lead
        for lead in leads
        if (what := lead[0]["what"]) in seen or os.path.dirname(what) in folders - {""}
    ]


def bytes_leaked(replay: Sequence[Execution]) -> int:
    """The first run pays for workspaces and wide fixtures, and the third gives the latter back."""
    if len(replay) < 2:
        return 0
    first, second = replay[:2]
    # An array that takes the place of the first run's adds nothing, but it is no cache.
    replaced = any(_NEW_ARRAY.search(change["after"] or "") for change in second.changes)
    replaced &= (second.row.get("gpu_peak_bytes") or 0) >= _kept(first)
    return _kept(second) or _kept(first) * replaced
