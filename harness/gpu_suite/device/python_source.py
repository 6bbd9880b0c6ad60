"""The launches that can be seen without CUPTI: CuPy's raw kernels, and the driver's bindings."""

import functools
import math
from contextlib import suppress
from types import ModuleType
from typing import Any

from gpu_suite.device import context
from gpu_suite.device.imports import when_imported
from gpu_suite.device.launches import Kernel, Launch, Ledger, describe_function

_ATTRIBUTES = ("num_regs", "local_size_bytes", "shared_size_bytes", "max_threads_per_block")


def watch_launches(ledger: Ledger) -> None:
    when_imported("cupy", functools.partial(_watch_cupy, ledger))
    when_imported("cuda.bindings.driver", functools.partial(_watch_bindings, ledger))


def _note(ledger: Ledger, launch: Launch, code: int, was_healthy: bool) -> None:
    if code:
        ledger.failed(launch, code, was_healthy)
    else:
        ledger.ran(launch.kernel, launch.threads)


def _watch_cupy(ledger: Ledger, cupy: Any) -> None:
    """The classes are compiled and cannot be changed, so subclasses take their names."""
    if not hasattr(cupy, "RawKernel"):
        return

    def note(raw: Any, grid: Any, block: Any, code: int, was_healthy: bool) -> None:
        with suppress(Exception):
            kernel = Kernel(raw.name)
            with suppress(Exception):
                attributes = raw.attributes
                kernel = Kernel(raw.name, *(attributes[name] for name in _ATTRIBUTES))
            _note(ledger, Launch(kernel, math.prod(grid), math.prod(block)), code, was_healthy)

    class RawKernel(cupy.RawKernel):  # type: ignore[misc]
        def __call__(self, grid: Any, block: Any, args: Any, **options: Any) -> None:
            __tracebackhide__ = True
            was_healthy = context.healthy()
            try:
                super().__call__(grid, block, args, **options)
            except RuntimeError as error:
                if code := getattr(error, "status", 0):
                    note(self, grid, block, code, was_healthy)
                raise
            note(self, grid, block, 0, was_healthy)

    class RawModule(getattr(cupy, "RawModule", object)):  # type: ignore[misc]
        def get_function(self, name: str) -> RawKernel:
            kernel: RawKernel = RawKernel.__new__(RawKernel)
            kernel.__setstate__(super().get_function(name).__getstate__())
            return kernel

    for subclass in (RawKernel, RawModule):
        subclass.__module__, subclass.__qualname__ = "cupy", subclass.__name__  # for pickle
        if hasattr(cupy, subclass.__name__):
            setattr(cupy, subclass.__name__, subclass)


def _watch_bindings(ledger: Ledger, bindings: ModuleType) -> None:
    """These return their status, so they are where a launch goes unchecked."""

    def watched(launch: Any) -> Any:
        @functools.wraps(launch)
        def call(*args: Any, **kwargs: Any) -> Any:
            was_healthy = context.healthy()
            kernel = None
            with suppress(Exception):
                kernel = _named(int(args[0]))
            answer = launch(*args, **kwargs)
            if kernel and len(args) >= 7:
                seen = Launch(kernel, math.prod(args[1:4]), math.prod(args[4:7]))
                _note(ledger, seen, int(answer[0]), was_healthy)
            return answer

        return call

    for name in ("cuLaunchKernel", "cuLaunchCooperativeKernel"):
        if hasattr(bindings, name):
            setattr(bindings, name, watched(getattr(bindings, name)))


def _named(handle: int) -> Kernel:
    cuda = context.driver()
    status, name = cuda.cuFuncGetName(handle)
    if int(status):
        name = context.checked(cuda.cuKernelGetName(handle))
    return describe_function(name.decode(), handle)
