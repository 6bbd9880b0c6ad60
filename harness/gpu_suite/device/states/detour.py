"""The base of the states that put a stream of their own in place of the default one.

A test may rightly rely on the default stream's special rules: blocking streams wait for it and it
for them, and it is current in every thread. So once a test brings in a blocking stream or a thread,
the detour ends for the rest of that test.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gpu_suite.device import captures
from gpu_suite.device.states import driver
from gpu_suite.device.states.libraries import LibraryState
from gpu_suite.device.states.taps import intercepted

NON_BLOCKING = 1
DEFAULT_STREAMS = (0, 1)


class Detour(LibraryState):
    def __init__(self) -> None:
        super().__init__()
        self.stream: int | None = None  # while the detour is in force
        self.thread = 0
        self._streams: dict[int, int] = {}  # by context; CuPy and PyTorch share each
        self._cupy_handle: Any = None

    def create_stream(self) -> int:
        return int(driver.call("cuStreamCreate", NON_BLOCKING))

    def is_exit(self, stream: int) -> bool:
        """Whether a test that creates or selects this stream needs the real default one."""
        if stream in DEFAULT_STREAMS or driver.capturing(stream):  # asking would spoil a capture
            return False
        status, flags = driver.api().cuStreamGetFlags(stream)
        return not status and not flags & NON_BLOCKING

    @contextmanager
    def around(self) -> Iterator[None]:
        captures.watch()
        self.thread = threading.get_ident()
        try:
            with intercepted(threading.Thread, "start", self._start_thread):
                yield
        finally:
            self._drain()
            self.stream = None

    @contextmanager
    def in_cupy(self, cupy: Any) -> Iterator[None]:
        if cupy.cuda.get_current_stream().ptr not in DEFAULT_STREAMS:  # the suite's own choice
            yield
            return
        # A handle that can be pointed back at the default stream, even from inside CuPy's stack.
        handle = self._cupy_handle = self._cupy_handle or cupy.cuda.Stream(null=True)
        handle.ptr = self._begin()
        streams = cupy.cuda.Stream.__base__
        with ExitStack() as stack:
            stack.enter_context(handle)
            stack.callback(setattr, handle, "ptr", 0)
            stack.enter_context(intercepted(streams, "__init__", self._create))
            for name in ("__enter__", "use"):
                stack.enter_context(intercepted(streams, name, self._select))
            for name in ("synchronize", "record"):
                stack.enter_context(intercepted(streams, name, self._wait_for_default))
            stack.enter_context(intercepted(streams, "wait_event", self._order_default))
            yield

    @contextmanager
    def in_torch(self, torch: Any) -> Iterator[None]:
        if torch.cuda.current_stream().cuda_stream not in DEFAULT_STREAMS:
            yield
            return
        with torch.cuda.stream(torch.cuda.ExternalStream(self._begin())):
            yield

    def _begin(self) -> int:
        context = int(driver.current_context())
        if context not in self._streams:
            self._streams[context] = self.create_stream()
        if self.stream is None:
            captures.wait_for_device()  # module-level code used the default stream
        self.stream = self._streams[context]
        return self.stream

    def _create(self, construct: Any, stream: Any, /, *args: Any, **kwargs: Any) -> None:
        construct(stream, *args, **kwargs)
        if self.stream and self.is_exit(stream.ptr):
            self._leave()

    def _select(self, select: Any, stream: Any) -> Any:
        if self.stream and self.is_exit(stream.ptr):
            self._leave()
        return select(stream)

    def _wait_for_default(self, method: Any, stream: Any, /, *args: Any, **kwargs: Any) -> Any:
        """``Stream.null.synchronize()`` is how many tests say "wait for what I have queued"."""
        if stream.ptr in DEFAULT_STREAMS:
            self._drain()
        return method(stream, *args, **kwargs)

    def _order_default(self, method: Any, stream: Any, /, event: Any) -> None:
        method(stream, event)
        if self.stream and stream.ptr in DEFAULT_STREAMS:
            driver.api().cuStreamWaitEvent(self.stream, event.ptr, 0)

    def _start_thread(self, start: Any, thread: threading.Thread) -> None:
        # Timers and daemons are watchdogs and progress bars, which come with every test.
        if not thread.daemon and not isinstance(thread, threading.Timer):
            self._leave()
        start(thread)

    def _drain(self) -> None:
        if self.stream and not captures.open_captures():
            driver.api().cuStreamSynchronize(self.stream)  # an error here is the test's to meet

    def _leave(self) -> None:
        if not self.stream or threading.get_ident() != self.thread:
            return
        self._drain()
        ours, self.stream = self.stream, None
        if self._cupy_handle and self._cupy_handle.ptr:
            self._cupy_handle.ptr = 0
            self.modules["cupy"].cuda.get_current_stream().use()
        torch = self.modules.get("torch")
        if torch and torch.cuda.current_stream().cuda_stream == ours:
            torch.cuda.set_stream(torch.cuda.default_stream())
