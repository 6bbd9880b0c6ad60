"""The current stream is a busy, non-blocking one, so work on the default stream is out of order."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gpu_suite.device import captures
from gpu_suite.device.libraries.base import Ability
from gpu_suite.device.states.delays import Delays
from gpu_suite.device.states.detour import Detour

_SECONDS = 0.01


class SideStream(Detour):
    name = "side-stream"
    exposes = "launches on the wrong stream, and copies that the host does not wait for"
    needs = (Ability.WORK, Ability.CURRENT_STREAM)
    thorough = True

    def __init__(self) -> None:
        super().__init__()
        self._delays = Delays()

    @contextmanager
    def around(self) -> Iterator[None]:
        with self._delays.test(), super().around():
            yield

    def working(self, stream: int) -> None:
        if stream == self.stream:
            self._delays.hold(stream, _SECONDS)

    def copying_to_host(self, stream: int) -> None:
        if self.only is None:
            self._delays.outlast_the_host(stream)

    def loaded(self, stream: int) -> None:
        """The device was waited for, so a stray launch can no longer be too early. Make it too
        late instead."""
        if self.stream and threading.get_ident() == self.thread and not captures.open_captures():
            self._delays.hold(0, 3 * _SECONDS)
