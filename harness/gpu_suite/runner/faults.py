"""Gives a fatal CUDA error to the test that caused it.

The sequence does not wait for the device between tests, so the error may come to light in a later
one. The latest results are therefore held back, and after such an error those tests run again in
a process that does wait.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpu_suite.device.dumps import UNANSWERED
from gpu_suite.model.executions import Execution, TrialResult
from gpu_suite.model.seeds import Seeds
from gpu_suite.model.steps import Ref
from gpu_suite.model.trials import DUMPS, Trial
from gpu_suite.runner.failures import with_clue

# Only the default stream can be asked whether it is idle. Work in others gets this long.
_HOLD_SECONDS = 1.0


class Unsettled:
    """One worker's results whose kernels may still be running."""

    def __init__(self, trial: Trial, replay: Callable[[Trial], TrialResult]) -> None:
        self.seeds: Seeds = {}  # the worker's
        self._trial = trial
        self._replay = replay
        self._held: deque[tuple[Execution, float]] = deque()
        self._before: list[Ref] = []  # what the worker ran before those
        self._busy = False  # one of those held was seen to leave work queued

    def add(self, execution: Execution, busy: bool | None) -> list[Execution]:
        """Returns the results that are settled now. `busy` is None if nothing can be running."""
        now = time.monotonic()
        self._held.append((execution, now))
        if (busy is None and execution.ran) or not self._trial.restart:
            return self.release()
        self._busy |= bool(busy)
        return [] if busy else self.release(now - _HOLD_SECONDS)

    def release(self, until: float = float("inf")) -> list[Execution]:
        settled = []
        while self._held and self._held[0][1] <= until:
            settled.append(self._held.popleft()[0])
        self._before += (execution.ref for execution in settled if execution.ran)
        self._busy &= bool(self._held)
        return settled

    def is_fault(self, execution: Execution) -> bool:
        """Whether it met a fatal error that an earlier test may have caused, or that the driver
        may have kept to itself."""
        if execution.clue is UNANSWERED:
            return True
        sticky = execution.failure is not None and execution.failure.error["sticky"]
        watched = self._trial.watching.probes and any(each.ran for each, _ in self._held)
        return sticky and execution.fatal and watched

    def trace_back(self, witness: Execution) -> tuple[list[Execution], TrialResult]:
        """All that was held. The witness comes last, unless the error is another test's."""
        before, busy = self._before[:], self._busy
        held = self.release()
        suspects = [execution.ref for execution in held if execution.ran]
        spent = self._run([*suspects, witness.ref])
        if busy and before and not any(execution.fatal for execution in spent.executions):
            whole = self._run([*before, *suspects, witness.ref])  # it may need what they left
            spent.executions += whole.executions
            spent.processes += whole.processes
        guilty = next((execution for execution in spent.executions if execution.fatal), None)
        stuck = witness.clue is UNANSWERED
        if guilty is None or guilty.failure is None or not guilty.failure.error["sticky"]:
            note = (
                "Launches are asynchronous, and a replay that waited after each test did not show "
                "the error again. An earlier test may have launched the kernel."
            )
            return [*held, witness if stuck else witness._replace(note=note)], spent
        if stuck and guilty.ref == witness.ref:
            note = (
                "It hung in the driver, which wrote no core dump. This is a replay without dumps."
            )
            return [*held, guilty._replace(note=note, row=witness.row)], spent
        if guilty.ref not in suspects:
            note = f"In a replay that waited after each test, {guilty.ref.name} caused the error."
            return [
                *held,
                witness if guilty.ref == witness.ref else witness._replace(note=note),
            ], spent
        note = f"Its error came to light in {witness.ref.name}; a replay traced it back."
        found = with_clue(guilty._replace(note=note), guilty.clue or witness.clue)
        return [
            found._replace(row=each.row) if each.ref == found.ref else each for each in held
        ], spent

    def _run(self, tests: Sequence[Ref]) -> TrialResult:
        trial = self._trial
        watching = trial.watching._replace(tidy=True, changes="off")
        return self._replay(
            replace(
                trial,
                tests=tuple(tests),
                watching=watching,
                # With dumps, the driver may let a test end before it tells of its fault.
                environ={**trial.environ, DUMPS: ""} if DUMPS in trial.environ else trial.environ,
                restart=False,
                official=False,
                maxfail=0,
                seeds=self.seeds,
            )
        )
