"""The base of the states that stand between the libraries and their memory."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from gpu_suite.device import context, driver
from gpu_suite.device.libraries.base import Ability, Library
from gpu_suite.device.states.heap import Full, Heap, Placing
from gpu_suite.device.states.kinds import Aimed, project_calls
from gpu_suite.launch.catalogue import is_sticky
from gpu_suite.model.clues import Target

_NO_ROOM = "its arrays need more memory under this state than it may take"
_GRAIN = 512


def rounded(size: int) -> int:
    """Up to one of eight steps between powers of two, so that slots can be used again."""
    step = max(_GRAIN, 1 << max(size.bit_length() - 4, 0))
    return -(-size // step) * step


class MemoryState(Aimed):
    """It is the libraries' `Allocator`."""

    needs = (Ability.ALLOCATIONS,)

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[Target, str]] = []  # overruns that have not been told yet
        self._lock = threading.RLock()  # a finaliser may allocate in the middle of a sweep
        self._heaps: dict[int, Heap] = {}  # by device
        self._freed: deque[int] = deque()
        self._trouble: str | None = None

    def placing(self, size: int, aimed: bool, heap: Heap) -> Placing:
        raise NotImplementedError

    def imported(self, library: Library) -> None:
        library.allocate_with(self)

    @contextmanager
    def within(self, library: Library) -> Iterator[None]:
        library.allocate_with(self)
        yield

    @contextmanager
    def around(self) -> Iterator[None]:
        self._trouble = None
        yield

    def allocate(self, size: int, stream: int | None, own: int | None) -> int | None:
        try:
            in_graph = driver.capturing(stream or 0)
            if own is not None and in_graph:
                return own
            target = Target(project_calls(), int(size))
            return self.provide(target, self.aims_at(target), stream, own, in_graph)
        except Full:
            self._trouble = _NO_ROOM
        except driver.DriverError as error:
            if not is_sticky(error.code):  # that is the test's to meet
                self._trouble = str(error)
        return own

    def provide(
        self, target: Target, aimed: bool, stream: int | None, own: int | None, in_graph: bool
    ) -> int:
        if own is not None and not _is_on_the_card(own):
            return own
        with self._lock:
            self._take_frees()
            heap = self._heap()
            placing = self.placing(target.size, aimed, heap)
            return heap.allocate(target, placing, stream, own is not None, in_graph)

    def _heap(self) -> Heap:
        current = driver.context_id()
        for heap in self._heaps.values():
            if heap.context == current:
                return heap
        heap = Heap(self.found)
        self._heaps[heap.source.device] = heap  # one that it replaces went with its context
        return heap

    def free(self, address: int) -> None:
        self._freed.append(address)

    def share(self, address: int) -> None:
        for heap in list(self._heaps.values()):
            if block := heap.live.get(address):
                block.stream = None

    def _take_frees(self) -> None:
        while self._freed:
            address = self._freed.popleft()
            for heap in self._heaps.values():
                if address in heap.live:
                    heap.free(address)

    def sweep(self) -> None:
        """Bring `found` up to date. After a fatal error nothing can be read."""
        for library in self.libraries:
            library.report_frees()
        with self._lock, suppress(driver.DriverError, context.DriverError):
            self._take_frees()
            for device in self._heaps.keys() & context.active_devices():
                with context.primary_context(device):
                    if driver.context_id() == self._heaps[device].context:
                        self._heaps[device].sweep(live_too=True)

    def untouched(self, users: Sequence[Library], failed: bool) -> str | None:
        return self._trouble or super().untouched(users, failed)


def _is_on_the_card(address: int) -> bool:
    """Neither managed nor the host's."""
    which = driver.api().CUpointer_attribute
    kind = driver.call("cuPointerGetAttribute", which.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
    managed = driver.call("cuPointerGetAttribute", which.CU_POINTER_ATTRIBUTE_IS_MANAGED, address)
    return int(kind) == int(driver.api().CUmemorytype.CU_MEMORYTYPE_DEVICE) and not managed
