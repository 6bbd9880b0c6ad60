"""Measures a test's use of the host where there is no `resource` module, as on Windows."""

from time import process_time
from typing import Protocol

from gpu_suite.model.records import ExecutionRow


class Usage(Protocol):
    grown: int | None

    def start(self) -> None: ...
    def stop(self) -> ExecutionRow: ...


class _CpuMeter:
    """Memory is left unmeasured."""

    def __init__(self) -> None:
        self.grown: int | None = None
        self._started = 0.0

    def start(self) -> None:
        self._started = process_time()

    def stop(self) -> ExecutionRow:
        return {"cpu_seconds": round(process_time() - self._started, 6)}


HostMeter: type[Usage]
try:
    from gpu_suite.watch import host

    HostMeter = host.HostMeter
except ImportError:
    HostMeter = _CpuMeter
