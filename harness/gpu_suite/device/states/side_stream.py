"""The current stream is a busy, non-blocking one, so work on the default stream is out of order.

A test may rightly rely on the default stream's special rules: blocking streams wait for it and it
for them, and it is current in every thread. Once a test brings in a blocking stream or a thread,
the state steps aside for the rest of that test.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gpu_suite.device.states import driver
from gpu_suite.device.states.delays import Delays
from gpu_suite.device.states.libraries import LibraryState
from gpu_suite.device.states.taps import (
    after_kernel_loads,
    around_torch_calls,
    before_allocations,
    intercepted,
)

_SECONDS = 0.01
_NON_BLOCKING = 1
_DEFAULT_STREAMS = (0, 1)


class SideStream(LibraryState):
    name = "side-stream"
    exposes = "launches on the wrong stream"

    def __init__(self) -> None:
        super().__init__()
        self._delays = Delays()
        self._streams: dict[int, int] = {}  # by context; CuPy and PyTorch share each
        self._side: int | None = None  # while the state is in force
        self._cupy_handle: Any = None
        self._thread = 0

    @contextmanager
    def around(self) -> Iterator[None]:
        self._delays.reset()
        self._thread = threading.get_ident()
        try:
            with intercepted(threading.Thread, "start", self._start_thread):
                yield
        finally:
            self._drain()
            self._side = None

    @contextmanager
    def in_cupy(self, cupy: Any) -> Iterator[None]:
        if cupy.cuda.get_current_stream().ptr not in _DEFAULT_STREAMS:  # the suite's own choice
            yield
            return
        # A handle that can be pointed back at the default stream, even from inside CuPy's stack.
        handle = self._cupy_handle = self._cupy_handle or cupy.cuda.Stream(null=True)
        handle.ptr = self._begin()
        streams = cupy.cuda.Stream.__base__
        with ExitStack() as stack:
            stack.enter_context(handle)
            stack.callback(setattr, handle, "ptr", 0)
            stack.enter_context(before_allocations(cupy, self._hold_for_cupy))
            stack.enter_context(after_kernel_loads(cupy, self._hold_default))
            for name in ("__init__", "__enter__", "use"):
                stack.enter_context(intercepted(streams, name, self._meet_stream))
            for name in ("synchronize", "record"):
                stack.enter_context(intercepted(streams, name, self._wait_for_default))
            stack.enter_context(intercepted(streams, "wait_event", self._order_default))
            yield

    @contextmanager
    def in_torch(self, torch: Any) -> Iterator[None]:
        if torch.cuda.current_stream().cuda_stream not in _DEFAULT_STREAMS:
            yield
            return
        side = torch.cuda.ExternalStream(self._begin())
        with torch.cuda.stream(side), around_torch_calls(torch, self._call_torch):
            yield

    def _begin(self) -> int:
        context = int(driver.current_context())
        if context not in self._streams:
            self._streams[context] = int(driver.call("cuStreamCreate", _NON_BLOCKING))
        if self._side is None:
            driver.api().cuStreamSynchronize(0)  # module-level code used the default stream
        self._side = self._streams[context]
        return self._side

    def _hold_for_cupy(self) -> None:
        if self._side and self.modules["cupy"].cuda.get_current_stream().ptr == self._side:
            self._delays.hold(self._side, _SECONDS)

    def _hold_default(self) -> None:
        """Loading a kernel outlasts the side stream's delay, so a stray launch could no longer be
        too early. Make it too late instead."""
        if self._side and threading.get_ident() == self._thread:
            self._delays.hold(0, 3 * _SECONDS)

    def _call_torch(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._side and self.modules["torch"].cuda.current_stream().cuda_stream == self._side:
            self._delays.hold(self._side, _SECONDS)
        return function(*args, **kwargs)

    def _meet_stream(self, method: Any, stream: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(stream, "ptr"):  # it is being constructed
            method(stream, *args, **kwargs)
            return self._notice(stream)
        self._notice(stream)
        return method(stream, *args, **kwargs)

    def _notice(self, stream: Any) -> None:
        if self._side and stream.ptr not in _DEFAULT_STREAMS:
            status, flags = driver.api().cuStreamGetFlags(stream.ptr)
            if not status and not flags & _NON_BLOCKING:
                self._step_aside()

    def _wait_for_default(self, method: Any, stream: Any, /, *args: Any, **kwargs: Any) -> Any:
        """``Stream.null.synchronize()`` is how many tests say "wait for what I have queued"."""
        if stream.ptr in _DEFAULT_STREAMS:
            self._drain()
        return method(stream, *args, **kwargs)

    def _order_default(self, method: Any, stream: Any, /, event: Any) -> None:
        if self._side and stream.ptr in _DEFAULT_STREAMS:
            driver.api().cuStreamWaitEvent(self._side, event.ptr, 0)
        method(stream, event)

    def _start_thread(self, start: Any, thread: threading.Thread) -> None:
        # Timers and daemons are watchdogs and progress bars, which come with every test.
        if not thread.daemon and not isinstance(thread, threading.Timer):
            self._step_aside()
        start(thread)

    def _drain(self) -> None:
        if self._side:
            driver.api().cuStreamSynchronize(self._side)  # an error here is the test's to meet

    def _step_aside(self) -> None:
        if not self._side or threading.get_ident() != self._thread:
            return
        self._drain()
        side, self._side = self._side, None
        if self._cupy_handle and self._cupy_handle.ptr:
            self._cupy_handle.ptr = 0
            self.modules["cupy"].cuda.get_current_stream().use()
        torch = self.modules.get("torch")
        if torch and torch.cuda.current_stream().cuda_stream == side:
            torch.cuda.set_stream(torch.cuda.default_stream())
