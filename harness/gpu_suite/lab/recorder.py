"""Files every execution: in its test's evidence, and in the journal."""

import time
from collections.abc import Iterable

from gpu_suite.diagnosis.evidence import Observation, Purpose
from gpu_suite.history.journal import Journal
from gpu_suite.lab.jobs import Job
from gpu_suite.lab.slots import Slot
from gpu_suite.lab.suite import Test
from gpu_suite.masking import Mask
from gpu_suite.model.executions import Execution, Problem
from gpu_suite.model.records import Cost, NotRun
from gpu_suite.model.steps import Import, Prefix, Step, Under

_PHASES = {
    Purpose.SEQUENCE: "sequence",
    Purpose.ALONE: "isolated",
    Purpose.SHORTCUT: "isolated",
    Purpose.STATE: "state",
    Purpose.REMEASURE: "remeasure",
}


class Recorder:
    def __init__(self, journal: Journal, mask: Mask) -> None:
        self.mask = mask
        self.not_run: list[NotRun] = []
        self.remarks: list[str] = []
        self.longest_setup = 0.0
        self.executions = self.processes = 0
        self._journal = journal
        self._workers: dict[tuple[int, int], int] = {}
        self._steps: dict[Job, list[Step]] = {}  # so far, in each running job's worker
        self._started = time.monotonic()

    @property
    def cost(self) -> Cost:
        seconds = round(time.monotonic() - self._started, 3)
        return {"executions": self.executions, "processes": self.processes, "seconds": seconds}

    def skip(self, what: str, reason: str) -> None:
        if (item := NotRun(what=what, reason=reason)) not in self.not_run:
            self.not_run.append(item)

    def add_problems(self, problems: Iterable[Problem]) -> None:
        """Each worker meets the same ones."""
        for what, reason in problems:
            if all(item["what"] != what for item in self.not_run):
                self.skip(what, reason)

    def add(self, job: Job, slot: Slot, test: Test, execution: Execution, crowded: bool) -> None:
        if job not in self._steps or execution.row.get("position") == 0:
            state = [Under(job.state.state.name)] if job.state else []
            self._steps[job] = [*state, *map(Import, job.imports)]
        steps = self._steps[job]
        own = job.subjects is None or test in job.subjects
        purpose, series = (job.purpose, job.series) if own else (Purpose.COMPANY, None)
        after = Prefix(steps) if steps else ()
        self.executions += execution.ran
        if execution.ran and test.selected:
            steps.append(test.ref)
            self._add_row(job, slot, test, execution)
        test.evidence.add(Observation(purpose, after, crowded, execution, series))

    def ended(self, job: Job) -> None:
        self._steps.pop(job, None)

    def _add_row(self, job: Job, slot: Slot, test: Test, execution: Execution) -> None:
        kept, watching = execution.row, job.trial.watching
        worker = self._workers.setdefault((id(slot.host), kept["worker"]), len(self._workers))
        kept.update({"worker": worker, "card": slot.card.name if slot.card else None})
        row = kept.copy()  # the rest is for the journal, which holds it in far less room
        row.update(
            {
                "nodeid": self.mask.nodeid(test.nodeid),
                "phase": _PHASES.get(job.purpose, "diagnosis"),
                "state": job.state.state.name if job.state else None,
                "outcome": execution.outcome,
                "error_kind": execution.failure.kind if execution.failure else None,
                "card_uuid": slot.card.uuid if slot.card else None,
                "forked": execution.forked,
                "traced": watching.trace or bool(watching.sanitize),
            }
        )
        if job.purpose is Purpose.SEQUENCE and execution.failure is None:
            setup = execution.seconds - (row.get("call_seconds") or 0)
            self.longest_setup = max(self.longest_setup, setup)
        if job.purpose is Purpose.REMEASURE and row["position"] == 0:
            row["warmup"] = True
        self._journal.add_execution(row)
        if execution.trace is not None and job.purpose in (Purpose.SEQUENCE, Purpose.ALONE):
            kernels = execution.trace["kernels"]
            self._journal.add_kernels([kernel | {"nodeid": row["nodeid"]} for kernel in kernels])
