"""One card's history as matrices, with a row for each test and a column for each night."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpu_suite_reports.rows import (
    FINDINGS,
    RETAINED,
    VERDICTS,
    WORST_FIRST,
    Frames,
    Row,
    equals,
    numbers,
    retained_alone,
)

ABSENT = len(VERDICTS)
METRICS = (
    "call_seconds",
    "benchmark_seconds",
    "gpu_peak_bytes",
    "gpu_retained_bytes",
    "host_peak_bytes",
)
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Nights:
    runs: list[Row]  # oldest first
    nodeids: list[str]
    verdicts: NDArray[np.uint8]  # places in VERDICTS, or ABSENT
    figures: dict[str, NDArray[np.float32]]  # NaN where nothing was measured

    @classmethod
    def of(cls, frames: Frames, runs: list[Row]) -> "Nights":
        """The part of ``frames`` that belongs to ``runs``."""
        run_ids = [run["run_id"] for run in runs]
        tests, executions = frames.tests, frames.executions
        night = _places(tests["run_id"], run_ids)
        codes, distinct = pd.factorize(tests["nodeid"])
        used = np.bincount(codes[night >= 0], minlength=len(distinct)) > 0
        nodeids = sorted(distinct[used].tolist())
        test = pd.Index(nodeids, dtype=object).get_indexer(distinct)[codes]
        rank = _places(tests["verdict"], list(WORST_FIRST))
        rows = (night >= 0) & (rank >= 0)
        worst = np.full((len(nodeids), len(runs)), ABSENT, np.uint8)
        np.minimum.at(worst, (test[rows], night[rows]), rank[rows].astype(np.uint8))
        verdicts = np.array([*map(VERDICTS.index, WORST_FIRST), ABSENT], np.uint8)[worst]

        # Like with like: one phase, and no times that a tracer or a first use inflated.
        phase = trend_phase(runs[-1])
        night, test = _places(executions["run_id"], run_ids), _places(executions["nodeid"], nodeids)
        alike = (night >= 0) & (test >= 0) & equals(executions, "phase", phase)
        inflated = equals(executions, "traced", True) | equals(executions, "warmup", True)
        figures = {}
        for metric in METRICS:
            values = numbers(executions, metric)
            if metric == RETAINED and (doubted := equals(executions, "gpu_garbage", True)).any():
                # The lesser: alone, each test also pays for what the suite shares.
                cells = np.where((night >= 0) & (test >= 0), test * len(runs) + night, -1)
                alone = retained_alone(executions, cells, verdicts.size)[cells]
                values = np.where(doubted & (alone < values), alone, values)
            rows = alike & np.isfinite(values) & ~(inflated & metric.endswith("seconds"))
            if rows.any():
                figures[metric] = np.full(verdicts.shape, np.nan, np.float32)
                # Of repeated executions, the least: the others hold noise.
                np.fmin.at(figures[metric], (test[rows], night[rows]), values[rows].astype("f4"))
        return cls(runs, nodeids, verdicts, figures)

    def having(self, *verdicts: str) -> Flags:
        wanted = np.zeros(ABSENT + 1, dtype=bool)
        wanted[[VERDICTS.index(verdict) for verdict in verdicts]] = True
        return wanted[self.verdicts]

    def bad(self) -> Flags:
        return self.having(*FINDINGS)

    def good(self) -> Flags:
        """A night on which a test was skipped or absent is neither good nor bad."""
        return self.having("passed", "xfailed")


def trend_phase(last_run: Mapping[str, object]) -> str:
    """The one phase whose measurements a card's page shows."""
    return "isolated" if last_run.get("mode") == "isolated" else "sequence"


def _places(values: "pd.Series[str]", known: list[str]) -> NDArray[np.intp]:
    """Each value's place in ``known``, or -1. Millions of rows hold only thousands of values."""
    codes, distinct = pd.factorize(values)
    return np.append(pd.Index(known, dtype=object).get_indexer(distinct), -1)[codes]
