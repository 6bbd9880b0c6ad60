"""The phases that run every test: in sequence, and alone."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gpu_suite.diagnosis.inquiry import OutOfTime
from gpu_suite.runner.model import Execution, Halt, TrialResult
from gpu_suite.session.lab import Job, Lab, usage_of
from gpu_suite.session.seats import Seat
from gpu_suite.session.suite import Stretch, Test, Turn

_CONTEXT_BYTES = 1 << 30  # a context and the libraries' own buffers, with room to spare
_FORK_SECONDS, _CONTEXT_SECONDS = 0.02, 0.2


@dataclass
class Sequencer:
    """Runs the sequence, on one seat or on one for each xdist worker."""

    lab: Lab
    maxfail: int
    heard: Callable[[Test], None]
    halt: Halt | None = None
    failures: int = 0
    _stretches: dict[int, Stretch] = field(default_factory=dict)

    def job(self, tests: Sequence[Test], everyone: Sequence[Test], seat: Seat) -> Job:
        settings = self.lab.settings
        return self.lab.job(
            tests,
            None,
            seat,
            start="plain",
            restart=True,
            reported=True,
            live=True,
            watch="cheap" if settings.probes and settings.mode != "sequence" else "off",
            trace=settings.trace,
            maxfail=self.maxfail and self.maxfail - self.failures,
            spared=frozenset(test.ref for test in everyone if test.quarantine is not None),
        )

    def run(self, jobs: Sequence[Job]) -> None:
        def each(job: Job, test: Test, execution: Execution) -> None:
            self.lab.progress.step(execution.failure is not None)
            if not execution.ran:
                test.note(f"Not run in sequence: {execution.note}")
                return
            assert job.seat is not None
            stretch = self._stretches.setdefault(execution.row["worker"], Stretch(job.seat))
            stretch.turns.append(turn := Turn(test, execution, stretch, len(stretch.turns)))
            test.turns += (turn,)
            self.failures += execution.failure is not None and test.quarantine is None
            self.heard(test)
            if len(jobs) > 1 and self.maxfail and self.failures >= self.maxfail:
                self.halt = self.halt or Halt("fail", "maxfail")
                self.lab.stop()

        def finished(job: Job, result: TrialResult) -> None:
            self.lab.remarks += result.remarks
            self.lab.spoiled |= result.spoiled
            if job.feed is not None:
                job.feed.finished(result)
            if result.halt is not None:
                self.halt = self.halt or result.halt
                self.lab.stop()

        self.lab.run("sequence", jobs, each, len(jobs), finished=finished)


def memory_needed(test: Test) -> int:
    """What a process of its own should take on the card, from its runs so far."""
    if not test.turns:
        return test.recorded_bytes or _CONTEXT_BYTES
    usage = usage_of([test])
    if not usage:
        return 0
    own = ("gpu_peak_bytes", "gpu_held_bytes", "gpu_local_bytes")
    estimate = _CONTEXT_BYTES + sum(max(0, usage.get(name, 0)) for name in own)
    # In the sequence the process also held what earlier tests had cached, so that is a ceiling.
    return min(estimate, usage.get("gpu_process_peak_bytes", estimate))


def isolation_seconds(lab: Lab, tests: Sequence[Test], width: int) -> float:
    on_card = sum(bool(usage_of([test])) for test in tests)
    alone = sum(test.seconds + _FORK_SECONDS for test in tests) / width
    return max(alone, on_card * _CONTEXT_SECONDS)


def isolate(
    lab: Lab,
    tests: Sequence[Test],
    heard: Callable[[Test], None],
    width: int,
    deadline: float | None = None,
) -> Halt | None:
    """Run each test in a process of its own, with only its own file imported."""
    per_file = Counter(test.ref.path for test in tests)
    halts: list[Halt] = []
    strays: list[Test] = []

    def jobs(chosen: Sequence[Test], own_file: bool) -> Iterator[Job]:
        for test in chosen:
            first_run = not test.turns
            job = lab.job(
                [test],
                () if own_file else None,
                shared=not own_file or per_file[test.ref.path] > 1,
                exact=not first_run,
                reported=first_run,
                live=first_run,
                trace=first_run and lab.settings.trace,
                limit=lab.settings.timeout if first_run else lab.limit_for(test),
            )
            job.memory = memory_needed(test)
            if (turn := test.failing_turn) is not None:
                job.seat = turn.stretch.seat  # another worker's card may differ
            yield job

    def each(job: Job, test: Test, execution: Execution) -> None:
        if not execution.ran and not test.turns and job.trial.imports is not None:
            strays.append(test)  # it has to run somehow, so try it with everything imported
            return
        test.alone = execution
        if not execution.ran:
            test.note(f"Not isolated: {execution.note}")
        lab.progress.step(execution.failed)
        heard(test)

    def finished(job: Job, result: TrialResult) -> None:
        if result.halt is not None and not job.tests[0].turns:
            halts.append(result.halt)
            lab.stop()

    with suppress(OutOfTime):
        lab.run("isolated", jobs(tests, True), each, width, deadline, finished)
        if strays and not halts:
            lab.run("isolated", jobs(strays, False), each, width, deadline, finished)
    return next(iter(halts), None)


def share_of(deadline: float | None, parts: int) -> float | None:
    """The deadline for the first of `parts` that share the time left."""
    now = time.monotonic()
    return None if deadline is None else now + (deadline - now) / parts
