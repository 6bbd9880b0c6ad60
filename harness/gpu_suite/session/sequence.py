"""The phase that runs the tests one after another, as pytest would."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from gpu_suite.diagnosis.evidence import Purpose
from gpu_suite.diagnosis.policy import Leaks
from gpu_suite.lab.jobs import Job
from gpu_suite.lab.slots import Slot
from gpu_suite.lab.suite import Test, Turn, WorkerLog
from gpu_suite.model.executions import MAXFAIL, Ending, Execution, Halt, TrialResult
from gpu_suite.session.context import Context


@dataclass
class Tally:
    """What the official trials of a run have come to, beside each test's own evidence."""

    halt: Halt | None = None
    failures: int = 0  # as `--maxfail` counts them
    endings: list[Ending] = field(default_factory=list)

    def add(self, test: Test, execution: Execution) -> None:
        excused = test.evidence.excuse_for(execution) is not None and not execution.wide_error
        self.failures += execution.failure is not None and not excused


class Sequencer:
    """Runs the sequence, in one slot or in one for each xdist worker."""

    def __init__(self, context: Context, tally: Tally, heard: Callable[[Test], None]) -> None:
        self.tally = tally
        self._context = context
        self._heard = heard
        self._logs: dict[int, WorkerLog] = {}

    def job(self, tests: Sequence[Test], slot: Slot) -> Job:
        context = self._context
        trial = context.trials.official(
            context.trials.of(tests, None, "plain"), context.tests.values()
        )
        hints = context.settings.probes and context.policy.mode.compares
        leaks = context.policy.leaks is not Leaks.OFF
        trial = replace(
            trial,
            restart=True,
            watching=trial.watching._replace(changes="cheap" if hints else "off", leaks=leaks),
            maxfail=context.policy.failures_left(self.tally.failures) or 0,
        )
        return Job(trial, tests, Purpose.SEQUENCE, slot=slot)

    def run(self, jobs: Sequence[Job]) -> None:
        lab, tally = self._context.lab, self.tally

        def each(job: Job, test: Test, execution: Execution) -> bool:
            lab.progress.step(execution.failure is not None)
            if execution.ran:
                assert job.slot is not None
                log = self._logs.setdefault(execution.row["worker"], WorkerLog(job.slot))
                log.turns.append(turn := Turn(test, execution, log, len(log.turns)))
                test.turns += (turn,)
                tally.add(test, execution)
            self._heard(test)
            # One worker stops by itself. It cannot know of the others' failures, or tell which
            # errors a known list excuses.
            blind = len(jobs) > 1 or any(
                excuse.errors or excuse.cards for excuse in test.evidence.excuses
            )
            if stop := blind and self._context.policy.failures_left(tally.failures) == 0:
                tally.halt = tally.halt or MAXFAIL
            return stop

        def finished(job: Job, result: TrialResult) -> bool:
            tally.endings += result.endings
            tally.halt = tally.halt or result.halt
            if job.feed is not None:
                job.feed.finished(result)
            return tally.halt is not None

        lab.run(jobs, len(jobs), each, finished)
