"""What can come before a test in its process: an import, another test, or a GPU state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple


class Ref(NamedTuple):
    """Finds a test again in another collection. A node id cannot: it depends on the arguments."""

    path: str  # relative to where pytest was started
    name: str  # the id after the file
    twin: int = 0  # among the tests that share this id
    ordinal: int = 0  # among the cases of the same function
    cases: int = 1  # of that function
    values: bytes = b""  # its parameters that are plain data, packed
    fingerprint: int = 0  # of the others, and of what a generated function holds


@dataclass(frozen=True, slots=True)
class Import:
    path: str


@dataclass(frozen=True, slots=True)
class Under:
    state: str


Step = Ref | Import | Under


class Prefix(Sequence[Step]):
    """The start of a list that only grows. A copy for each test would take quadratic room."""

    __slots__ = ("_length", "_steps")

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps, self._length = steps, len(steps)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Step]:
        return islice(self._steps, self._length)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]


def begins_with(steps: Sequence[Step], start: Sequence[Step]) -> bool:
    return len(steps) >= len(start) and all(a == b for a, b in zip(steps, start, strict=False))


def tests_in(steps: Sequence[Step]) -> list[Ref]:
    return [step for step in steps if isinstance(step, Ref)]


def imports_in(steps: Sequence[Step]) -> list[str]:
    return [step.path for step in steps if isinstance(step, Import)]


def state_in(steps: Sequence[Step]) -> str | None:
    """A state is always the first step."""
    first = next(iter(steps), None)
    return first.state if isinstance(first, Under) else None
