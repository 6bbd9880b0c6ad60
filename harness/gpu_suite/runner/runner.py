"""Runs a trial on this machine, and turns whatever becomes of the worker into executions.

`Runner.run` blocks, and many threads may call it at once.
"""

import json
import os
import shutil
import subprocess
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from gpu_suite.device import sanitizer
from gpu_suite.device.inventory import Inventory, inventory
from gpu_suite.runner import failures, guardian, witness
from gpu_suite.runner.channel import Closed
from gpu_suite.runner.model import (
    MISSING,
    RUNS_AGAIN,
    UNAVAILABLE,
    Execution,
    Failure,
    Halt,
    Origin,
    Ref,
    Trial,
    TrialResult,
)
from gpu_suite.runner.nursery import Nursery, Ready
from gpu_suite.runner.outputs import STREAMS
from gpu_suite.runner.process import Cancelled, Household, Overdue, Process

_WIND_DOWN = 60  # seconds for session-end hooks and atexit
_AFTER_INTERRUPT = 2


class Listener(Protocol):
    """Hears of a trial as it goes, on the thread that runs it."""

    def executed(self, execution: Execution) -> None: ...

    def printed(self, stream: str, data: bytes) -> None: ...

    def more(self) -> Sequence[Ref]:
        """Further tests for an open-ended trial. None left means that it ends."""


class Runner:
    def __init__(self, origin: Origin, forks: bool) -> None:
        self._household = Household(origin)
        self._nursery = Nursery(self._household, forks)

    def inventory(self) -> Inventory:
        return inventory(self._household.origin.environ)

    def allow(self, seconds: float | None) -> None:
        """How long a worker may take to load conftests, or to collect."""
        self._nursery.patience = seconds

    def expect(self, trial: Trial, count: int) -> None:
        self._nursery.expect(trial, count)

    def send_ahead(self, trial: Trial) -> None:
        self._nursery.send_ahead(trial)

    def new_folder(self) -> str:
        """An empty folder for a state. It is removed with the trial whose `setting` names it."""
        os.mkdir(folder := self._household.new_stem())
        return folder

    def run(
        self, trial: Trial, listener: Listener, cancel: threading.Event, open_ended: bool = False
    ) -> TrialResult:
        progress = _Progress(trial, listener, cancel, open_ended)
        try:
            with suppress(Cancelled):
                while progress.wanted():
                    progress.follow(self._nursery.obtain(trial, cancel))
        finally:
            if "scratch" in trial.setting:
                shutil.rmtree(trial.setting["scratch"], ignore_errors=True)
        return progress.result

    def replay(
        self, as_module: bool, args: Sequence[str], seconds: float, cancel: threading.Event
    ) -> list[witness.Sighting]:
        """Run a real pytest command as a user would, and say what it ran and how that ended."""
        household, stem = self._household, self._household.new_stem()
        command, environ = witness.prepare(as_module, args, household.origin, stem)
        popen = subprocess.Popen(
            command,
            cwd=household.origin.directory,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        household.guard(popen.pid, True)
        deadline = time.monotonic() + seconds
        while popen.poll() is None and time.monotonic() < deadline and not cancel.is_set():
            time.sleep(0.01)
        finished = popen.poll() is not None
        guardian.kill_group(popen.pid) if finished else guardian.kill_tree(popen.pid)
        popen.wait()
        household.guard(popen.pid, False)
        return witness.read(stem, finished)

    def rest(self) -> None:
        """End the processes kept for later trials."""
        self._nursery.close()

    def close(self) -> None:
        try:
            self._nursery.close(_AFTER_INTERRUPT)
        finally:
            self._household.close()


class _Progress:
    """One trial, across the workers that it takes."""

    def __init__(
        self, trial: Trial, listener: Listener, cancel: threading.Event, open_ended: bool
    ) -> None:
        self.result = TrialResult()
        self._trial = trial
        self._listener = listener
        self._cancel = cancel
        self._open = open_ended
        self._pending = deque(trial.tests)
        self._failures = 0
        self._over = False
        self._process: Process
        self._position = 0
        self._since = 0.0
        self._sizes = [0, 0]  # of the worker's logs, when the running test began
        self._echoed = [0, 0]

    def wanted(self) -> bool:
        if self._over or self.result.halt or self._cancel.is_set():
            return False
        if self._trial.maxfail and self._failures >= self._trial.maxfail:
            self.result.halt = Halt("fail", "maxfail")
            return False
        # An xdist worker that gets no test still begins and ends its session.
        unused = self._open and not self.result.processes
        return bool(self._pending or unused or self._refill())

    def _refill(self) -> Sequence[Ref]:
        refs = self._listener.more() if self._open else ()
        self._open = bool(refs)
        self._pending.extend(refs)
        return refs

    def _jobs(self, refs: Sequence[Ref] | deque[Ref]) -> list[tuple[Any, ...]]:
        trial = self._trial
        return [
            (tuple(ref), ref in trial.spared, self._limit(ref), dict(trial.usage.get(ref, {})))
            for ref in refs
        ]

    def _limit(self, ref: Ref) -> float | None:
        return self._trial.limits.get(ref, self._trial.limit)

    def follow(self, ready: Ready) -> None:
        """Give the worker what is pending, and listen until it is gone."""
        trial, process = self._trial, ready.process
        self._process, self._position, self._over = process, 0, not trial.restart
        self.result.processes += 1
        self.result.import_changes = ready.import_changes
        orders = {key: getattr(trial, key) for key in ("probes", "watch", "exact", "reported")}
        orders["maxfail"] = trial.maxfail and trial.maxfail - self._failures
        process.tell("run", orders | {"jobs": self._jobs(self._pending), "more": self._open})
        grace = 0.0
        try:
            self._listen(ready)
            grace = _WIND_DOWN
        except Cancelled:
            process.interrupt()
            grace = _AFTER_INTERRUPT
            if trial.workerinput:
                self._hear_out()
            raise
        finally:
            process.end(grace)
            if grace == _WIND_DOWN and process.status and trial.live and not trial.workerinput:
                self._ended_badly()
            if trial.sanitize:
                self.result.sanitizer_error = sanitizer.read(process.outputs.sanitizer_log)
                self.result.sanitizer_refusal = sanitizer.refusal(process.outputs.sanitizer_log)
            process.outputs.clear()

    def _ended_badly(self) -> None:
        result = self.result
        if not result.halt and not any(run.failure or run.fatal for run in result.executions):
            self._echo()
            result.spoiled = True
            how = failures.ending(self._process.status)
            result.remarks = result.remarks or [f"After a worker's last test, the process {how}"]

    def _listen(self, ready: Ready) -> None:
        process = self._process
        testing = True  # until the worker has said that it will run no more
        while True:
            testing = testing and bool(self._pending or self._open)
            limit = self._limit(self._pending[0]) if testing and self._pending else _WIND_DOWN
            self._since = time.monotonic()
            try:
                kind, content = process.receive(limit, self._cancel, self._echo)
            except (Closed, Overdue) as problem:
                self._lost(testing and bool(self._pending), limit, isinstance(problem, Overdue))
                return
            if kind == "running":
                self._sizes, self._echoed = content, list(content)
            elif kind == "result":
                self._echo(content["sizes"])
                self._sizes = content["sizes"]
                self._record(self._finished(content))
                testing = content["fatal"] is None
            elif kind == "missing":
                self._record(self._missing(ready.collect_errors))
            elif kind == "unavailable":
                while self._pending:
                    self._record(Execution(self._pending[0], UNAVAILABLE, {}, note=content))
            elif kind == "hungry":
                with suppress(Closed):
                    process.channel.send(self._jobs(self._refill()))
            elif kind == "halt":
                self.result.halt, testing = Halt(*content), False
            elif kind == "bye":
                if testing and self._pending:  # pytest itself gave up: an internal error
                    self._lost(True, limit, overdue=False)
                elif content is not None:
                    self.result.workeroutputs.append(content)
                return

    def _hear_out(self) -> None:
        """Hooks in the main process expect the output of an xdist worker that was stopped."""
        with suppress(Closed, Overdue):
            while (said := self._process.receive(_AFTER_INTERRUPT, threading.Event()))[0] != "bye":
                pass
            self.result.workeroutputs.append(said[1])

    def _echo(self, sizes: Sequence[int | None] = (None, None)) -> None:
        if self._trial.live:
            for index, (stream, size) in enumerate(zip(STREAMS, sizes, strict=True)):
                if size is None or size > self._echoed[index]:
                    data = self._process.outputs.read(stream, self._echoed[index], size)
                    self._echoed[index] += len(data)
                    if data:
                        self._listener.printed(stream, data)

    def _record(self, execution: Execution) -> None:
        self._pending.popleft()
        if execution.ran:
            number = int(os.path.basename(self._process.outputs.stem)[1:])
            execution.row.update({"worker": number, "position": self._position})
            self._position += 1
        if execution.failure is not None and execution.ref not in self._trial.spared:
            self._failures += 1
        self.result.executions.append(execution)
        self._listener.executed(execution)

    def _finished(self, seen: Mapping[str, Any]) -> Execution:
        ref = self._pending[0]
        return Execution(
            ref,
            seen["outcome"],
            seen["row"],
            failures.reported(seen["failure"], seen["fatal"]) if "failure" in seen else None,
            seen.get("reports", b""),
            note=None if seen["name"] == ref.name else f"ran as {seen['name']}",
            fatal=seen["fatal"] is not None,
            changes=tuple(seen.get("changes", ())),
            host_grown=seen["host_grown"],
            libraries=seen["libraries"],
            files_read=tuple(seen.get("files_read", ())),
            trace=seen.get("trace"),
        )

    def _missing(self, collect_errors: Mapping[str, str]) -> Execution:
        ref = self._pending[0]
        for nodeid, text in collect_errors.items():
            # A folder's error is its conftest's.
            if os.path.basename(nodeid.partition("::")[0]) in ref.path.split(os.sep):
                if self._trial.imports is not None:
                    return Execution(ref, "failed", {}, failures.uncollected(text))
                note = f"its file failed to import in the worker. {RUNS_AGAIN}\n{text}"
                return Execution(ref, MISSING, {}, note=note)
        note = "a second collection does not have this id"
        return Execution(ref, MISSING, {}, note="\n".join([note, *collect_errors.values()]))

    def _lost(self, testing: bool, limit: float | None, overdue: bool) -> None:
        """The worker died or hangs. The test that was running takes the error."""
        process, seconds = self._process, time.monotonic() - self._since
        stack = process.stack() if overdue else ""
        process.end(0 if overdue else 5)
        self._echo()
        printed = process.printed(self._sizes)
        failure: Failure
        if overdue:
            failure = failures.timed_out(limit or 0, stack, printed)
        else:
            failure = failures.crashed(process.status, process.outputs.tail("stack"), printed)
        if not testing:
            if not (self.result.executions and self.result.executions[-1].fatal):
                self.result.remarks.append("After a worker's last test, " + failure.details)
            return
        execution = Execution(self._pending[0], "failed", {"seconds": seconds}, failure, fatal=True)
        if refusals := process.outputs.tail("trace").splitlines():
            execution.trace = {"kernels": [], "culprit": json.loads(refusals[-1])}
        self._record(execution)
