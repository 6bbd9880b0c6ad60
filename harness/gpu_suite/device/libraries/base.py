"""What the probes and the states may ask of a GPU library. Each library has one adapter."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from gpu_suite.device.launches import Launch
from gpu_suite.model.interventions import Handle

# Each setting is read on its own, so that one which a version lacks hides no other.
Readers = Iterator[tuple[str, Callable[[], object]]]
DEFAULT_STREAMS = (0, 1, 2)  # the null, the legacy and the per-thread stream
USUAL_STREAM = "the default stream"


class Ability(Enum):
    """A value ends the sentence "it does not ..."."""

    MEMORY = "keep account of its memory"
    ALLOCATIONS = "let its allocator be replaced"
    CURRENT_STREAM = "have a current stream"
    WORK = "tell when it queues work"
    LAUNCHES = "tell which kernel it launches"
    DEVICE = "choose a device"
    DEBUG = "have a debug build"
    TUNING = "have an autotuner that can be steered"


class Usage(NamedTuple):
    used: int  # by live arrays
    reserved: int  # taken from the card
    peak: int  # the most used since `restart`, above what was used then
    reserved_peak: int


class Allocator(Protocol):
    """Stands between a library and its memory."""

    def allocate(self, size: int, stream: int | None, own: int | None) -> int | None:
        """The address to use, or None if there is no room.

        `own` is what the library's allocator gave, unless that has been replaced. Without a
        `stream` the memory may be used on any.
        """

    def free(self, address: int) -> None:
        """For an address other than `own`. It may be called from a finaliser."""

    def share(self, address: int) -> None:
        """The memory is also used on another stream."""


class Listener:
    """Hears what a library does on the test's thread."""

    thorough = False  # it wants every operation, also where that takes an intrusive means
    hears_streams = False  # it wants the test's waits and choices of a stream, likewise

    def working(self, stream: int) -> None:
        """Work is about to be queued."""

    def loaded(self, stream: int) -> None:
        """A kernel was loaded, which waits for the device."""

    def copying_to_host(self, stream: int) -> None:
        """A copy is about to be queued that the host will not wait for."""

    def created(self, stream: int) -> None:
        """The test has made a stream."""

    def selecting(self, stream: int) -> None:
        """The test is about to make a stream current."""

    def waiting_for(self, stream: int) -> None:
        """The test is about to wait for a stream, or to record an event on it."""

    def ordered(self, stream: int, event: int) -> None:
        """A stream has been told to wait for an event."""


class Launching(NamedTuple):
    stream: int
    describe: Callable[[], Launch]
    # The file and line that declare its shared memory, where they are known.
    shared_at: Callable[[], tuple[str, int] | None] = lambda: None


LaunchWatcher = Callable[[Launching], AbstractContextManager[object]]
# Given a kernel's name and its configurations in words, it lists those to try, the first first.
# With none, the autotuner chooses.
Chooser = Callable[[str, list[str]], Iterator[int]]


class Library:
    """Made when the tests import the library. Only the methods of its abilities are called.

    Making one, and all that a probe asks of it, starts no CUDA and creates no context.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    module_name: ClassVar[str]
    abilities: ClassVar[frozenset[Ability]]
    caches: ClassVar[tuple[str, ...]] = ()  # the variables that name its folders of kernels
    optional_caches: ClassVar[tuple[str, ...]] = ()  # setting one of these turns a cache on
    debug: ClassVar[Mapping[str, str]] = {}  # the variables for a debug build
    unpooled: ClassVar[Mapping[str, str]] = {}  # those that give each array an allocation
    unfilled: ClassVar[tuple[str, ...]] = ()  # in its module: what makes an array without values
    refusals: ClassVar[tuple[str, ...]] = ()  # in its errors when a state has cost it a feature
    defaults: ClassVar[dict[str, str]] = {}  # of its settings
    restorers: ClassVar[tuple[Handle, ...]] = ()  # for the settings with a fixed name

    def __init__(self, module: Any) -> None:
        self.module = module
        self.on_card = True  # false for a build without CUDA
        self.compiled = False  # since `restart`
        self.other_streams = True  # it may have used one since `restart`
        self.lost: dict[Ability, str] = {}  # abilities that it lacks here, and why
        self._launch_watchers: list[LaunchWatcher] = []
        self._first: dict[str, object] = {}

    def lacks(self, ability: Ability) -> str | None:
        if ability in self.abilities:
            return self.lost.get(ability)
        return f"{self.title} does not {ability.value}"

    def restart(self) -> None:
        """A test begins."""
        self.compiled = False

    def used(self) -> bool:
        """Whether it has allocated or launched on a card since `restart`."""
        raise NotImplementedError

    def usage(self) -> Usage | None:
        """None while its allocations do not go through what it keeps account of."""
        return None

    def sampler(self) -> Callable[[], object] | None:
        """What to call now and then during a test, if the library does not note its own peak."""
        return None

    def settings(self, device: int | None, deep: bool) -> Readers:
        """`device` is that of this thread's context. `deep` adds those that rarely matter."""
        return iter(())

    def options(self) -> Iterator[Handle]:
        """Restorers for the settings whose names depend on the version."""
        return iter(())

    def remedies(self) -> Iterator[tuple[Handle, str]]:
        """For what a test has left on the card, each with its present state in words."""
        return iter(())

    def current_stream(self) -> int:
        raise NotImplementedError

    def detour(self, stream: int) -> AbstractContextManager[Callable[[], None]]:
        """Make a stream current in place of the default one. It gives a way to end that early."""
        raise NotImplementedError

    def listen(self, listener: Listener) -> AbstractContextManager[object]:
        return nullcontext()

    def allocate_with(self, allocator: Allocator) -> None:
        """For every thread. Called at the import, and again before each test."""
        raise NotImplementedError

    def report_frees(self) -> None:
        """Tell the allocator of those that it has not heard of yet."""

    def select_device(self, number: int) -> int:
        """If there is such a device. Returns how many there are."""
        raise NotImplementedError

    def tune_with(
        self, choose: Chooser, undo: list[Callable[[], object]]
    ) -> AbstractContextManager[object]:
        """It remembers a choice as it would its own. What makes it forget is added to `undo`."""
        raise NotImplementedError

    def idle_memory(self) -> Iterator[tuple[int, int]]:
        """The addresses and sizes of what it has cached for later arrays."""
        return iter(())

    def under_sanitizer(self, sources: Path, unpooled: bool) -> None:
        """Do what no variable can. Generated kernels may keep their text in `sources`."""

    def watch_launches(self, watcher: LaunchWatcher) -> None:
        """For the rest of the process."""
        if not self._launch_watchers:
            self._intercept_launches()
        self._launch_watchers.append(watcher)

    def _intercept_launches(self) -> None:
        """Put `_launching` around each launch."""
        raise NotImplementedError

    @contextmanager
    def _launching(self, launching: Launching) -> Iterator[None]:
        __tracebackhide__ = True
        with ExitStack() as stack:
            for watcher in self._launch_watchers[:]:
                stack.enter_context(watcher(launching))
            yield

    @contextmanager
    def _launches_as_work(self, listener: Listener) -> Iterator[None]:
        def watcher(launching: Launching) -> AbstractContextManager[object]:
            listener.working(launching.stream)
            return nullcontext()

        if not self._launch_watchers:
            self.watch_launches(nullcontext)
        self._launch_watchers.append(watcher)
        try:
            yield
        finally:
            self._launch_watchers.remove(watcher)

    def _note_compiling(self, *_: object, **__: object) -> None:
        self.compiled = True

    def _changed(self, values: Mapping[str, object]) -> Readers:
        """Options that differ by version and environment are held against their first values."""
        first = self._first
        for name, value in values.items():
            if name not in first:
                first[name], self.defaults[f"{self.name}:{name}"] = value, str(value)
            elif value is not first[name]:
                yield f"{self.name}:{name}", partial(str, value)
