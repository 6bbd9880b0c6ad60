"""Brings up a worker for a trial by the cheapest safe way: fork late, else earlier, else spawn."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gpu_suite.device import sanitizer
from gpu_suite.model.records import Change
from gpu_suite.runner import failures, forking
from gpu_suite.runner.channel import Closed, Message
from gpu_suite.runner.model import RUNS_AGAIN, Library, Trial, WorkerError
from gpu_suite.runner.outputs import Outputs
from gpu_suite.runner.process import Household, Overdue, Process

_LOADED, _CONFIGURED, _COLLECTED = range(3)
_IDLE_TEMPLATES = 6
_SESSION_END = 30  # seconds for a template's conftests to clean up


@dataclass
class Ready:
    """A worker on its way to the tests."""

    process: Process
    stage: int = _LOADED
    told: bool = False  # it already has the commands that take it to the tests
    collect_errors: dict[str, str] = field(default_factory=dict)
    import_changes: dict[str, list[Change]] = field(default_factory=dict)


class _Stuck(Exception):
    """A worker died or hung on its way. The argument says how, with what it printed."""


def _expect(kind: str, message: Message) -> Message:
    if message[0] != kind:
        raise Closed  # it is saying goodbye
    return message[1:]


class Nursery:
    def __init__(self, household: Household, forks: bool) -> None:
        self._household = household
        self._forks = forks and forking.available()
        self._lock = threading.Lock()
        self._building: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._templates: dict[Hashable, Ready] = {}  # the last used is last
        self._unsafe: set[Hashable] = set()
        self._waiting: dict[Hashable, deque[Process]] = defaultdict(deque)
        self._ahead: list[tuple[dict[str, Any], Process]] = []
        self._all_anchors = False
        self._unanchored: set[Hashable] = set()
        self.patience: float | None = None  # for configuring and collecting

    def expect(self, trial: Trial, count: int) -> None:
        """Start interpreters for `count` trials like this one. They wait before any user code."""
        key = self._kind(trial)
        with self._lock:
            while key is not None and len(self._waiting[key]) < count:
                self._waiting[key].append(self._launch(trial))

    def send_ahead(self, trial: Trial) -> None:
        """Have a worker collect the whole suite now, for a trial whose tests are not known yet."""
        process, setup = self._launch(trial), self._setup(trial)
        process.tell("configure", setup)
        process.tell("collect", None)
        with self._lock:
            self._ahead.append((setup, process))

    def _preloaded(self, trial: Trial) -> tuple[Library, ...]:
        return trial.libraries if self._forks and trial.start != "plain" else ()

    def _kind(self, trial: Trial) -> Hashable | None:
        """Equal for trials that can use each other's new interpreter; None if no other can."""
        if trial.sanitize or (trial.start == "plain" and trial.environ):
            return None
        return trial.live, tuple(library.name for library in self._preloaded(trial))

    def _launch(self, trial: Trial) -> Process:
        stem = self._household.new_stem()
        prefix: list[str] = []
        environ = dict(trial.environ) if self._kind(trial) is None else {}
        if trial.sanitize:
            prefix, more = sanitizer.command(Outputs(stem).sanitizer_log)
            environ |= more
        process = Process.spawn(self._household, trial.live, environ, prefix, stem)
        if libraries := self._preloaded(trial):
            process.tell("preload", [tuple(library) for library in libraries])
        return process

    def _sent_ahead(self, trial: Trial) -> Ready | None:
        with self._lock:
            for index, (setup, _) in enumerate(self._ahead):
                if trial.start == "plain" and setup == self._setup(trial):
                    return Ready(self._ahead.pop(index)[1], told=True)
        return None

    def _spawn(self, trial: Trial) -> Ready:
        with self._lock:
            waiting = self._waiting[self._kind(trial)]
            if waiting:
                return Ready(waiting.popleft())
        return Ready(self._launch(trial))

    def obtain(self, trial: Trial, cancel: threading.Event) -> Ready:
        """A worker that has collected the trial's files and waits for its tests."""
        if self._forks and trial.start == "fork":
            try:
                return self._reach(trial, _COLLECTED, cancel)
            except _Stuck:
                pass  # never take a fork's health on trust
        if (early := self._sent_ahead(trial)) is not None:
            # It imported while the main process did, and the two may have built the same file.
            with suppress(_Stuck):
                if not self._advance(early, trial, _COLLECTED, cancel).collect_errors:
                    return early
                early.process.dismiss(_SESSION_END)
        try:
            return self._advance(self._spawn(trial), trial, _COLLECTED, cancel)
        except _Stuck as stuck:
            anchored = self._anchors(trial) is not None
            if anchored and "unrecognized arguments" in str(stuck):
                self._all_anchors = True  # an option given belongs to another conftest
            elif anchored and "while loading conftest" in str(stuck):
                self._unanchored.add(trial.imports)  # it needs another, which fails only its tests
            else:
                raise WorkerError(f"a worker {stuck}\n{RUNS_AGAIN}") from None
        return self.obtain(trial, cancel)

    def _anchors(self, trial: Trial) -> list[str] | None:
        """The paths whose conftests load first. None means those of the command line."""
        if trial.imports is None or self._all_anchors or "--pyargs" in self._household.origin.args:
            return None
        if trial.imports in self._unanchored:
            return None
        # A conftest that is a suspect itself loads later, when the watcher is there to see it.
        late = "conftest.py" if trial.watch == "deep" else None
        paths = (path for path in trial.imports if os.path.basename(path) != late)
        return list({os.path.dirname(path): path for path in paths}.values())

    def _key(self, trial: Trial, stage: int) -> Hashable | None:
        """Equal for trials that can share a template at this stage; None if it is of no use."""
        key: tuple[Any, ...] = (self._kind(trial),)
        if stage == _LOADED:
            return key
        if trial.state or trial.trace or trial.watch == "deep":
            return None
        anchors = self._anchors(trial)
        folders = anchors and tuple(map(os.path.dirname, anchors))
        key += (tuple(trial.environ.items()), trial.imports is None, folders)
        if stage == _CONFIGURED:
            return key
        return (*key, trial.imports) if trial.shared else None

    def _reach(self, trial: Trial, stage: int, cancel: threading.Event) -> Ready:
        """A process of the caller's own at `stage`, forked from a template there if one can be."""

        def build() -> Ready:
            if stage == _LOADED:
                return self._spawn(trial)
            return self._advance(self._reach(trial, stage - 1, cancel), trial, stage, cancel)

        key = self._key(trial, stage)
        if key is not None:
            with self._building[key]:
                if key not in self._unsafe:
                    return self._from_template(key, build)
        return build()

    def _from_template(self, key: Hashable, build: Callable[[], Ready]) -> Ready:
        with self._lock:
            template = self._templates.pop(key, None)
        try:
            if template is None:
                self._unsafe.add(key)  # until shown otherwise
                template = build()
                if template.process.ask("check", None, 600) is not None:
                    return template  # no good as a template, but it can run this trial itself
                self._unsafe.remove(key)
            child = template.process.fork()
        except Closed:
            assert template is not None
            self._unsafe.add(key)
            template.process.dismiss(0)
            raise _Stuck("lost its template") from None
        with self._lock:
            self._templates[key] = template
        self._retire_idle()
        return Ready(child, template.stage, collect_errors=template.collect_errors)

    def _retire_idle(self) -> None:
        with self._lock:
            idle = [key for key, ready in self._templates.items() if not ready.process.children]
            retired = [self._templates.pop(key) for key in idle[:-_IDLE_TEMPLATES]]
        for template in retired:
            template.process.dismiss(_SESSION_END)

    def _advance(self, ready: Ready, trial: Trial, stage: int, cancel: threading.Event) -> Ready:
        process = ready.process
        patience = None if trial.sanitize else self.patience
        try:
            if ready.stage < _CONFIGURED <= stage:
                if not ready.told:
                    process.tell("configure", self._setup(trial))
                _expect("configured", process.receive(patience, cancel))
            if ready.stage < _COLLECTED <= stage:
                if not ready.told:
                    process.tell("collect", trial.imports)
                reply = _expect("collected", process.receive(patience, cancel))
                ready.collect_errors, ready.import_changes = reply
        except (Closed, Overdue) as problem:
            process.end(0 if isinstance(problem, Overdue) else 5)
            how = "hung" if isinstance(problem, Overdue) else failures.ending(process.status)
            printed = process.printed()
            process.outputs.clear()
            raise _Stuck(f"{how} before it could run a test.\n{printed}") from None
        except BaseException:
            process.dismiss(0)
            raise
        ready.stage = stage
        return ready

    def _setup(self, trial: Trial) -> dict[str, Any]:
        return {
            "anchors": self._anchors(trial),
            "forks": self._forks and trial.start == "fork",
            "own_files": trial.imports is not None,
            "environ": dict(trial.environ),
            "setting": dict(trial.setting),
            "workerinput": trial.workerinput and dict(trial.workerinput),
            "deep": trial.watch == "deep",
            **{key: getattr(trial, key) for key in ("cards", "live", "state", "trace", "sanitize")},
        }

    def close(self, grace: float = _SESSION_END) -> None:
        """End every template and every waiting interpreter. More can be made afterwards."""
        with self._lock:
            waiting = [process for queue in self._waiting.values() for process in queue]
            templates = sorted(self._templates.values(), key=lambda ready: -ready.stage)
            templates += [Ready(process) for _, process in self._ahead]
            self._ahead.clear()
            self._waiting.clear()
            self._templates.clear()
        for process in waiting:
            process.dismiss(0)
        for template in templates:
            template.process.dismiss(grace)
