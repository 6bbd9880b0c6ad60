"""Answers an inquiry's questions with real trials."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

from gpu_suite.diagnosis import statistics, suspects
from gpu_suite.diagnosis.inquiry import ALONE, Count
from gpu_suite.diagnosis.search import Steps
from gpu_suite.runner.model import Execution, Failure, TrialResult
from gpu_suite.session.lab import Job, Lab
from gpu_suite.session.seats import Seat
from gpu_suite.session.states import Upset
from gpu_suite.session.suite import Stretch, Test, Turn

_HANG_SECONDS = 2.0  # on top of five times what the test takes when it does not hang
_MOST_NAMED = 100  # files; pytest finds more than these faster by itself
_RECRUITING_TRIES = 8  # for a cause that works only some of the time


def hang_limit(seconds: float) -> float:
    return round(_HANG_SECONDS + 5 * seconds, 1)


def replay_limit(lab: Lab, test: Test) -> float | None:
    """Each replay of a hang lasts as long as its limit, so that has to be short."""
    turn, alone = test.failing_turn, test.alone
    failure = turn.execution.failure if turn else alone.failure if alone else None
    healthy = [run.row.get("seconds") or 0 for run in test.executions if run.failure is None]
    if failure is None or failure.error["kind"] != "timeout" or not healthy:
        return lab.limit_for(test)
    limit = hang_limit(max(healthy))
    return min(limit, lab.settings.timeout or limit)


def trace_of(execution: Execution) -> suspects.Trace:
    row = execution.row
    retained = (row.get("gpu_retained_bytes") or 0) + (row.get("gpu_local_bytes") or 0) * any(
        "stack" in change["what"] for change in execution.changes
    )
    return suspects.Trace(execution.changes, max(retained or execution.host_grown, 0))


@dataclass(eq=False)
class Subject:
    """A test whose outcome in the sequence differed from its outcome alone."""

    turn: Turn
    failure: Failure
    brittle: bool
    after: Count = field(default_factory=Count)  # in confirmations that it shared with another
    alone: Count = field(default_factory=Count)

    @property
    def test(self) -> Test:
        return self.turn.test

    def squeezed(self, seats: Sequence[Seat]) -> bool:
        """Whether it ran out of memory on a card that other xdist workers were using."""
        kind, seat = self.failure.error["kind"], self.turn.stretch.seat
        return not self.brittle and kind == "out-of-memory" and seat.has_neighbour(seats)

    def saw_last(self, positions: Sequence[int]) -> bool:
        """Whether the probes saw what these earlier turns changed last until this one."""
        return suspects.lasted([trace_of(turn.execution) for turn in self.turn.earlier], positions)

    def shows(self, execution: Execution | None, steps: Steps) -> bool:
        if execution is None or not execution.ran or execution.outcome == "skipped":
            return False
        if self.brittle:
            return not execution.failed
        # After other tests only the same failure counts. Alone, any failure spoils the premise.
        same = execution.failure and execution.failure.signature == self.failure.signature
        return execution.failed and (bool(same) or steps == ALONE)


def execution_of(result: TrialResult, job: Job, test: Test) -> Execution | None:
    """None if the worker was lost before it got there."""
    index = len(job.tests) - 1 - job.tests[::-1].index(test)
    return result.executions[index] if index < len(result.executions) else None


class _Bench:
    def __init__(self, lab: Lab, deadline: float | None, width: int) -> None:
        self._lab = lab
        self._deadline = deadline
        self._width = width

    def job(self, steps: Steps, **fields: Any) -> Job:
        raise NotImplementedError

    def _shows(self, steps: Steps, job: Job, result: TrialResult) -> bool:
        raise NotImplementedError

    def lift_deadline(self) -> None:
        self._deadline = None

    def explore(self, sets: Sequence[Steps], fresh: bool = False) -> list[bool]:
        jobs = [self.job(steps, start=_start(fresh)) for steps in sets]
        results = self._lab.results("diagnosis", jobs, self._width, self._deadline)
        return list(map(self._shows, sets, jobs, results))

    def replay(self, sets: Sequence[Steps], confirming: bool = False) -> Iterator[bool]:
        for number, steps in enumerate(sets):
            job = self.job(steps, start="fresh")
            yield self._shows(steps, job, self._quietly(job, len(sets) - number))

    def _quietly(self, job: Job, to_come: int) -> TrialResult:
        self._lab.expect(job, to_come)
        return self._lab.results("diagnosis", [job], 1, self._deadline)[0]


class StateBench(_Bench):
    """Its one step is the state."""

    def __init__(self, lab: Lab, deadline: float | None, upset: Upset) -> None:
        super().__init__(lab, deadline, 1)
        self._upset = upset
        self.shown: Execution | None = None  # its last failure alone

    def job(self, steps: Steps, **fields: Any) -> Job:
        test, state, seat, first = self._upset
        if first.failure is not None and first.failure.error["kind"] == "timeout":
            fields["limit"] = self._lab.limit_for(test)  # or eight hangs would outlast the search
        return self._lab.job([test], (), seat, state if steps else None, exact=True, **fields)

    def _shows(self, steps: Steps, job: Job, result: TrialResult) -> bool:
        execution = execution_of(result, job, self._upset.test)
        if execution is None or execution.failure is None or not execution.failed:
            return False
        first = self._upset.execution.failure
        assert first is not None
        if steps and execution.failure.signature != first.signature:
            return False
        self.shown = execution
        return True


class OrderBench(_Bench):
    """Its steps are the other files' imports, and then the tests that ran before the subject."""

    def __init__(
        self,
        lab: Lab,
        deadline: float | None,
        width: int,
        subject: Subject,
        others: Sequence[Subject],
        order_replays: dict[Stretch, list[TrialResult]],
    ) -> None:
        super().__init__(lab, deadline, width)
        self.subject = subject
        self.seat: Seat = subject.turn.stretch.seat
        own = subject.test.ref.path
        self._conftests = [path for path in lab.files.conftests() if not lab.files.loads(own, path)]
        paths = dict.fromkeys([*self._conftests, *lab.files.rank])
        self.files = [path for path in paths if path != own]
        self.turns = subject.turn.earlier
        self.companions: list[Subject] = []
        self._others = others
        self._order_replays = order_replays
        self._orders_used = 0

    def tests(self, steps: Steps) -> list[Test]:
        return [turn.test for turn in self.turns_of(steps)]

    def turns_of(self, steps: Steps) -> list[Turn]:
        return [self.turns[step - len(self.files)] for step in steps if step >= len(self.files)]

    def imports(self, steps: Steps) -> list[str]:
        return [self.files[step] for step in steps if step < len(self.files)]

    @cached_property
    def implies(self) -> dict[int, int]:
        """For each step, the import that it cannot go without."""
        step_of = {path: step for step, path in enumerate(self.files)}
        found = {
            len(self.files) + index: step_of[turn.test.ref.path]
            for index, turn in enumerate(self.turns)
            if turn.test.ref.path in step_of
        }
        above = {PurePath(path).parent: step_of[path] for path in self._conftests}
        for step, path in enumerate(self.files if above else ()):
            nearest = (above[folder] for folder in PurePath(path).parents if folder in above)
            if (conftest := next((each for each in nearest if each != step), None)) is not None:
                found[step] = conftest
        return found

    def job(self, steps: Steps, then: Sequence[Test] = (), **fields: Any) -> Job:
        tests = [*self.tests(steps), *(then or [self.subject.test])]
        imports = self.imports(steps)
        whole = bool(imports) and len(imports) == len(self.files)
        limits = {test.ref: limit for test in tests if (limit := replay_limit(self._lab, test))}
        # The whole collection may do more than import these files, and they would get the blame.
        also = None if whole and len(imports) > _MOST_NAMED else imports
        return self._lab.job(tests, also, self.seat, limits=limits, shared=whole, **fields)

    def _shows(self, steps: Steps, job: Job, result: TrialResult) -> bool:
        return self.subject.shows(execution_of(result, job, self.subject.test), steps)

    def replay(self, sets: Sequence[Steps], confirming: bool = False) -> Iterator[bool]:
        everything = len(self.files) + len(self.turns)
        if confirming:
            certain = len(sets) == 2 * statistics.FEWEST_PAIRS
            self._recruit(max(sets, key=len), 1 if certain else _RECRUITING_TRIES)
        for number, steps in enumerate(sets):
            to_come = len(sets) - number
            if not confirming and steps and len(steps) == everything:
                yield self._whole_order(to_come)
                continue
            company = self.companions if confirming else []
            job = self.job(steps, _tests([self.subject, *company]), start="fresh")
            result = self._quietly(job, to_come)
            for other in company:
                execution = execution_of(result, job, other.test)
                if execution is not None and execution.ran:
                    (other.after if steps else other.alone).add(other.shows(execution, steps))
            yield self._shows(steps, job, result)

    def _whole_order(self, to_come: int) -> bool:
        """A replay of the order serves every subject in it."""
        stretch, position = self.subject.turn.stretch, self.subject.turn.position
        replays = self._order_replays.setdefault(stretch, [])
        if self._orders_used == len(replays):
            near = [other.turn.position for other in self._others if other.turn.stretch is stretch]
            tests = [turn.test for turn in stretch.turns[: max([position, *near]) + 1]]
            limits = {test.ref: limit for test in tests if (limit := replay_limit(self._lab, test))}
            job = self._lab.job(tests, None, self.seat, limits=limits, start="fresh")
            replays.append(self._quietly(job, min(to_come, 2)))
        executions = replays[self._orders_used].executions
        self._orders_used += 1
        return self.subject.shows(next(iter(executions[position:]), None), (0,))

    def _recruit(self, cause: Steps, tries: int) -> None:
        """Find the other subjects with this very cause, so that they share its trials."""
        self.companions = []
        if self.subject.turn.execution.fatal:
            return
        pool = [other for other in self._others if self._could_share(other, cause)]
        pool = self._each_showing(cause, pool, tries)
        pool = self._reached(cause, pool, tries)
        for weaker in self._weaker(cause):
            pool = _without(pool, self._showing(weaker, _tests(pool), pool, tries))
        if pool:  # together they must do what each did on its own
            group = [self.subject, *pool]
            agree = self._showing(cause, _tests(group), group, tries)
            agree = _without(agree, self._showing(ALONE, _tests(group), group, 1))
            pool = agree[1:] if self.subject in agree else []
        for other in pool:
            other.after, other.alone = Count(), Count()
        self.companions = pool

    def _could_share(self, other: Subject, cause: Steps) -> bool:
        if other.brittle != self.subject.brittle or other.turn.execution.fatal:
            return False
        if other.test.alone is not None and other.test.alone.fatal:
            return False
        for turn in self.turns_of(cause):
            if turn.stretch is not other.turn.stretch or turn.position >= other.turn.position:
                return False
        return not any(self._lab.files.loads(other.test.ref.path, f) for f in self.imports(cause))

    def _weaker(self, cause: Steps) -> Iterator[Steps]:
        """The cause with a step left out, or only its import left. Neither may be enough."""
        for step in cause:
            rest = {*cause} - {step}
            if step in self.implies:
                rest.add(self.implies[step])
            if rest:
                yield tuple(sorted(rest))

    def _reached(self, cause: Steps, pool: list[Subject], tries: int) -> list[Subject]:
        """Leave out those for which a test in between undoes the cause, or is a cause itself."""
        positions = [turn.position for turn in self.turns_of(cause)]
        unsure = [other for other in pool if positions and not other.saw_last(positions)]
        if not unsure:
            return pool
        ends = [subject.turn.position for subject in (self.subject, *unsure)]
        span = [turn.test for turn in self.subject.turn.stretch.turns[min(ends) : max(ends) + 1]]
        if len(span) == len(ends):
            return pool
        reached = _without(unsure, self._showing(ALONE, span, unsure, 1))
        return _without(pool, _without(unsure, self._showing(cause, span, reached, tries)))

    def _showing(
        self, steps: Steps, then: Sequence[Test], subjects: list[Subject], tries: int
    ) -> list[Subject]:
        """Those that show the effect in a trial that they share."""
        missing = subjects
        for _ in range(tries):
            if missing:
                job = self.job(steps, then, start=_start(tries > 1))
                (result,) = self._lab.results("diagnosis", [job], 1, self._deadline)
                runs = dict(zip(job.tests, result.executions, strict=False))
                missing = [each for each in missing if not each.shows(runs.get(each.test), steps)]
        return _without(subjects, missing)

    def _each_showing(self, steps: Steps, subjects: list[Subject], tries: int) -> list[Subject]:
        """Those that show the effect in a trial of their own."""
        missing = subjects
        files = Counter(subject.test.ref.path for subject in subjects)
        for _ in range(tries):
            jobs = [self.job(steps, [each.test], start=_start(tries > 1)) for each in missing]
            for subject, job in zip(missing, jobs, strict=True):
                job.trial = replace(job.trial, shared=files[subject.test.ref.path] > 2)
            results = self._lab.results("diagnosis", jobs, self._width, self._deadline)
            missing = [
                subject
                for subject, job, result in zip(missing, jobs, results, strict=True)
                if not subject.shows(execution_of(result, job, subject.test), steps)
            ]
        return _without(subjects, missing)


def _start(fresh: bool) -> str:
    return "fresh" if fresh else "fork"


def _tests(subjects: Sequence[Subject]) -> list[Test]:
    return [subject.test for subject in subjects]


def _without(subjects: Sequence[Subject], others: Sequence[Subject]) -> list[Subject]:
    gone = set(others)
    return [subject for subject in subjects if subject not in gone]
