"""The phase that gathers evidence wherever outcomes differ. The judge says what it means."""

import random
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

from gpu_suite.device.states.kinds import Aimed
from gpu_suite.device.states.twice import Twice
from gpu_suite.diagnosis import suspects
from gpu_suite.diagnosis.evidence import Circumstance, Lead, Purpose, count, first_failure
from gpu_suite.diagnosis.inquiry import ALONE, Case, Inquiry
from gpu_suite.diagnosis.judge import trusted_alone
from gpu_suite.diagnosis.search import Steps
from gpu_suite.lab.jobs import Job, memory_needed
from gpu_suite.lab.lab import cores
from gpu_suite.lab.suite import Test, WorkerLog
from gpu_suite.model.executions import Execution, TrialResult
from gpu_suite.model.findings import Reason
from gpu_suite.model.steps import Ref, tests_in
from gpu_suite.model.text import count as counted
from gpu_suite.session.benches import (
    Bench,
    OrderBench,
    Start,
    StateBench,
    Subject,
    bears_company,
    may_be_stray_data,
)
from gpu_suite.session.commands import Commands
from gpu_suite.session.context import Context
from gpu_suite.session.inspecting import Inspector
from gpu_suite.session.luck import Luck
from gpu_suite.session.states import StateFailure

if TYPE_CHECKING:
    from gpu_suite.session.explaining import Explainer

_BRIEF_SECONDS = 8  # a longer test is not repeated merely to be surer that it fails
_STATE_PATIENCE = 6
_SQUEEZED_PATIENCE = 3  # what a worker's own tests keep hardly varies from one replay to the next
_LEAST_COST = 0.001  # seconds that pytest spends on the quickest test
_FAILED = (Reason.FAILS, Reason.FAILS_EVERYWHERE)
# In a failure or its source. A run's sequence and forks share a hash seed, so they count as one.
_HASHES = re.compile(r"\b(frozen)?set\(|\bhash\(|(?<![\w'\"}])\{[^:{}\n]+(,| for )[^:{}\n]+\}")


class Diagnosis:
    def __init__(self, context: Context, commands: Commands) -> None:
        self._context, self._lab, self._policy = context, context.lab, context.policy
        self._commands = commands
        self._inspector = Inspector(context)
        self.luck = Luck(context, commands, self._inspector)
        self._rng = random.Random()
        self._time_left = context.policy.search_seconds
        self._deadline = 0.0
        self._few = True
        self._orders: dict[WorkerLog, list[TrialResult]] = {}
        self._causes: list[list[Ref]] = []  # confirmed so far, to try first on other subjects

    @cached_property
    def _explainer(self) -> "Explainer":
        from gpu_suite.session.explaining import Explainer  # which a green run need not load

        return Explainer(self._context)

    def prepare(self, tests: Sequence[Test]) -> None:
        """While these run alone, spare cores can start the interpreters that a diagnosis needs."""
        turn = next(filter(None, (test.failing_turn for test in tests)), None)
        spare = cores() - min(len(tests), self._lab.width)
        if turn is not None and self._time_left > 0 and spare > 0:
            bench = self._bench(Subject(turn, turn.execution, False), [])
            self._start_interpreters(bench, self._case(bench, False), spare)

    def examine(self, tests: Sequence[Test], suite: Sequence[Test] | None = None) -> None:
        """`suite` has the tests that may have left files behind, if not `tests`."""
        doubtful = [test for test in tests if test.in_doubt]
        doubtful = [t for t in doubtful if self._context.finding(t).reason is not Reason.MACHINE]
        if not doubtful:
            return
        unsampled = sum(Circumstance.NOT_SAMPLED in test.evidence for test in tests)
        self._few = len(doubtful) + unsampled <= self._policy.few
        self._lab.progress.begin("diagnosis", len(doubtful), counting=False)
        for test in doubtful:
            self._second_opinions(test)
        groups: dict[object, list[Subject]] = defaultdict(list)
        for subject in filter(None, map(self._subject, doubtful)):
            groups[_likely_cause(subject) if self._few else None].append(subject)
        explainer = self._explainer  # made here, and not by several threads at once
        with self._spending():
            several = len(groups) > 1
            self._lab.side_by_side([partial(self._in_turn, g, several) for g in groups.values()])
            explainer.run(self._deadline)  # last, so that it takes no time from a search
        self.examine_luck(doubtful)
        for test in doubtful:
            if self._context.finding(test).reason in _FAILED:
                if self._few:
                    self._inspector.look_outside(test, tests if suite is None else suite)
                self._inspector.look_closer(test, self._alone(test, "fresh"), self._few)

    def examine_luck(self, tests: Sequence[Test]) -> None:
        """Of those that fail by chance, the first few."""
        lucky = [test for test in tests if self.luck.bears_on(test)]
        with self._spending():
            for test in lucky[: self._policy.few * self._policy.mode.compares]:
                self.luck.examine(test, self._deadline)

    @contextmanager
    def _spending(self) -> Iterator[None]:
        """All searches share one allowance of time."""
        self._deadline = time.monotonic() + self._time_left
        try:
            yield
        finally:
            self._time_left = self._deadline - time.monotonic()

    def by_seeds(self, test: Test, failed: Execution | None) -> bool:
        with self._spending():
            return self.luck.by_seeds(test, failed, self._deadline)

    def _alone(self, test: Test, start: Start) -> Job:
        trials = self._context.trials
        trial = trials.again([test], (), start) if test.turns else trials.of([test], (), start)
        trial = trial if test.turns else trials.official(trial, [test])
        return Job(trial, [test], Purpose.REPLAY, slot=test.slot, memory=memory_needed([test]))

    def _quietly_alone(self, test: Test, start: Start, times: int = 1) -> None:
        for to_come in range(times, 0, -1):
            job = self._alone(test, start)
            self._lab.expect(job, min(to_come + (not self._few), 2) * (start != "fork"))
            self._lab.results([job], quiet=True)

    def _second_opinions(self, test: Test) -> None:
        """A failure alone may be our doing, or chance."""
        policy, lab, first = self._policy, self._lab, test.evidence.alone()[0]
        if (failure := first.execution.failure) is None or not first.execution.failed:
            return
        in_suite = test.failing_turn and test.failing_turn.execution.failure
        agree = in_suite is not None and in_suite.signature == failure.signature
        thorough = policy.mode.compares and self._few and test.seconds <= _BRIEF_SECONDS
        thorough = thorough and failure.kind != "timeout"
        if agree and not thorough and not (first.crowded and failure.kind == "out-of-memory"):
            return
        self._quietly_alone(test, "plain")
        again = test.evidence.alone()[-1].execution.failed
        more = (policy.second_opinions - 1) * thorough
        if again and bears_company(failure) and lab.slots[0].lane is None:
            lab.results([self._alone(test, "fresh") for _ in range(more)], lab.width)
        else:
            self._quietly_alone(test, "fresh", more)
        if not again and first.execution.forked and not first.crowded:
            self._quietly_alone(test, "fork")
        for _ in range(policy.lasting * bool(thorough and _HASHES.search(failure.details))):
            if not count(trusted_alone(test.evidence)).varies:
                self._quietly_alone(test, "fresh")
        runs = trusted_alone(test.evidence)
        if thorough and count(runs).varies and not self.by_seeds(test, first_failure(runs)):
            self.put_a_rate_on(test)

    def put_a_rate_on(self, test: Test) -> None:
        seen = count(trusted_alone(test.evidence))
        self._quietly_alone(test, "fresh", self._policy.rate_runs - seen.runs)

    def _subject(self, test: Test) -> Subject | None:
        """The question for a search, if its order could be what matters."""
        alone, turn = trusted_alone(test.evidence), test.failing_turn
        if not self._policy.mode.compares or not test.turns or count(alone).varies:
            return None
        if (shown := first_failure(alone)) is not None:
            return Subject(test.turns[0], shown, brittle=True) if turn is None else None
        if turn is None or turn.execution.failure is None:
            return None
        starved = turn.execution.failure.kind == "out-of-memory"
        if starved and turn.log.slot.has_neighbour(self._lab.slots):
            test.evidence.add(Circumstance.SHARED_CARD)
        return Subject(turn, turn.execution, brittle=False)

    def _in_turn(self, subjects: list[Subject], others_wait: bool) -> None:
        """A subject that shares the confirmation of an earlier one needs no search."""
        try:
            while subjects:
                self._investigate(subjects.pop(0), subjects, others_wait)
        except KeyboardInterrupt:
            for subject in subjects:
                subject.test.note(f"The search was {self._why_stopped()}.")
            raise

    def _bench(self, subject: Subject, others: Sequence[Subject]) -> OrderBench:
        return OrderBench(
            self._context, self._commands, subject, others, self._orders, self._deadline
        )

    def _case(self, bench: OrderBench, waiting: bool) -> Case:
        subject, offset = bench.subject, len(bench.files)
        traces = [suspects.trace_of(turn.execution) for turn in bench.turns]
        ranked = suspects.hints(traces, subject.failure.kind, subject.failure.details)
        position = {turn.test.ref: index for index, turn in enumerate(bench.turns)}
        causes = (
            tuple(position[ref] for ref in cause)
            for cause in self._causes[::-1]
            if all(ref in position for ref in cause)
        )
        known: list[Steps] = [steps for steps in causes if suspects.lasted(traces, steps)]
        costs = [_LEAST_COST] * offset + [_cost(turn.execution) for turn in bench.turns]
        time_left = self._deadline - time.monotonic()
        # A rare flake would use up the time that the subjects after it need.
        affordable = int(time_left / 3 / (sum(costs) or 1)) if waiting else Case.affordable
        squeezed = Circumstance.SHARED_CARD in subject.test.evidence
        return Case(
            costs=costs,
            brittle=subject.brittle,
            affordable=max(affordable, 2),
            imports=offset,
            hints=[
                tuple(offset + step for step in hint) for hint in dict.fromkeys(known[:3] + ranked)
            ],
            implies=bench.implies,
            width=bench.width,
            fragile=bench.width > 1 and may_be_stray_data(subject.test, subject.failure),
            patience=_SQUEEZED_PATIENCE if squeezed else None,
            search=time_left > 0,
            thorough=self._few,
            start_seconds=self._context.start_seconds + subject.test.seconds,
        )

    def _start_interpreters(self, bench: OrderBench, case: Case, most: int) -> None:
        """For the confirmation, so that they do their imports while the search goes on."""
        if bench.width == 1:
            return
        pairs = self._policy.pairs_for()
        jobs = [bench.job(arm, Purpose.CONFIRM, "fresh") for arm in (ALONE, *case.hints[:1])]
        if len({job.trial.imports and job.trial.imports[0] for job in jobs}) == 1:
            self._lab.expect(jobs[0], min(2 * pairs + 1, most), begin=True)  # one for the search
        else:
            for job in jobs:
                self._lab.expect(job, min(pairs, most // 2), begin=True)

    def _why_stopped(self) -> str:
        timed_out = "out of time (--gpu-bisect-time)" if self._policy.search_seconds else "off"
        return self._lab.interrupts.reason or timed_out

    def _inquire(self, bench: Bench, case: Case) -> Steps:
        inquiry, finished = Inquiry(case, bench, self._policy, self._rng), False
        try:
            finished = inquiry.run()
        finally:
            if isinstance(bench, OrderBench):
                stopped = None if finished else self._why_stopped()
                bench.test.evidence.add(Lead(bench.named(inquiry.best), stopped))
        bench.lift_deadline()
        return inquiry.best

    def _investigate(self, subject: Subject, others: list[Subject], others_wait: bool) -> None:
        context, test = self._context, subject.test
        bench = self._bench(subject, others)
        case = self._case(bench, others_wait or bool(others))
        # Where the probes point at nothing, one replay may spare the whole search.
        clueless = self._few and not (case.hints or subject.brittle)
        try:
            if clueless and self.luck.by_seeds(test, subject.shown, self._deadline):
                return
        except KeyboardInterrupt:
            everything = bench.named(tuple(range(len(case.costs))))
            test.evidence.add(Lead(everything, self._why_stopped()))
            raise
        if self._few or case.search:
            self._lab.say(
                f"replaying {test.nodeid}, which ran after {counted(len(bench.turns), 'test')}"
            )
        if case.search:
            self._start_interpreters(bench, case, cores() + 1)
        steps = self._inquire(bench, case)
        finding = context.finding(test)
        if finding.confirmed:
            self._causes += filter(None, [tests_in(finding.culprits)])
            shared = [
                o
                for o in others
                if o.test in bench.companions and context.finding(o.test).confirmed
            ]
            others[:] = [other for other in others if other not in shared]
            self._inspector.changes_of(bench, steps, [subject, *shared])
            bench.check_command(finding.culprits)
            for each in (subject, *shared):
                self._explainer.add(each.test, bench.slot, bench.confirming_width)
            for other in shared:
                self._commands.check_like(
                    test, other.test, other.failure, bench.slot, other.brittle
                )
            if not subject.brittle:
                self._inspector.look_closer(
                    test, bench.job(steps, Purpose.INSPECT, "fresh"), self._few
                )
        elif finding.reason is Reason.OUTSIDE:
            self._inspector.look_outside(test, [turn.test for turn in bench.turns])
        elif finding.reason is Reason.VARIES_ALONE:
            self._inspector.look_closer(test, self._alone(test, "fresh"), self._few)
        elif finding.reason is Reason.VARIES_IN_ORDER and len(self._lab.slots) > 1:
            again = count(test.evidence.runs(Purpose.ORDER))
            lane = f"worker gw{bench.slot.lane}"
            if again.runs and not again.failed:
                test.note(f"It failed on {lane} while others ran, and never on its own.")

    def examine_states(self, failures: Sequence[StateFailure]) -> None:
        failures = [found for found in failures if not found.execution.card_fault]
        if not failures or not self._policy.replays_states:
            return
        self._lab.progress.begin("confirming under states", len(failures), counting=False)
        self._deadline = time.monotonic() + self._time_left
        few = len(failures) <= self._policy.few
        for found in failures:
            if obstacle := found.obstacle():
                found.test.note(f"It was not replayed under the state, which {obstacle}.")
                continue
            bench = StateBench(self._context, self._commands, found, self._deadline)
            case = Case(
                costs=[0],
                hints=[(0,)],
                width=bench.width,
                patience=_STATE_PATIENCE,
                search=time.monotonic() < self._deadline,
                thorough=few,
            )
            steps = self._inquire(bench, case)
            finding = self._context.finding(found.test)
            if case.search and finding.confirmed and finding.culprits == bench.named(steps):
                bench.check_command(finding.culprits)
                self._inspector.look_closer(
                    found.test, bench.job(steps, Purpose.INSPECT, "fresh"), few
                )
                if isinstance(found.applied.state, Aimed):
                    job = bench.job(steps, Purpose.EXPERIMENT, "fork")
                    self._inspector.blame_target(found.test, job, self._deadline)
                elif isinstance(found.applied.state, Twice):
                    self._explainer.add(found.test, bench.slot, bench.confirming_width)
        self._explainer.run(self._deadline)


def _likely_cause(subject: Subject) -> Ref | None:
    """Subjects for which the probes point at different tests are diagnosed side by side."""
    earlier, failure = subject.turn.earlier, subject.failure
    traces = [suspects.trace_of(turn.execution) for turn in earlier]
    hints = suspects.hints(traces, failure.kind, failure.details)
    return earlier[hints[0][0]].test.ref if hints and bears_company(failure) else None


def _cost(execution: Execution) -> float:
    row = execution.row
    first = row.get("warmup") or row.get("position") == 0  # it paid for what the others then used
    return _LEAST_COST + ((row.get("call_seconds") or 0) if first else execution.seconds)
