"""The current stream is a busy, non-blocking one, so work on the default stream is out of order."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpu_suite.device import captures
from gpu_suite.device.states.delays import Delays
from gpu_suite.device.states.detour import Detour
from gpu_suite.device.states.taps import after_kernel_loads, around_torch_calls, before_allocations

_SECONDS = 0.01


class SideStream(Detour):
    name = "side-stream"
    exposes = "launches on the wrong stream"

    def __init__(self) -> None:
        super().__init__()
        self._delays = Delays()

    @contextmanager
    def around(self) -> Iterator[None]:
        with self._delays.test(), super().around():
            yield

    @contextmanager
    def in_cupy(self, cupy: Any) -> Iterator[None]:
        with (
            super().in_cupy(cupy),
            before_allocations(cupy, lambda: self._hold(cupy.cuda.get_current_stream().ptr)),
            after_kernel_loads(cupy, self._hold_default),
        ):
            yield

    @contextmanager
    def in_torch(self, torch: Any) -> Iterator[None]:
        def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._hold(torch.cuda.current_stream().cuda_stream)
            return function(*args, **kwargs)

        with super().in_torch(torch), around_torch_calls(torch, call):
            yield

    def _hold(self, current: int) -> None:
        if current == self.stream:
            self._delays.hold(current, _SECONDS)

    def _hold_default(self) -> None:
        """Loading a kernel waits for the device, so a stray launch can no longer be too early.
        Make it too late instead."""
        if self.stream and threading.get_ident() == self.thread and not captures.open_captures():
            self._delays.hold(0, 3 * _SECONDS)
