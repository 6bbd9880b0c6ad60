"""Reads the frames into plain values, whatever dtypes their columns have."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Row = dict[str, Any]
Floats = NDArray[np.float64]
Comparison = Mapping[str, Any]

# In the order shown: what has a named cause comes first.
FINDINGS = ("victim", "brittle", "state-sensitive", "failed", "flaky", "unresolved")
VERDICTS = (*FINDINGS, "not-run", "xfailed", "skipped", "passed")
# Where tests share an id and only one verdict fits, the first of these stands for them.
WORST_FIRST = (*FINDINGS, "not-run", "passed", "skipped", "xfailed")
ALONE = ("isolated", "remeasure")  # the phases that collect garbage after each test
RETAINED = "gpu_retained_bytes"
_UNCOLLECTED = "errors during collection"  # a reason in a run's `not_run`


class Frames(Protocol):
    @property
    def runs(self) -> pd.DataFrame: ...
    @property
    def tests(self) -> pd.DataFrame: ...
    @property
    def executions(self) -> pd.DataFrame: ...
    @property
    def kernels(self) -> pd.DataFrame: ...


def column(frame: pd.DataFrame, name: str) -> list[Any]:
    """A column as Python values; all None if the frame lacks it."""
    if name not in frame.columns:
        return [None] * len(frame)
    none: Any = None  # pandas takes it as the missing value; its stubs do not
    values: list[Any] = frame[name].to_numpy(dtype=object, na_value=none).tolist()
    return values


def numbers(frame: pd.DataFrame, name: str) -> Floats:
    """A column for arithmetic, where NaN stands for what was not measured."""
    if name not in frame.columns:
        return np.full(len(frame), np.nan)
    return frame[name].to_numpy(dtype=np.float64, na_value=np.nan)


def equals(frame: pd.DataFrame, name: str, value: object) -> NDArray[np.bool_]:
    if name not in frame.columns:
        return np.zeros(len(frame), dtype=bool)
    return (frame[name] == value).to_numpy(dtype=bool, na_value=False)


def retained_alone(executions: pd.DataFrame, groups: NDArray[np.int64], size: int) -> Floats:
    """The most that a collected execution of each group retained. Group -1 is none."""
    found = np.full(size + 1, np.nan)
    rows = np.any([equals(executions, "phase", phase) for phase in ALONE], axis=0)
    rows &= ~equals(executions, "outcome", "failed") & (groups >= 0)
    np.fmax.at(found, groups[rows], numbers(executions, RETAINED)[rows])
    return found


def compact(values: Floats, metric: str) -> list[float | None]:
    """Numbers for JSON, without digits that nobody reads: they would double a page's size."""
    if metric.endswith("seconds"):
        return [float(f"{v:.4g}") if math.isfinite(v) else None for v in values.tolist()]
    return [int(v) if math.isfinite(v) else None for v in values.tolist()]


def records(frame: pd.DataFrame) -> list[Row]:
    """The rows, each without the keys of its missing values."""
    names = list(frame.columns)
    return [
        {key: value for key, value in zip(names, values, strict=True) if value is not None}
        for values in zip(*(column(frame, name) for name in names), strict=True)
    ]


def of_run(frame: pd.DataFrame, run_id: str) -> pd.DataFrame:
    chosen = equals(frame, "run_id", run_id)
    return frame if chosen.all() else frame[chosen]


def planned_states(run: Row) -> list[str]:
    """By name. An older record has only "all", and then names those that could not run."""
    if "planned_states" in run:
        return list(run["planned_states"])
    asked = run.get("states", [])
    refused = [each["what"] for each in run.get("not_run", ()) if "all" in asked]
    return [s for s in asked if s != "all"] + [s for s in refused if re.fullmatch(r"\w[\w-]*", s)]


def function_of(nodeid: str) -> str:
    """What the cases of a parametrised test share."""
    path, _, name = nodeid.partition("::")
    return f"{path}::{name.partition('[')[0]}"


@dataclass(frozen=True)
class Results:
    """What every rendering of one run starts from."""

    run: Row
    tests: pd.DataFrame  # with a row for each file that failed to collect or was skipped whole
    counts: dict[str, int]  # of the verdicts that occur, in the order shown
    findings: list[Row]  # the quarantined ones too; each has its "place" in `tests`

    @classmethod
    def of(cls, frames: Frames, run_id: str) -> "Results":
        runs = records(of_run(frames.runs, run_id))
        if not runs:
            raise LookupError(f"the frames hold no run {run_id!r}")
        run, tests = runs[0], of_run(frames.tests, run_id)
        more = [] if run.get("complete", True) else _unjudged(tests, frames.executions, run_id)
        if more := more + list(map(_file_entry, run.get("collection", ()))):
            parts = [tests.astype(object), pd.DataFrame(more, dtype=object)]
            tests = pd.concat([part for part in parts if len(part)], ignore_index=True)
        verdicts = column(tests, "verdict")
        seen = Counter(verdicts)
        places = [i for i, verdict in enumerate(verdicts) if verdict in FINDINGS]
        return cls(
            run,
            tests,
            {verdict: seen[verdict] for verdict in VERDICTS if verdict in seen},
            records(tests.iloc[places].assign(place=places, folder=run.get("folder")))
            if places
            else [],
        )

    @property
    def size(self) -> int:
        """How many tests it has."""
        return sum(self.counts.values()) - len(self.run.get("collection", ()))

    @property
    def finished(self) -> bool:
        return bool(self.run.get("complete", True)) and "not-run" not in self.counts

    @property
    def quarantined(self) -> int:
        return sum("quarantined" in entry for entry in self.findings)

    @property
    def open_findings(self) -> list[Row]:
        """Those of tests, outside quarantine."""
        return [e for e in self.findings if "quarantined" not in e and not is_file(e)]

    @property
    def broken_files(self) -> int:
        """How many failed to collect. An older run's record has their number and no more."""
        named = {f["path"] for f in self.run.get("collection", ()) if f["outcome"] == "failed"}
        told = (each for each in self.run.get("not_run", ()) if each["reason"] == _UNCOLLECTED)
        return len(named) or max((int(re.sub(r"\D", "", e["what"]) or 1) for e in told), default=0)

    @property
    def not_run(self) -> list[Row]:
        """States and probes that did not run, joined where they share their reason."""
        reasons: dict[str, dict[str, None]] = {}
        for each in self.run.get("not_run", []):
            if each["reason"] != _UNCOLLECTED or not self.run.get("collection"):
                reasons.setdefault(each["reason"], {})[each["what"]] = None
        return [{"what": ", ".join(what), "reason": why} for why, what in reasons.items()]


def is_file(entry: Row) -> bool:
    return entry.get("cause") == "collection"


def _file_entry(file: Row) -> Row:
    """A file stands in for the tests that it would have given."""
    entry = {"nodeid": file["path"], "verdict": file["outcome"], "cause": "collection"}
    if file["outcome"] == "skipped":
        return entry | {"reason": file["reason"]}
    message, _, rest = file["reason"].partition("\n")
    return entry | {
        "summary": "It failed to collect, so none of its tests ran.",
        "error": {"kind": "exception", "message": message},
        "details": rest.strip(),
        "failure_id": message,
    }


def _unjudged(tests: pd.DataFrame, executions: pd.DataFrame, run_id: str) -> list[Row]:
    """A killed run has executions of tests that got no verdict. What they showed still counts."""
    executions = of_run(executions, run_id)
    counted = ~equals(executions, "phase", "diagnosis") & ~equals(executions, "phase", "remeasure")
    failed = set(column(executions[counted & equals(executions, "outcome", "failed")], "nodeid"))
    # A pass does not answer for a failure: that was another test with the same id.
    verdicts = zip(column(tests, "nodeid"), column(tests, "verdict"), strict=True)
    judged = {nodeid for nodeid, verdict in verdicts if verdict != "passed" or nodeid not in failed}
    return [
        {
            "nodeid": nodeid,
            "verdict": "not-run",
            "reason": f"{'Failed' if nodeid in failed else 'Ran'}, but got no verdict in time.",
        }
        for nodeid in dict.fromkeys(column(executions, "nodeid"))
        if nodeid not in judged
    ]
