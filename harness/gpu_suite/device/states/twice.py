"""The state in which a test meets what it left behind itself."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpu_suite.device import context
from gpu_suite.device.libraries.base import Library
from gpu_suite.device.states.base import Setting
from gpu_suite.device.states.kinds import BuiltIn


class Twice(BuiltIn):
    name = "twice"
    exposes = "tests that break themselves when they run again in one process"
    in_all = False
    repeats = True

    @contextmanager
    def test(self, setting: Setting) -> Iterator[None]:
        self._second = False
        yield

    def another(self, failed: bool) -> bool:
        if failed or self._second:
            return False
        self._second = True
        return True

    def untouched(self, users: Sequence[Library], failed: bool) -> str | None:
        if self._second or not context.healthy():
            return None
        return "it did not pass its first run in a process of its own"
