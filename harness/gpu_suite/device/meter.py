"""What one test did to the device: its memory, and any fatal error that it left behind."""

import gc
from collections.abc import Callable
from contextlib import suppress

from gpu_suite.device import captures, context, libraries
from gpu_suite.device.footprint import Footprint, Sampler
from gpu_suite.device.libraries.base import Library, Usage
from gpu_suite.device.problems import attempt
from gpu_suite.device.streams import watched_streams
from gpu_suite.launch.catalogue import is_sticky
from gpu_suite.model.records import ExecutionRow

# The driver takes a few megabytes as it loads kernels. That is nobody's allocation.
_DRIVER_SLACK_BYTES = 16 << 20
_MEMORY, _HEALTH = "measuring GPU memory", "looking for a fatal CUDA error"


class Meter:
    """One for each worker. No method raises, starts CUDA or creates a context."""

    def __init__(self, flush: Callable[[], None] | None = None) -> None:
        """`flush` is for a process with core dumps: it returns only if no fault is on its way."""
        self._flush = flush
        self._libraries = libraries.watched()
        self._sampler = Sampler(())
        self._footprint = Footprint()
        self._streams = watched_streams()
        self._devices: list[int] = []
        self._used_before = 0
        self._process_before: int | None = None
        self._local = 0

    def start(self, collect: bool = False) -> None:
        """Call before a test's set-up. `collect`: earlier tests' garbage must not hide a leak."""
        self._devices, self._used_before, self._process_before = [], 0, None
        self._footprint.peak = self._local = 0
        with attempt(_MEMORY), suppress(context.DriverError):
            self._devices = context.active_devices()
            if collect and self._devices and not captures.open_captures():
                gc.collect()
            readable = self._devices and self._may_read_process(collect)
            self._streams.restart()
            self.restart_libraries()
            if self._devices:
                usage = self._usage()
                self._used_before = usage.used if usage else 0
                self._process_before = self._footprint.restart(self._devices) if readable else None
                readings = [read for each in libraries.loaded() if (read := each.sampler())]
                if usage is None and self._process_before is not None:
                    readings.append(self._footprint.measure)
                self._sampler = Sampler(readings)

    def _may_read_process(self, may_cure: bool) -> bool:
        """NVML is slow to open: queued work would end meanwhile. And if it is opened while a fault
        is on its way to a core dump, the driver hangs."""
        if self._footprint.is_open:
            return True
        _, busy = self.glance()
        if not may_cure and (busy or (self._flush and not self._streams.only_one())):
            return False
        if self._flush:
            self._flush()
        return True

    def restart_libraries(self) -> None:
        """All of `start` that `users` needs."""
        for name, library in list(self._libraries.items()):
            with attempt(f"measuring the memory pool of {name}"):
                library.restart()

    def settle(self) -> int | None:
        """Wait for the device, and return the code of a fatal error if there is one."""
        code = None
        with attempt(_HEALTH), suppress(context.DriverError):
            code = captures.wait_for_device()
            self._note_local(context.active_devices())
        return code

    def glance(self) -> tuple[int | None, bool | None]:
        """Without waiting: a fatal error that has come to light, and whether work is queued.

        The second is None where there is no context.
        """
        with attempt(_HEALTH):
            if not context.active_devices():
                return None, None
            try:
                return None, bool(captures.open_captures()) or context.busy()
            except context.DriverError as error:
                return error.code if is_sticky(error.code) else None, True
        return None, True

    def users(self) -> list[Library]:
        """The libraries through which the last test used the card."""
        return [library for library in libraries.loaded() if library.used()]

    def one_stream(self) -> bool:
        """Whether the last test used the card through a library that we watch, in one stream."""
        with attempt("watching streams"), suppress(context.DriverError):
            return self._streams.only_one() and bool(self.users())
        return False

    def stop(self, collect: bool = True) -> ExecutionRow:
        """Call after teardown. Returns the ``gpu_*`` fields and ``warmup``."""
        self._sampler.stop()
        row: ExecutionRow = {}
        if self._libraries and any(library.compiled for library in libraries.loaded()):
            row["warmup"] = True
        with attempt(_MEMORY), suppress(context.DriverError):
            if context.cuda_started():
                self._measure(row, collect)
        return row

    def _measure(self, row: ExecutionRow, collect: bool) -> None:
        devices = context.active_devices()
        new_context = not set(devices) <= set(self._devices)
        row["warmup"] = new_context or "warmup" in row
        if not devices:
            return
        with suppress(context.DriverError):
            self._note_local(devices)
        row["gpu_local_bytes"] = self._local

        # Memory that a new context took cannot be told from what the test took beside it.
        before = None if new_context else self._process_before
        by_pool, readable = False, self._may_read_process(collect)
        # Most garbage is young, and a full collection is slow.
        for generation in (None, 1, 2) if collect else (None,):
            if generation is not None:
                gc.collect(generation)
            usage = self._usage()
            if not by_pool:  # what a pool gets back stays in the process
                process = self._footprint.read(devices) if readable else None
            grown = 0 if before is None or process is None else process - before
            by_pool = usage is not None and (usage.peak > 0 or grown <= _DRIVER_SLACK_BYTES)
            retained = usage.used - self._used_before if usage and by_pool else grown
            if retained <= 0 or captures.open_captures():  # a finaliser could end the capture
                break

        if not collect:
            row["gpu_garbage"] = True
        if process is not None:
            returned = usage.reserved_peak - usage.reserved if usage else 0
            row["gpu_process_bytes"] = process
            row["gpu_process_peak_bytes"] = max(self._footprint.peak, process + returned)
        if usage and by_pool:
            row["gpu_source"] = "pool"
            row["gpu_peak_bytes"] = max(usage.peak, retained, 0)
            row["gpu_retained_bytes"] = max(retained, 0)
            row["gpu_held_bytes"] = usage.used
        elif process is not None and before is not None:
            row["gpu_source"] = "nvml"
            row["gpu_peak_bytes"] = self._footprint.peak - before
            row["gpu_retained_bytes"] = max(retained, 0)
            row["gpu_held_bytes"] = process

    def _note_local(self, devices: list[int]) -> None:
        self._local = max(self._local, sum(map(context.local_bytes, devices)))

    def _usage(self) -> Usage | None:
        """The sum over the libraries' pools, or None if none is in use."""
        parts = []
        for name, library in list(self._libraries.items()):
            with attempt(f"measuring the memory pool of {name}"):
                if usage := library.usage():
                    parts.append(usage)
        return Usage(*map(sum, zip(*parts, strict=True))) if parts else None
