"""The account of a test's kernel launches, whichever way they were seen."""

import os
from contextlib import suppress
from typing import NamedTuple, TypedDict

from gpu_suite.device import context
from gpu_suite.launch.catalogue import is_sticky
from gpu_suite.launch.occupancy import launch_sum, max_block
from gpu_suite.records import KernelRow


class Culprit(TypedDict):
    kernel: str
    code: int | None
    detail: str | None


class Trace(TypedDict):
    kernels: list[KernelRow]
    culprit: Culprit | None  # the kernel that faulted, else the last launch that was refused


class Kernel(NamedTuple):
    symbol: str
    registers: int | None = None
    local_bytes: int | None = None
    shared_bytes: int | None = None
    max_block: int | None = None


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    threads: int  # in a block


def describe_function(symbol: str, handle: int) -> Kernel:
    """What the driver knows of a launched function, or only its name."""
    cuda = context.driver()
    names = ("NUM_REGS", "LOCAL_SIZE_BYTES", "SHARED_SIZE_BYTES", "MAX_THREADS_PER_BLOCK")
    attributes = [getattr(cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}") for name in names]
    with suppress(context.DriverError):
        return Kernel(
            symbol, *(context.checked(cuda.cuFuncGetAttribute(a, handle)) for a in attributes)
        )
    # The runtime launches a CUkernel, which belongs to no context, in place of a CUfunction.
    with suppress(context.DriverError):
        device = context.current_device() or 0
        answers = (cuda.cuKernelGetAttribute(a, handle, device) for a in attributes)
        return Kernel(symbol, *map(context.checked, answers))
    return Kernel(symbol)


class Ledger:
    """Sums launches by kernel and block, and remembers those that went wrong."""

    def __init__(self) -> None:
        self._totals: dict[tuple[Kernel, int], tuple[int, float | None]] = {}
        self._refused: tuple[Launch, int] | None = None
        self._faulted: Kernel | None = None
        self._fatal_seen = False
        self._blocking = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"

    def ran(self, kernel: Kernel, threads: int, seconds: float | None = None) -> None:
        launches, before = self._totals.get((kernel, threads), (0, None))
        total = before if seconds is None else (before or 0.0) + seconds
        self._totals[kernel, threads] = (launches + 1, total)

    def failed(self, launch: Launch, code: int, was_healthy: bool = True) -> None:
        """A launch returned an error. A fatal one is its own only if launches block."""
        if not is_sticky(code):
            self._refused = (launch, code)
        elif not self._fatal_seen:
            self._fatal_seen = True
            if self._blocking and was_healthy:
                self._faulted = launch.kernel

    def close(self, fatal: int | None, last_to_run: Kernel | None) -> Trace:
        """The trace so far; the account then starts again."""
        from gpu_suite.launch.names import demangle, without_parameters

        totals, refused, faulted = self._totals, self._refused, last_to_run or self._faulted
        self._totals, self._refused, self._faulted = {}, None, None
        blamed = (faulted if fatal else None) or (refused[0].kernel if refused else None)
        symbols = [kernel.symbol for kernel, _ in totals] + ([blamed.symbol] if blamed else [])
        names = {symbol: without_parameters(name) for symbol, name in demangle(symbols).items()}

        culprit: Culprit | None = None
        if fatal and faulted:
            culprit = {"kernel": names[faulted.symbol], "code": fatal, "detail": None}
        elif refused and not fatal:
            launch, code = refused
            detail = _why_refused(launch, code)
            culprit = {"kernel": names[launch.kernel.symbol], "code": code, "detail": detail}
        rows: dict[tuple[str, int], KernelRow] = {}
        # Overloads and recompilations share a name. The one with the least headroom speaks for all.
        for (kernel, threads), (launches, seconds) in sorted(
            totals.items(), key=lambda item: -(item[0][0].registers or 0)
        ):
            name = names[kernel.symbol]
            row = rows.setdefault((name, threads), _row(name, kernel, threads))
            row["launches"] += launches
            if seconds is not None:
                row["seconds"] = (row["seconds"] or 0.0) + seconds
        return {"kernels": [rows[key] for key in sorted(rows)], "culprit": culprit}


def _row(name: str, kernel: Kernel, threads: int) -> KernelRow:
    largest = kernel.max_block
    if largest is None and kernel.registers and (arch := _architecture()):
        largest = max_block(kernel.registers, arch)
    return {
        "kernel": name,
        "launches": 0,
        "block": threads,
        "registers": kernel.registers,
        "local_bytes": kernel.local_bytes,
        "shared_bytes": kernel.shared_bytes,
        "max_block": largest,
        "seconds": None,
    }


def _why_refused(launch: Launch, code: int) -> str | None:
    kernel, blocks, threads = launch
    arch = _architecture()
    if not blocks or not threads:
        return f"an empty launch: {blocks:,} blocks of {threads:,} threads"
    if code == 701 and kernel.registers and arch and threads > max_block(kernel.registers, arch):
        return launch_sum(kernel.registers, threads, arch)
    if threads > (largest := kernel.max_block or 1024):
        return f"{threads:,} threads in a block; this kernel takes at most {largest:,}"
    if code == 2 and kernel.local_bytes:
        return f"each thread needs {kernel.local_bytes:,} bytes of local memory"
    return None


def _architecture() -> str | None:
    with suppress(context.DriverError):
        if devices := context.active_devices():
            current = context.current_device()
            return context.architecture(devices[0] if current is None else current)
    return None
