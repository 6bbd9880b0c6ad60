"""What a trial is, and what comes of one. Plain data, shared by the main process and workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from gpu_suite.model.records import Change, Error, ExecutionRow


class Ref(NamedTuple):
    """Finds a test again in another collection. A node id cannot: it depends on the arguments."""

    path: str  # relative to where pytest was started
    name: str  # the id after the file
    ordinal: int = 0  # among the cases of the same function
    fingerprint: int = 0  # of parameters that the id does not show; 0 if there are none


class Library(NamedTuple):
    """A large import that a template may do ahead of the user's code."""

    name: str
    origin: str  # the file that the main process got
    environ: dict[str, str]  # what the user's code had set by then


@dataclass(frozen=True)
class Origin:
    """How pytest was started, taken before any conftest could alter it."""

    directory: str
    args: tuple[str, ...]
    argv: tuple[str, ...]
    sys_path: tuple[str, ...]
    environ: Mapping[str, str]
    plugins: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # decided once, for all workers
    basetemp: str | None = None
    main: tuple[str | None, str | None] = (None, None)  # the file and the module name of `__main__`
    # The rootdir and the ini file that pytest chose, by their options, relative to `directory`.
    roots: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """Run these tests, in this order, under this state, in a process that never touched CUDA."""

    tests: tuple[Ref, ...]
    imports: tuple[str, ...] | None = None  # files to collect; None: all that pytest was given
    # "fork": from a template, where that is safe. "fresh": a new interpreter, which may have
    # imported `libraries` while it waited. "plain": a new interpreter, exactly like pytest's.
    start: Literal["fork", "fresh", "plain"] = "fork"
    libraries: tuple[Library, ...] = ()
    shared: bool = False  # other trials will import the same files, so a template pays off
    environ: Mapping[str, str] = field(default_factory=dict)
    cards: int = 0
    state: str | None = None
    setting: Mapping[str, Any] = field(default_factory=dict)  # the fields of the state's Setting
    usage: Mapping[Ref, Mapping[str, int]] = field(default_factory=dict)
    limit: float | None = None  # seconds for one test
    limits: Mapping[Ref, float] = field(default_factory=dict)  # exceptions to `limit`
    probes: bool = True
    watch: Literal["off", "cheap", "deep"] = "off"
    restart: bool = False  # go on in a new worker when one is lost
    exact: bool = False  # never run another case of the function for an id that is missing
    maxfail: int = 0
    spared: frozenset[Ref] = frozenset()  # failures that `maxfail` does not count
    reported: bool = False  # these executions may be what pytest reports, so keep passes too
    live: bool = False  # uncaptured output reaches the terminal, and standard input the tests
    trace: bool = False
    sanitize: bool = False
    workerinput: Mapping[str, Any] | None = None  # makes the worker one of xdist's


class Failure(NamedTuple):
    error: Error
    signature: tuple[object, ...]  # equal for "the same failure"
    details: str
    # Only the teardown of a wide fixture failed. That hits whichever test happens to be last.
    shared: bool = False
    # Plain pytest would not show it: it was found by a probe, a limit or our timeout.
    ours: bool = False


# Outcomes of a test that did not run. The reason is in `Execution.note`.
MISSING = "missing"
UNAVAILABLE = "unavailable"


@dataclass(slots=True)
class Execution:
    """One test's turn in one trial."""

    ref: Ref
    outcome: str
    row: ExecutionRow
    failure: Failure | None = None
    reports: bytes = b""  # pytest's reports and warnings, packed; empty if the worker died
    note: str | None = None
    fatal: bool = False  # its worker could not go on
    changes: tuple[Change, ...] = ()
    host_grown: int = 0
    libraries: tuple[str, ...] = ()  # of "cupy" and "torch", those imported by its end
    files_read: tuple[str, ...] = ()
    trace: Mapping[str, Any] | None = None

    @property
    def ran(self) -> bool:
        return self.outcome not in (MISSING, UNAVAILABLE)

    @property
    def failed(self) -> bool:
        """Whether it failed through something of its own."""
        return self.failure is not None and not self.failure.shared


class Halt(NamedTuple):
    """The user's code ended the session: `pytest.exit`, `shouldstop` or a KeyboardInterrupt."""

    how: Literal["exit", "stop", "fail", "interrupt"]
    reason: str
    returncode: int | None = None


@dataclass
class TrialResult:
    executions: list[Execution] = field(default_factory=list)
    import_changes: dict[str, list[Change]] = field(default_factory=dict)
    halt: Halt | None = None
    processes: int = 0
    remarks: list[str] = field(default_factory=list)  # trouble that belongs to no test
    spoiled: bool = False  # no test failed, but the end of the session did, as a conftest's can
    sanitizer_error: Error | None = None
    sanitizer_refusal: str | None = None
    workeroutputs: list[dict[str, Any]] = field(default_factory=list)


RUNS_AGAIN = (
    "Each worker runs conftests and imports again, while the main process still holds what they "
    "took there, such as a port or a lock. Take it in a fixture instead."
)


class WorkerError(Exception):
    """A new interpreter could not get as far as the tests."""
