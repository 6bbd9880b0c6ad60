"""Turns Ctrl-C and SIGTERM into a request to stop, honoured where nothing is half done."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupts:
    def __init__(self) -> None:
        self.reason: str | None = None
        self.event = threading.Event()
        self.forced = False
        self._patient_until = float("inf")

    def keeps_waiting(self) -> bool:
        """True once, when stopping has taken long enough to need a word."""
        if long := time.monotonic() > self._patient_until:
            self._patient_until = float("inf")
        return long

    def check(self) -> None:
        if self.reason is not None:
            raise KeyboardInterrupt(self.reason)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.forced = self.reason is not None
        self.check()  # a second one does not wait
        self._patient_until = time.monotonic() + 1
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
