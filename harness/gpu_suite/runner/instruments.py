"""What surrounds the tests in a worker: the GPU state, the meters, the watcher and the tracer."""

import json
import os
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import pytest

from gpu_suite.device import context, libraries, problems
from gpu_suite.device.meter import Meter
from gpu_suite.device.observing import before_call
from gpu_suite.device.states import built_in
from gpu_suite.device.states.base import Complaint, Setting, State, StateUnavailable
from gpu_suite.device.states.kinds import BuiltIn
from gpu_suite.gating import BENCHMARK, known_states, limit_of
from gpu_suite.model.clues import Clue
from gpu_suite.model.records import Change, ExecutionRow
from gpu_suite.model.trials import DUMPS, Watching
from gpu_suite.runner.messages import Configure, Measured, Raised
from gpu_suite.runner.outputs import Outputs
from gpu_suite.runner.portable import HostMeter, Usage
from gpu_suite.secrets import looks_secret
from gpu_suite.watch.changes import Watcher

if TYPE_CHECKING:
    from gpu_suite.device.dumps import Dumper
    from gpu_suite.watch.leaks import LeakWatcher

_EVERY_PHASE = {os.environ.encodekey("PYTEST_CURRENT_TEST")}
_looks_secret = cache(looks_secret)


class Instruments:
    def __init__(
        self, config: pytest.Config, setup: Configure, outputs: Outputs, cleanup: ExitStack
    ) -> None:
        """Made before any conftest is loaded."""
        self._config = config
        self._setup = setup
        self._cleanup = cleanup
        self._outputs = outputs
        self._state: State | None = None
        self._setting: Setting | None = None
        self._tracer: Any = None
        self._meter: Meter
        self._host: Usage
        self._prepared = False
        self._watching: Watching
        self._complaint: Raised | None = None
        self.unavailable: str | None = None
        self.watcher: Watcher | None = None
        self._leaks: LeakWatcher | None = None
        self.import_changes: dict[str, list[Change]] = {}
        before_call(os, "putenv", self._note_secret)
        self.dumper: Dumper | None = None
        if reach := os.environ.pop(DUMPS, None):
            from gpu_suite.device import dumps

            self.dumper = dumps.Dumper.wanted(reach, bool(setup.sanitize))
            self.moved()
        if setup.trace:
            from gpu_suite.device.trace import Tracer

            self._tracer = Tracer(self._note_refusal)
        if setup.sanitize:
            from gpu_suite.device import sanitizer

            sanitizer.prepare(setup.sanitize)
        if setup.state is not None:
            setting = Setting(**setup.state.setting)
            self._setting = replace(setting, scratch=Path(setting.scratch))
            if setup.state.built_in:
                state = built_in()[setup.state.name]()
                if isinstance(state, BuiltIn) and setup.state.only is not None:
                    state.only = frozenset(setup.state.only)
                self._enter(state)

    def moved(self) -> None:
        """Its files have a new name, as after a fork."""
        if self.dumper is not None:
            self.dumper.aim(self._outputs.stem)

    @property
    def repeats(self) -> bool:
        return isinstance(self._state, BuiltIn) and self._state.repeats

    def in_wide_fixture(self, inside: bool) -> bool:
        """Tell the state. Returns what it was told before."""
        if not isinstance(state := self._state, BuiltIn):
            return False
        before, state.in_wide_fixture = state.in_wide_fixture, inside
        return before

    def another(self, failed: bool) -> bool:
        """After a run of the test under a state that repeats."""
        assert isinstance(self._state, BuiltIn)
        self.check()
        try:
            return self._state.another(failed or self._complaint is not None)
        except Exception as error:
            self.unavailable = _excuse(error)
            return False

    def _note_secret(self, key: Any, value: Any) -> None:
        """The main process masks what a worker printed, also if the worker is dead by then."""
        if key in _EVERY_PHASE:
            return
        name, text = os.fsdecode(key), os.fsdecode(value)
        if _looks_secret(name) or "://" in text or "=" in text:
            self._outputs.append("secrets", os.fsencode(f"{name}\0{text}\0"))

    def _note_refusal(self, culprit: Mapping[str, Any]) -> None:
        self._outputs.append("trace", json.dumps(culprit).encode() + b"\n")

    def _enter(self, state: State) -> None:
        assert self._setting is not None
        self._state = state
        try:
            self._cleanup.enter_context(state.process(self._setting))
        except Exception as error:
            self.unavailable = _excuse(error)

    def configured(self) -> None:
        """Conftests are in, and with them the project's own states and watched values."""
        if self._setup.state is not None and self._state is None:
            state = known_states(self._config).get(self._setup.state.name)
            if state is None:
                self.unavailable = "no conftest of this test defines it"
            else:
                self._enter(state)
        if self._setup.watches_imports:
            self._watch(deep=True)

    def _watch(self, deep: bool) -> None:
        self.watcher = Watcher(self._config.rootpath, deep, *self._to_watch())

    def _to_watch(self) -> tuple[Callable[[], dict[str, object]], list[Path]]:
        """The project's own values, and the folders that do not count."""
        config = self._config

        def extra() -> dict[str, object]:
            found = config.hook.pytest_gpu_watch(config=config)
            return {key: value for values in found for key, value in values.items()}

        return extra, self.own_folders()

    def own_folders(self) -> list[Path]:
        """What is written there is no test's doing."""
        base = self._config.getoption("basetemp", None)
        return [Path(self._outputs.stem).parent, *([Path(base).parent] if base else [])]

    def imported(self, path: str) -> None:
        if self.watcher is not None and (changes := self.watcher.changes()):
            self.import_changes[path] = changes

    def prepare(self) -> None:
        """After collection. A template can do it for all its children."""
        if not self._prepared:
            self._host, self._prepared = HostMeter(), True
            self._meter = Meter(self.dumper.flush if self.dumper else None)

    def begin(self, watching: Watching) -> None:
        """Just before the first test, in the process that runs it."""
        self.prepare()
        self._watching = watching
        if self.watcher is not None:
            self.watcher.changes()
        elif watching.changes != "off":
            self._watch(deep=watching.changes == "deep")
        if watching.leaks:
            from gpu_suite.runner.leaking import watch_leaks

            self._leaks = watch_leaks(self._config, *self._to_watch())

    def check(self) -> None:
        """Ask the state whether the test broke its rules. The first complaint counts."""
        if self._state is not None and self._complaint is None:
            try:
                self._state.check()
            except StateUnavailable as error:
                self.unavailable = str(error)
            except Exception as error:
                kind = error.kind if isinstance(error, Complaint) else "exception"
                self._complaint = Raised(type(error).__name__, str(error), kind)

    def measure(
        self, item: pytest.Item, usage: Mapping[str, int], last: bool, run: Callable[[], bool]
    ) -> Measured:
        """`run` runs the test, and says whether it failed.

        Waiting for the device or collecting garbage could cure the next test, so by default they
        are done only after the `last`.
        """
        watching, meter = self._watching, self._meter
        self._complaint = None
        limit = limit_of(item) if self._state is None else None
        metered, tidy = watching.probes or limit is not None, last or watching.tidy
        with ExitStack() as stack:
            if self._state is not None and self._setting is not None and not self.unavailable:
                try:
                    stack.enter_context(self._state.test(replace(self._setting, usage={**usage})))
                except Exception as error:
                    self.unavailable = _excuse(error)
            if metered:
                if self._setup.cards and not last:
                    context.preload_with_libraries()
                meter.start(collect=limit is not None)
            elif self._state is not None:
                meter.restart_libraries()
            if self.dumper is not None:
                self.dumper.arm()
            self._host.start()
            started = perf_counter()
            failed = not self.unavailable and run()
            fatal = busy = None
            ended = perf_counter()
            # Even without probes, a failure is a reason to ask whether the context is still there.
            if watching.probes or failed:
                wait = (tidy and watching.probes) or self._tracer is not None
                if wait and self.dumper is not None:
                    self.dumper.flush()
                fatal, busy = (meter.settle(), None) if wait else meter.glance()
            row: ExecutionRow = {"seconds": (perf_counter() if last else ended) - started}
            row.update(self._host.stop())
            if fatal is None:
                self.check()
            if metered:
                row.update(meter.stop(collect=tidy or limit is not None))
            failed = failed or fatal is not None or self._complaint is not None
            untouched, clue = self._remarks(failed)
            try:
                stack.close()
            except Exception as error:
                if fatal is None:
                    self.unavailable = _excuse(error)
        if (benchmark := item.stash.get(BENCHMARK, None)) is not None:
            row["benchmark_seconds"] = benchmark.seconds
        if excess := limit and limit.violation(row):
            self._complaint = Raised("gpu_limit", excess, "limit")
        watcher, trace = self.watcher, None
        if self._tracer is not None:
            trace = self._tracer.drain()
            self._outputs.clear("trace")
        return Measured(
            row,
            fatal,
            busy,
            self._complaint,
            tuple(libraries.watched()),
            self._host.grown or 0,
            tuple(watcher.changes(near=getattr(item, "module", None))) if watcher else (),
            tuple(watcher.files_read()) if watcher else (),
            trace,
            watching.changes == "cheap" and fatal is None and meter.one_stream(),
            untouched,
            tuple(self._leaks.leaks(wait=watching.tidy)) if self._leaks else (),
            clue,
            fatal is not None or (isinstance(self._state, BuiltIn) and self._state.spent),
        )

    def _remarks(self, failed: bool) -> tuple[str | None, Clue | None]:
        """Why the state did not act on the test, and what is known of its failure."""
        state, untouched, clue = self._state, None, None
        if isinstance(state, BuiltIn):
            with problems.attempt("telling what a state did to a test"):
                untouched = state.untouched(self._meter.users(), failed)
                clue = state.clue() if failed else None
        if self.dumper is not None:
            with problems.attempt("--gpu-dumps"):
                clue = self.dumper.of_children(failed) or clue
        return untouched, clue


def _excuse(error: Exception) -> str:
    """A state that breaks is reported as not run. Its fault is not the test's."""
    if isinstance(error, StateUnavailable):
        return str(error)
    return "the state itself failed: " + "".join(traceback.format_exception_only(error)).strip()
