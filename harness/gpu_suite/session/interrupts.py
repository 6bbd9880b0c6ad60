"""Turns Ctrl-C and SIGTERM into a request to stop, honoured where nothing is half done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupts:
    def __init__(self) -> None:
        self.reason: str | None = None
        self.event = threading.Event()

    def check(self) -> None:
        if self.reason is not None:
            raise KeyboardInterrupt(self.reason)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.check()  # a second one does not wait
        self.reason = f"interrupted by {signal.Signals(number).name}"
        self.event.set()

    @contextmanager
    def deferred(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        numbers = (signal.SIGINT, signal.SIGTERM)
        before = [signal.signal(number, self._handle) for number in numbers]
        try:
            yield
        finally:
            for number, handler in zip(numbers, before, strict=True):
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
