"""A run's phases: sequence, isolation, diagnosis and states. A plan says which run, and on what."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gpu_suite.device.states.base import State
from gpu_suite.diagnosis.evidence import Purpose
from gpu_suite.diagnosis.policy import Leaks
from gpu_suite.history import recall
from gpu_suite.history.store import Store
from gpu_suite.lab.suite import Test
from gpu_suite.model.findings import Reason
from gpu_suite.model.text import count
from gpu_suite.session import isolation, leaks, states
from gpu_suite.session.commands import Commands
from gpu_suite.session.context import Context
from gpu_suite.session.machines import Machines
from gpu_suite.session.reporting import Reporter
from gpu_suite.session.sequence import Sequencer, Tally

if TYPE_CHECKING:
    from gpu_suite.session.diagnosing import Diagnosis


class Campaign:
    def __init__(
        self,
        context: Context,
        tests: Sequence[Test],
        known_states: dict[str, State],
        machines: Machines,
        commands: Commands,
        reporter: Reporter,
    ) -> None:
        self.context = context
        self.tests = tests
        self.known_states = known_states
        self.commands = commands
        self.reporter = reporter
        self.tally = Tally()
        self.urgency: Callable[[Test], Any] = lambda test: 0  # the least go first in a time budget
        self._machines = machines
        self._lab, self._settings, self._mode = context.lab, context.settings, context.policy.mode
        self._order: dict[Test, None] = {}  # as the first sequence ran them
        self._budget = context.settings.time_budget  # what is left of it
        self._states = {
            test: names
            for test in tests
            if (names := states.states_for(test, context.settings.states, known_states))
        }

    @cached_property
    def diagnosis(self) -> "Diagnosis":
        from gpu_suite.session.diagnosing import Diagnosis  # which a green run need not load

        return Diagnosis(self.context, self.commands)

    def run(self) -> None:
        """Every phase that the mode has, over all the tests."""
        in_sequence = [
            test for test in self.tests if self._mode.runs_sequence and not test.isolated
        ]
        if self._states:
            states.prepare(self.context, list(self._states))
        if in_sequence:
            self._sequence(in_sequence)
        if (halt := self.tally.halt) is not None and halt.how != "fail":
            return
        self._isolation(set(in_sequence))
        if (self._mode.compares or self._width() > 1) and any(test.in_doubt for test in self.tests):
            self.diagnosis.examine([*self._order, *(t for t in self.tests if t not in self._order)])
        if self.context.policy.leaks is not Leaks.OFF:
            leaks.follow_leads(self.context, self.tests)
        if self.tally.halt is None and (self._states or (self._settings.states and self.tests)):
            self._under_states()

    def in_reported_order(self) -> Sequence[Test]:
        """The tests of an xdist worker stand in the order in which it ran them."""
        if len(self._lab.slots) == 1:
            return self.tests
        return [*self._order, *(test for test in self.tests if test not in self._order)]

    def report_the_rest(self) -> None:
        self._lab.progress.clear()
        for test in self.in_reported_order():
            self.reporter.report(test)

    def _sequence(self, tests: Sequence[Test]) -> None:
        repeat, mode = self._settings.repeat, self._mode
        streaming = not mode.isolates_all and repeat == 1

        def heard(test: Test) -> None:
            nonlocal streaming
            self._order.setdefault(test)
            settled = bool(test.turns) and not (mode.compares and test.failing_turn)
            if streaming and settled and test not in self._states:
                self.reporter.report(test)
            elif streaming:  # the rest wait too: `bisect` takes a log's order for the real one
                streaming = False
                self._lab.progress.count_on()

        sequencer = Sequencer(self.context, self.tally, heard)
        lanes = len(self._lab.slots)
        how, counting = f" on {lanes} workers" * (lanes > 1), not streaming or bool(self._states)
        self._lab.progress.begin("sequence", len(tests), how, counting=counting, times=repeat)
        for _ in range(repeat):
            if self.tally.halt is None:
                self._machines.run_sequence(sequencer, tests)

    def _width(self) -> int:
        """One at a time where a failure is taken as it comes: a neighbour must not cause one."""
        mode = self._mode
        careful = mode.compares or (mode.isolates_all and not self.context.policy.maxfail)
        return self._lab.width if careful else 1

    def _isolation(self, in_sequence: set[Test]) -> None:
        mode = self._mode
        failed = [test for test in self.tests if mode.compares and test.failing_turn is not None]
        needed = isolation.sampled(self.context, failed)
        optional: list[Test] = []
        for test in self.tests if self.tally.halt is None else ():
            if test not in in_sequence:
                (needed if mode.runs_sequence else optional).append(test)
            elif not test.turns:
                needed.append(test)  # the worker's collection lacked it: does it run by itself?
            elif (
                mode.isolates_all and test.failing_turn is None and test.turns[0].execution.answered
            ):
                optional.append(test)
        if failed:
            self.diagnosis.prepare([*needed, *optional])
        if self._budget is None:
            wanted = {*needed, *optional}
            self._isolate([test for test in self.tests if test in wanted], None)
            return
        self._isolate(needed, None)
        if optional and self.tally.halt is None:
            started = time.monotonic()
            share = self._budget / (1 + bool(self._states))
            self._isolate(sorted(optional, key=self.urgency), share)
            self._budget = max(0.0, self._budget - (time.monotonic() - started))
            if left := sum(
                not test.evidence.runs(Purpose.ALONE, Purpose.SHORTCUT) for test in optional
            ):
                self._lab.recorder.skip(
                    f"isolation of {count(left, 'test')}", "the time budget ran out"
                )

    def _isolate(self, tests: Sequence[Test], seconds: float | None) -> None:
        if not tests:
            return
        lab, width = self._lab, min(self._width(), len(tests))
        streaming = not self._mode.runs_sequence

        def heard(test: Test) -> None:
            settled = self._width() == 1 or not self.context.finding(test).is_finding
            if streaming and settled and test not in self._states:
                self.reporter.report(test)

        if not self._order and lab.slots[0].card is not None and width > 1:
            peaks = recall.recorded_peaks(Store(self._settings.store))
            for test in tests:
                test.recorded_bytes = peaks.get(lab.recorder.mask.nodeid(test.nodeid), 0)
        estimate = isolation.seconds_for(tests, width) if self._order else 0
        estimate = estimate if seconds is None else min(estimate, seconds)
        how = f", {width} at a time" if width > 1 else ""
        lab.progress.begin(
            "isolation", len(tests), how, estimate, not streaming or bool(self._states)
        )
        deadline = None if seconds is None else time.monotonic() + seconds
        isolation.Isolation(self.context, self.tally, heard).run(tests, width, deadline)

    def _under_states(self) -> None:
        healthy = [t for t in self._states if self.context.finding(t).reason is Reason.PASSED]
        deadline = None
        if self._budget is not None:
            healthy.sort(key=self.urgency)
            deadline = time.monotonic() + self._budget
        wanted = {*self._settings.states}.union(*self._states.values())
        plan = {
            name: [test for test in healthy if name in self._states[test]]
            for name in states.named(wanted, self.known_states)
        }
        failures = states.run_states(self.context, plan, self.known_states, deadline)
        self.diagnosis.examine_states(failures)
