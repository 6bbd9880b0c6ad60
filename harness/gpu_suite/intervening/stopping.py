"""Stops a culprit before a statement, or leaves statements out."""

import signal
import threading
from collections.abc import Sequence
from contextlib import suppress
from types import FrameType

import pytest

from gpu_suite.intervening.tracing import Statement, Tracer
from gpu_suite.model.interventions import Jump, Moment

_WAKE = getattr(signal, "SIGVTALRM", None)


class Stop(pytest.skip.Exception):  # type: ignore[name-defined,misc]
    """`except Exception` lets it through, and pytest still runs every finalizer."""


class Stopper:
    def __init__(self, tracer: Tracer, moment: Moment | None, jumps: Sequence[Jump]) -> None:
        self._tracer = tracer
        self._moment = moment
        self._jumps = dict(jumps)
        self._seen = 0
        self._raised: list[Stop] = []

    def reached(
        self, frame: FrameType, site: int, statement: Statement | None, may_raise: bool
    ) -> None:
        moment = self._moment
        if moment is not None and site >= 0:
            here = self._tracer.sites[site]
            self._seen += here.place == moment.place and here.resumed == moment.resumed
            if self._seen > moment.nth and may_raise:
                self._moment = None
                self._wake_main_thread()
                raise self._stop()
        if statement is not None and statement.place in self._jumps:
            with suppress(ValueError):
                frame.f_lineno = self._jumps[statement.place]  # type: ignore[misc]

    def _stop(self) -> Stop:
        self._raised.append(Stop("stopped to find a statement", allow_module_level=True))
        return self._raised[-1]

    def _wake_main_thread(self) -> None:
        """It may be waiting for what this thread will now never do."""
        main = threading.main_thread()
        if _WAKE is not None and main.ident and threading.current_thread() is not main:
            threading.Timer(0.05, signal.pthread_kill, [main.ident, _WAKE]).start()

    def listen(self) -> None:
        if _WAKE is not None and self._moment is not None:
            signal.signal(_WAKE, self._woken)

    def _woken(self, number: int, frame: FrameType | None) -> None:
        if self._tracer.active and frame and frame.f_globals.get("__name__") == "threading":
            raise self._stop()

    def release(self) -> None:
        """The stopped frames hold arrays that a culprit which ends by itself would have freed."""
        while self._raised:
            entry = self._raised.pop().__traceback__
            while entry is not None:
                entry.tb_next, entry = None, entry.tb_next
