"""The phase that runs each test in a process of its own, with only its own file imported."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from gpu_suite.device.streams import ONE_CONNECTION
from gpu_suite.diagnosis.evidence import Circumstance, Purpose
from gpu_suite.diagnosis.inquiry import OutOfTime
from gpu_suite.diagnosis.policy import Leaks
from gpu_suite.lab.jobs import Job, memory_needed, usage_of
from gpu_suite.lab.suite import Test
from gpu_suite.model.executions import MAXFAIL, Execution, TrialResult
from gpu_suite.model.failures import Signature
from gpu_suite.model.text import count
from gpu_suite.session.context import Context
from gpu_suite.session.sequence import Tally

_FORK_SECONDS, _CONTEXT_SECONDS = 0.02, 0.2
_WORTH_SAMPLING = 60  # seconds
_SAMPLE = 5


def seconds_for(tests: Sequence[Test], width: int) -> float:
    on_card = sum(bool(usage_of([test])) for test in tests)
    alone = sum(test.seconds + _FORK_SECONDS for test in tests) / width
    return max(alone, on_card * _CONTEXT_SECONDS)


def _beyond(sample: int, failed: Sequence[Test]) -> Iterator[Test]:
    """All but the first few of those that fail in the same way."""
    chosen: Counter[object] = Counter()
    for test in failed:
        assert test.failing_turn is not None and test.failing_turn.execution.failure is not None
        origins = test.failing_turn.execution.failure.origins
        if any(chosen[origin] >= sample for origin in origins):
            yield test
        else:
            chosen.update(origins)


def sampled(context: Context, failed: Sequence[Test]) -> list[Test]:
    """Those of the sequence's failures that are to be isolated."""
    sample, lab = context.policy.sample_failures, context.lab
    rest = list(_beyond(sample or _SAMPLE, failed))
    if sample is None:
        if seconds_for(rest, lab.width) > _WORTH_SAMPLING:
            advice = (
                f"{count(len(rest), 'test')} fail in the same way as others, and each is run "
                f"alone. --gpu-sample-failures {_SAMPLE} would spare that."
            )
            lab.say(advice)
            lab.recorder.remarks.append(advice)
        return list(failed)
    for test in rest:
        test.evidence.add(Circumstance.NOT_SAMPLED)
    return [test for test in failed if Circumstance.NOT_SAMPLED not in test.evidence]


class Isolation:
    def __init__(self, context: Context, tally: Tally, heard: Callable[[Test], None]) -> None:
        self._context = context
        self._tally = tally
        self._heard = heard
        self._again: list[Job] = []
        self._ended_badly: list[Job] = []
        self._teardowns: set[Signature] = set()

    def run(self, tests: Sequence[Test], width: int, deadline: float | None = None) -> None:
        lab = self._context.lab
        per_file = Counter(paths := [test.ref.path for test in tests])
        with suppress(OutOfTime):
            jobs = (
                self._quickest(self._job(test, per_file[path] > 1, width > 1 and path == next_path))
                for test, (path, next_path) in zip(tests, pairwise([*paths, ""]), strict=True)
            )
            lab.run(jobs, width, self._each, self._finished, deadline)
            while self._again and self._tally.halt is None:
                again, self._again = self._again, []
                lab.run(again, width, self._each, self._finished)
        self._check_endings()

    def _job(
        self, test: Test, shared: bool, followed: bool = False, everything: bool = False
    ) -> Job:
        trials = self._context.trials
        trial = trials.of([test], None if everything else ())
        trial = replace(trial, shared=shared, followed=followed)
        if test.turns:
            trial = replace(trial, limit=trials.limit_for(test))
        else:
            trial = trials.official(trial, [test])
        if self._context.policy.leaks is not Leaks.OFF and not test.isolated:
            trial = replace(trial, watching=trial.watching._replace(leaks=True))
        turn = test.failing_turn  # another worker's card may differ
        slot = turn and turn.log.slot
        return Job(trial, [test], Purpose.ALONE, slot=slot, memory=memory_needed([test]))

    def _quickest(self, job: Job) -> Job:
        turns = [turn.execution for turn in job.tests[0].turns]
        simple = turns and all(each.outcome == "passed" and each.one_stream for each in turns)
        if not simple or not os.environ.keys().isdisjoint(ONE_CONNECTION):
            return job
        trial = replace(job.trial, environ={**job.trial.environ, **ONE_CONNECTION})
        return replace(job, trial=trial, purpose=Purpose.SHORTCUT)

    def _each(self, job: Job, test: Test, execution: Execution) -> bool:
        context, tally, failure = self._context, self._tally, execution.failure
        if job.trial.official and not execution.ran and job.trial.imports is not None:
            self._again.append(self._job(test, True, everything=True))  # it has to run somehow
            return False
        if job.purpose is Purpose.SHORTCUT and execution.outcome != "passed":
            self._again.append(self._job(test, job.trial.shared))
            return False
        context.lab.progress.step(execution.failed)
        if job.trial.official and failure is not None and failure.shared:
            if failure.signature in self._teardowns:
                test.evidence.add(Circumstance.TOLD_ALREADY)
            self._teardowns.add(failure.signature)
        self._heard(test)
        if job.trial.official and Circumstance.TOLD_ALREADY not in test.evidence:
            tally.add(test, execution)
        if stop := job.trial.official and context.policy.failures_left(tally.failures) == 0:
            tally.halt = tally.halt or MAXFAIL
        return stop

    def _finished(self, job: Job, result: TrialResult) -> bool:
        if any(ending.spoiled for ending in result.endings):
            self._ended_badly.append(job)
        elif result.endings and result.endings[0].status:
            self._tally.endings += result.endings
        if stop := job.trial.official and result.halt is not None:
            self._tally.halt = self._tally.halt or result.halt
        return stop

    def _check_endings(self) -> None:
        """A fork, or a neighbour, can spoil the end of a session. It counts in a quiet process."""
        jobs, self._ended_badly = self._ended_badly, []
        for job in jobs:
            if any(ending.spoiled for ending in self._tally.endings):
                return
            again = replace(job, trial=replace(job.trial, start="plain"), purpose=Purpose.INSPECT)
            (result,) = self._context.lab.results([again], quiet=True)
            whose = f" (that test was {job.tests[0].nodeid})"
            self._tally.endings += [e._replace(details=e.details + whose) for e in result.endings]
