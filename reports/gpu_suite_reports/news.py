"""What the last night changed, and which tests have been trouble."""

from dataclasses import dataclass

import numpy as np

from gpu_suite_reports.nights import Nights
from gpu_suite_reports.rows import VERDICTS, Row

RECENT = 60  # nights; a flake that was fixed long ago should not top the list


@dataclass(frozen=True)
class Spell:
    """The unbroken stretch of findings that a test is in, or was in until the last night."""

    nodeid: str
    verdict: str  # its latest
    nights: int
    first: Row  # the run of its first finding
    last: Row  # and of its last
    good: Row | None  # the last run that it passed before that
    earlier: int  # recent nights with a finding before this spell


def untried(verdict: str, states: list[str], passed: Row, failed: Row) -> str:
    """How the night that passed spared a test what failed it. Its pass then proves little."""
    if verdict in ("victim", "brittle"):
        if any(passed.get(key) != failed.get(key) for key in ("order", "seed")):
            return "had another order"
    elif verdict == "state-sensitive":
        ran = set(passed.get("states", ())) - {each["what"] for each in passed.get("not_run", ())}
        if ran.isdisjoint(states or failed.get("states", ())):
            return "did not run that state"
    return ""


@dataclass(frozen=True)
class News:
    broke: list[Spell]
    still: list[Spell]
    fixed: list[Spell]


def read_news(nights: Nights) -> News:
    bad, good = nights.bad(), nights.good()

    def spell(test: int, end: int) -> Spell | None:
        """The spell that is open after the nights before ``end``."""
        passes = np.flatnonzero(good[test, :end])
        start = passes[-1] + 1 if len(passes) else 0
        failures = np.flatnonzero(bad[test, start:end]) + start
        if not len(failures):
            return None
        return Spell(
            nights.nodeids[test],
            VERDICTS[nights.verdicts[test, failures[-1]]],
            len(failures),
            nights.runs[failures[0]],
            nights.runs[failures[-1]],
            nights.runs[start - 1] if start else None,
            int(bad[test, max(0, end - RECENT) : start].sum()),
        )

    count = len(nights.runs)
    failing = [spell(test, count) for test in np.flatnonzero(bad[:, -1]).tolist()]
    mended = np.flatnonzero(good[:, -1] & bad.any(axis=1)).tolist()
    return News(
        broke=[each for each in failing if each and each.nights == 1],
        still=sorted((s for s in failing if s and s.nights > 1), key=lambda s: s.nights),
        fixed=[each for test in mended if (each := spell(test, count - 1))],
    )


def flakiest(nights: Nights) -> list[tuple[str, int, int]]:
    """(id, unsteady nights, nights judged) over the recent nights, the highest rate first.

    A night is unsteady when the verdict says so. So are single bad nights between good ones,
    once there are two of them: one alone is more often a break that was mended next day.
    """
    bad, good = nights.bad()[:, -RECENT:], nights.good()[:, -RECENT:]
    unsteady = nights.having("flaky", "unresolved")[:, -RECENT:]
    lone = np.zeros_like(bad)
    lone[:, 1:-1] = bad[:, 1:-1] & good[:, :-2] & good[:, 2:]
    counts = (unsteady | (lone & (lone.sum(axis=1, keepdims=True) > 1))).sum(axis=1)
    judged = (bad | good).sum(axis=1)
    found = [(nights.nodeids[i], int(counts[i]), int(judged[i])) for i in np.flatnonzero(counts)]
    return sorted(found, key=lambda each: -each[1] / each[2])


def by_trouble(nights: Nights, stepped: set[str]) -> tuple[list[int], int]:
    """The tests in the grid's order, and how many of them have had any trouble.

    First what fails now, the newest spell on top; then by the last night with a finding.
    """
    bad = nights.bad()
    ever = bad.any(axis=1)
    ago = np.where(ever, bad[:, ::-1].argmax(axis=1), bad.shape[1])
    steps = np.array([nodeid in stepped for nodeid in nights.nodeids], dtype=bool)
    ago = np.where(steps, np.minimum(ago, 1.5), ago)
    gone = nights.verdicts[:, -1] == len(VERDICTS)
    order = np.lexsort((gone, bad.sum(axis=1), ago))
    return order.tolist(), int((ever | steps).sum())
