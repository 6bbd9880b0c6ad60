"""The selected tests, and what has been seen of each so far."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import pytest

from gpu_suite import gating
from gpu_suite.errors import BadInput
from gpu_suite.model.records import Entry
from gpu_suite.runner.libraries import ImportLog
from gpu_suite.runner.matching import relative
from gpu_suite.runner.model import Execution, Library, Ref

if TYPE_CHECKING:
    from gpu_suite.session.seats import Seat


@dataclass(eq=False)
class Stretch:
    """What one worker of the sequence ran, from its start to its end."""

    seat: "Seat"
    turns: list["Turn"] = field(default_factory=list)


class Turn(NamedTuple):
    """A test's execution in the sequence, and its place there."""

    test: "Test"
    execution: Execution
    stretch: Stretch
    position: int

    @property
    def earlier(self) -> list["Turn"]:
        return self.stretch.turns[: self.position]


@dataclass(eq=False, slots=True)
class Test:
    __test__ = False

    item: pytest.Item
    ref: Ref
    cards: int = 0
    isolated: bool = False  # kept out of the sequence
    quarantine: str | None = None
    wanted_states: frozenset[str] = frozenset()
    spared_states: frozenset[str] = frozenset()
    recorded_bytes: int = 0  # its peak on the card in an earlier run
    turns: tuple[Turn, ...] = ()
    alone: Execution | None = None
    notes: tuple[str, ...] = ()
    entry: Entry | None = None  # its verdict, once there is one
    shown: Execution | None = None  # the execution that stands for it in pytest's reports
    reported: bool = False

    @property
    def nodeid(self) -> str:
        return self.item.nodeid

    @property
    def failing_turn(self) -> Turn | None:
        return next((turn for turn in self.turns if turn.execution.failed), None)

    @property
    def seat(self) -> "Seat | None":
        """Where it failed in the sequence, or else first ran."""
        return (self.failing_turn or self.turns[0]).stretch.seat if self.turns else None

    @property
    def executions(self) -> list[Execution]:
        """Its normal runs: in the sequence, then alone."""
        runs = [turn.execution for turn in self.turns]
        return [*runs, self.alone] if self.alone is not None and self.alone.ran else runs

    @property
    def seconds(self) -> float:
        """The longest that it is known to have taken."""
        return max((run.row.get("seconds") or 0 for run in self.executions), default=0)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes += (text,)


class Files:
    """The files that collection imported, in order, and the libraries behind each."""

    def __init__(self, config: pytest.Config, log: ImportLog) -> None:
        self._config = config
        self._log = log
        self._collectors: dict[str, pytest.File] = {}
        self._libraries: dict[str, tuple[Library, ...]] = {}
        self.rank: dict[str, int] = {}

    def add(self, collector: pytest.File, report: pytest.CollectReport) -> None:
        passed_over = report.passed and not report.result and _module(collector) is None
        if not passed_over:  # as `--lf` does, without importing it
            path = relative(collector.path, str(self._config.invocation_params.dir))
            self.rank.setdefault(path, len(self.rank))
            self._collectors.setdefault(path, collector)

    def conftests(self) -> list[str]:
        """Those that collection loaded, each after the ones above it."""
        paths = (Path(str(m.__file__)) for m in self._config.pluginmanager._conftest_plugins)
        ordered = sorted(paths, key=lambda path: path.parent.parts)
        return [relative(path, str(self._config.invocation_params.dir)) for path in ordered]

    def loads(self, path: str, other: str) -> bool:
        """Whether collecting `path` imports `other`: itself, or a conftest above it."""
        start = self._config.invocation_params.dir
        folder, name = os.path.split(os.path.normpath(os.path.join(start, other)))
        below = os.path.normpath(os.path.join(start, path)).startswith(os.path.join(folder, ""))
        return path == other or (name == "conftest.py" and below)

    def nodeid(self, path: str) -> str:
        if path not in self._collectors:
            whole = self._config.invocation_params.dir / path
            return Path(relative(whole, str(self._config.rootpath))).as_posix()
        return self._collectors[path].nodeid or path

    def in_order(self, paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(set(paths), key=lambda path: self.rank.get(path, -1)))

    def libraries(self, paths: Iterable[str]) -> tuple[Library, ...]:
        found = {library.name: library for path in paths for library in self._behind(path)}
        return tuple(found.values())

    def _behind(self, path: str) -> tuple[Library, ...]:
        if path not in self._libraries:
            modules: list[ModuleType | None] = []
            if (collector := self._collectors.get(path)) is not None:
                conftests = self._config.pluginmanager._getconftestmodules(collector.path)
                modules = [*conftests, _module(collector)]
            self._libraries[path] = self._log.used_by(filter(None, modules))
        return self._libraries[path]


def _module(collector: pytest.File) -> ModuleType | None:
    module = vars(collector).get("_obj")
    return module if isinstance(module, ModuleType) else None


def tests_of(items: Sequence[pytest.Item], refs: Sequence[Ref], known: set[str]) -> list[Test]:
    tests = []
    for item, ref in zip(items, refs, strict=True):
        test = Test(item, ref)
        if any(marker.name.startswith("gpu_") for marker in item.iter_markers()):
            try:
                _read_markers(test)
            except BadInput as error:
                raise BadInput(f"{item.nodeid}: {error}") from None
        if test.quarantine is None and item.nodeid in known:
            test.quarantine = "listed as known"
        tests.append(test)
    return tests


def _read_markers(test: Test) -> None:
    item = test.item
    test.cards = gating.cards_needed(item)
    test.isolated = item.get_closest_marker("gpu_isolated") is not None
    test.quarantine = gating.quarantine_of(item)
    test.wanted_states, test.spared_states = map(frozenset, gating.states_of(item))
    gating.limit_of(item)  # so that a bad one is an error now, and not in a worker
