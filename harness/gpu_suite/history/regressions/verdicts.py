"""Changes of verdict: new findings, tests that are newly skipped or gone, and fixes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gpu_suite.history.frames import StoredRun
from gpu_suite.history.regressions.entries import Shift, Since
from gpu_suite.history.store import is_intact
from gpu_suite.records import FINDINGS, Run

COLUMNS = ("nodeid", "verdict", "states", "quarantined")
_BY_CHANCE = ("flaky", "unresolved")


class _Seen(NamedTuple):
    run: Run
    verdict: str
    states: str  # as JSON
    quarantined: bool


def compare_verdicts(stored: Sequence[StoredRun]) -> tuple[list[Shift], list[Shift]]:
    """The regressions and the fixes of the last run."""
    run, tables = stored[-1]
    regressions, fixes = [], []
    for nodeid, past in _eventful(stored).items():
        now = past.pop() if past and past[-1].run is run else None
        if now is None or now.quarantined:
            continue
        last = past[-1] if past else None
        if _is_worse(now, past):
            regressions.append(_shift(nodeid, last, run, now.verdict))
        elif last and now.verdict == "passed" and _is_fixed(last, run):
            fixes.append(_shift(nodeid, last, run, now.verdict))
    return regressions + _vanished(stored[:-1], run, tables["tests"]), fixes


def _eventful(stored: Sequence[StoredRun]) -> dict[str, list[_Seen]]:
    """The verdicts, oldest first, of each test that did anything but pass."""
    tables = [tables["tests"].select(COLUMNS) for _, tables in stored]
    rows = pa.concat_tables(reversed(tables))
    ids = pc.unique(rows.filter(pc.not_equal(rows["verdict"], "passed"))["nodeid"])
    seen: dict[str, list[_Seen]] = {nodeid: [] for nodeid in ids.to_pylist()}
    for (run, _), table in zip(stored, tables, strict=True):
        row: Mapping[str, Any]
        for row in table.filter(pc.is_in(table["nodeid"], ids)).to_pylist():
            if row["verdict"] != "not-run":
                quarantined = row["quarantined"] is not None
                seen[row["nodeid"]].append(_Seen(run, row["verdict"], row["states"], quarantined))
    return seen


def _is_worse(now: _Seen, past: list[_Seen]) -> bool:
    if now.verdict == "skipped":
        return bool(past) and past[-1].verdict != "skipped"
    if now.verdict not in FINDINGS:
        return False
    if now.verdict in _BY_CHANCE and any(seen.verdict in _BY_CHANCE for seen in past):
        return False  # a known flake passes on most nights
    # Passing says nothing in a run that did not try what breaks the test.
    able = [seen for seen in past if seen.verdict in FINDINGS or _could_show(seen.run, now)]
    if able:
        return able[-1].verdict not in FINDINGS
    return not past or now.verdict == "victim"


def _is_fixed(last: _Seen, run: Run) -> bool:
    return last.verdict in FINDINGS and last.verdict not in _BY_CHANCE and _could_show(run, last)


def _could_show(run: Run, finding: _Seen) -> bool:
    mode = run.get("mode")
    if finding.verdict == "state-sensitive":
        ran = set(run.get("states") or []) - {each["what"] for each in run.get("not_run") or []}
        return any(f'"{state}"' in finding.states for state in ran)
    if finding.verdict == "brittle":
        return mode not in ("sequence", "triage")
    if finding.verdict == "victim":
        same_order = all(run.get(key) == finding.run.get(key) for key in ("order", "seed"))
        return mode != "isolated" and same_order
    return True


def _vanished(earlier: Sequence[StoredRun], run: Run, tests: pa.Table) -> list[Shift]:
    for other, tables in reversed(earlier if is_intact(run) else []):
        if is_intact(other) and other.get("selection") == run.get("selection"):
            old = tables["tests"]
            gone = old.filter(pc.invert(pc.is_in(old["nodeid"], tests["nodeid"].combine_chunks())))
            # Ids with random parameters differ in every run. Their function has as many as before.
            lost = _cases(old) - _cases(tests) if gone.num_rows else Counter()
            return [
                _shift(row["nodeid"], _Seen(other, row["verdict"], "", False), run, None)
                for row in gone.select(COLUMNS).to_pylist()
                if row["quarantined"] is None and lost[_function(row["nodeid"])]
            ]
    return []


def _function(nodeid: str) -> tuple[str, str]:
    path, _, name = nodeid.partition("::")
    return path, name.partition("[")[0]


def _cases(tests: pa.Table) -> Counter[tuple[str, str]]:
    return Counter(map(_function, tests["nodeid"].to_pylist()))


def _shift(nodeid: str, last: _Seen | None, run: Run, verdict: str | None) -> Shift:
    return Shift(
        nodeid=nodeid,
        metric="verdict",
        before=last.verdict if last else None,
        after=verdict,
        confirmed=True,
        since=Since(good=last.run.get("commit") if last else None, bad=run.get("commit")),
    )
