"""Judges a pool's figures that were taken without a collection, by the test's figures alone."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gpu_suite.history.regressions.entries import Shift
from gpu_suite.history.regressions.levels import RETAINED, limit, usual
from gpu_suite.history.regressions.window import Executions, Flags, Floats, Window

_RECHECKS = 3  # each costs several processes, in a run that may be healthy


def _pool(executions: Executions, phase: str) -> Flags:
    return executions.where("phase", phase) & executions.where("gpu_source", "pool")


def _limit(level: float) -> float:
    return float(limit(np.asarray(level)))


def _near(one: float, other: float) -> bool:
    return max(one, other) <= _limit(min(one, other))


class Garbage:
    """One metric of the sequence.

    Attributes:
        together: each test's figure in each run.
        doubted: where that may hold garbage.
    """

    def __init__(self, window: Window, metric: str) -> None:
        self._window, self._metric = window, metric
        figures = window.matrix(metric, "sequence", "pool")
        collected = np.column_stack(
            [
                each.size(metric, _pool(each, "sequence") & ~each.values("gpu_garbage"))
                for each in window.executions
            ]
        )
        self.doubted: Flags = np.isnan(collected) & ~np.isnan(figures)
        # Below zero, it is an earlier test's garbage that went.
        self.together: Floats = np.where(self.doubted, figures.clip(0), figures)
        self._collected = collected
        self._usual = usual(self.together[:, :-1])

    @cached_property
    def _alone(self) -> dict[str, Floats]:
        """The largest of a test's calls, since a cache fills only in the first."""
        return {
            phase: np.column_stack(
                [each.most(self._metric, _pool(each, phase)) for each in self._window.executions]
            ).clip(0)
            for phase in ("isolated", "remeasure")
        }

    @cached_property
    def _usual_alone(self) -> dict[str, Floats]:
        return {phase: usual(series[:, :-1]) for phase, series in self._alone.items()}

    @cached_property
    def _known(self) -> Floats:
        """The baseline's figure without garbage, where it has one."""
        known = usual(self._collected[:, :-1])
        for figure in self._usual_alone.values():
            known = np.where(np.isnan(figure), known, figure)
        return known

    @cached_property
    def _least(self) -> Floats:
        """The same, or else the least that it can have been: all that it retained was garbage."""
        unknown = np.minimum(self._usual, 0) if self._metric == RETAINED else self._usual
        return np.where(np.isnan(self._known), unknown, self._known)

    @cached_property
    def grew(self) -> Flags:
        """Garbage in the baseline does not widen the margin."""
        least = np.minimum(self._least, self._usual)
        return self.doubted[:, -1] & (self.together[:, -1] - self._usual > limit(least) - least)

    @cached_property
    def _masked(self) -> Flags:
        """No rise, but garbage that the baseline is known to hold could have become a leak."""
        above = self.doubted[:, -1] & (self.together[:, -1] > limit(self._known))
        return above & (self._metric == RETAINED)

    def suspects(self, rose: Flags) -> list[int]:
        """Those of ``rose`` that isolation does not settle."""
        return [
            t for t in np.flatnonzero(rose).tolist() if self._judge(t, "isolated", True) is None
        ]

    def rechecks(self, rose: Flags) -> list[int]:
        """A few whose rise could be hidden, those first that were measured longest ago."""
        measured = ~np.isnan(self._alone["isolated"]) | ~np.isnan(self._alone["remeasure"])
        last = (measured[:, :-1] * np.arange(1, measured.shape[1])).max(axis=1)
        unanswered = np.isnan(self._alone["isolated"][:, -1])
        tests = np.flatnonzero((self._masked | self.grew) & ~rose & unanswered)
        return sorted(tests.tolist(), key=last.__getitem__)[:_RECHECKS]

    def regressions(self, rose: Flags, told: Flags) -> Iterator[Shift]:
        for test in np.flatnonzero((self._masked | self.grew) & ~told).tolist():
            for phase in self._alone:
                if (leaks := self._judge(test, phase, rose[test])) is not None:
                    break
            if leaks:
                yield self._confirmed(test, phase)
            elif leaks is None and rose[test]:
                series = self.together[test]
                yield self._window.shift(
                    test, self._metric, series, self._usual[test], series[-1], False
                )

    def _judge(self, test: int, phase: str, rose: bool) -> bool | None:
        """Whether the test grew alone too. None if that phase does not tell."""
        if np.isnan(self._alone[phase][test, -1]):
            return None
        first, before, now = self._now(test, phase), self._usual[test], self.together[test, -1]
        like, least = self._usual_alone[phase][test], self._before(test, phase)
        if first <= _limit(least):
            return False
        if phase == "isolated" and not np.isnan(like):
            return True
        # A second call pays for no fixture and fills no cache.
        ordinary = before if np.isnan(self._known[test]) else least
        if phase == "remeasure" and self._now(test, phase, np.fmin) > _limit(ordinary):
            return True
        # Alone, a first call also pays for what other tests set up and keep in the sequence.
        shared = np.nansum(self._kept) - np.nan_to_num(self._kept[test])
        if first > limit((np.fmax(least, before) if np.isnan(like) else like) + shared):
            return True
        if rose and _near(first - least, now - before):
            return True
        if np.isnan(like):
            return False if _near(first, before) else (rose and _near(first, now)) or None
        return _near(first, now) or None

    @cached_property
    def _kept(self) -> Floats:
        return usual(self._window.matrix(RETAINED, "sequence", "pool")[:, :-1]).clip(0)

    def _now(self, test: int, phase: str, pick: np.ufunc = np.fmax) -> float:
        head = self._window.head
        return float(np.median(head.by_process(self._metric, _pool(head, phase), test, pick)))

    def _before(self, test: int, phase: str) -> float:
        like = self._usual_alone[phase][test]
        return float(self._least[test] if np.isnan(like) else like)

    def _confirmed(self, test: int, phase: str) -> Shift:
        """Its history leaves garbage out, as far as that leaves an earlier run."""
        before, together = self._before(test, phase), self.together[test]
        series = np.where(self.doubted[test] & (together > _limit(before)), np.nan, together)
        for alone in self._alone.values():
            series = np.where(np.isnan(alone[test]), series, alone[test])
        if np.isnan(series[:-1]).all():
            last = np.flatnonzero(~np.isnan(together[:-1]))[-1:]
            series[last] = together[last]
        series[-1] = self._now(test, phase)
        return self._window.shift(test, self._metric, series, before, series[-1], True)
