"""Runs jobs, each on a thread of its own.

What they report is handled on the thread that asked for them, in the order in which it came, and
under one lock.
"""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpu_suite.device.states import is_built_in
from gpu_suite.diagnosis.inquiry import OutOfTime
from gpu_suite.lab.admission import Admission, Ticket
from gpu_suite.lab.interrupts import Interrupts
from gpu_suite.lab.jobs import Job, usage_of
from gpu_suite.lab.progress import Progress
from gpu_suite.lab.recorder import Recorder
from gpu_suite.lab.slots import Slot
from gpu_suite.lab.suite import Files, Test
from gpu_suite.model.executions import Execution, TrialResult
from gpu_suite.model.steps import Ref
from gpu_suite.model.trials import Conditions
from gpu_suite.runner.sightings import Command, Seen

_MOST_GPU_JOBS = 8  # the driver creates contexts one at a time, so more gain nothing

# Either may return True to end the trials that are running, and start no more.
Each = Callable[[Job, Test, Execution], bool | None]
Finished = Callable[[Job, TrialResult], bool | None]
_Event = Callable[[], bool | None]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def width_of(slots: Sequence[Slot], wanted: int | None) -> int:
    """How many trials run at once."""
    if slots[0].lane is not None:
        return min(len(slots), wanted or len(slots))
    if wanted is not None or (card := slots[0].card) is None:
        return wanted or cores()
    return 1 if card.exclusive else min(cores(), _MOST_GPU_JOBS)


class Lab:
    def __init__(
        self,
        slots: Sequence[Slot],
        width: int,
        files: Files,
        recorder: Recorder,
        progress: Progress,
    ) -> None:
        self.slots = slots
        self.width = width
        self.files = files
        self.recorder = recorder
        self.progress = progress
        self.interrupts = Interrupts()
        self.chores: list[Callable[[], None]] = []  # for the main thread, while a trial starts
        self._admission = Admission()
        self._lock = threading.RLock()
        self._closed = False

    def say(self, text: str) -> None:
        with self._lock:
            self.progress.say(self.recorder.mask.text(text))

    def expect(self, job: Job, count: int, begin: bool = False) -> None:
        """Have interpreters start now for the next `count` jobs like this one.

        With `begin` they also import what they can. That is work beside the trials.
        """
        slot = self._slot_for(job, self.slots[0])
        slot.host.expect(slot.placed(job.trial), count, begin and job.state is None)

    def run(
        self,
        jobs: Iterable[Job],
        width: int = 1,
        each: Each | None = None,
        finished: Finished | None = None,
        deadline: float | None = None,
        quiet: bool = False,
    ) -> None:
        """Returns when none is left running. Raises OutOfTime once `deadline` has passed.

        `quiet`: nothing else may go on meanwhile, whoever has asked for it.
        """
        self.interrupts.check()
        if deadline is not None and time.monotonic() >= deadline:
            raise OutOfTime
        cancel, supply, taking = threading.Event(), iter(jobs), threading.Lock()
        events: queue.Queue[_Event | None] = queue.Queue()
        most = 1 if quiet else max(width, self.width)

        def work(own: Slot) -> None:
            try:
                while not cancel.is_set():
                    with taking:
                        job = next(supply, None)
                    if job is None:
                        break
                    slot = self._slot_for(job, own)
                    relay = _Relay(self, job, slot, cancel, events.put, each)
                    result = self._carry_out(job, slot, relay, most, quiet)
                    events.put(partial(self._ended, job, result, finished))
                    if width == 1:  # what it showed may stop the phase, as a failure does under -x
                        events.put((handled := threading.Event()).set)
                        handled.wait()
            except Exception as error:
                events.put(partial(_raise, error))
            finally:
                events.put(None)

        for number in range(width):
            slot = self.slots[number % len(self.slots)]
            threading.Thread(target=work, args=(slot,), daemon=True).start()
        while self.chores:
            events.put(self.chores.pop())
        self._attend(events, width, cancel, deadline)

    def results(
        self,
        jobs: Sequence[Job],
        width: int = 1,
        deadline: float | None = None,
        quiet: bool = False,
    ) -> list[TrialResult]:
        found: dict[Job, TrialResult] = {}
        self.run(jobs, min(width, len(jobs)), None, found.__setitem__, deadline, quiet)
        return [found[job] for job in jobs]

    def try_command(self, slot: Slot, command: Command, seconds: float) -> Seen:
        """Run a pytest command for real, with nothing else going on."""
        self.interrupts.check()
        with self._admission.admitted(Ticket(1)):
            slot.host.forget()
            seen = slot.host.try_command(command, seconds, self.interrupts.event)
        self.interrupts.check()
        with self._lock:
            self.recorder.processes += 1
            self.recorder.executions += len(seen.tests)
        return seen

    def side_by_side(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Each may run jobs. Together they stay within the lab's width."""
        errors: list[BaseException] = []
        waiting = iter(list(tasks))  # a list's iterator is safe to share

        def work() -> None:
            try:
                for task in waiting:
                    task()
            except BaseException as error:
                errors.append(error)

        threads = [threading.Thread(target=work, daemon=True) for _ in tasks[1 : self.width]]
        for thread in threads:
            thread.start()
        work()
        for thread in threads:
            while thread.is_alive() and not self.interrupts.forced:
                thread.join(0.1)
        if errors:
            raise errors[0]

    def close(self) -> None:
        """From here on nothing is recorded, even if a second Ctrl-C has left threads behind."""
        with self._lock:
            self._closed = True

    def _slot_for(self, job: Job, own: Slot) -> Slot:
        cards = max((test.cards for test in job.tests), default=0)
        able = (slot for slot in (own, *self.slots) if len(slot.machine.together) >= cards)
        return (job.slot or next(able, own)).widened(cards)

    def _carry_out(
        self, job: Job, slot: Slot, relay: "_Relay", most: int, quiet: bool
    ) -> TrialResult:
        trial = slot.placed(job.trial)
        if job.state is not None:
            state, only = job.state.state, job.state.only
            folder = slot.host.new_folder()
            setting = replace(job.state.setting, scratch=Path(folder), cards=len(slot.cards))
            # The host adds those of a built-in state.
            own = {} if (ours := is_built_in(state)) else state.environ(setting)
            fields, targets = vars(setting) | {"scratch": folder}, None if only is None else [*only]
            trial = replace(
                trial,
                environ={**trial.environ, **own},
                state=Conditions(state.name, fields, ours, targets),
                usage={test.ref: usage_of([test]) for test in job.tests},
            )
        relay.ticket = Ticket(most, slot.card, job.memory)
        with slot.taken, self._admission.admitted(relay.ticket):
            if quiet:
                slot.host.forget()
            return slot.host.run(trial, relay, relay.cancel, job.feed is not None)

    def _ended(self, job: Job, result: TrialResult, finished: Finished | None) -> bool | None:
        self.recorder.ended(job)
        self.recorder.processes += result.processes
        self.recorder.executions += result.unseen
        self.recorder.add_problems(result.problems)
        if result.seed_bound:
            self.files.seed_bound.update(test.ref.path for test in job.tests)
        return finished and finished(job, result)

    def _attend(
        self,
        events: queue.Queue[_Event | None],
        running: int,
        cancel: threading.Event,
        deadline: float | None,
    ) -> None:
        problem: Exception | None = None
        try:
            while running:
                if self.interrupts.reason is not None:
                    cancel.set()
                    if self.interrupts.keeps_waiting():
                        self.say("waiting for teardown; a second Ctrl-C ends it")
                elif deadline is not None and time.monotonic() >= deadline and not cancel.is_set():
                    problem = OutOfTime()
                    cancel.set()
                try:
                    event = events.get(timeout=0.05)
                except queue.Empty:
                    continue
                try:
                    with self._lock:
                        if event is None:
                            running -= 1
                        elif self._closed or event():
                            cancel.set()
                except Exception as error:
                    problem = problem or error
                    cancel.set()
        finally:
            cancel.set()
        self.interrupts.check()
        if problem is not None:
            raise problem


def _raise(error: Exception) -> None:
    raise error


class _Relay:
    """Listens on a trial's thread, and passes what it hears to the thread that attends."""

    def __init__(
        self,
        lab: Lab,
        job: Job,
        slot: Slot,
        cancel: threading.Event,
        post: Callable[[_Event], None],
        each: Each | None,
    ) -> None:
        self.cancel = cancel
        self.ticket: Ticket
        self._lab, self._job, self._slot, self._post, self._each = lab, job, slot, post, each
        self._tests = list(job.tests)  # executions come in the same order
        self._count = 0

    def executed(self, execution: Execution) -> None:
        self._post(partial(self._heard, self._tests[self._count], execution, self.ticket.crowded))
        self._count += 1
        if self._job.feed is not None:
            self._job.feed.done(execution)

    def _heard(self, test: Test, execution: Execution, crowded: bool) -> bool | None:
        self._lab.recorder.add(self._job, self._slot, test, execution, crowded)
        return self._each and self._each(self._job, test, execution)

    def printed(self, stream: str, data: bytes) -> None:
        self._post(partial(self._lab.progress.echo, stream, data))

    def learned(self, secrets: Mapping[str, str]) -> None:
        self._post(partial(self._lab.recorder.mask.text.learn, secrets))

    def more(self) -> Sequence[Ref]:
        tests = self._job.feed.more(self.cancel) if self._job.feed is not None else ()
        self._tests += tests
        return [test.ref for test in tests]
