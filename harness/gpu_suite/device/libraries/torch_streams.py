"""What a test does with PyTorch's streams."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpu_suite.device.libraries.base import Listener
from gpu_suite.device.observing import intercepted


@contextmanager
def detour(cuda: Any, own: int) -> Iterator[Callable[[], None]]:
    left = False

    def leave() -> None:
        nonlocal left
        left = True
        if cuda.current_stream().cuda_stream == own:
            cuda.set_stream(cuda.default_stream())

    def select(original: Any, stream: Any) -> Any:
        """The end of a `with` block goes back to the stream that it found."""
        gone = left and getattr(stream, "cuda_stream", None) == own
        return original(cuda.default_stream() if gone else stream)

    with cuda.stream(cuda.ExternalStream(own)), intercepted(cuda, "set_stream", select):
        yield leave


@contextmanager
def heard_by(torch: Any, listener: Listener) -> Iterator[None]:
    """Every wait between streams ends up in these methods of an event."""
    cuda = torch.cuda

    def heard(stream: Any) -> bool:
        return not torch.compiler.is_compiling() and isinstance(stream, cuda.Stream)

    def select(original: Any, stream: Any) -> Any:
        if heard(stream):
            listener.selecting(stream.cuda_stream)
        return original(stream)

    def synchronize(original: Any, stream: Any) -> Any:
        if heard(stream):
            listener.waiting_for(stream.cuda_stream)
        return original(stream)

    def record(original: Any, event: Any, stream: Any = None) -> Any:
        if heard(stream):
            listener.waiting_for(stream.cuda_stream)
        return original(event, stream)

    def wait(original: Any, event: Any, stream: Any = None) -> None:
        original(event, stream)
        if heard(stream) and event.cuda_event:  # it has none until it is recorded
            listener.ordered(stream.cuda_stream, event.cuda_event)

    with (
        intercepted(cuda, "set_stream", select),
        intercepted(cuda.Stream, "synchronize", synchronize),
        intercepted(cuda.Event, "record", record),
        intercepted(cuda.Event, "wait", wait),
    ):
        yield
