"""Runs trials on this machine. `Runner.run` blocks, and many threads may call it at once."""

import os
import shutil
import subprocess
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpu_suite.device.health import Watch
from gpu_suite.device.inventory import Card, Inventory, inventory
from gpu_suite.device.states import built_in
from gpu_suite.device.states.base import Setting
from gpu_suite.model.executions import Execution, TrialResult
from gpu_suite.model.records import Health
from gpu_suite.model.seeds import HASH
from gpu_suite.model.trials import Origin, Trial
from gpu_suite.runner import guardian, sightings
from gpu_suite.runner.following import Deaf, Follower, Listener
from gpu_suite.runner.launcher import Launcher
from gpu_suite.runner.process import Cancelled, Workspace

_AFTER_INTERRUPT = 2


def _with_variables(trial: Trial) -> Trial:
    """Those of a built-in state, which may name folders of this machine."""
    if trial.state is None or not trial.state.built_in:
        return trial
    setting = Setting(**trial.state.setting)
    own = built_in()[trial.state.name]().environ(replace(setting, scratch=Path(setting.scratch)))
    return replace(trial, environ={**trial.environ, **own})


class Runner:
    def __init__(self, origin: Origin, forks: bool) -> None:
        self._workspace = Workspace(origin)
        self._launcher = Launcher(self._workspace, forks)
        self._seed_bound: set[str] = set()  # files whose tests depend on the hash seed
        self._watch = Watch(())

    def inventory(self) -> Inventory:
        return inventory(self._workspace.origin.environ)

    def watch(self, cards: Sequence[Card]) -> None:
        """Follow these cards' health from now on."""
        self._watch = Watch(cards, self._workspace.origin.environ)

    def health(self) -> list[Health]:
        return self._watch.health()

    def _card_fault(self, trial: Trial, execution: Execution, age: float) -> str | None:
        """A worker that was dealt no cards sees them all, and most tests use only the first."""
        if execution.failure is None:
            return None
        moved = trial.state is not None and trial.state.name == "other-device"
        every = moved or trial.workerinput or execution.failure.kind == "hardware"
        used = trial.sees if every else trial.sees[: trial.needs.get(execution.ref, 1)]
        return self._watch.fault(used, execution.failure.error, execution.seconds, age)

    def allow(self, seconds: float | None) -> None:
        """How long a worker may take to load conftests, or to collect."""
        self._launcher.patience = seconds

    def expect(self, trial: Trial, count: int, begin: bool) -> None:
        self._launcher.expect(self._seeded(trial), count, begin)

    def forget(self) -> bool:
        return self._launcher.forget()

    def new_folder(self) -> str:
        """An empty folder for a state. It is removed with the trial whose state names it."""
        os.mkdir(folder := self._workspace.new_stem())
        return folder

    def lacks(self, tool: str) -> str | None:
        """Why "cupti" or the "sanitizer" cannot be used on this machine."""
        from gpu_suite.device import sanitizer, trace

        return trace.missing() if tool == "cupti" else sanitizer.missing()

    def strangers(self, pids: Collection[int]) -> int:
        """Collection may have given this process a context, which is idle, as are those of the
        processes that wait for it."""
        import psutil

        own = {os.getpid()}
        with suppress(psutil.Error):
            own.update(parent.pid for parent in psutil.Process().parents())
        return len({*pids} - own)

    def _seeded(self, trial: Trial) -> Trial:
        bound = trial.start == "fresh" and any(ref.path in self._seed_bound for ref in trial.tests)
        seeds = {source: number for source, number in trial.seeds.items() if source != HASH}
        return replace(trial, start="plain", seeds=seeds) if bound else trial

    def run(
        self, trial: Trial, listener: Listener, cancel: threading.Event, open_ended: bool = False
    ) -> TrialResult:
        try:
            trial = _with_variables(trial)
            result = self._follow(self._seeded(trial), listener, cancel, open_ended)
            if result.seed_bound:
                self._seed_bound.update(ref.path for ref in trial.tests)
                result = self._follow(self._seeded(trial), listener, cancel, open_ended)
                result.processes += 1
        finally:
            if trial.state is not None:
                shutil.rmtree(trial.state.setting["scratch"], ignore_errors=True)
        result.seed_bound = self._seeded(trial) is not trial
        return result

    def _follow(
        self, trial: Trial, listener: Listener, cancel: threading.Event, open_ended: bool = False
    ) -> TrialResult:
        replay = partial(self._follow, listener=Deaf(), cancel=cancel)
        card_fault = partial(self._card_fault, trial)
        follower = Follower(trial, listener, cancel, open_ended, replay, card_fault)
        with suppress(Cancelled):
            while follower.wanted():
                follower.follow(self._launcher.obtain(trial, cancel))
                if trial.seeds:  # the next worker would repeat its numbers
                    trial = replace(trial, seeds={})
        if cancel.is_set() and trial.workerinput and not follower.result.workeroutputs:
            follower.result.workeroutputs.append({})  # it did not fail: we stopped it early
        return follower.result

    def try_command(
        self, command: sightings.Command, seconds: float, cancel: threading.Event
    ) -> sightings.Seen:
        """Run a real pytest command as a user would, and say what it ran and how that ended."""
        workspace, stem = self._workspace, self._workspace.new_stem()
        words, environ = sightings.prepare(command, workspace.origin, stem)
        popen = subprocess.Popen(
            words,
            cwd=workspace.origin.directory,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        workspace.guard(popen.pid, True)
        deadline = time.monotonic() + seconds
        while popen.poll() is None and time.monotonic() < deadline and not cancel.is_set():
            time.sleep(0.01)
        status = popen.poll()
        guardian.kill_tree(popen.pid) if status is None else guardian.kill_group(popen.pid)
        popen.wait()
        workspace.guard(popen.pid, False)
        return sightings.Seen(sightings.read(f"{stem}.seen", status), status)

    def rest(self) -> None:
        """End the processes kept for later trials."""
        self._launcher.close()

    def close(self) -> None:
        try:
            self._launcher.close(_AFTER_INTERRUPT)
        finally:
            self._watch.close()
            self._workspace.close()
