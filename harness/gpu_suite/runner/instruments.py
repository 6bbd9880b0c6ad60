"""What surrounds the tests in a worker: the GPU state, the meters, the watcher and the tracer."""

import json
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import pytest

from gpu_suite.device.meter import Meter
from gpu_suite.device.states.base import Overrun, Setting, State, StateUnavailable
from gpu_suite.gating import BENCHMARK, known_states, limit_of
from gpu_suite.model.records import Change
from gpu_suite.runner.outputs import Outputs
from gpu_suite.runner.portable import HostMeter, Usage
from gpu_suite.watch.changes import Watcher


class Instruments:
    def __init__(
        self, config: pytest.Config, setup: Mapping[str, Any], outputs: Outputs, cleanup: ExitStack
    ) -> None:
        """Made before any conftest is loaded."""
        self._config = config
        self._setup = setup
        self._cleanup = cleanup
        self._outputs = outputs
        self._state: State | None = None
        self._setting: Setting | None = None
        self._tracer: Any = None
        self._meter: Meter | None = None
        self._host: Usage
        self._complaint: tuple[str, str, str] | None = None
        self.unavailable: str | None = None
        self.watcher: Watcher | None = None
        self.import_changes: dict[str, list[Change]] = {}
        if setup["trace"]:
            from gpu_suite.device.trace import Tracer

            self._tracer = Tracer(self._note_refusal)
        if setup["sanitize"]:
            from gpu_suite.device.sanitizer import disable_pools

            disable_pools()
        if setup["state"] is not None:
            from gpu_suite.device.states import BUILT_IN

            fields = setup["setting"]
            self._setting = Setting(**fields | {"scratch": Path(fields["scratch"])})
            if setup["state"] in BUILT_IN:
                self._enter(BUILT_IN[setup["state"]]())

    def _note_refusal(self, culprit: Mapping[str, Any]) -> None:
        """On disk at once: the process may well abort before the test ends."""
        with open(self._outputs.path("trace"), "a", encoding="utf-8") as file:
            file.write(json.dumps(culprit) + "\n")

    def _enter(self, state: State) -> None:
        assert self._setting is not None
        self._state = state
        try:
            self._cleanup.enter_context(state.process(self._setting))
        except Exception as error:
            self.unavailable = _excuse(error)

    def configured(self) -> None:
        """Conftests are in, and with them the project's own states and watched values."""
        if self._setting is not None and self._state is None:
            state = known_states(self._config).get(self._setup["state"])
            if state is None:
                self.unavailable = "no conftest of this test defines it"
            else:
                self._enter(state)
        if self._setup["deep"]:
            self._watch(deep=True)

    def _watch(self, deep: bool) -> None:
        config = self._config

        def extra() -> dict[str, object]:
            found = config.hook.pytest_gpu_watch(config=config)
            return {key: value for values in found for key, value in values.items()}

        ignore = [Path(os.path.dirname(self._outputs.stem))]
        if (base := config.getoption("basetemp", None)) is not None:
            ignore.append(Path(base).parent)
        self.watcher = Watcher(config.rootpath, deep, extra, ignore)

    def imported(self, path: str) -> None:
        if self.watcher is not None and (changes := self.watcher.changes()):
            self.import_changes[path] = changes

    def begin(self, probes: bool, watch: str) -> None:
        """Just before the first test, in the process that runs it."""
        self._host = HostMeter()
        self._meter = Meter()
        self._probes = probes
        if self.watcher is not None:
            self.watcher.changes()
        elif watch == "cheap":
            self._watch(deep=False)

    def check(self) -> None:
        """Ask the state whether the test broke its rules. The first complaint counts."""
        if self._state is not None and self._complaint is None:
            try:
                self._state.check()
            except StateUnavailable as error:
                self.unavailable = str(error)
            except Exception as error:
                kind = "overrun" if isinstance(error, Overrun) else "exception"
                self._complaint = kind, type(error).__name__, str(error)

    @contextmanager
    def around(self, item: pytest.Item, usage: Mapping[str, int]) -> Iterator[dict[str, Any]]:
        """Measure one test. Fills the dictionary it yields, which the caller marks `failed`."""
        assert self._meter is not None
        seen: dict[str, Any] = {"failed": False}
        self._complaint = None
        limit = limit_of(item) if self._state is None else None
        metered = self._probes or limit is not None
        with ExitStack() as stack:
            if self._state is not None and self._setting is not None and not self.unavailable:
                try:
                    stack.enter_context(self._state.test(replace(self._setting, usage={**usage})))
                except Exception as error:
                    self.unavailable = _excuse(error)
            if metered:
                self._meter.start()
            self._host.start()
            started = perf_counter()
            yield seen
            # Even without probes, a failure is a reason to ask whether the context is still there.
            seen["fatal"] = self._meter.settle() if self._probes or seen["failed"] else None
            seen["row"] = row = {"seconds": perf_counter() - started, **self._host.stop()}
            if seen["fatal"] is None:
                self.check()
            if metered:
                row.update(self._meter.stop())
            try:
                stack.close()
            except Exception as error:
                if seen["fatal"] is None:
                    self.unavailable = _excuse(error)
        if (benchmark := item.stash.get(BENCHMARK, None)) is not None:
            row["benchmark_seconds"] = benchmark.seconds
        if excess := limit and limit.violation(row):  # type: ignore[arg-type]
            self._complaint = "limit", "gpu_limit", excess
        seen["complaint"] = self._complaint
        seen["libraries"] = tuple(name for name in ("cupy", "torch") if name in sys.modules)
        seen["host_grown"] = self._host.grown or 0
        if self.watcher is not None:
            seen["changes"] = self.watcher.changes(near=getattr(item, "module", None))
            seen["files_read"] = self.watcher.files_read()
        if self._tracer is not None:
            seen["trace"] = self._tracer.drain()
            self._outputs.clear("trace")


def _excuse(error: Exception) -> str:
    """A state that breaks is reported as not run. Its fault is not the test's."""
    if isinstance(error, StateUnavailable):
        return str(error)
    return "the state itself failed: " + "".join(traceback.format_exception_only(error)).strip()
