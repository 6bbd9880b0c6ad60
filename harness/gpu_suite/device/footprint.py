"""This process's memory on its cards, from NVML, which leaves other tenants out."""

import _thread
from collections.abc import Callable, Sequence
from contextlib import suppress
from os import getpid
from time import perf_counter, sleep
from typing import Any

from gpu_suite.device import context
from gpu_suite.device.problems import tell

_SAMPLE_SECONDS = 0.004
# A reading takes 40 microseconds, but 15 ms while other processes create contexts. So the reading
# that ended one test also begins the next, if that follows at once.
_FRESH_SECONDS = 0.02
_SPARE_TRIES = 2  # while other processes start and end, NVML at times answers "Unknown Error"


class Footprint:
    """Reads the footprint on request, and keeps the largest reading."""

    def __init__(self) -> None:
        self.peak = 0
        self._handles: dict[int, Any] = {}
        self._processes: Any = None
        self._unavailable = False
        self._latest: tuple[float, int | None] = (0.0, None)

    @property
    def is_open(self) -> bool:
        return bool(self._handles) or self._unavailable

    def restart(self, devices: list[int]) -> int | None:
        """Begin a new peak, and return the footprint now."""
        taken, size = self._latest
        if size is None or not devices or perf_counter() - taken > _FRESH_SECONDS:
            size = self.read(devices)
        self.peak = size or 0
        return size

    def read(self, devices: list[int]) -> int | None:
        """None if NVML is missing or, as in some containers, knows us by another pid."""
        if not devices:
            return 0
        if self._unavailable:
            return None
        try:
            if not self._handles.keys() >= {*devices}:
                self._open_patiently(devices)
        except Exception as error:
            self._unavailable = True
            tell("measuring GPU memory with NVML", f"{type(error).__name__}: {error}")
            return None
        size = self.measure()
        self._latest = (perf_counter(), size)
        return size

    def _open_patiently(self, devices: list[int]) -> None:
        for _ in range(_SPARE_TRIES):
            with suppress(Exception):
                return self._open(devices)
        return self._open(devices)

    def _open(self, devices: list[int]) -> None:
        nvml = context.import_quietly("pynvml")
        nvml.nvmlInit()
        self._processes = nvml.nvmlDeviceGetComputeRunningProcesses
        for device in devices:
            uuid = context.device_uuid(device)
            try:
                self._handles[device] = nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
            except nvml.NVMLError:
                self._handles[device] = nvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")

    def measure(self) -> int | None:
        pid = getpid()
        try:
            sizes = [
                max((p.usedGpuMemory or 0 for p in self._processes(h) if p.pid == pid), default=0)
                for h in list(self._handles.values())
            ]
        except Exception:
            return None
        self.peak = max(self.peak, sum(sizes))
        return sum(sizes) or None


class Sampler:
    """Takes readings until `stop`, on a thread that `threading` does not list."""

    def __init__(self, readings: Sequence[Callable[[], object]]) -> None:
        self._readings = readings
        if readings:
            _thread.start_new_thread(self._sample, ())

    def _sample(self) -> None:
        sleep(_SAMPLE_SECONDS)
        while readings := self._readings:
            began = perf_counter()
            for read in readings:
                with suppress(Exception):
                    read()
            sleep(max(_SAMPLE_SECONDS, perf_counter() - began))

    def stop(self) -> None:
        self._readings = ()
