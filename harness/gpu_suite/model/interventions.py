"""One thing done differently in a replay, and what the worker saw of the culprits meanwhile."""

from typing import NamedTuple

from gpu_suite.model.records import Change


class Place(NamedTuple):
    """The first line of a statement in the project's own code."""

    path: str  # absolute
    line: int


class Moment(NamedTuple):
    """A place, after it has been reached so many times."""

    place: Place
    nth: int


class Handle(NamedTuple):
    """A piece of state, as source code. What undoes it in a replay is also the patch."""

    what: str  # as in `changed`
    imports: tuple[str, ...]  # the statements that the sources below need
    read: str  # an expression for its value; empty if it has none that is cheap to read
    undo: str  # the body of a generator: up to its one `yield` it saves, after that it restores
    tidier: str = ""  # a body that restores more and reads better, to try first as a patch
    fixture: str = ""  # the wide fixture whose value the sources name
    grows: bool = False  # each change adds to the last, so the first is the one to tell of


class Candidate(NamedTuple):
    handle: Handle
    change: Change
