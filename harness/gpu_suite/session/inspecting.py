"""Replays that add detail to a finding: what changed, which kernel, which line."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from gpu_suite.device.states.guards import Guard
from gpu_suite.diagnosis import suspects
from gpu_suite.diagnosis.evidence import Changes, Closer, Explained, LeftOver, Purpose
from gpu_suite.diagnosis.inquiry import OutOfTime
from gpu_suite.diagnosis.search import Steps
from gpu_suite.diagnosis.wording import error_of
from gpu_suite.lab.jobs import Job
from gpu_suite.lab.suite import Test
from gpu_suite.launch.catalogue import from_code, is_sticky
from gpu_suite.model.executions import Execution, TrialResult
from gpu_suite.model.findings import Reason
from gpu_suite.model.records import Change, Error
from gpu_suite.model.trials import DUMPS, Trial, Watching
from gpu_suite.session import aiming
from gpu_suite.session.benches import OrderBench, Subject
from gpu_suite.session.context import Context
from gpu_suite.sizes import format_size
from gpu_suite.watch.files import KERNELS_ADDED

_NOT_A_KERNEL = ("exception", "timeout", "limit", "overrun", "sanitizer", "init", "device-busy")
_OFTEN_NO_KERNEL = ("crash", "out-of-memory")


def _own(path: str, changes: Sequence[Change]) -> Sequence[Change]:
    """Less what pytest does to load any conftest, unless that is all there is."""
    folder, name = os.path.split(path)
    if name != "conftest.py":
        return changes
    own = [
        change
        for change in changes
        if change["what"] != "sys.modules:conftest"
        and not (change["what"] == "sys.path" and (change["after"] or "").endswith(folder))
    ]
    return own or changes


class Inspector:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lab = context.lab
        self._examined: set[tuple[object, ...]] = set()

    def _run(self, job: Job, trial: Trial, quiet: bool = True) -> TrialResult:
        job = replace(job, trial=trial, purpose=Purpose.INSPECT)
        return self._lab.results([job], quiet=quiet)[0]

    def changes_of(self, bench: OrderBench, cause: Steps, subjects: Sequence[Subject]) -> None:
        """What the culprits leave different, from a replay that looks harder than the sequence."""
        turns, imports = bench.turns_of(cause), bench.imports(cause)
        # The subject runs too: were a culprit the last test, it would tear down every fixture.
        job = bench.job(cause, Purpose.INSPECT, "fork")
        watching = Watching(changes="imports" if imports else "deep")
        result = self._run(job, replace(job.trial, watching=watching), bench.width == 1)
        runs = result.executions[: len(turns)]
        steps = [_own(path, result.import_changes.get(path, [])) for path in imports]
        changed = suspects.net_changes([*steps, *(run.changes for run in runs)])
        # A culprit that works only some of the time may have done nothing in that one replay.
        changed = changed or suspects.net_changes([turn.execution.changes for turn in turns])
        kept = sum(run.row.get("gpu_retained_bytes") or 0 for run in runs)
        # Libraries keep workspaces, which is worth saying only if memory may be the cause.
        if kept >= suspects.NOTABLE_BYTES and (
            bench.failure.kind == "out-of-memory" or not changed
        ):
            changed.append(
                {"what": "gpu:retained-memory", "before": "0 B", "after": format_size(kept)}
            )
        traces = [suspects.trace_of(turn.execution) for turn in turns]
        holders = tuple((turn.test.ref, t.retained) for turn, t in zip(turns, traces, strict=True))
        for subject in subjects:
            amount = not subject.brittle and suspects.by_amount(traces, subject.failure.kind)
            subject.test.evidence.add(Changes(tuple(changed), holders * amount))

    def look_outside(self, test: Test, suite: Sequence[Test]) -> None:
        """A test that fails everywhere may do so because of a file that an earlier one left."""
        turn = test.failing_turn
        if turn is None or turn.execution.failure is None:
            return
        outside = self._context.finding(test).reason is Reason.OUTSIDE
        written: dict[str, tuple[Test, Change]] = {}
        for other in suite:
            if other is test:
                break
            for change in other.turns[0].execution.changes if other.turns else ():
                # On a cold cache every test adds kernels, so alone that is no reason for suspicion.
                routine = change["after"] == KERNELS_ADDED and not outside
                if change["what"].startswith("file:") and not routine:
                    written[change["what"].removeprefix("file:")] = other, change
        if not written:
            return
        trial = replace(self._context.trials.again([test]), watching=Watching(changes="deep"))
        result = self._run(Job(trial, [test], Purpose.INSPECT, slot=turn.log.slot), trial)
        read = {path for run in result.executions for path in run.files_read}
        read.update(map(os.path.dirname, list(read)))  # a kernel cache is known by its folder
        text = turn.execution.failure.details
        leads = [
            lead for path, lead in written.items() if path in read or os.path.basename(path) in text
        ]
        if leads:
            writers = tuple(dict.fromkeys(other.ref for other, _ in leads))
            test.evidence.add(LeftOver(writers, tuple(change for _, change in leads)))
        else:
            test.note(f"Earlier tests left files behind, such as {next(iter(written))}.")

    def look_closer(self, test: Test, job: Job, always: bool) -> None:
        """Name the kernel behind a GPU failure. Unless `always`, once for a kind and place."""
        context = self._context
        finding = context.finding(test)
        if finding.shown is None or not finding.is_finding or not context.policy.mode.runs_sequence:
            return
        error = error_of(finding, test.evidence)
        key = error["kind"], error.get("source"), error["kernel"]
        if context.policy.search_seconds and (always or key not in self._examined):
            self._examined.add(key)
            if error["kind"] == "exception":
                _note_refusal(test, finding.shown)
            self._name_kernel(test, job, error)
        if context.settings.sanitize:
            self._sanitize(test, job, error)
        test.evidence.add(Closer(error))

    def blame_target(self, test: Test, job: Job, deadline: float) -> None:
        """Find the array or the launch through which a state fails the test."""
        finding, lab = self._context.finding(test), self._lab
        assert finding.shown is not None
        try:
            found = aiming.blame(lab, job, test, finding.shown, lab.width, deadline)
        except OutOfTime:
            test.note("The search for the statement was out of time (--gpu-bisect-time).")
            return
        if found is not None:
            error = error_of(finding, test.evidence)
            # What the sanitizer has said of the kernel's own line is the closer look.
            closer = found.error | error if error.get("kernel_source") else error | found.error
            test.evidence.add(Closer(cast(Error, closer)))
            test.evidence.add(Explained(aiming.why(found, test)))

    def _name_kernel(self, test: Test, job: Job, error: Error) -> None:
        """Replay with blocking launches and a trace: a message's kernel is often only a witness."""
        slot = job.slot or self._lab.slots[0]
        if error["kind"] in _NOT_A_KERNEL or slot.card is None or job.trial.watching.sanitize:
            return
        if error["kind"] == "out-of-memory" and error["code"] is None:
            return
        trial = replace(
            job.trial,
            official=False,
            watching=Watching(trace=True),
            environ={**job.trial.environ, "CUDA_LAUNCH_BLOCKING": "1", DUMPS: ""},
            # Kernels that wait for the host or for each other never end when launches block.
            limits={other.ref: self._context.trials.limit_for(other) for other in job.tests},
        )
        result = self._run(job, trial)
        execution = job.execution_of(test, result)
        if execution is None or execution.failure is None:
            return
        blocked = execution.failure.error
        if blocked["kind"] == error["kind"] and (line := blocked.get("source")):
            if (reported := error.get("source")) and reported != line:
                before, after = map(os.path.basename, (reported, line))
                test.note(f"With blocking launches the error moves from {before} to {after}.")
            error["source"] = line
        culprit = execution.trace["culprit"] if execution.trace else None
        failed = (problem.reason for problem in result.problems if "CUPTI" in problem.what)
        lacking = slot.host.lacks("cupti") or next(failed, None)
        if culprit and _explains(culprit["code"], error):
            _blame(test, error, culprit)
        elif error["kernel"] is None and error["kind"] not in _OFTEN_NO_KERNEL and lacking:
            test.note(f"The kernel is not known: {lacking}")
        elif error.get("witness") and lacking:
            test.note(f"{error['kernel']} may only have reported the error: {lacking}")

    def _sanitize(self, test: Test, job: Job, error: Error) -> None:
        """Replay under compute-sanitizer, for the kernel and line of the first bad access."""
        slot = job.slot or self._lab.slots[0]
        if (
            reason := "needs a GPU, found none"
            if slot.card is None
            else slot.host.lacks("sanitizer")
        ):
            self._lab.recorder.skip("--gpu-sanitize", reason)
            return
        watching = job.trial.watching._replace(sanitize="memcheck")
        trial = replace(job.trial, official=False, watching=watching, start="plain", limits={})
        # A write into a guard band is inside an allocation, so the sanitizer would allow it.
        guarded = job.state is not None and isinstance(job.state.state, Guard)
        result = self._run(replace(job, state=None if guarded else job.state), trial)
        if any(problem.what == "--gpu-sanitize" for problem in result.problems):
            return
        run = job.execution_of(test, result)
        if (found := result.sanitizer_error) is not None:
            error.update({"kernel": found["kernel"] or error["kernel"], "witness": False})
            if "source" in found:
                error["source"], error["kernel_source"] = found["source"], found["kernel_source"]
            if "detail" in found:
                error["detail"] = found["detail"]
            test.note(f"compute-sanitizer: {found['message']}")
        elif run is None or (run.failure is not None and run.failure.kind == "timeout"):
            test.note("The replay under compute-sanitizer did not get to the end of this test.")
        else:
            test.note("compute-sanitizer found no bad memory access.")


def _note_refusal(test: Test, execution: Execution) -> None:
    """Under --gpu-trace: a kernel that never ran leaves wrong values, and raises nothing."""
    if execution.trace and (culprit := execution.trace["culprit"]) and culprit["code"]:
        why = culprit["detail"] or from_code(culprit["code"])["message"]
        test.note(f"A launch of {culprit['kernel']} was refused during the test: {why}.")


def _explains(code: int | None, error: Error) -> bool:
    """A test may provoke a refused launch on purpose, and then fail for another reason."""
    vague = error["kind"] in ("crash", "library", "other")
    return vague or code is None or is_sticky(code) or from_code(code)["kind"] == error["kind"]


def _blame(test: Test, error: Error, culprit: Mapping[str, Any]) -> None:
    if error["kernel"] is not None and error["kernel"] not in culprit["kernel"]:
        test.note(f"{error['kernel']} only reported the error; {culprit['kernel']} caused it.")
    if error["kind"] == "crash" and culprit["code"] is not None:
        error.update(from_code(culprit["code"], error["message"]))
    error.update({"kernel": culprit["kernel"], "witness": False})
    if culprit["detail"]:
        error["detail"] = culprit["detail"]
