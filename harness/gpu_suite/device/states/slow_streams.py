"""Work on every stream but the default one starts late."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from gpu_suite.device.states.delays import Delays
from gpu_suite.device.states.libraries import LibraryState
from gpu_suite.device.states.taps import (
    after_kernel_loads,
    around_torch_calls,
    before_allocations,
    intercepted,
)

_SECONDS = 0.03
_DEFAULT_STREAMS = (0, 1, 2)


class SlowStreams(LibraryState):
    name = "slow-streams"
    exposes = "missing waits between streams"

    def __init__(self) -> None:
        super().__init__()
        self._delays = Delays()

    def around(self) -> AbstractContextManager[object]:
        return self._delays.test()

    @contextmanager
    def in_cupy(self, cupy: Any) -> Iterator[None]:
        def hold_current() -> None:
            self._hold(cupy.cuda.get_current_stream().ptr)

        with ExitStack() as stack:
            stack.enter_context(before_allocations(cupy, hold_current))
            stack.enter_context(after_kernel_loads(cupy, hold_current))
            for name in ("__enter__", "use"):
                stack.enter_context(intercepted(cupy.cuda.Stream.__base__, name, self._select))
            yield

    @contextmanager
    def in_torch(self, torch: Any) -> Iterator[None]:
        with around_torch_calls(torch, self._call_torch):
            yield

    def _select(self, method: Any, stream: Any) -> Any:
        selected = method(stream)
        self._hold(stream.ptr)
        return selected

    def _call_torch(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        cuda = self.modules["torch"].cuda
        if cuda.is_initialized():
            self._hold(cuda.current_stream().cuda_stream)
        return function(*args, **kwargs)

    def _hold(self, stream: int) -> None:
        """One stream at a time: a consumer as late as its producer would be in time again."""
        if stream not in _DEFAULT_STREAMS and self._delays.held() in ([], [stream]):
            self._delays.hold(stream, _SECONDS)
