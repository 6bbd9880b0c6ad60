"""Growth in memory. A pool's figures are exact and count at once; the others need a second look."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gpu_suite.history.regressions.entries import Shift
from gpu_suite.history.regressions.timing import CROWD
from gpu_suite.history.regressions.window import Flags, Floats, Window, counts, medians

MARGIN = 1.1
POOL_FLOOR = 1 << 20
GPU_METRICS = ("gpu_retained_bytes", "gpu_peak_bytes")
# A process's size on the host depends on all that ran before, so it counts only in isolation.
_INEXACT = [
    *((metric, "sequence", "nvml", 32 << 20) for metric in GPU_METRICS),
    ("host_peak_bytes", "isolated", None, 64 << 20),
]


def limit(usual: Floats, floor: int = POOL_FLOOR) -> Floats:
    return np.maximum(usual * MARGIN, usual + floor)


def _usual(earlier: Floats) -> Floats:
    """The median, or the latest if that is less. For a figure that keeps changing, the most."""
    latest, falls = np.full(len(earlier), np.nan), np.zeros(len(earlier))
    for column in earlier.T:
        falls += latest > limit(column)
        latest = np.where(np.isnan(column), latest, column)
    steady = np.fmin(-medians(-earlier, upper=True), latest)
    usual: Floats = np.where(falls > 1, np.fmax.reduce(earlier, axis=1), steady)
    return usual


class Memory:
    def __init__(self, window: Window) -> None:
        self._window = window

    def suspects(self) -> list[int]:
        return list(dict.fromkeys(test for test, *_ in self._inexact))

    def regressions(self) -> Iterator[Shift]:
        for metric in GPU_METRICS:
            yield from self._in_pool(metric)
        head = self._window.head
        for test, metric, source, series, usual, most in self._inexact:
            rows = head.where("phase", "remeasure")
            again = head.by_process(
                metric, rows & head.where("gpu_source", source) if source else rows, test
            )
            if not len(again) or np.median(again) > most:
                yield self._window.shift(test, metric, series, usual, series[-1], len(again) > 0)

    def _in_pool(self, metric: str) -> Iterator[Shift]:
        window = self._window
        together, alone = (window.matrix(metric, p, "pool") for p in ("sequence", "isolated"))
        usual, usual_alone = _usual(together[:, :-1]), _usual(alone[:, :-1])
        grew, grew_alone = together[:, -1] > limit(usual), alone[:, -1] > limit(usual_alone)
        if grew.any():
            # The first user of a wide fixture or of a cache pays for it. In another order, that
            # is another test, though nothing grew.
            known_alone = ~np.isnan(alone[:, -1] + usual_alone)
            moved = self._moved(together[:, -1] - usual)
            grew &= window.same_company | np.where(known_alone, grew_alone, ~moved)
        for test in np.flatnonzero(grew | grew_alone).tolist():
            series, before = (together, usual) if grew[test] else (alone, usual_alone)
            yield window.shift(test, metric, series[test], before[test], series[test, -1], True)

    def _moved(self, growth: Floats) -> Flags:
        """Whether a growth is no more than what other tests, present or not, used to retain."""
        window, metric = self._window, "gpu_retained_bytes"
        retained = window.matrix(metric, "sequence", "pool")
        freed = np.clip(retained[:, :-1] - np.nan_to_num(retained[:, -1:]), 0, None)
        absent = [
            np.nansum(each.values(metric)[(each.test < 0) & each.where("phase", "sequence")])
            for each in window.executions[:-1]
        ]
        return growth <= limit(np.max(np.nansum(freed, axis=0) + absent))

    @cached_property
    def _inexact(self) -> list[tuple[int, str, str | None, Floats, float, float]]:
        """Each suspect: its row, metric, source, series, usual value and limit."""
        found = []
        for metric, phase, source, floor in _INEXACT:
            series = self._window.matrix(metric, phase, source)
            usual = medians(series[:, :-1], upper=True)
            growth = series[:, -1] - usual
            # A library that grew makes every process larger, and is no test's regression.
            shared = np.nanmedian(growth) if not source and counts(growth[None]) >= CROWD else 0
            most = limit(usual, floor) + max(0, shared)
            found += [
                (test, metric, source, series[test], usual[test], most[test])
                for test in np.flatnonzero(series[:, -1] > most).tolist()
            ]
        return found
