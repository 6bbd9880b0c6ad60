"""New allocations hold bytes that are NaN in every float type and -1 in every integer type."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from time import monotonic
from typing import Any

from gpu_suite.device.states.libraries import LibraryState
from gpu_suite.device.states.taps import around_torch_calls, capturing, wrap_allocator

DIRT = 0xFF
_PATIENCE = 1.0
_TORCH_UNINITIALISED = frozenset(
    ("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided")
)


class DirtyMemory(LibraryState):
    """The fill is queued on the current stream, since earlier work there may still be using a
    pooled block, and is waited for, since the test may write the block from another stream."""

    name = "dirty-memory"
    exposes = "reads of uninitialised memory"

    def imported(self, name: str, module: Any) -> None:
        if name == "cupy":
            wrap_allocator(module, self._allocate)

    @contextmanager
    def in_cupy(self, cupy: Any) -> Iterator[None]:
        wrap_allocator(cupy, self._allocate)
        yield

    def in_torch(self, torch: Any) -> AbstractContextManager[object]:
        return around_torch_calls(torch, self._call_torch)

    def _allocate(self, allocator: Any, size: int) -> Any:
        cupy = self.modules["cupy"]
        pointer = allocator(size)
        stream = cupy.cuda.get_current_stream()
        if size and not capturing(cupy, stream.ptr):
            with suppress(cupy.cuda.runtime.CUDARuntimeError):  # an earlier kernel's, not ours
                pointer.memset_async(DIRT, size, stream)
                _wait(lambda: stream.done)
        return pointer

    def _call_torch(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        tensor = function(*args, **kwargs)
        if getattr(function, "__name__", "") not in _TORCH_UNINITIALISED or "out" in kwargs:
            return tensor
        torch = self.modules["torch"]
        if type(tensor) is torch.Tensor and tensor.is_cuda:
            # Sparse tensors, and those inside vmap, have no storage and say so by raising.
            with suppress(RuntimeError), torch.cuda.device(tensor.device):
                if not torch.cuda.is_current_stream_capturing():
                    tensor.untyped_storage().fill_(DIRT)
                    _wait(torch.cuda.current_stream().query)
        return tensor


def _wait(done: Callable[[], bool]) -> None:
    """Not for ever: the test may be holding the stream until it gets further itself."""
    deadline = monotonic() + _PATIENCE
    while not done() and monotonic() < deadline:
        pass
