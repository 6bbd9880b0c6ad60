"""Exact memory figures from the allocators of CuPy and PyTorch."""

import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from gpu_suite.device import context
from gpu_suite.device.imports import when_imported
from gpu_suite.device.observing import before_call
from gpu_suite.device.problems import attempt


class Usage(NamedTuple):
    used: int  # by live arrays
    reserved: int  # taken from the card
    peak: int  # the most used since `restart`, above what was used then
    reserved_peak: int


class Pool(Protocol):
    def restart(self) -> None:
        """Begin a new peak."""

    def usage(self) -> Usage | None:
        """None when the library's allocations do not go through its pool."""

    def allocated(self) -> bool:
        """Whether anything was allocated on a card since `restart`."""


@cache
def watched_pools() -> dict[str, Pool]:
    """This process's pools by library. The mapping grows as the libraries are imported."""
    pools: dict[str, Pool] = {}

    def attach(name: str, kind: Callable[[ModuleType], Pool]) -> None:
        def add(module: ModuleType) -> None:
            # A CPU build lacks the attributes. Without a pool's figures, NVML's serve.
            with attempt(f"measuring the memory pool of {name}"), suppress(AttributeError):
                pools[name] = kind(module)

        when_imported(name, add)

    attach("cupy", CupyPool)
    attach("torch", TorchPool)
    return pools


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


class CupyPool:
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
        reserved = sum(part.total_bytes() for part in parts)
        used = sum(part.used_bytes() for part in parts)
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
        return sum(part.total_bytes() for part in self._parts())

    def alloc_postprocess(self, mem_ptr: int, **_: int) -> None:
        if mem_ptr:  # the pool counts a request before it knows whether the card can meet it
            with attempt("measuring the memory pool of cupy"):
                self._reserved_peak = max(self._reserved_peak, self._reserved())

    def malloc_postprocess(
        self, device_id: int, size: int, mem_size: int, mem_ptr: int, pmem_id: int, **_: int
    ) -> None:
        if mem_ptr:
            # Memory that outlives its pool is freed with no notice; its address then comes again.
            self._used = True
            self._level += mem_size - self._sizes.get(mem_ptr, 0)
            self._sizes[mem_ptr] = mem_size
            if self._level > self._peak:
                self._peak = self._level

    def free_postprocess(
        self, device_id: int, mem_size: int, mem_ptr: int, pmem_id: int, **_: int
    ) -> None:
        self._level -= mem_size
        self._sizes.pop(mem_ptr, None)


Stats = dict[str, Any]


class TorchPool:
    """Shares PyTorch's one peak counter with the tests.

    We reset it before each test, so the peaks that we wiped are put back into what a test reads.
    A test may reset it too, so the peak that it wipes is noted first.
    """

    def __init__(self, torch: ModuleType) -> None:
        self._initialised = torch.cuda.is_initialized
        self._stats = torch._C._cuda_memoryStats
        self._reset = torch._C._cuda_resetPeakMemoryStats
        self._wiped: dict[int, Stats] = {}
        self._start: dict[int, int] = {}
        self._allocations = 0
        self._peaks: dict[tuple[int, str], int] = {}
        for reader in ("_cuda_memoryStats", "_accelerator_getDeviceStats"):
            if hasattr(torch._C, reader):
                setattr(torch._C, reader, self._with_wiped_peaks(getattr(torch._C, reader)))
        for reset in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
            before_call(torch._C, reset, self._before_their_reset)

    def _with_wiped_peaks(self, read: Callable[[int], Stats]) -> Callable[[int], Stats]:
        def stats(device: int) -> Stats:
            return _raise_peaks(read(device), self._wiped.get(device, {}))

        return stats

    def _before_their_reset(self, device: int) -> None:
        self._wiped.pop(device, None)
        if self._initialised():
            self._read(device)

    def _read(self, device: int) -> Stats:
        stats: Stats = self._stats(device)
        for name in ("allocated_bytes", "reserved_bytes"):
            peak = max(stats[name]["all"]["peak"], self._peaks.get((device, name), 0))
            self._peaks[device, name] = peak
        return stats

    def restart(self) -> None:
        self._peaks.clear()
        self._start.clear()
        self._allocations = 0
        for device in context.active_devices() if self._initialised() else ():
            stats = self._stats(device)
            self._start[device] = stats["allocated_bytes"]["all"]["current"]
            self._allocations += stats["allocation"]["all"]["allocated"]
            self._wiped[device] = _raise_peaks(stats, self._wiped.get(device, {}))
            self._reset(device)

    def allocated(self) -> bool:
        devices = context.active_devices() if self._initialised() else ()
        counts = (self._stats(device)["allocation"]["all"]["allocated"] for device in devices)
        return bool(sum(counts) != self._allocations)

    def usage(self) -> Usage | None:
        if not self._initialised():
            return None
        used = reserved = peak = reserved_peak = 0
        for device in context.active_devices():
            stats = self._read(device)
            used += stats["allocated_bytes"]["all"]["current"]
            reserved += stats["reserved_bytes"]["all"]["current"]
            peak += self._peaks[device, "allocated_bytes"] - self._start.get(device, 0)
            reserved_peak += self._peaks[device, "reserved_bytes"]
        return Usage(used, reserved, peak, reserved_peak)


def _raise_peaks(stats: Stats, earlier: Stats) -> Stats:
    """Raise every "peak" in the nested ``stats`` to at least the earlier one."""
    for key, value in earlier.items():
        if key == "peak":
            stats[key] = max(stats.get(key, 0), value)
        elif isinstance(value, dict) and key in stats:
            _raise_peaks(stats[key], value)
    return stats
