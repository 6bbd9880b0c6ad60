"""Looks at all that a test could leave behind, whenever the one who answers for it changes."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath
from traceback import walk_stack
from typing import Any

from gpu_suite.device.problems import attempt
from gpu_suite.device.settings import DEFAULTS, gpu_settings
from gpu_suite.model.executions import Leak
from gpu_suite.secrets import Masker, looks_secret
from gpu_suite.watch import audit, process, project_settings
from gpu_suite.watch.files import KERNELS_ADDED, Files
from gpu_suite.watch.imports import Imports
from gpu_suite.watch.kinds import Kinds, address
from gpu_suite.watch.ledger import Account, Ledger, Step, hidden
from gpu_suite.watch.libraries import StandIns, pandas_options
from gpu_suite.watch.ownership import Ownership, is_test_module, loaded
from gpu_suite.watch.project import Project
from gpu_suite.watch.snapshots import DEEP, SHALLOW, Camera
from gpu_suite.watch.wording import SECRET, shown

_WATCHING = "watching for leaks"
_GO_BETWEENS = ("_pytest", "pytest", "pluggy", "gpu_suite", "mock")
_RAISED_BY_THE_DRIVER = "context:stack-limit"  # when a kernel first needs more
_TO_END = 1.0  # seconds that a replay gives a test's threads
_Values = dict[tuple[str, str], str]  # by `what` and `part`


class LeakWatcher:
    """What happens is charged to the innermost of the running test, fixture and import."""

    def __init__(
        self, root: Path, extra: Callable[[], dict[str, object]], ignore: Sequence[Path]
    ) -> None:
        self._root, self._extra = root, extra
        self._ownership = ownership = Ownership(root)
        self._camera = Camera(kinds := Kinds(ownership), SHALLOW)
        self._hook_camera = Camera(kinds, DEEP, trusting=True)
        self._masker = Masker(os.environ)
        self._project = Project(ownership, self._camera, deep=False)
        self._stand_ins = StandIns(ownership, self._camera)
        self._files = Files(root, ignore, deep=False)
        self._ledger = Ledger()
        self._nobody = Account()  # imports, and libraries that set themselves up
        self._running = [Account()]
        self._open: list[Account] = []  # of the wide fixtures that are set up
        self._closed: list[Account] = []
        self._by_libraries: set[str] = set()
        self._looking = False
        self._values: _Values = {}
        with attempt(_WATCHING):
            self._values = self._read()
        self._imports = Imports(None, self.leave, self._importing)
        audit.listen(self._variable_set, "os.putenv", "os.unsetenv")

    def enter(self, account: Account) -> None:
        self._look()
        self._running.append(account)
        if account not in self._open and account is not self._nobody:
            self._open.append(account)

    def leave(self) -> None:
        self._look()
        self._running.pop()

    def close(self, account: Account, answers: bool) -> None:
        """The fixture is torn down. One that lasts to the end has nobody to leak to."""
        self._open.remove(account)
        self._closed += [account] * answers

    def leaks(self, wait: bool) -> list[Leak]:
        """After a test. Waiting for its threads could cure the next, so only replays ``wait``."""
        until = time.monotonic() + _TO_END
        for thread in process.other_threads() if wait else ():
            thread.join(max(until - time.monotonic(), 0))
        self._look()
        accounts, self._running[0], self._closed = [self._running[0], *self._closed], Account(), []
        found = self._ledger.settle(accounts)
        if not found:
            return []
        self._masker.learn(process.variables())
        # What lies in a folder that is itself left, or is a fixture's, goes with that.
        whole = {change["what"] for change, _ in found}
        kept = {what for account in self._open for what, _ in account.steps}
        return [
            (self._masker.deep(change), fixture)
            for change, fixture in found
            if not change["what"].startswith("file:") or _is_left(change["what"], whole, kept)
        ]

    def _importing(self) -> bool:
        if wanted := not self._looking and threading.current_thread() is threading.main_thread():
            self.enter(self._nobody)
        return wanted

    def _variable_set(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (name := os.fsdecode(arguments[0])) == "PYTEST_CURRENT_TEST":
            return
        self._by_libraries.discard(f"env:{name}")
        for frame, _ in walk_stack(sys._getframe()):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package not in sys.stdlib_module_names and not package.startswith(_GO_BETWEENS):
                if not self._ownership.owns_file(frame.f_code.co_filename):
                    self._by_libraries.update([f"env:{name}"] * (package != "__main__"))
                return

    def _look(self) -> None:
        self._looking = True
        with attempt(_WATCHING):
            for step in self._steps():
                theirs = step.what in self._by_libraries
                self._ledger.charge(self._nobody if theirs else self._running[-1], [step])
        self._by_libraries.clear()
        self._looking = False

    def _steps(self) -> Iterator[Step]:
        differences = self._project.differences(None, math.inf)
        if self._running[-1].fixture:  # `setUpClass` keeps what it makes in its own class or file
            differences = [each for each in differences if not is_test_module(loaded(each.module))]
        yield from project_settings.steps_of(differences, self._project.names(), self._camera)
        old, self._values = self._values, self._read()
        for what, part in sorted({key for key, _ in old.items() ^ self._values.items()}):
            usual = "the original" if what.startswith("global:") else DEFAULTS.get(what)
            before, after = (side.get((what, part), usual) for side in (old, self._values))
            yield Step(what, part, before, after, labelled=what.startswith("numpy:"))
        for change in self._files.changes():
            path = PurePath(change["what"].removeprefix("file:"))
            near = path.relative_to(self._root) if path.is_relative_to(self._root) else path
            is_folder = change["after"] == "a folder"
            cached = "cache" in str(near if is_folder else near.parent).lower()
            if not cached and change["after"] != KERNELS_ADDED:
                yield Step(change["what"], "", change["before"], change["after"])

    def _read(self) -> _Values:
        values: _Values = {("sys.path", entry): entry for entry in map(str, sys.path)}
        for name, text in process.variables().items():
            values[f"env:{name}", ""] = hidden(SECRET, text) if looks_secret(name) else text
        for thread in process.other_threads():
            values["threads", f"{thread.name} {address(thread)}"] = process.thread_name(thread)
        for what, value in (process.read_settings() | gpu_settings(deep=True)).items():
            if what not in ("threads", _RAISED_BY_THE_DRIVER):
                for part, each in value.items() if type(value) is dict else [("", value)]:
                    values[what, part] = str(each)
        nodes = self._stand_ins.find(self._project.names()) | pandas_options(self._camera)
        with attempt("pytest_gpu_watch"):
            nodes |= {str(k): self._hook_camera.take(value) for k, value in self._extra().items()}
        return values | {(what, ""): shown(what, node, None) for what, node in nodes.items()}


def _is_left(what: str, whole: set[str], kept: set[str]) -> bool:
    path = PurePath(what.removeprefix("file:"))
    above = {f"file:{folder}" for folder in path.parents}
    return os.path.lexists(path) and what not in kept and above.isdisjoint(whole | kept)
