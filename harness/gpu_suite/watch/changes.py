"""What a test left different in its process."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic
from types import ModuleType

from gpu_suite.device.problems import attempt
from gpu_suite.device.settings import DEFAULTS, gpu_settings
from gpu_suite.model.records import Change
from gpu_suite.secrets import Masker
from gpu_suite.watch.files import Files
from gpu_suite.watch.fixtures import Fixture
from gpu_suite.watch.kinds import Kinds
from gpu_suite.watch.libraries import Libraries
from gpu_suite.watch.ownership import Ownership
from gpu_suite.watch.process import Environment, SearchPath, Settings
from gpu_suite.watch.project import Project
from gpu_suite.watch.snapshots import DEEP, SHALLOW, Camera, Node
from gpu_suite.watch.wording import change, compare

# The quick check's budget, in values looked at. Each takes some 60 ns, so a test pays about
# 50 microseconds, and a slow one up to half a percent of its time for a wider look.
_BUDGET = 800
_BUDGET_PER_SECOND = 80_000
_LARGEST_BUDGET = 50_000
_MOST_CHANGES = 100


class Watcher:
    """Compares the process with how it was after the previous test.

    The quick kind runs after every test and ranks suspects: its work is bounded, so in a large
    project it sees only the modules around the test. The ``deep`` kind runs on replays and looks
    at everything. Neither runs code of the values that it looks at, or keeps them alive.
    """

    def __init__(
        self,
        root: Path,
        deep: bool,
        extra: Callable[[], dict[str, object]],
        ignore: Sequence[Path] = (),
    ) -> None:
        self._deep = deep
        self._extra = extra
        ownership = Ownership(root)
        kinds = Kinds(ownership)
        self._camera = Camera(kinds, DEEP if deep else SHALLOW)
        self._hook_camera = Camera(kinds, DEEP, trusting=True)
        self._masker = Masker(os.environ)
        self._fixtures: dict[str, Fixture] = {}
        self._files = Files(root, ignore, deep)
        self._project = Project(ownership, self._camera, deep)
        self._search_path = SearchPath()
        self._libraries = (
            Libraries(ownership, self._camera, self._project.names()) if deep else None
        )
        self._gpu: dict[str, str] = {}
        self._hooked: dict[str, Node] = {}
        self._near: ModuleType | None = None
        self._probes = (
            Environment(self._masker).changes,
            self._gpu_changes,
            self._hook_changes,
            Settings().changes,
            self._value_changes,
            self._path_changes,
            self._files.changes,
        )
        self._run([self._gpu_changes, self._hook_changes])
        self._last_call = monotonic()

    def changes(self, near: ModuleType | None = None) -> list[Change]:
        """What differs since the last call. ``near`` is the module of the test that just ran."""
        self._near = near
        found = self._run(self._probes)[:_MOST_CHANGES]
        self._near = None
        self._last_call = monotonic()
        return self._masker.deep(found) if found else found

    def watch_fixture(self, name: str, value: object) -> None:
        self._fixtures[name] = Fixture(name, value, self._camera, self._deep)

    def forget_fixture(self, name: str) -> None:
        self._fixtures.pop(name, None)

    def files_read(self) -> list[str]:
        """Files other than code that were opened for reading since the last call, if deep."""
        return self._files.read()

    def _run(self, probes: Sequence[Callable[[], list[Change]]]) -> list[Change]:
        """A test can wreck anything that a probe relies on. That must not end the run."""
        found: list[Change] = []
        for probe in probes:
            hook = probe == self._hook_changes
            with attempt("pytest_gpu_watch" if hook else "watching what tests change"):
                found += probe()
        return found

    def _value_changes(self) -> list[Change]:
        earned = _BUDGET + _BUDGET_PER_SECOND * (monotonic() - self._last_call)
        budget = math.inf if self._deep else min(earned, _LARGEST_BUDGET)
        found: list[Change] = []
        spent = 0
        for fixture in reversed(self._fixtures.values()):  # the newest are the nearest
            found += fixture.changes()
            spent += fixture.cost
            if spent > budget / 2:
                break
        found += self._project.changes(self._near, budget - spent)
        if self._libraries:
            found += self._libraries.changes(self._project.names())
        return found

    def _path_changes(self) -> list[Change]:
        return self._search_path.changes(self._project.test_roots)

    def _gpu_changes(self) -> list[Change]:
        old, new = self._gpu, gpu_settings(self._deep)
        self._gpu = new
        return [
            change(name, old.get(name, DEFAULTS.get(name)), new.get(name, DEFAULTS.get(name)))
            for name in old | new
            if old.get(name) != new.get(name)
        ]

    def _hook_changes(self) -> list[Change]:
        new = {str(name): self._hook_camera.take(value) for name, value in self._extra().items()}
        old, self._hooked = self._hooked, new
        return [
            compare(name, old.get(name), new.get(name))
            for name in old | new
            if old.get(name) != new.get(name)
        ]
