"""Diagnosis: wherever outcomes differ, replay quietly, search for the cause, and confirm it."""

import random
import time
from collections.abc import Sequence

from gpu_suite.diagnosis import statistics, suspects
from gpu_suite.diagnosis.inquiry import Answer, Case, Conclusion, Inquiry
from gpu_suite.diagnosis.search import Steps
from gpu_suite.model.records import FINDINGS
from gpu_suite.model.text import count
from gpu_suite.runner.model import Execution, TrialResult
from gpu_suite.session import conclusions, forensics
from gpu_suite.session.benches import OrderBench, StateBench, Subject, trace_of
from gpu_suite.session.lab import Job, Lab
from gpu_suite.session.reproduce import Commands
from gpu_suite.session.states import Upset
from gpu_suite.session.suite import Stretch, Test
from gpu_suite.session.verdicts import Verdicts, decide, in_doubt, tally

_FEW = 8  # with more doubtful tests than this, each gets fewer extra runs
_SECOND_OPINIONS = 4
_RATE_RUNS = 12
_BRIEF_SECONDS = 8  # a longer test is not repeated merely to be surer that it fails
_STATE_PATIENCE = 6
_SQUEEZED_PATIENCE = 3  # what a worker's own tests keep hardly varies from one replay to the next
_LEAST_COST = 0.001  # seconds that pytest spends on the quickest test


class Detective:
    def __init__(self, lab: Lab, verdicts: Verdicts, commands: Commands) -> None:
        self._lab = lab
        self._verdicts = verdicts
        self._commands = commands
        self._rng = random.Random()
        self._time_left = lab.settings.bisect_time
        self._few = True
        self._order_replays: dict[Stretch, list[TrialResult]] = {}
        self._causes: list[list[Test]] = []  # confirmed so far, to try first on other subjects
        self._examined: set[tuple[object, ...]] = set()

    def examine(self, tests: Sequence[Test], passed_before: bool = False) -> None:
        """Give a verdict to each test that failed somewhere in its normal runs.

        `passed_before`: their passing run alone came before the sequence, not after it.
        """
        doubtful = [test for test in tests if in_doubt(test)]
        if not doubtful:
            return
        self._few = len(doubtful) <= _FEW
        self._lab.progress.begin("diagnosis", len(doubtful), counting=False)
        subjects = [subject for test in doubtful if (subject := self._second_opinion(test))]
        while subjects:
            self._investigate(subjects.pop(0), subjects)
        for test in doubtful:
            if test.entry is not None and test.entry["verdict"] == "failed":
                if not passed_before and self._few:
                    forensics.look_outside(self._lab, test, tests)
                self._look_closer(test, self._lab.job([test]))

    def _alone(self, test: Test, times: int) -> list[Execution]:
        """With nothing else going on, in new interpreters."""
        runs = []
        for left in range(times, 0, -1):
            known = bool(test.turns)
            job = self._lab.job(
                [test], (), test.seat, start="fresh", exact=known, reported=not known
            )
            self._lab.expect(job, left + (not self._few))
            runs += self._lab.results("diagnosis", [job])[0].executions
        return [run for run in runs if run.ran and run.outcome != "skipped"]

    def _second_opinion(self, test: Test) -> Subject | None:
        """Settle what needs no search. Otherwise return the question for one."""
        turn, first = test.failing_turn, test.alone
        assert first is not None
        self._verdicts.at_face_value(test)
        if first.failure is None or not first.failed:
            assert turn is not None and turn.execution.failure is not None
            return Subject(turn, turn.execution.failure, brittle=False)
        in_suite = turn.execution.failure if turn is not None else None
        agree = in_suite is not None and in_suite.signature == first.failure.signature
        diagnosing = self._lab.settings.mode != "isolated"
        thorough = diagnosing and self._few and test.seconds <= _BRIEF_SECONDS
        thorough = thorough and first.failure.error["kind"] != "timeout"
        crowded = first.failure.error["kind"] == "out-of-memory" and self._lab.jobs > 1
        quiet = self._alone(test, _SECOND_OPINIONS if thorough else int(crowded or not agree))
        failing = [run for run in quiet if run.failed]
        if failing and len(failing) < len(quiet):
            quiet += self._alone(test, _RATE_RUNS - len(quiet))
            conclusions.flaky(self._commands, test, failing[0], tally(quiet))
            return None
        if quiet:
            test.alone = quiet[-1]
            self._verdicts.at_face_value(test)
            assert test.entry is not None
            if test.entry["verdict"] in FINDINGS:
                test.entry["evidence"]["alone"] = tally(quiet)
        if quiet and not failing:
            if turn is not None and in_suite is not None:
                return Subject(turn, in_suite, brittle=False)
            test.note("It failed once beside other trials, and passes with nothing else going on.")
        elif failing and turn is None and test.turns:
            assert failing[-1].failure is not None
            summary = "Failed alone and passed in the suite; not replayed."
            decide(test, "unresolved", failing[-1], summary=summary)
            return Subject(test.turns[0], failing[-1].failure, brittle=True)
        elif failing and (last := failing[-1].failure) and in_suite:
            if last.signature != in_suite.signature:
                test.note(f"Alone it fails in another way: {last.error['message']}")
            return None
        return None

    def _deadline(self) -> float | None:
        return time.monotonic() + self._time_left if self._time_left > 0 else None

    def _conclude(self, inquiry: Inquiry, interrupted: list[Conclusion]) -> Conclusion:
        started = time.monotonic()
        try:
            return inquiry.conclude()
        except KeyboardInterrupt:
            interrupted.append(inquiry.so_far())
            raise
        finally:
            self._time_left -= time.monotonic() - started

    def _case(self, bench: OrderBench, width: int, waiting: bool) -> Case:
        subject, offset = bench.subject, len(bench.files)
        traces = [trace_of(turn.execution) for turn in bench.turns]
        ranked = suspects.hints(traces, subject.failure.error["kind"], subject.failure.details)
        position = {turn.test: index for index, turn in enumerate(bench.turns)}
        causes = (
            tuple(position[test] for test in cause)
            for cause in self._causes[::-1]
            if all(test in position for test in cause)
        )
        known: list[Steps] = [steps for steps in causes if suspects.lasted(traces, steps)]
        costs = [_LEAST_COST] * offset + [_cost(turn.execution) for turn in bench.turns]
        # A rare flake would use up the time that the subjects after it need.
        affordable = int(self._time_left / 3 / (sum(costs) or 1)) if waiting else Case.affordable
        return Case(
            costs=costs,
            affordable=max(affordable, 2),
            imports=offset,
            hints=[
                tuple(offset + step for step in hint) for hint in dict.fromkeys(known[:3] + ranked)
            ],
            implies=bench.implies,
            width=width,
            patience=_SQUEEZED_PATIENCE if subject.squeezed(self._lab.seats) else Case.patience,
            search=self._time_left > 0,
            thorough=self._few,
        )

    def _investigate(self, subject: Subject, others: list[Subject]) -> None:
        lab = self._lab
        # Trials at once could run each other out of memory, and mislead the search.
        width = 1 if subject.failure.error["kind"] in ("out-of-memory", "timeout") else lab.jobs
        if subject.turn.stretch.seat.lane is not None:
            width = 1  # they all go by its worker's name
        bench = OrderBench(lab, self._deadline(), width, subject, others, self._order_replays)
        if self._few or self._time_left > 0:
            before = count(len(bench.turns), "test")
            lab.progress.say(f"replaying {subject.test.nodeid}, which ran after {before}")
        interrupted: list[Conclusion] = []
        try:
            conclusion = self._conclude(
                Inquiry(self._case(bench, width, bool(others)), bench, self._rng), interrupted
            )
        finally:
            for partial in interrupted:
                conclusions.of_order(lab, self._commands, bench, subject, partial)
        group = [(subject, conclusion)]
        if conclusion.answer is Answer.CONFIRMED:
            self._causes += filter(None, [bench.tests(conclusion.steps)])
            for other in bench.companions:
                after, alone = other.after, other.alone
                if not alone.hits and statistics.significant(after.hits, after.runs, 0, alone.runs):
                    others.remove(other)
                    group.append(
                        (other, Conclusion(Answer.CONFIRMED, conclusion.steps, after, alone))
                    )
        for member, found in group:
            conclusions.of_order(lab, self._commands, bench, member, found)
        if conclusion.answer is Answer.OUTSIDE:
            forensics.look_outside(lab, subject.test, [turn.test for turn in bench.turns])
        elif conclusion.answer is Answer.CONFIRMED:
            conclusions.complete(lab, self._commands, bench, group)
            if not subject.brittle:
                self._look_closer(subject.test, bench.job(conclusion.steps))
        elif conclusion.answer is Answer.CHANCE:
            self._look_closer(subject.test, bench.job(()))

    def examine_states(self, upsets: Sequence[Upset]) -> None:
        lab = self._lab
        if upsets and (self._time_left > 0 or lab.settings.mode in ("both", "triage")):
            lab.progress.begin("confirming under states", len(upsets), counting=False)
        for upset in upsets:
            bench = StateBench(lab, self._deadline(), upset)
            if lab.settings.bisect_time == 0 and lab.settings.mode in ("sequence", "isolated"):
                conclusions.under_state(lab, self._commands, upset, None, None)
                continue
            case = Case(
                costs=[1],
                hints=[(0,)],
                patience=_STATE_PATIENCE,
                search=self._time_left > 0,
                thorough=len(upsets) <= _FEW,
            )
            conclusion = self._conclude(Inquiry(case, bench, self._rng), [])
            conclusions.under_state(lab, self._commands, upset, conclusion, bench.shown)
            if conclusion.answer is Answer.CONFIRMED:
                self._look_closer(upset.test, bench.job((0,)))

    def _look_closer(self, test: Test, job: Job) -> None:
        """Name the kernel behind a GPU failure. One look serves all of a kind and place."""
        entry, settings = test.entry, self._lab.settings
        if entry is None or entry["error"] is None or settings.mode == "isolated":
            return
        key = entry["error"]["kind"], entry["error"].get("source"), entry["error"]["kernel"]
        if settings.bisect_time and (self._few or key not in self._examined):
            self._examined.add(key)
            forensics.name_kernel(self._lab, test, job)
        if settings.sanitize:
            forensics.sanitize(self._lab, test, job)


def _cost(execution: Execution) -> float:
    row = execution.row
    first = row.get("warmup") or row.get("position") == 0  # it paid for what the others then used
    seconds = row.get("call_seconds") if first else row.get("seconds")
    return _LEAST_COST + (seconds or 0)
