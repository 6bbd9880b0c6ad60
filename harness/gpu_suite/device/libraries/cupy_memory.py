"""CuPy's pools: exact figures from them, and a place between them and their users."""

import gc
import threading
import weakref
from contextlib import suppress
from operator import methodcaller
from types import ModuleType
from typing import Any

from gpu_suite.device.libraries.base import Allocator, Usage
from gpu_suite.device.observing import before_call
from gpu_suite.device.problems import attempt

_TOTAL, _USED = methodcaller("total_bytes"), methodcaller("used_bytes")


def device_pools(pool: object) -> list[Any]:
    """The parts, one for each device, of a CuPy MemoryPool; none before its first use.

    Its public methods speak only of the current device, and changing that creates a context.
    They would also set the pool up, which reads its limit from the environment too early.
    """
    for part in gc.get_referents(pool):
        if isinstance(part, tuple):
            return list(part)
        if isinstance(part, dict):  # before CuPy 14
            return [part[device] for device in sorted(part)]
    return []


class Pools:
    """Follows every allocation through a memory hook, which leaves the allocator as it is."""

    name = "gpu-suite"
    # The calls that we have no use for: `dict` takes any keywords, and costs no Python frame.
    alloc_preprocess = malloc_preprocess = free_preprocess = dict

    def __init__(self, cupy: ModuleType) -> None:
        self._default = cupy.get_default_memory_pool()
        self._pool_type = cupy.cuda.MemoryPool
        self._get_allocator = cupy.cuda.get_allocator
        self._get_hooks = cupy.cuda.memory_hook.get_memory_hooks
        self.restart()
        self._hook_thread()
        before_call(threading.Thread, "_bootstrap_inner", self._hook_thread)

    def _hook_thread(self, *_: object) -> None:
        """CuPy keeps hooks for each thread."""
        self._get_hooks()[self.name] = self

    def restart(self) -> None:
        self._level = self._peak = 0
        self._used = False
        self._sizes: dict[int, int] = {}
        self._reserved_peak = self._reserved()

    def usage(self) -> Usage | None:
        parts = self._parts()
        if not parts and not self._peak:
            return None
        reserved, used = sum(map(_TOTAL, parts)), sum(map(_USED, parts))
        return Usage(used, reserved, self._peak, max(reserved, self._reserved_peak))

    def allocated(self) -> bool:
        return self._used

    def _parts(self) -> list[Any]:
        parts = device_pools(self._default)
        chosen = getattr(self._get_allocator(), "__self__", None)
        if chosen is not self._default and isinstance(chosen, self._pool_type):
            parts += device_pools(chosen)
        return parts

    def _reserved(self) -> int:
        return sum(map(_TOTAL, self._parts()))

    def alloc_postprocess(self, mem_ptr: int, **_: int) -> None:
        if mem_ptr:  # the pool counts a request before it knows whether the card can meet it
            with attempt("measuring the memory pool of cupy"):
                self._reserved_peak = max(self._reserved_peak, self._reserved())

    def malloc_postprocess(
        self, device_id: int, size: int, mem_size: int, mem_ptr: int, pmem_id: int, **_: int
    ) -> None:
        if mem_ptr:
            # Memory that outlives its pool is freed with no notice; its address then comes again.
            sizes, self._used = self._sizes, True
            self._level = level = self._level + mem_size - sizes.get(mem_ptr, 0)
            sizes[mem_ptr] = mem_size
            if level > self._peak:
                self._peak = level

    def free_postprocess(
        self, device_id: int, mem_size: int, mem_ptr: int, pmem_id: int, **_: int
    ) -> None:
        self._level -= mem_size
        self._sizes.pop(mem_ptr, None)


class _Routed:
    """Stands in for a CuPy allocator, also to code that compares it or asks for its pool.

    That is still asked for each size, and its block is held even if another is used, so that pool
    limits and `used_bytes()` see what they see in a normal run.
    """

    def __init__(self, cupy: Any, inner: Any, allocator: Allocator) -> None:
        self.__wrapped__ = inner
        self._cuda, self._allocator = cupy.cuda, allocator

    def __call__(self, size: int) -> Any:
        cuda, own = self._cuda, self.__wrapped__(size)
        address = size and self._allocator.allocate(size, cuda.get_current_stream().ptr, own.ptr)
        if not address or address == own.ptr:
            return own
        owner = _Owner(own)
        weakref.finalize(owner, self._allocator.free, address)
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, own.device_id), 0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(other == self.__wrapped__)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


class _Owner:
    """Lives as long as the test can reach the memory."""

    def __init__(self, unused: object) -> None:
        self.unused = unused


def route(cupy: Any, allocator: Allocator) -> None:
    """Unless that is done: a conftest or an earlier test may have set an allocator of its own."""
    current = inner = cupy.cuda.get_allocator()
    while inner is not None and not isinstance(inner, _Routed):
        inner = getattr(inner, "__wrapped__", None)
    if inner is None:
        with suppress(ValueError):  # a wide fixture is inside `using_allocator`, which stands
            cupy.cuda.set_allocator(_Routed(cupy, current, allocator))
