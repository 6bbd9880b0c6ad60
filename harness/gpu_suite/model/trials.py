"""What a trial is. Plain data, which also crosses gateways."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from gpu_suite.model.clues import Target
from gpu_suite.model.interventions import Intervention
from gpu_suite.model.seeds import Seeds
from gpu_suite.model.steps import Ref

# In a trial's environment, it asks for core dumps: of "all" its processes, or only of the worker's
# "own", which changes no outcome.
DUMPS = "GPU_SUITE_DUMPS"


@dataclass(frozen=True)
class Origin:
    """How pytest was started, taken before any conftest could alter it."""

    directory: str
    args: tuple[str, ...]
    argv: tuple[str, ...]
    sys_path: tuple[str, ...]
    environ: Mapping[str, str]
    hash_seed: int | None = None  # of this run; None if the user has set one
    seed: int = 0  # each worker's own is derived from it
    plugins: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # decided once, for all workers
    basetemp: str | None = None
    main: tuple[str | None, str | None] = (None, None)  # the file and the module name of `__main__`
    # The rootdir and the ini file that pytest chose, by their options, relative to `directory`.
    roots: Mapping[str, str] = field(default_factory=dict)


class Watching(NamedTuple):
    """What a worker looks at."""

    probes: bool = True  # the device's memory and health, at each test's boundary
    # "imports" is as "deep", and also notes what the import of each file changed.
    changes: Literal["off", "cheap", "deep", "imports"] = "off"
    # Wait for the device and collect garbage after every test, and not only after the last.
    # That makes the figures exact, and cures some victims.
    tidy: bool = False
    trace: bool = False
    sanitize: str = ""  # a tool of compute-sanitizer
    leaks: bool = False


class Conditions(NamedTuple):
    """A GPU state, as a worker enters it."""

    name: str
    setting: dict[str, Any]  # the fields of its `Setting`
    built_in: bool
    only: list[Target] | None  # all that it may act on


@dataclass(frozen=True)
class Trial:
    """Run these tests, in this order, under this state, in a process that never touched CUDA."""

    tests: tuple[Ref, ...]
    imports: tuple[str, ...] | None = None  # files to collect; None: all that pytest was given
    # "fork": from a template, where that is safe. "plain": a new interpreter with the run's hash
    # seed. "fresh": one with a seed of its own, unless the tests then come out otherwise.
    start: Literal["fork", "plain", "fresh"] = "fork"
    shared: bool = False  # other trials will import the same files, so a template pays off
    followed: bool = False  # at once by one of those, whose fork can be made meanwhile
    # It stands for a run of plain pytest: its passes may be reported, its uncaptured output
    # reaches the terminal, and the end of its session and of its process counts.
    official: bool = False
    restart: bool = False  # go on in a new worker when one is lost
    watching: Watching = field(default_factory=Watching)
    environ: Mapping[str, str] = field(default_factory=dict)
    cards: int = 0
    sees: tuple[str, ...] = ()  # the UUIDs of the cards that its worker is given
    needs: Mapping[Ref, int] = field(default_factory=dict)  # cards, for tests that need several
    state: Conditions | None = None
    usage: Mapping[Ref, Mapping[str, int]] = field(default_factory=dict)
    limit: float | None = None  # seconds for one test
    limits: Mapping[Ref, float] = field(default_factory=dict)  # exceptions to `limit`
    collect_in: Ref | None = None  # the garbage collector rests until this test, and then runs
    maxfail: int = 0
    excused: frozenset[Ref] = frozenset()  # quarantined: their own failures do not count
    workerinput: Mapping[str, Any] | None = None  # makes the worker one of xdist's
    intervention: Intervention | None = None
    # For its first worker, which is then no fork. Those that are left out are drawn.
    seeds: Seeds = field(default_factory=dict)

    @property
    def sees_imports(self) -> bool:
        """Whether it looks at what importing a file does, so that nothing may be done ahead."""
        return self.watching.changes == "imports" or bool(
            self.intervention and self.intervention.imports
        )
