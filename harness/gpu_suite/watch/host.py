"""The CPU time and the peak memory of one test."""

import sys

# Bound now, because tests replace these in their modules and do not always put them back.
from os import O_RDONLY, O_WRONLY, close, read, sysconf, write
from os import open as os_open
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage

from gpu_suite.model.records import ExecutionRow

_PROC = "/proc/self"
_PAGE = sysconf("SC_PAGE_SIZE")
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class HostMeter:
    """Measures between ``start`` and ``stop``, and keeps no file open in between.

    Linux lets a process reset its own high-water mark, which makes the peak exact. Where that is
    refused, the peak is exact when the test sets a new record for the process, and otherwise the
    larger of the sizes before and after it.
    """

    def __init__(self) -> None:
        self.grown: int | None = None
        self._can_reset = True
        self._cpu = 0.0
        self._record = 0
        self._resident: int | None = None

    def start(self) -> None:
        self._can_reset = self._can_reset and _reset_peak()
        self._resident = _resident()
        self._cpu, self._record = _usage()

    def stop(self) -> ExecutionRow:
        cpu, record = _usage()
        resident = _resident()
        before = self._resident
        self.grown = None if resident is None or before is None else resident - before
        peak = record if record > self._record else None
        if peak is None and self._can_reset and record > (before or 0) + 2**20:
            # The record also counts the parent's size at exec, which no reset clears.
            peak = _high_water_mark()
        sizes = [size for size in (peak, before, resident) if size]
        return {
            "cpu_seconds": round(max(0.0, cpu - self._cpu), 6),
            "host_peak_bytes": max(sizes, default=None),
        }


def _usage() -> tuple[float, int]:
    """CPU seconds of the process and the children it waited for, and its largest size so far."""
    own, children = getrusage(RUSAGE_SELF), getrusage(RUSAGE_CHILDREN)
    seconds = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
    return seconds, own.ru_maxrss * _MAXRSS_UNIT


def _resident() -> int | None:
    fields = _read("statm").split()
    return int(fields[1]) * _PAGE if len(fields) > 1 else None


def _high_water_mark() -> int | None:
    _, found, rest = _read("status").partition(b"VmHWM:")
    return int(rest.split(None, 1)[0]) * 1024 if found else None


def _read(name: str) -> bytes:
    try:
        descriptor = os_open(f"{_PROC}/{name}", O_RDONLY)
        try:
            return read(descriptor, 8192)
        finally:
            close(descriptor)
    except OSError:
        return b""


def _reset_peak() -> bool:
    try:
        descriptor = os_open(f"{_PROC}/clear_refs", O_WRONLY)
        try:
            write(descriptor, b"5")
        finally:
            close(descriptor)
    except OSError:
        return False
    return True
