"""Runs trials for the phases: several at once where asked, and every execution into the journal.

Trials run on threads. All that they report is handled on the main thread, in the order it came.
"""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from gpu_suite.device.states.base import Setting, State
from gpu_suite.diagnosis.inquiry import OutOfTime
from gpu_suite.history.journal import Journal
from gpu_suite.model.records import Cost, NotRun
from gpu_suite.runner.model import Execution, Ref, Trial, TrialResult
from gpu_suite.runner.witness import Sighting
from gpu_suite.session.interrupts import Interrupts
from gpu_suite.session.masking import Mask
from gpu_suite.session.progress import Progress
from gpu_suite.session.seats import Room, Seat
from gpu_suite.session.settings import Settings
from gpu_suite.session.suite import Files, Test

_MOST_GPU_JOBS = 8  # the driver creates contexts one at a time, so more gain nothing
_GRACE_SECONDS = 30
_MOST_WAITING = 6  # interpreters started ahead of their trials


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(eq=False)
class Job:
    """A trial, and what the lab needs to place it and to know its tests again."""

    trial: Trial
    tests: Sequence[Test]
    seat: Seat | None = None  # None: any
    state: tuple[State, Setting] | None = None
    memory: int = 0  # bytes that it is expected to need on the card
    feed: "Feed | None" = None


class Feed(Protocol):
    """Supplies an open-ended trial. `more` and `done` are called on the trial's thread."""

    def more(self, cancel: threading.Event) -> Sequence[Test]: ...

    def done(self, execution: Execution) -> None: ...

    def finished(self, result: TrialResult) -> None:
        """On the main thread."""


Each = Callable[[Job, Test, Execution], None]


class Lab:
    def __init__(
        self,
        settings: Settings,
        seats: Sequence[Seat],
        files: Files,
        journal: Journal,
        progress: Progress,
        interrupts: Interrupts,
        mask: Mask,
        patience: float,
    ) -> None:
        self.patience = patience  # seconds that a worker may take to collect
        self._mask = mask
        self._longest_setup = 0.0
        self.settings = settings
        self.seats = seats
        self.files = files
        self.progress = progress
        self.interrupts = interrupts
        self.not_run: list[NotRun] = []
        self.remarks: list[str] = []
        self.spoiled = False  # the end of the sequence's session failed
        self.chores: list[Callable[[], None]] = []  # for the main thread, while a trial starts
        self._journal = journal
        self._room = Room()
        self._cancel = threading.Event()
        self._workers: dict[tuple[int, int], int] = {}
        self._executions = self._processes = 0
        self._started = time.monotonic()

    @property
    def cost(self) -> Cost:
        seconds = round(time.monotonic() - self._started, 3)
        return {"executions": self._executions, "processes": self._processes, "seconds": seconds}

    @property
    def jobs(self) -> int:
        if self.seats[0].lane is not None:
            return min(len(self.seats), self.settings.jobs or len(self.seats))
        if self.settings.jobs is not None:
            return self.settings.jobs
        card = self.seats[0].card
        if card is None:
            return cores()
        return 1 if card.exclusive else min(cores(), _MOST_GPU_JOBS)

    def job(
        self,
        tests: Sequence[Test],
        also_import: Iterable[str] | None = (),
        seat: Seat | None = None,
        state: tuple[State, Setting] | None = None,
        **fields: Any,
    ) -> Job:
        """A trial of `tests` that imports their files and `also_import`, or with None all files."""
        paths = {test.ref.path for test in tests}
        paths.update(self.files.rank if also_import is None else also_import)
        ordered = self.files.in_order(paths)
        fields.setdefault("limit", self.settings.timeout)
        fields.setdefault("probes", self.settings.probes)
        trial = Trial(
            tests=tuple(test.ref for test in tests),
            imports=None if also_import is None else ordered,
            libraries=self.files.libraries(ordered),
            **fields,
        )
        if state is not None and state[0].fresh:
            trial = replace(trial, start="plain")
        return Job(trial, tests, seat, state)

    def limit_for(self, test: Test) -> float | None:
        """A time limit that follows the test's known time, within the user's.

        Alone, a test also pays for the wide fixtures that another paid for in the sequence.
        """
        limit = round(_GRACE_SECONDS + 10 * (test.seconds + self._longest_setup))
        return min(limit, self.settings.timeout or limit)

    def expect(self, job: Job, count: int) -> None:
        """Have interpreters start now for the next `count` trials like this one."""
        waiting = min(count, _MOST_WAITING, max(1, cores() - 1) + 1)
        (job.seat or self.seats[0]).host.expect(job.trial, waiting)

    def stop(self) -> None:
        """From a callback: end the trials that are running, and start no more."""
        self._cancel.set()

    def run(
        self,
        phase: str,
        jobs: Iterable[Job],
        each: Each | None = None,
        width: int = 1,
        deadline: float | None = None,
        finished: Callable[[Job, TrialResult], None] | None = None,
    ) -> None:
        """Returns when no trial is left running. Raises OutOfTime once `deadline` has passed."""
        self.interrupts.check()
        if deadline is not None and time.monotonic() >= deadline:
            raise OutOfTime
        self._cancel = cancel = threading.Event()
        events: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        supply = _Shared(iter(jobs))

        def heard(job: Job, seat: Seat, test: Test, execution: Execution) -> None:
            self._record(phase, job, seat, test, execution)
            if each is not None:
                each(job, test, execution)

        def ended(job: Job, result: TrialResult) -> None:
            self._processes += result.processes
            if finished is not None:
                finished(job, result)

        def work(own: Seat) -> None:
            try:
                while not cancel.is_set() and (job := supply.take()) is not None:
                    seat = self._seat_for(job, own)
                    relay = _Relay(
                        job, cancel, events.put, partial(heard, job, seat), self.progress
                    )
                    events.put(partial(ended, job, self._carry_out(job, seat, relay, cancel)))
                    if width == 1:  # what it showed may stop the phase, as a failure does under -x
                        events.put((handled := threading.Event()).set)
                        handled.wait()
            except Exception as error:
                events.put(partial(_raise, error))
            finally:
                events.put(None)

        for number in range(width):
            seat = self.seats[number % len(self.seats)]
            threading.Thread(target=work, args=(seat,), daemon=True).start()
        while self.chores:
            events.put(self.chores.pop())
        self._attend(events, width, cancel, deadline)

    def _seat_for(self, job: Job, own: Seat) -> Seat:
        cards = max((test.cards for test in job.tests), default=0)
        able = (seat for seat in (own, *self.seats) if len(seat.machine.cards) >= cards)
        return (job.seat or next(able, own)).widened(cards)

    def _attend(
        self,
        events: "queue.SimpleQueue[Callable[[], None] | None]",
        running: int,
        cancel: threading.Event,
        deadline: float | None,
    ) -> None:
        problem: Exception | None = None
        try:
            while running:
                if self.interrupts.reason is not None:
                    cancel.set()
                elif deadline is not None and time.monotonic() >= deadline and not cancel.is_set():
                    problem = OutOfTime()
                    cancel.set()
                try:
                    event = events.get(timeout=0.05)
                except queue.Empty:
                    continue
                try:
                    if event is None:
                        running -= 1
                    else:
                        event()
                except Exception as error:
                    problem = problem or error
                    cancel.set()
        finally:
            cancel.set()
        self.interrupts.check()
        if problem is not None:
            raise problem

    def _carry_out(
        self, job: Job, seat: Seat, relay: "_Relay", cancel: threading.Event
    ) -> TrialResult:
        trial = seat.placed(job.trial)
        if job.state is not None:
            state, setting = job.state
            folder = seat.host.new_folder()
            setting = replace(setting, scratch=Path(folder), cards=len(seat.cards))
            trial = replace(
                trial,
                environ={**trial.environ, **state.environ(setting)},
                state=state.name,
                setting=vars(setting) | {"scratch": folder},
                usage={test.ref: usage_of([test]) for test in job.tests},
            )
        self._room.enter(seat.card, job.memory)
        try:
            with seat.taken:
                return seat.host.run(trial, relay, cancel, job.feed is not None)
        finally:
            self._room.leave(seat.card, job.memory)

    def _record(self, phase: str, job: Job, seat: Seat, test: Test, execution: Execution) -> None:
        if not execution.ran:
            return
        self._executions += 1
        row = execution.row
        worker = self._workers.setdefault((id(seat.host), row["worker"]), len(self._workers))
        row.update(
            {
                "nodeid": self._mask.nodeid(test.nodeid),
                "phase": phase,
                "state": job.state[0].name if job.state else None,
                "outcome": execution.outcome,
                "error_kind": execution.failure.error["kind"] if execution.failure else None,
                "worker": worker,
                "card": seat.card.name if seat.card else None,
                "traced": job.trial.trace or job.trial.sanitize,
            }
        )
        if phase == "sequence" and execution.failure is None:
            setup = (row.get("seconds") or 0) - (row.get("call_seconds") or 0)
            self._longest_setup = max(self._longest_setup, setup)
        if phase == "remeasure" and row["position"] == 0:
            row["warmup"] = True
        self._journal.add_execution(row)
        if execution.trace is not None and phase in ("sequence", "isolated"):
            kernels = execution.trace["kernels"]
            self._journal.add_kernels([kernel | {"nodeid": row["nodeid"]} for kernel in kernels])

    def results(
        self, phase: str, jobs: Sequence[Job], width: int = 1, deadline: float | None = None
    ) -> list[TrialResult]:
        found: dict[Job, TrialResult] = {}
        width = min(width, len(jobs))
        self.run(phase, jobs, width=width, deadline=deadline, finished=found.__setitem__)
        return [found[job] for job in jobs]

    def witness(
        self, seat: Seat, as_module: bool, args: Sequence[str], seconds: float
    ) -> list[Sighting]:
        """Run a pytest command for real."""
        self.interrupts.check()
        sightings = seat.host.replay(as_module, args, seconds, self.interrupts.event)
        self.interrupts.check()
        self._processes += 1
        self._executions += len(sightings)
        return sightings

    def skip(self, what: str, reason: str) -> None:
        if (item := NotRun(what=what, reason=reason)) not in self.not_run:
            self.not_run.append(item)


def usage_of(tests: Iterable[Test]) -> dict[str, int]:
    """The largest of each memory figure in the tests' normal runs."""
    usage: dict[str, int] = {}
    for test in tests:
        for execution in test.executions:
            figures: Mapping[str, object] = execution.row
            for name, value in figures.items():
                if name.startswith("gpu_") and isinstance(value, int):
                    usage[name] = max(value, usage.get(name, value))
    return usage


def _raise(error: Exception) -> None:
    raise error


class _Shared:
    """An iterator that several threads draw from."""

    def __init__(self, jobs: Iterator[Job]) -> None:
        self._jobs = jobs
        self._lock = threading.Lock()

    def take(self) -> Job | None:
        with self._lock:
            return next(self._jobs, None)


class _Relay:
    """Listens on a trial's thread, and passes what it hears to the main one."""

    def __init__(
        self,
        job: Job,
        cancel: threading.Event,
        post: Callable[[Callable[[], None]], None],
        heard: Callable[[Test, Execution], None],
        progress: Progress,
    ) -> None:
        self._feed = job.feed
        self._tests = list(job.tests)  # executions come in the same order
        self._count = 0
        self._cancel = cancel
        self._post = post
        self._heard = heard
        self._progress = progress

    def executed(self, execution: Execution) -> None:
        self._post(partial(self._heard, self._tests[self._count], execution))
        self._count += 1
        if self._feed is not None:
            self._feed.done(execution)

    def printed(self, stream: str, data: bytes) -> None:
        self._post(partial(self._progress.echo, stream, data))

    def more(self) -> Sequence[Ref]:
        tests = self._feed.more(self._cancel) if self._feed is not None else ()
        self._tests += tests
        return [test.ref for test in tests]
