"""Takes the tests through a run's phases: sequence, isolation, diagnosis and states."""

import time
from collections.abc import Sequence

import pytest

from gpu_suite.device.states.base import State
from gpu_suite.history import recall
from gpu_suite.history.store import Store
from gpu_suite.model.text import count
from gpu_suite.runner.model import Halt
from gpu_suite.session import phases, states
from gpu_suite.session.detective import Detective
from gpu_suite.session.lab import Lab
from gpu_suite.session.reproduce import Commands
from gpu_suite.session.suite import Test
from gpu_suite.session.venue import Venue
from gpu_suite.session.verdicts import Verdicts


def _maxfail(config: pytest.Config) -> int:
    if config.getoption("stepwise", False):
        return 2 if config.getoption("stepwise_skip", False) else 1
    return config.getoption("maxfail") or 0


class Campaign:
    def __init__(
        self,
        config: pytest.Config,
        tests: Sequence[Test],
        known_states: dict[str, State],
        venue: Venue,
        lab: Lab,
        commands: Commands,
        verdicts: Verdicts,
    ) -> None:
        self.tests = tests
        self.known_states = known_states
        self.venue = venue
        self.lab = lab
        self.commands = commands
        self.verdicts = verdicts
        self.detective = Detective(lab, verdicts, commands)
        self.halt: Halt | None = None
        self.order: dict[Test, None] = {}  # as the first sequence ran them
        self._settings = settings = lab.settings
        self._maxfail = _maxfail(config)
        self._failures = 0
        self._budget = settings.time_budget  # what is left of it
        self._checked: dict[str, str] | None = None
        self._states = {
            test: names
            for test in tests
            if (names := states.states_for(test, settings.states, known_states))
        }

    def run(self) -> None:
        mode = self._settings.mode
        in_sequence = [test for test in self.tests if mode != "isolated" and not test.isolated]
        if self._states:
            states.prepare(self.lab, list(self._states))
        if in_sequence:
            self._sequence(in_sequence)
        if self.halt is not None and self.halt.how != "fail":
            return
        self._isolation(set(in_sequence))
        if mode in ("both", "triage") or (mode == "isolated" and self._width() > 1):
            self.detective.examine([*self.order, *(t for t in self.tests if not t.turns)])
        if self.halt is None and (self._states or (self._settings.states and self.tests)):
            self._under_states()

    def in_reported_order(self) -> Sequence[Test]:
        """The tests of an xdist worker stand in the order in which it ran them."""
        if len(self.venue.seats) == 1:
            return self.tests
        return [*self.order, *(test for test in self.tests if test not in self.order)]

    def report_the_rest(self) -> None:
        self.lab.progress.clear()
        for test in self.in_reported_order():
            self.verdicts.report(test)

    def _sequence(self, tests: Sequence[Test]) -> None:
        settings = self._settings
        streaming = settings.mode != "both" and settings.repeat == 1

        def heard(test: Test) -> None:
            nonlocal streaming
            self.order.setdefault(test)
            settled = settings.mode == "sequence" or test.failing_turn is None
            if streaming and settled and test not in self._states:
                self.verdicts.report(test)
            elif streaming:  # the rest wait too: `bisect` takes a log's order for the real one
                streaming = False
                self.lab.progress.count_on()

        sequencer = phases.Sequencer(self.lab, self._maxfail, heard)
        lanes = len(self.venue.seats)
        for number in range(1, settings.repeat + 1):
            name = "sequence" if settings.repeat == 1 else f"sequence {number} of {settings.repeat}"
            how = f" on {lanes} workers" if lanes > 1 else ""
            self.lab.progress.begin(
                name, len(tests), how, counting=not streaming or bool(self._states)
            )
            self.venue.run_sequence(sequencer, tests)
            self.halt, self._failures = sequencer.halt, sequencer.failures
            if self.halt is not None:
                break

    def _width(self) -> int:
        """One at a time where a failure is taken as it comes: a neighbour must not cause one."""
        mode = self._settings.mode
        return 1 if mode == "sequence" or (mode == "isolated" and self._maxfail) else self.lab.jobs

    def _isolation(self, in_sequence: set[Test]) -> None:
        mode = self._settings.mode
        needed: list[Test] = []
        optional: list[Test] = []
        for test in self.tests:
            if test.failing_turn is not None:
                needed += [test] * (mode != "sequence")
            elif self.halt is not None:
                continue
            elif test not in in_sequence:
                (optional if mode == "isolated" else needed).append(test)
            elif not test.turns:
                needed.append(test)  # the worker's collection lacked it, and it has to run somehow
            elif mode == "both" and test.turns[0].execution.outcome != "skipped":
                optional.append(test)
        if self._budget is None:
            wanted = {*needed, *optional}
            self._isolate([test for test in self.tests if test in wanted], None)
            return
        self._isolate(needed, None)
        if optional and self.halt is None:
            started = time.monotonic()
            self._isolate(
                self._longest_unchecked_first(optional), self._budget / (1 + bool(self._states))
            )
            self._budget = max(0.0, self._budget - (time.monotonic() - started))
            if left := sum(test.alone is None for test in optional):
                self.lab.skip(f"isolation of {count(left, 'test')}", "the time budget ran out")

    def _isolate(self, tests: Sequence[Test], seconds: float | None) -> None:
        if not tests:
            return
        lab, width = self.lab, min(self._width(), len(tests))
        streaming = self._settings.mode == "isolated"

        def heard(test: Test) -> None:
            assert test.alone is not None
            failed = test.alone.failure is not None
            if streaming and (width == 1 or not failed) and test not in self._states:
                self.verdicts.report(test)
            self._failures += failed and not test.turns and test.quarantine is None
            if self._maxfail and not test.turns and self._failures >= self._maxfail:
                self.halt = Halt("fail", "maxfail")
                lab.stop()

        if not self.order and lab.seats[0].card is not None and width > 1:
            self._recall_memory(tests)
        estimate = phases.isolation_seconds(lab, tests, width) if self.order else 0
        estimate = estimate if seconds is None else min(estimate, seconds)
        how = f", {width} at a time" if width > 1 else ""
        lab.progress.begin(
            "isolation", len(tests), how, estimate, not streaming or bool(self._states)
        )
        deadline = None if seconds is None else time.monotonic() + seconds
        self.halt = phases.isolate(lab, tests, heard, width, deadline) or self.halt

    def _recall_memory(self, tests: Sequence[Test]) -> None:
        peaks = recall.recorded_peaks(Store(self._settings.store))
        for test in tests:
            test.recorded_bytes = peaks.get(test.nodeid, 0)

    def _longest_unchecked_first(self, tests: Sequence[Test]) -> list[Test]:
        if self._checked is None:
            self._checked = recall.last_checked(Store(self._settings.store))
        checked = self._checked
        return sorted(tests, key=lambda test: checked.get(test.nodeid, ""))

    def _under_states(self) -> None:
        healthy = [t for t in self._states if self.verdicts.so_far(t)["verdict"] == "passed"]
        deadline = None
        if self._budget is not None:
            healthy = self._longest_unchecked_first(healthy)
            deadline = time.monotonic() + self._budget
        wanted = {
            *self._settings.states,
            *(name for names in self._states.values() for name in names),
        }
        plan = {
            name: [test for test in healthy if name in self._states[test]]
            for name in self.known_states
            if {name, "all"} & wanted
        }
        self.detective.examine_states(
            states.run_states(self.lab, plan, self.known_states, deadline)
        )
