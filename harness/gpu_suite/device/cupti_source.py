"""Every launch of every library, from CUPTI."""

import ctypes
import math
from contextlib import suppress
from typing import Any

from gpu_suite.device import context
from gpu_suite.device.launches import Kernel, Launch, Ledger, describe_function
from gpu_suite.device.problems import attempt
from gpu_suite.launch.catalogue import is_sticky

_BUFFER_BYTES = 1 << 20
_FLUSH_INCOMPLETE = 1
_LAUNCH_CALLS = (
    "cuLaunchKernel",
    "cuLaunchKernel_ptsz",
    "cuLaunchKernelEx",
    "cuLaunchKernelEx_ptsz",
    "cuLaunchCooperativeKernel",
    "cuLaunchCooperativeKernel_ptsz",
)
_PARAMETERS_OFFSET = 16  # of functionParams in CUpti_CallbackData, which 13.0 does not expose


class CuptiSource:
    """Activity records say what ran and for how long. Callbacks say what was refused."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._functions: dict[tuple[str, int], Kernel] = {}
        self._launched: dict[int, Kernel | None] = {}  # by correlation id; None if refused
        self._unfinished: set[str] = set()
        self._was_healthy = True
        with suppress(Exception):  # older bindings look for the library on the search path only
            context.import_quietly("cuda.pathfinder").load_nvidia_dynamic_lib("cupti")
        self._cupti = cupti = context.import_quietly("cupti.cupti")
        # This fails when a profiler or the sanitizer is attached, so it comes first.
        subscriber = cupti.subscribe(self._on_call, None)
        calls = getattr(cupti, "DriverApiTraceCbid", None) or cupti.driver_api_trace_cbid
        for name in _LAUNCH_CALLS:
            cupti.enable_callback(1, subscriber, cupti.CallbackDomain.DRIVER_API, calls[name])
        cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._on_records)
        cupti.activity_enable(cupti.ActivityKind.CONCURRENT_KERNEL)

    def flush(self) -> set[str]:
        """Bring the ledger up to date. Returns the symbols of kernels not known to have ended.

        A fatal error loses the times of all that ran since the last flush, before it or after.
        """
        self._cupti.activity_flush_all(_FLUSH_INCOMPLETE)
        unfinished, self._unfinished = self._unfinished, set()
        self._launched.clear()
        self._functions.clear()  # a handle may come again for another function
        return unfinished

    def _on_call(self, _user: object, _domain: int, _call: int, data: Any) -> None:
        with attempt("tracing with CUPTI"):
            if data.callback_site == self._cupti.ApiCallbackSite.API_ENTER:
                self._was_healthy = context.healthy()
                return
            handle, grid, block = _launch_arguments(data)
            key = (data.symbol_name, handle)
            if key not in self._functions:
                self._functions[key] = describe_function(*key)
            kernel = self._functions[key]
            code = ctypes.c_int.from_address(data.function_return_value).value
            refused = code and not is_sticky(code)
            self._launched[data.correlation_id] = None if refused else kernel
            if code:
                self._ledger.failed(Launch(kernel, grid, block), code, self._was_healthy)

    def _on_records(self, records: list[Any]) -> None:
        for record in records:
            with attempt("tracing with CUPTI"):
                self._add(record)

    def _add(self, record: Any) -> None:
        kernel = self._launched.pop(record.correlation_id, Kernel(record.name))
        if kernel is None:  # a refused launch can have a record too
            return
        # A record's own figures are the second choice: it rounds registers up to 16, and gives
        # no local memory. They serve for a kernel that ran in a graph, or that faulted.
        if kernel.registers is None:
            shared = record.static_shared_memory
            kernel = Kernel(record.name, record.registers_per_thread, None, shared)
        seconds = (record.end - record.start) / 1e9 if 0 < record.start <= record.end else None
        self._ledger.ran(kernel, record.block_x * record.block_y * record.block_z, seconds)
        if seconds is None:
            self._unfinished.add(kernel.symbol)


def _launch_arguments(data: Any) -> tuple[int, int, int]:
    """The function, the grid's size and the block's. CUPTI gives only the arguments' address."""

    def pointer(address: int) -> int:
        return ctypes.c_size_t.from_address(address).value

    arguments = pointer(data.ptr + _PARAMETERS_OFFSET)
    if "KernelEx" in data.function_name:  # (configuration, function, ...)
        handle, shape = pointer(arguments + 8), pointer(arguments)
    else:  # (function, grid x y z, block x y z, ...)
        handle, shape = pointer(arguments), arguments + 8
    sizes = list((ctypes.c_uint * 6).from_address(shape))
    return handle, math.prod(sizes[:3]), math.prod(sizes[3:])
