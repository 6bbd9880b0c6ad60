"""Replays that add detail to a verdict: what changed, which kernel, which line. None alters it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpu_suite.device import sanitizer, trace
from gpu_suite.diagnosis import suspects
from gpu_suite.diagnosis.search import Steps
from gpu_suite.launch.catalogue import from_code, is_sticky
from gpu_suite.model.records import Change, Error
from gpu_suite.runner.model import Execution
from gpu_suite.session.benches import OrderBench, execution_of
from gpu_suite.session.lab import Job, Lab
from gpu_suite.session.suite import Test
from gpu_suite.sizes import format_size
from gpu_suite.watch.files import KERNELS_ADDED

OUTSIDE = (
    "It failed alone only after the suite ran, so the cause may be outside the process, such as a "
    "file or a kernel cache. Nothing was deleted to find out."
)
_NOT_A_KERNEL = ("exception", "timeout", "limit", "overrun", "init", "device-busy")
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


def changed_by(lab: Lab, bench: OrderBench, cause: Steps) -> list[Change]:
    """What the culprits leave different, from a replay that looks harder than the sequence did."""
    turns = bench.turns_of(cause)
    # The subject runs too: were a culprit the last test, it would tear down every fixture.
    job = bench.job(cause, watch="deep", probes=True)
    (result,) = lab.results("diagnosis", [job])
    del result.executions[len(turns) :]
    steps = [_own(path, result.import_changes.get(path, [])) for path in bench.imports(cause)]
    changed = suspects.net_changes([*steps, *(run.changes for run in result.executions)])
    # A culprit that works only some of the time may have done nothing in that one replay.
    changed = changed or suspects.net_changes([turn.execution.changes for turn in turns])
    kept = sum(run.row.get("gpu_retained_bytes") or 0 for run in result.executions)
    # Libraries keep workspaces, which is worth saying only if memory may be the cause.
    starved = bench.subject.failure.error["kind"] == "out-of-memory"
    if kept >= suspects.NOTABLE_BYTES and (starved or not changed):
        changed.append({"what": "gpu:retained-memory", "before": "0 B", "after": format_size(kept)})
    return changed


def look_outside(lab: Lab, test: Test, tests: Sequence[Test]) -> None:
    """A test that fails everywhere may do so because of a file that an earlier one left."""
    turn, entry = test.failing_turn, test.entry
    if turn is None or entry is None or turn.execution.failure is None:
        return
    written: dict[str, tuple[Test, Change]] = {}
    for other in tests:
        if other is test:
            break
        for change in other.turns[0].execution.changes if other.turns else ():
            # On a cold cache every test adds kernels, so alone that is no reason for suspicion.
            routine = change["after"] == KERNELS_ADDED and entry.get("cause") != "outside"
            if change["what"].startswith("file:") and not routine:
                written[change["what"].removeprefix("file:")] = other, change
    if not written:
        return
    job = lab.job([test], (), turn.stretch.seat, watch="deep", limit=lab.limit_for(test))
    (result,) = lab.results("diagnosis", [job])
    read = {path for run in result.executions for path in run.files_read}
    read.update(map(os.path.dirname, list(read)))  # a kernel cache is known by its folder
    text = turn.execution.failure.details
    leads = [
        lead for path, lead in written.items() if path in read or os.path.basename(path) in text
    ]
    if leads:
        entry.update({"cause": "outside", "summary": OUTSIDE})
        entry["suspects"] = list(dict.fromkeys(other.nodeid for other, _ in leads))
        entry["changed"] = [change for _, change in leads]
    else:
        test.note(f"Earlier tests left files behind, such as {next(iter(written))}.")


def name_kernel(lab: Lab, test: Test, job: Job) -> None:
    """Replay with blocking launches and a trace: a message's kernel is often only a witness."""
    assert test.entry is not None and test.entry["error"] is not None
    error = test.entry["error"]
    if error["kind"] == "exception" and test.shown is not None:
        _note_refusal(test, test.shown)
    if error["kind"] in _NOT_A_KERNEL or (job.seat or lab.seats[0]).card is None:
        return
    if error["kind"] == "out-of-memory" and error["code"] is None:
        return
    trial = replace(
        job.trial,
        trace=True,
        probes=True,
        environ={**job.trial.environ, "CUDA_LAUNCH_BLOCKING": "1"},
        start="plain" if job.trial.start == "plain" else "fresh",
        # Kernels that wait for the host or for each other never end when launches block.
        limits={other.ref: limit for other in job.tests if (limit := lab.limit_for(other))},
    )
    (result,) = lab.results("diagnosis", [replace(job, trial=trial)])
    execution = execution_of(result, job, test)
    if execution is None or execution.failure is None:
        return
    blocked = execution.failure.error
    if blocked["kind"] == error["kind"] and (line := blocked.get("source")):
        if (reported := error.get("source")) and reported != line:
            before, after = map(os.path.basename, (reported, line))
            test.note(f"With blocking launches the error moves from {before} to {after}.")
        error["source"] = line
    culprit = execution.trace["culprit"] if execution.trace else None
    if culprit and _explains(culprit["code"], error):
        _blame(test, error, culprit)
    elif error["kernel"] is None and error["kind"] not in _OFTEN_NO_KERNEL and trace.missing():
        test.note(f"The kernel is not known: {trace.missing()}")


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


def sanitize(lab: Lab, test: Test, job: Job) -> None:
    """Replay under compute-sanitizer, and attach the kernel and line of the first bad access."""
    assert test.entry is not None and test.entry["error"] is not None
    error, seat = test.entry["error"], job.seat or lab.seats[0]
    if reason := "needs a GPU, found none" if seat.card is None else sanitizer.missing():
        lab.skip("--gpu-sanitize", reason)
        return
    trial = replace(job.trial, sanitize=True, start="plain", limits={})
    # A write into a guard band is inside an allocation, so the sanitizer would allow it.
    state = None if error["kind"] == "overrun" else job.state
    (result,) = lab.results("diagnosis", [replace(job, trial=trial, state=state)])
    if result.sanitizer_refusal is not None:
        lab.skip("--gpu-sanitize", result.sanitizer_refusal)
    elif (found := result.sanitizer_error) is not None:
        error.update({"kernel": found["kernel"] or error["kernel"], "witness": False})
        if "source" in found:
            error["source"] = found["source"]
        if "detail" in found:
            error["detail"] = found["detail"]
        test.note(f"compute-sanitizer: {found['message']}")
    elif (run := execution_of(result, job, test)) is None or _timed_out(run):
        test.note("The replay under compute-sanitizer did not get to the end of this test.")
    else:
        test.note("compute-sanitizer found no bad memory access.")


def _timed_out(execution: Execution) -> bool:
    return execution.failure is not None and execution.failure.error["kind"] == "timeout"
