"""Decides whether an effect comes from certain steps or from chance, and which steps those are.

The *effect* is what a test did after the steps and did not do alone: a victim's failure, or a
brittle test's pass. A *step* is an earlier test, a file's import, or a GPU state. All that this
module knows of them is what a `Bench` answers, so it runs as well against a simulation.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Protocol

from gpu_suite.diagnosis import statistics
from gpu_suite.diagnosis.search import Search, Steps

ALONE: Steps = ()
_RATE_RUNS = 12  # to put a rate on a flaky test
_PLANNING_RUNS = 20  # to put one on a cause, which sets the length of its confirmation
_LASTING = 8  # hits in a row, alone, that make a change outside the process the better story
_ENOUGH_MISSES = 8  # replays of the whole order before "it does not depend on order" is said
_NEAR = 16  # steps after a cause that are always checked for one that undoes it
_SMALL = 5  # steps, in a set that is cheap to try again
_DOUBTS = 3  # a cause that shows 8 times in 8 seldom misses this many more in a row
_MOST_UNDONE = 3


class OutOfTime(Exception):
    """Raised by a bench when the search's time is up."""


class Bench(Protocol):
    def explore(self, sets: Sequence[Steps], fresh: bool = False) -> list[bool]:
        """Whether each shows the effect, by the quickest means. The answers are only leads.

        Forks share their random state and hash seed: unless `fresh`, all may have the same luck.
        """

    def replay(self, sets: Sequence[Steps], confirming: bool = False) -> Iterator[bool]:
        """The same, as evidence: one at a time, in new interpreters, and only as far as is read."""

    def lift_deadline(self) -> None: ...


class Answer(Enum):
    CONFIRMED = "the steps cause it"
    ORDER = "it follows the order, but no cause was confirmed"
    CHANCE = "it varies with everything held fixed"
    VANISHED = "it never showed again"
    OUTSIDE = "it shows alone too, but only since the steps ran"
    UNKNOWN = "replays could not tell order from chance"


@dataclass
class Count:
    hits: int = 0
    runs: int = 0

    def add(self, hit: bool) -> bool:
        self.hits += hit
        self.runs += 1
        return hit


@dataclass(frozen=True)
class Case:
    costs: Sequence[float]  # of each step, in seconds
    imports: int = 0  # this many leading steps are imports of files
    hints: Sequence[Steps] = ()  # the likeliest first
    # A test -> the import of its file; a file -> that of the conftest above it.
    implies: Mapping[int, int] = field(default_factory=dict)
    width: int = 1
    patience: int = 20  # replays that an effect gets to show again
    affordable: int = 20  # of those, how many may be of the whole order
    search: bool = True
    thorough: bool = True  # without a search: whether there is time for several runs alone


@dataclass
class Conclusion:
    answer: Answer
    steps: Steps  # the smallest set so far
    after: Count = field(default_factory=Count)
    alone: Count = field(default_factory=Count)
    unfinished: bool = False  # more time could have told more


class _ShownAlone(Exception):
    """The premise fell: the effect needs no step."""


class Inquiry:
    def __init__(self, case: Case, bench: Bench, rng: random.Random) -> None:
        self._case = case
        self._bench = bench
        self._rng = rng
        self._fresh = False
        self._search = Search(case.costs, self._explore, case.width)
        self._everything = self._search.best
        self._alone: list[bool] = []
        self._after: dict[Steps, Count] = {}
        self._confirmations = 0
        self._undone: set[int] = set()  # causes whose effect did not last until the test

    def conclude(self) -> Conclusion:
        try:
            if self._case.search:
                with suppress(OutOfTime):
                    return self._bet() or self._work_through()
            self._bench.lift_deadline()
            return self._classify()
        except _ShownAlone:
            return self._chance_or_outside()

    def so_far(self) -> Conclusion:
        """What can be said without another trial."""
        if any(self._alone):
            return self._conclusion(Answer.CHANCE)
        after = self._after.get(self._search.best, Count())
        # A hit in the search was picked from many tries, so it takes replays to make it count.
        steady = after.hits >= 2 and after.hits == after.runs
        conclusion = self._conclusion(Answer.ORDER if steady else Answer.UNKNOWN)
        conclusion.unfinished = True
        return conclusion

    def _conclusion(self, answer: Answer) -> Conclusion:
        best = self._search.best
        alone = Count(sum(self._alone), len(self._alone))
        return Conclusion(answer, best, self._after.get(best, Count()), alone)

    def _explore(self, sets: Sequence[Steps]) -> list[bool]:
        return self._bench.explore(sets, self._fresh)

    @contextmanager
    def _without_forks(self) -> Iterator[None]:
        before, self._fresh = self._fresh, True
        yield
        self._fresh = before

    def _note(self, steps: Steps, hit: bool) -> bool:
        if steps != ALONE:
            return self._after.setdefault(steps, Count()).add(hit)
        self._alone.append(hit)
        if hit:
            raise _ShownAlone
        return hit

    def _replay(self, steps: Steps, times: int) -> Iterator[bool]:
        return (self._note(steps, hit) for hit in self._bench.replay([steps] * times))

    def _try_alone(self, in_all: int) -> None:
        all(not hit for hit in self._replay(ALONE, in_all - len(self._alone)))

    def _bet(self) -> Conclusion | None:
        """Most causes work every time. Assume so, and never run the whole order."""
        search, case = self._search, self._case
        imports, tests = self._everything[: case.imports], self._everything[case.imports :]
        if not self._everything:
            return None
        hinted = search.guess(case.hints)
        pointed = hinted and len(search.best) == 1  # the probes saw its change last
        if not hinted:
            self._try_alone(3)
            if not ((imports and search.attempt(imports)) or search.scan(tests)):
                return None
        self._shrink(1)
        if not pointed and not self._reaches(cheaply=not hinted):
            return None
        return self._confirm(statistics.FEWEST_PAIRS)

    def _reaches(self, cheaply: bool = False) -> bool:
        """Whether the effect outlasts the steps that came after its cause, or one undoes it."""
        search, imports = self._search, self._case.imports
        best = search.best
        tail = self._everything[max(best[0] + 1, imports) :]
        if cheaply and len(tail) > _NEAR and self._has_no_rival(len(tail)):
            tail = tail[:_NEAR]
        with_tail = tuple(sorted({*best, *tail}))
        if with_tail == best or self._explore([with_tail])[0]:
            return True
        self._undone.update(best)
        search.best, search.shown = self._everything, False
        return False

    def _has_no_rival(self, most: int) -> bool:
        """Were it undone, an earlier step would be the cause. Those may be fewer to run."""
        search = self._search
        earlier = self._everything[self._case.imports : search.best[0]]
        untried = tuple(step for step in earlier if step not in search.cleared)
        return not untried or (len(untried) < most and not self._explore([untried])[0])

    def _leave_out_undone(self, tries: int) -> None:
        rest = tuple(step for step in self._search.best if step not in self._undone)
        if rest and rest != self._search.best:
            self._search.guess([rest] * tries)

    def _confirm(self, pairs: int) -> Conclusion | None:
        """New trials, their number fixed beforehand. They may stop early, but only to acquit."""
        self._confirmations += 1
        best = self._search.best
        # Shuffled as a whole: pair by pair, a test that fails every other time could keep step.
        arms = self._rng.sample([best, ALONE] * pairs, 2 * pairs)
        after, alone = Count(), Count()
        for arm, hit in zip(arms, self._bench.replay(arms, confirming=True), strict=False):
            (alone if arm == ALONE else after).add(self._note(arm, hit))
            if not statistics.significant(after.hits + pairs - after.runs, pairs, 0, pairs):
                return None
        return Conclusion(Answer.CONFIRMED, best, after, alone)

    def _work_through(self) -> Conclusion:
        """Assume nothing: find out how often the effect shows, and search at that rate."""
        search, case = self._search, self._case
        if not self._recurs():
            self._try_alone(case.patience)
            misses = self._after.get(search.best, Count()).runs
            enough = misses >= min(_ENOUGH_MISSES, case.patience) or not self._everything
            answer = Answer.VANISHED if enough else Answer.UNKNOWN
            return replace(self._conclusion(answer), unfinished=not enough)
        if not self._confirmations and self._seems_certain():
            self._leave_out_undone(1)
            self._shrink(1)
            for _ in range(_MOST_UNDONE):
                if self._rate(3) < 1 or self._reaches():
                    break
                self._cut_front()
                self._leave_out_undone(1)
                self._shrink(1)
            if self._rate(3) == 1 and (conclusion := self._confirm(statistics.FEWEST_PAIRS)):
                return conclusion
        # It works only some of the time, so it takes many misses to say that a step is needed.
        self._fresh = True
        self._try_alone(case.patience)
        self._leave_out_undone(statistics.tries_for(statistics.WEAKEST))
        self._shrink(statistics.tries_for(statistics.WEAKEST))
        after = self._after.setdefault(search.best, Count())
        for hit in self._explore([search.best] * _PLANNING_RUNS):
            after.add(hit)
        rate = statistics.modest_rate(after.hits, after.runs)
        conclusion = self._confirm(statistics.pairs_for(rate)) if after.hits else None
        return conclusion or self._conclusion(Answer.UNKNOWN)

    def _recurs(self) -> bool:
        """Make `best` a set that shows the effect in a replay, trying the cheap ones first."""
        search, patience = self._search, self._case.patience
        if search.shown and self._recurs_as_it_is():
            return True
        search.best, search.shown = self._everything, False
        if not self._everything:
            return False
        if any(self._replay(self._everything, 1)):
            return True
        self._fresh = True
        self._try_alone(patience)
        hints = (hint for _ in range(6) for hint in self._case.hints[:3])
        if search.guess(hints) and self._recurs_as_it_is():
            return True
        search.best = self._everything
        return any(self._replay(self._everything, min(patience, self._case.affordable) - 1))

    def _recurs_as_it_is(self) -> bool:
        best = self._search.best
        return bool(self._after.get(best, Count()).hits) or any(self._replay(best, 8))

    def _seems_certain(self) -> bool:
        """Where forks do not show it, a search with them would try every step in vain."""
        if self._rate(1) < 1:
            return False
        self._fresh = self._fresh or not self._explore([self._search.best])[0]
        return not self._fresh or self._rate(3) == 1

    def _rate(self, runs: int) -> float:
        best = self._search.best
        after = self._after.setdefault(best, Count())
        list(self._replay(best, runs - after.runs))
        return after.hits / after.runs

    def _shrink(self, tries: int) -> None:
        search = self._search
        search.shrink(tries)
        if len(search.best) <= _SMALL:
            # Confirmation clears no member: one miss by chance would have an innocent step blamed.
            with self._without_forks():
                search.prune(max(tries, _DOUBTS))
        # Running a test imports its file. If the import is enough, the test is innocent.
        untried = list(search.best)
        while untried:
            step = untried.pop()
            if step in search.best and (implied := self._case.implies.get(step)) is not None:
                weaker = tuple(sorted({*search.best, implied} - {step}))
                enough = search.guess([weaker] * tries)
                if not enough and len(weaker) <= _SMALL:
                    with self._without_forks():
                        enough = search.attempt(weaker)
                if enough:
                    search.shrink(tries)
                    untried.append(implied)

    def _cut_front(self) -> None:
        """Find the shortest tail that shows it. A tail holds whatever undoes a step inside it."""
        search, whole = self._search, self._everything
        low, high = 0, len(whole)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if search.attempt(whole[middle:]) else (low, middle)
        search.attempt(whole[low : low + 1])

    def _classify(self) -> Conclusion:
        """With no time to search, still replay the order: a verdict needs that much."""
        if self._case.thorough:
            self._try_alone(4)
        if self._everything and self._rate(3) < 1 and self._case.thorough:
            self._try_alone(8)
        return self.so_far()

    def _chance_or_outside(self) -> Conclusion:
        first = len(self._alone) - 1
        self._bench.lift_deadline()
        more = _RATE_RUNS - len(self._alone)
        for hit in self._bench.replay([ALONE] * max(more, _LASTING - 1)):
            self._alone.append(hit)
            if len(self._alone) >= _RATE_RUNS and not all(self._alone[first:]):
                break
        return self._conclusion(Answer.OUTSIDE if all(self._alone[first:]) else Answer.CHANCE)
