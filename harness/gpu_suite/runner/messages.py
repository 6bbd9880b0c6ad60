"""All that the main process and a worker say to each other.

Each is a named tuple of plain data. `marshal` carries them, because tests patch and unload
modules freely, and it needs none.
"""

from typing import Any, NamedTuple

from gpu_suite.model.clues import Clue, Target
from gpu_suite.model.executions import Halt, Leak, Problem
from gpu_suite.model.interventions import RECORDS, Intervention
from gpu_suite.model.records import Change, ExecutionRow
from gpu_suite.model.steps import Ref
from gpu_suite.model.trials import Conditions, Watching


class Start(NamedTuple):
    stem: str  # of the worker's files
    args: tuple[str, ...]
    argv: tuple[str, ...]
    plugins: tuple[str, ...]
    basetemp: str | None
    options: dict[str, Any]
    roots: dict[str, str]
    main: tuple[str | None, str | None]
    seeds: dict[str, int]  # of its generators


class Configure(NamedTuple):
    """Load the conftests and begin the session. Answered by `Configured` or `Paused`."""

    anchors: tuple[str, ...] | None  # the paths whose conftests load first; None: as given
    own_files: bool  # it will collect chosen files, and not what the command line says
    forks: bool  # it may be asked to be a template
    official: bool
    environ: dict[str, str]
    cards: int
    state: Conditions | None
    trace: bool
    sanitize: str
    watches_imports: bool
    workerinput: dict[str, Any] | None
    pause_at: str | None = None  # stop before importing this module, to be forked there


class Preload(NamedTuple):
    """Do the imports that a test file begins with. Answered by `Preloaded`."""

    root: str  # the folder that pytest puts on the path for that file
    steps: tuple[str, ...]
    until_slow: bool  # stop after the first that takes long


class Collect(NamedTuple):
    """Answered by `Collected` or `Paused`."""

    files: tuple[str, ...] | None
    pause_at: str | None = None
    intervention: Intervention | None = None


class Resume(NamedTuple):
    pass


class Order(NamedTuple):
    ref: Ref
    excused: bool
    limit: float | None
    usage: dict[str, int] | None


class Run(NamedTuple):
    orders: list[Order]
    more: bool  # ask with `Hungry` when these have run
    watching: Watching
    strict: bool  # run nothing unless every test came out just as in the main process
    maxfail: int
    collect_in: Ref | None
    intervention: Intervention | None


class More(NamedTuple):
    orders: list[Order]


class Check(NamedTuple):
    """Could it be a template? Answered by `Checked`."""


class Fork(NamedTuple):
    stem: str
    seed: int  # of the child's generators


class Poll(NamedTuple):
    pid: int


class Exit(NamedTuple):
    pass


class Configured(NamedTuple):
    pass


class Preloaded(NamedTuple):
    done: int
    slow: bool


class Collected(NamedTuple):
    errors: dict[str, str]
    import_changes: dict[str, list[Change]]


class Paused(NamedTuple):
    pass


class Checked(NamedTuple):
    objection: str | None
    last_safe: str | None  # the last import before which there was none


class Forked(NamedTuple):
    pid: int


class Status(NamedTuple):
    code: int | None


class Running(NamedTuple):
    sizes: list[int]  # of its two logs
    seeds: dict[str, int]


class Again(NamedTuple):
    """The state has the test run once more, with a time limit of its own."""


class WideTeardown(NamedTuple):
    """From here on, what goes wrong is not the running test's own."""

    failed: bool  # it has failed already


class Raised(NamedTuple):
    name: str
    message: str
    kind: str | None = None  # for what pytest cannot see: a limit, an overrun, a fatal error
    causes: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    twins: tuple[int, ...] = ()
    raised_in: str = ""
    source: str | None = None
    chain: str = ""  # what to search for a GPU error


class Account(NamedTuple):
    """Of a failure."""

    raised: Raised
    when: str
    details: str
    shared: bool


class Measured(NamedTuple):
    """What the instruments saw of one test."""

    row: ExecutionRow
    fatal: int | None  # the CUDA error that the context is left with
    busy: bool | None  # work was still queued after it; None if CUDA was not started, or waited for
    complaint: Raised | None
    libraries: tuple[str, ...]
    host_grown: int
    changes: tuple[Change, ...]
    files_read: tuple[str, ...]
    trace: dict[str, Any] | None
    one_stream: bool
    untouched: str | None  # why the state cannot have acted on it
    leaks: tuple[Leak, ...]
    clue: Clue | None
    spent: bool  # the worker can run no further test


class Result(NamedTuple):
    outcome: str
    measured: Measured
    account: Account | None
    reports: bytes
    gave_up: bool
    wide_error: bool
    note: str | None
    reason: str | None
    sizes: list[int]


class Missing(NamedTuple):
    pass


class Mismatch(NamedTuple):
    """The answer to a strict `Run`."""


class Unavailable(NamedTuple):
    reason: str


class Hungry(NamedTuple):
    pass


class Leaving(NamedTuple):
    status: int  # what pytest makes of the reports that were sent


class Bye(NamedTuple):
    status: int  # after the session's hooks
    workeroutput: dict[str, Any] | None


Message = tuple[Any, ...]
KINDS: tuple[type[Any], ...] = (
    *(Ref, Halt, Problem, Conditions, Watching, Clue, Target, *RECORDS),
    *(kind for kind in list(vars().values()) if getattr(kind, "__module__", "") == __name__),
)
_TAGS = {kind: tag for tag, kind in enumerate(KINDS)}
_NESTS = frozenset({list, *KINDS})


def flatten(value: Any) -> Any:
    """A message may hold others, directly or in a list. An ellipsis marks each."""
    parts = [flatten(part) if type(part) in _NESTS else part for part in value]
    return parts if type(value) is list else (..., _TAGS[type(value)], *parts)


def restore(value: Any) -> Any:
    if type(value) is list:
        return [restore(part) for part in value]
    if type(value) is tuple and value and value[0] is ...:
        return KINDS[value[1]]._make(map(restore, value[2:]))
    return value
