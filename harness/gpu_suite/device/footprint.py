"""This process's memory on its cards, from NVML, which leaves other tenants out."""

import _thread
from os import getpid
from time import sleep
from typing import Any

from gpu_suite.device import context

_SAMPLE_SECONDS = 0.004


class Footprint:
    """Reads the footprint on request, and keeps the largest reading."""

    def __init__(self) -> None:
        self.peak = 0
        self._handles: dict[int, Any] = {}
        self._processes: Any = None
        self._unavailable = False
        self._sampling: object = None

    def read(self, devices: list[int]) -> int | None:
        """None if NVML is missing or, as in some containers, knows us by another pid."""
        if not devices:
            return 0
        if self._unavailable:
            return None
        try:
            if any(device not in self._handles for device in devices):
                self._open(devices)
        except Exception:
            self._unavailable = True
            return None
        return self._measure()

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

    def _measure(self) -> int | None:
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

    def start_sampling(self) -> None:
        """Keep reading until ``stop_sampling``, on a thread that ``threading`` does not list."""
        self._sampling = token = object()

        def sample() -> None:
            sleep(_SAMPLE_SECONDS)
            while self._sampling is token:
                self._measure()
                sleep(_SAMPLE_SECONDS)

        _thread.start_new_thread(sample, ())

    def stop_sampling(self) -> None:
        self._sampling = None
