"""Reads the frames into plain values, whatever dtypes their columns have."""

import math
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


@dataclass(frozen=True)
class Results:
    """What every rendering of one run starts from."""

    run: Row
    tests: pd.DataFrame
    counts: dict[str, int]  # of the verdicts that occur, in the order shown
    findings: list[Row]  # the quarantined ones too; each has its "place" in `tests`

    @classmethod
    def of(cls, frames: Frames, run_id: str) -> "Results":
        runs = records(of_run(frames.runs, run_id))
        if not runs:
            raise LookupError(f"the frames hold no run {run_id!r}")
        tests = of_run(frames.tests, run_id)
        if not runs[0].get("complete", True):
            tests = _with_unjudged(tests, of_run(frames.executions, run_id))
        verdicts = column(tests, "verdict")
        seen = Counter(verdicts)
        places = [i for i, verdict in enumerate(verdicts) if verdict in FINDINGS]
        return cls(
            runs[0],
            tests,
            {verdict: seen[verdict] for verdict in VERDICTS if verdict in seen},
            records(tests.iloc[places].assign(place=places)),
        )

    @property
    def quarantined(self) -> int:
        return sum("quarantined" in entry for entry in self.findings)

    @property
    def not_run(self) -> list[Row]:
        """States and probes that did not run, joined where they share their reason."""
        reasons: dict[str, dict[str, None]] = {}
        for each in self.run.get("not_run", []):
            reasons.setdefault(each["reason"], {})[each["what"]] = None
        return [{"what": ", ".join(what), "reason": why} for why, what in reasons.items()]


def _with_unjudged(tests: pd.DataFrame, executions: pd.DataFrame) -> pd.DataFrame:
    """A killed run has executions of tests that got no verdict. What they showed still counts."""
    counted = ~equals(executions, "phase", "diagnosis") & ~equals(executions, "phase", "remeasure")
    failed = set(column(executions[counted & equals(executions, "outcome", "failed")], "nodeid"))
    # A pass does not answer for a failure: that was another test with the same id.
    verdicts = zip(column(tests, "nodeid"), column(tests, "verdict"), strict=True)
    judged = {nodeid for nodeid, verdict in verdicts if verdict != "passed" or nodeid not in failed}
    unjudged = [
        {
            "nodeid": nodeid,
            "verdict": "not-run",
            "summary": f"{'Failed' if nodeid in failed else 'Ran'}, but got no verdict in time.",
        }
        for nodeid in dict.fromkeys(column(executions, "nodeid"))
        if nodeid not in judged
    ]
    return pd.DataFrame([*records(tests), *unjudged]) if unjudged else tests
