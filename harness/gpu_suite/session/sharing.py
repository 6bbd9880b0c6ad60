"""Finds the other subjects that have the very same cause, so that they share its confirmation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gpu_suite.diagnosis.evidence import Purpose
from gpu_suite.diagnosis.inquiry import ALONE, shows
from gpu_suite.diagnosis.search import Steps
from gpu_suite.lab.jobs import Job
from gpu_suite.lab.suite import Test
from gpu_suite.model.executions import TrialResult

if TYPE_CHECKING:
    from gpu_suite.session.benches import OrderBench, Subject

_TRIES = 8  # for a cause that works only some of the time


class Sharing:
    def __init__(self, bench: "OrderBench", cause: Steps, certain: bool) -> None:
        self._bench = bench
        self._cause = cause
        self._tries = 1 if certain else _TRIES

    def companions(self) -> list["Subject"]:
        subject, cause, tries = self._bench.subject, self._cause, self._tries
        if subject.shown.fatal or subject.failure.signature.drifts:
            return []
        pool = self._reached(
            self._each_showing(list(filter(self._could_share, self._bench.others)))
        )
        for weaker in self._weaker():
            pool = _without(pool, self._showing(weaker, _tests(pool), pool, tries))
        if not pool:
            return []
        # Together they must do what each did on its own.
        group = [subject, *pool]
        agree = self._showing(cause, _tests(group), group, tries)
        agree = _without(agree, self._showing(ALONE, _tests(group), group, 1))
        return agree[1:] if subject in agree else []

    def _could_share(self, other: "Subject") -> bool:
        bench = self._bench
        if other.brittle != bench.brittle or other.shown.fatal:
            return False
        for turn in bench.turns_of(self._cause):
            if turn.log is not other.turn.log or turn.position >= other.turn.position:
                return False
        loads = bench.context.lab.files.loads
        return not any(loads(other.test.ref.path, path) for path in bench.imports(self._cause))

    def _weaker(self) -> Iterator[Steps]:
        """The cause with a step left out, or only its import left. Neither may be enough."""
        for step in self._cause:
            rest = {*self._cause} - {step}
            if step in self._bench.implies:
                rest.add(self._bench.implies[step])
            if rest:
                yield tuple(sorted(rest))

    def _reached(self, pool: list["Subject"]) -> list["Subject"]:
        """Leave out those for which a test in between undoes the cause, or is a cause itself."""
        subject = self._bench.subject
        positions = [turn.position for turn in self._bench.turns_of(self._cause)]
        unsure = [other for other in pool if positions and not other.saw_last(positions)]
        if not unsure:
            return pool
        ends = [each.turn.position for each in (subject, *unsure)]
        span = [turn.test for turn in subject.turn.log.turns[min(ends) : max(ends) + 1]]
        if len(span) == len(ends):
            return pool
        reached = _without(unsure, self._showing(ALONE, span, unsure, 1))
        return _without(
            pool, _without(unsure, self._showing(self._cause, span, reached, self._tries))
        )

    def _job(
        self, steps: Steps, then: Sequence[Test], about: Sequence["Subject"], tries: int
    ) -> Job:
        job = self._bench.job(steps, Purpose.EXPLORE, "fresh" if tries > 1 else "fork", then)
        return replace(job, subjects=frozenset(_tests(about)))

    def _showing(
        self, steps: Steps, then: Sequence[Test], subjects: list["Subject"], tries: int
    ) -> list["Subject"]:
        """Those that show the effect in a trial that they share."""
        missing = subjects
        for _ in range(tries):
            if missing:
                (result,) = self._bench.results([job := self._job(steps, then, subjects, tries)])
                missing = [each for each in missing if not _shows(each, steps, job, result)]
        return _without(subjects, missing)

    def _each_showing(self, subjects: list["Subject"]) -> list["Subject"]:
        """Those that show the effect in a trial of their own."""
        missing, cause = subjects, self._cause
        files = Counter(subject.test.ref.path for subject in subjects)
        for _ in range(self._tries):
            jobs = [self._job(cause, [each.test], [each], self._tries) for each in missing]
            jobs = [
                replace(job, trial=replace(job.trial, shared=files[each.test.ref.path] > 2))
                for each, job in zip(missing, jobs, strict=True)
            ]
            trials = zip(missing, jobs, self._bench.results(jobs), strict=True)
            missing = [each for each, job, result in trials if not _shows(each, cause, job, result)]
        return _without(subjects, missing)


def _shows(subject: "Subject", steps: Steps, job: Job, result: TrialResult) -> bool:
    execution = job.execution_of(subject.test, result)
    return execution is not None and shows(execution.sign(subject.failure), steps, subject.brittle)


def _tests(subjects: Sequence["Subject"]) -> list[Test]:
    return [subject.test for subject in subjects]


def _without(subjects: Sequence["Subject"], others: Sequence["Subject"]) -> list["Subject"]:
    gone = set(others)
    return [subject for subject in subjects if subject not in gone]
