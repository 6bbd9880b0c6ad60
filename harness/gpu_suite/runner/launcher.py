"""Brings up a worker for a trial by the cheapest safe way: fork late, else earlier, else spawn."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from gpu_suite.device import sanitizer
from gpu_suite.model.executions import RUNS_AGAIN, WorkerError
from gpu_suite.model.records import Change
from gpu_suite.model.trials import Trial
from gpu_suite.runner import failures, forking, messages
from gpu_suite.runner.channel import Closed
from gpu_suite.runner.messages import Message
from gpu_suite.runner.outputs import Outputs
from gpu_suite.runner.preloading import Opening, opening_of
from gpu_suite.runner.process import Overdue, Process, Workspace, expected

_LOADED, _CONFIGURED, _COLLECTED = range(3)
_IDLE_TEMPLATES = 8
_SESSION_END = 30  # seconds for a template's conftests to clean up


@dataclass(eq=False)
class Ready:
    """A worker on its way to the tests."""

    process: Process
    stage: int = _LOADED
    paused: bool = False  # at an import, on the way to the next stage
    preloaded: tuple[str, ...] = ()
    told: deque[Message] = field(default_factory=deque)  # commands that it has yet to answer
    collect_errors: dict[str, str] = field(default_factory=dict)
    import_changes: dict[str, list[Change]] = field(default_factory=dict)

    def tell(self, *commands: Message) -> None:
        for command in commands:
            self.process.tell(command)
            self.told.append(command)


class _Stuck(Exception):
    """A worker died or hung on its way. The argument says how, with what it printed."""


class Launcher:
    def __init__(self, workspace: Workspace, forks: bool) -> None:
        self._workspace = workspace
        self._forks = forks and forking.available()
        self._lock = threading.Lock()
        self._building: dict[Hashable, threading.RLock] = defaultdict(threading.RLock)
        self._templates: dict[Hashable, Ready] = {}  # the last used is last
        self._unsafe: set[Hashable] = set()
        self._no_gain: set[Hashable] = set()  # openings whose further imports make no template
        self._pauses: dict[Hashable, str] = {}  # for an unsafe stage: the last import before that
        self._waiting: dict[Hashable, list[Ready]] = defaultdict(list)
        self._all_anchors = False
        self._unanchored: set[Hashable] = set()
        self._opening_of = cache(opening_of)
        self.patience: float | None = None  # for configuring and collecting

    def expect(self, trial: Trial, count: int, begin: bool) -> None:
        """Have interpreters wait for `count` trials like this one.

        With `begin` they go on as far as such trials are alike, and so run the user's code.
        """
        kind = self._kind(trial)
        with self._lock:
            waiting = self._waiting[kind]
            fitting = [ready for ready in waiting if self._fits(ready, trial)]
            while kind is not None and len(fitting) < count:
                waiting.append(ready := self._launch(trial))
                fitting.append(ready)
            for ready in fitting[:count] if begin else ():
                if not ready.told:
                    ready.tell(*self._head_start(trial))

    def _head_start(self, trial: Trial) -> Iterator[Message]:
        yield self._setup(trial)
        root, steps = self._opening(trial)
        if trial.imports is None:
            yield _collect(trial)
        elif steps:
            slow = [ready.preloaded for ready in self._templates.values() if ready.preloaded]
            shared = max((each for each in slow if steps[: len(each)] == each), default=steps)
            yield messages.Preload(root, shared, until_slow=False)

    def _fits(self, ready: Ready, trial: Trial) -> bool:
        """Whether all that it was told ahead of time is what this trial would tell it."""
        root, steps = self._opening(trial)
        for command in ready.told:
            if isinstance(command, messages.Preload):
                if (command.root, command.steps) != (root, steps[: len(command.steps)]):
                    return False
            elif isinstance(command, messages.Configure):
                setup = self._setup(trial)
                if (_folders(command.anchors), command[1:]) != (_folders(setup.anchors), setup[1:]):
                    return False
            elif command != _collect(trial):
                return False
        return True

    def forget(self) -> bool:
        """End the interpreters that have run user code ahead of a trial. True if there were any."""
        with self._lock:
            begun = [ready for each in self._waiting.values() for ready in each if ready.told]
            for each in self._waiting.values():
                each[:] = [ready for ready in each if not ready.told]
        _dismiss(begun, _SESSION_END)
        return bool(begun)

    def _kind(self, trial: Trial) -> Hashable | None:
        """Equal for trials that can use each other's new interpreter; None if no other can."""
        if trial.watching.sanitize or (trial.start == "plain" and trial.state):
            return None
        environ = tuple(trial.environ.items()) if trial.start == "plain" else ()
        return trial.official, trial.start != "fresh", environ, tuple(trial.seeds.items())

    def _launch(self, trial: Trial) -> Ready:
        stem = self._workspace.new_stem()
        prefix: list[str] = []
        environ = dict(trial.environ) if trial.start == "plain" else {}
        if trial.watching.sanitize:
            prefix, more = sanitizer.command(trial.watching.sanitize, Outputs(stem).sanitizer_log)
            environ |= more
        seeded = trial.start != "fresh"
        how = trial.official, seeded, environ, prefix, trial.seeds
        return Ready(Process.spawn(self._workspace, stem, *how))

    def _spawn(self, trial: Trial) -> Ready:
        with self._lock:
            waiting = self._waiting[self._kind(trial)]
            fitting = [ready for ready in waiting if self._fits(ready, trial)]
            if fitting:
                waiting.remove(ready := max(fitting, key=lambda each: len(each.told)))
                return ready
        return self._launch(trial)

    def obtain(self, trial: Trial, cancel: threading.Event) -> Ready:
        """A worker that has collected the trial's files and waits for its tests."""
        if self._forks and trial.start == "fork" and not trial.seeds:
            with suppress(_Stuck):  # never take a fork's health on trust
                return self._reach(trial, _COLLECTED, cancel)
        ready = self._spawn(trial)
        if ready.told:
            # It imported while others did, and they may have built the same file.
            with suppress(_Stuck):
                if not self._advance(ready, trial, _COLLECTED, cancel).collect_errors:
                    return ready
                ready.process.dismiss(_SESSION_END)
            ready = self._launch(trial)
        try:
            return self._advance(ready, trial, _COLLECTED, cancel)
        except _Stuck as stuck:
            anchored = self._anchors(trial) is not None
            if anchored and "unrecognized arguments" in str(stuck):
                self._all_anchors = True  # an option given belongs to another conftest
            elif anchored and "while loading conftest" in str(stuck):
                self._unanchored.add(trial.imports)  # it needs another, which fails only its tests
            else:
                raise WorkerError(f"a worker {stuck}\n{RUNS_AGAIN}") from None
        return self.obtain(trial, cancel)

    def _anchors(self, trial: Trial) -> tuple[str, ...] | None:
        """The paths whose conftests load first. None means those of the command line."""
        if trial.imports is None or self._all_anchors or trial.imports in self._unanchored:
            return None
        if "--pyargs" in self._workspace.origin.args:
            return None
        # A conftest that is a suspect itself loads later, when the watcher is there to see it.
        late = "conftest.py" if trial.sees_imports else None
        paths = (path for path in trial.imports if os.path.basename(path) != late)
        return tuple({os.path.dirname(path): path for path in paths}.values())

    def _opening(self, trial: Trial) -> Opening:
        """Of the first file that the trial imports, if every conftest comes before it."""
        files = [path for path in trial.imports or () if os.path.basename(path) != "conftest.py"]
        if not files or self._anchors(trial) is None or trial.sees_imports:
            return Opening()
        return self._opening_of(
            Path(os.path.normpath(Path(self._workspace.origin.directory, files[0])))
        )

    def _setup(self, trial: Trial) -> messages.Configure:
        return messages.Configure(
            anchors=self._anchors(trial),
            own_files=trial.imports is not None,
            forks=self._forks and trial.start == "fork",
            official=trial.official,
            environ=dict(trial.environ),
            cards=trial.cards,
            state=trial.state,
            trace=trial.watching.trace,
            sanitize=trial.watching.sanitize,
            watches_imports=trial.watching.changes == "imports",
            workerinput=None if trial.workerinput is None else dict(trial.workerinput),
        )

    def _key(self, trial: Trial, stage: int) -> Hashable | None:
        """Equal for trials that can share a template at this stage; None if it is of no use."""
        key: tuple[Hashable, ...] = (self._kind(trial),)
        if stage == _LOADED:
            return key
        if trial.state or trial.watching.trace or trial.watching.changes == "imports":
            return None
        key += (tuple(trial.environ.items()), trial.imports is None, _folders(self._anchors(trial)))
        if stage == _CONFIGURED:
            return key
        return (*key, trial.imports) if trial.shared and not _collect(trial).intervention else None

    def _reach(self, trial: Trial, stage: int, cancel: threading.Event) -> Ready:
        """A process of the caller's own at `stage`, forked from a template there if one can be."""

        def build(pause_at: str | None = None) -> Ready:
            if stage == _LOADED:
                return self._spawn(trial)
            if stage == _COLLECTED:
                earlier = self._preloaded(trial, cancel)
            else:
                earlier = self._reach(trial, _LOADED, cancel)
            return self._advance(earlier, trial, stage, cancel, pause_at)

        if (key := self._key(trial, stage)) is None:
            return build()
        ready = self._from_template(key, build, trial.followed and stage == _COLLECTED)
        if ready is None and (name := self._pauses.get(key)):
            ready = self._from_template((key, name), partial(build, name))
        return self._advance(ready, trial, stage, cancel) if ready else build()

    def _preloaded(self, trial: Trial, cancel: threading.Event) -> Ready:
        """A configured process, from the template that has most of the file's first imports."""
        base, opening = self._key(trial, _CONFIGURED), self._opening(trial)
        configured = partial(self._reach, trial, _CONFIGURED, cancel)
        if base is None or not opening.steps:
            return configured()
        root, steps = opening
        with self._building[base, root]:  # so that a slow import is done once
            while base not in self._unsafe:
                starts = ((base, root, steps[:end]) for end in range(len(steps), 0, -1))
                key = next((key for key in starts if key in self._templates), None)
                ready = (key and self._from_template(key, configured)) or configured()
                rest = steps[len(ready.preloaded) :]
                if not rest or base in self._unsafe or (base, opening) in self._no_gain:
                    return ready
                self._no_gain.add((base, opening))
                with suppress(_Stuck):  # an import failed: the file itself will meet that
                    ready.tell(messages.Preload(root, rest, until_slow=True))
                    if not self._hear(ready, trial, cancel):
                        return ready
                    if self._keep((base, root, ready.preloaded), ready):
                        self._no_gain.remove((base, opening))
                    else:  # the file gets to do that import itself, and to pause in it
                        ready.process.dismiss(_SESSION_END)
        return configured()

    def _from_template(
        self, key: Hashable, build: Callable[[], Ready], another: bool = False
    ) -> Ready | None:
        """None if what `build` makes is known to be no template."""
        with self._building[key]:
            if key in self._unsafe:
                return None
            with self._lock:
                template = self._templates.pop(key, None)
            if template is None:
                try:
                    template = build()
                except _Stuck:
                    self._unsafe.add(key)
                    raise
                if not self._keep(key, template):
                    return template  # no good as a template, but it can run this trial itself
            try:
                child = template.process.fork(another)
            except Closed:
                self._unsafe.add(key)
                self._templates.pop(key, None)
                template.process.dismiss(0)
                raise _Stuck("lost its template") from None
            with self._lock:
                self._templates[key] = template
        self._retire_idle()
        return replace(template, process=child, told=deque())

    def _keep(self, key: Hashable, ready: Ready) -> bool:
        """As a template, if it is fit to be one."""
        self._unsafe.add(key)
        with _ended_on_error(ready):
            checked = ready.process.ask(messages.Check(), messages.Checked, 600)
        if checked.objection is None:
            self._unsafe.remove(key)
            with self._lock:
                self._templates[key] = ready
        elif checked.last_safe is not None:
            self._pauses[key] = checked.last_safe
        return checked.objection is None

    def _retire_idle(self) -> None:
        with self._lock:
            idle = [key for key, ready in self._templates.items() if not ready.process.children]
            locks = {key: self._building[key] for key in idle[:-_IDLE_TEMPLATES]}
            free = [key for key, lock in locks.items() if lock.acquire(blocking=False)]
            retired = [self._templates.pop(key) for key in free]
            for key in free:
                locks[key].release()
        for template in retired:
            template.process.dismiss(_SESSION_END)

    def _advance(
        self,
        ready: Ready,
        trial: Trial,
        stage: int,
        cancel: threading.Event,
        pause_at: str | None = None,
    ) -> Ready:
        """To `stage`, or to the pause on the way there."""
        while ready.told or (ready.stage < stage and not (ready.paused and pause_at)):
            if not ready.told:
                onward: Message = _collect(trial)._replace(pause_at=pause_at)
                if ready.stage == _LOADED:
                    onward = self._setup(trial)._replace(pause_at=pause_at)
                ready.tell(messages.Resume() if ready.paused else onward)
            self._hear(ready, trial, cancel)
        return ready

    def _hear(self, ready: Ready, trial: Trial, cancel: threading.Event) -> bool:
        """Take the answer to its oldest command. True if that was a slow import."""
        process, command = ready.process, ready.told.popleft()
        with _ended_on_error(ready):
            answer = process.receive(None if trial.watching.sanitize else self.patience, cancel)
            ready.paused = isinstance(answer, messages.Paused)
            if isinstance(command, messages.Preload):
                done, slow = expected(messages.Preloaded, answer)
                ready.preloaded += command.steps[:done]
                return slow
            if ready.paused:
                return False
            if ready.stage == _LOADED:
                expected(messages.Configured, answer)
            else:
                ready.collect_errors, ready.import_changes = expected(messages.Collected, answer)
        ready.stage += 1
        return False

    def close(self, grace: float = _SESSION_END) -> None:
        """End every template and every waiting interpreter. More can be made afterwards."""
        with self._lock:
            waiting = [ready for each in self._waiting.values() for ready in each]
            templates = sorted(self._templates.values(), key=_depth, reverse=True)
            self._waiting.clear()
            self._templates.clear()
        _dismiss([ready for ready in waiting if not ready.told], 0)
        _dismiss([ready for ready in waiting if ready.told], grace)
        for _, siblings in groupby(templates, _depth):  # each must outlive its children
            _dismiss(list(siblings), grace)


def _depth(template: Ready) -> tuple[int, bool, int]:
    return template.stage, template.paused, len(template.preloaded)


def _collect(trial: Trial) -> messages.Collect:
    early = trial.intervention is not None and trial.intervention.early
    return messages.Collect(trial.imports, None, trial.intervention if early else None)


def _dismiss(workers: Sequence[Ready], grace: float) -> None:
    for ready in workers:
        ready.process.ask_to_leave(grace)
    for ready in workers:
        ready.process.dismiss(grace)


def _folders(paths: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return paths and tuple(map(os.path.dirname, paths))


@contextmanager
def _ended_on_error(ready: Ready) -> Iterator[None]:
    process = ready.process
    try:
        yield
    except (Closed, Overdue) as problem:
        process.end(0 if isinstance(problem, Overdue) else 5)
        how = "hung" if isinstance(problem, Overdue) else failures.ending(process.status)
        printed = process.printed()
        process.outputs.clear()
        raise _Stuck(f"{how} before it could run a test.\n{printed}") from None
    except BaseException:
        process.end(0)
        raise
