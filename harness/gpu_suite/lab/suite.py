"""The selected tests, each with its evidence, and the files that they come from."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pytest

from gpu_suite import gating
from gpu_suite.diagnosis.evidence import Evidence, Note, Purpose
from gpu_suite.errors import BadInput
from gpu_suite.lab.slots import Slot
from gpu_suite.model.excuses import Excuse
from gpu_suite.model.executions import Execution
from gpu_suite.model.steps import Ref
from gpu_suite.runner import compat
from gpu_suite.runner.matching import relative


@dataclass(eq=False)
class WorkerLog:
    """What one worker of the sequence ran, from its start to its end."""

    slot: Slot
    turns: list["Turn"] = field(default_factory=list)


class Turn(NamedTuple):
    """A test's execution in the sequence, and its place there."""

    test: "Test"
    execution: Execution
    log: WorkerLog
    position: int

    @property
    def earlier(self) -> list["Turn"]:
        return self.log.turns[: self.position]


@dataclass(eq=False, slots=True)
class Test:
    __test__ = False

    item: pytest.Item
    ref: Ref
    evidence: Evidence
    cards: int = 0
    isolated: bool = False  # kept out of the sequence
    wanted_states: frozenset[str] = frozenset()
    spared_states: frozenset[str] = frozenset()
    recorded_bytes: int = 0  # its peak on the card in an earlier run
    turns: tuple[Turn, ...] = ()
    selected: bool = True  # if not, `item` is a neighbour's, and its runs are kept out of the store

    @property
    def nodeid(self) -> str:
        return self.item.nodeid

    @property
    def failing_turn(self) -> Turn | None:
        return next((turn for turn in self.turns if turn.execution.failed), None)

    @property
    def in_doubt(self) -> bool:
        """Whether its normal runs leave anything to diagnose."""
        if not (alone := self.evidence.alone()):
            return False
        gave_up = bool(self.turns) and self.turns[0].execution.gave_up
        return self.failing_turn is not None or (alone[0].execution.failed and not gave_up)

    @property
    def slot(self) -> Slot | None:
        """Where it failed in the sequence, or else first ran."""
        return (self.failing_turn or self.turns[0]).log.slot if self.turns else None

    @property
    def executions(self) -> list[Execution]:
        """Its normal runs: in the sequence, and isolated."""
        return [run.execution for run in self.evidence.runs(Purpose.SEQUENCE, Purpose.ALONE)]

    @property
    def seconds(self) -> float:
        """The longest that it is known to have taken."""
        return max((run.seconds for run in self.executions), default=0)

    def note(self, text: str) -> None:
        self.evidence.add(Note(text))


class Files:
    """The files that collection imported, in order."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._start = str(config.invocation_params.dir)
        self._nodeids: dict[str, str] = {}
        self.rank: dict[str, int] = {}
        self.seed_bound: set[str] = set()  # with another hash seed, their tests come out otherwise

    def add(self, collector: pytest.File, report: pytest.CollectReport) -> None:
        passed_over = report.passed and not report.result and compat.imported_by(collector) is None
        if not passed_over:  # as `--lf` does, without importing it
            path = relative(collector.path, self._start)
            self.rank.setdefault(path, len(self.rank))
            self._nodeids.setdefault(path, collector.nodeid or path)

    def conftests(self) -> list[str]:
        """Those that collection loaded, each after the ones above it."""
        ordered = sorted(compat.conftests(self._config), key=lambda path: path.parent.parts)
        return [relative(path, self._start) for path in ordered]

    def loads(self, path: str, other: str) -> bool:
        """Whether collecting `path` imports `other`: itself, or a conftest above it."""
        folder, name = os.path.split(os.path.normpath(os.path.join(self._start, other)))
        whole = os.path.normpath(os.path.join(self._start, path))
        return path == other or (
            name == "conftest.py" and whole.startswith(os.path.join(folder, ""))
        )

    def nodeid(self, path: str) -> str:
        if path not in self._nodeids:
            return Path(relative(Path(self._start, path), str(self._config.rootpath))).as_posix()
        return self._nodeids[path]

    def in_order(self, paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(set(paths), key=lambda path: (self.rank.get(path, -1), path)))


def tests_of(
    items: Sequence[pytest.Item], refs: Mapping[int, Ref], known: Mapping[str, Sequence[Excuse]]
) -> list[Test]:
    tests = []
    for item in items:
        test = Test(item, refs[id(item)], Evidence((), known.get(item.nodeid, ())))
        if any(marker.name.startswith("gpu_") for marker in item.iter_markers()):
            try:
                _read_markers(test)
            except BadInput as error:
                raise BadInput(f"{item.nodeid}: {error}") from None
        tests.append(test)
    return tests


def _read_markers(test: Test) -> None:
    item = test.item
    test.cards = gating.cards_needed(item)
    test.isolated = item.get_closest_marker("gpu_isolated") is not None
    if (reason := gating.quarantine_of(item)) is not None:
        test.evidence = Evidence((), [Excuse(reason)])
    test.wanted_states, test.spared_states = map(frozenset, gating.states_of(item))
    gating.limit_of(item)  # so that a bad one is an error now, and not in a worker
