"""The base of the states that put a stream of their own in place of the default one.

A test may rightly rely on the default stream's special rules: blocking streams wait for it and it
for them, and it is current in every thread. So once a test brings in a blocking stream or a thread,
the detour ends for the rest of that test.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from gpu_suite.device import captures, driver, libraries
from gpu_suite.device.libraries.base import Ability, Library, Listener
from gpu_suite.device.observing import intercepted
from gpu_suite.device.problems import attempt
from gpu_suite.device.states.kinds import LibraryState

NON_BLOCKING = 1
SHARED_STREAMS = (0, 1)  # the default ones that every thread has in common
_CHOSEN = "it stepped aside, since the suite had chosen a stream"
_TOO_EARLY = "it stepped aside before the first array, for a thread or a blocking stream"


class Detour(LibraryState, Listener):
    needs: tuple[Ability, ...] = (Ability.CURRENT_STREAM,)
    intrusive = hears_streams = True

    def __init__(self) -> None:
        super().__init__()
        self.stream: int | None = None  # while the detour is in force
        self.thread = 0
        self._streams: dict[int, int] = {}  # by context; the libraries share each
        self._in_vain: str | None = None  # why the test's work has not met the detour
        self._ways_back: list[Callable[[], None]] = []

    def create_stream(self) -> int:
        return int(driver.call("cuStreamCreate", NON_BLOCKING))

    def is_exit(self, stream: int) -> bool:
        """Whether a test that creates or selects this stream needs the real default one."""
        if stream in SHARED_STREAMS or driver.capturing(stream):  # asking would spoil a capture
            return False
        status, flags = driver.api().cuStreamGetFlags(stream)
        return not status and not flags & NON_BLOCKING

    @contextmanager
    def around(self) -> Iterator[None]:
        self.thread, self._in_vain = threading.get_ident(), _CHOSEN
        try:
            with intercepted(threading.Thread, "start", self._start_thread):
                yield
        finally:
            self._drain()
            self.stream, self._ways_back = None, []

    @contextmanager
    def within(self, library: Library) -> Iterator[None]:
        with ExitStack() as stack:
            chooses = self.only is None and not library.lacks(Ability.CURRENT_STREAM)
            if chooses and library.current_stream() in SHARED_STREAMS:  # else the suite has chosen
                self._ways_back.append(stack.enter_context(library.detour(self._begin())))
            stack.enter_context(library.listen(self))
            yield

    def _begin(self) -> int:
        context = driver.context_id()
        if context not in self._streams:
            self._streams[context] = self.create_stream()
        if self.stream is None:
            captures.wait_for_device()  # module-level code used the default stream
        self.stream, self._in_vain = self._streams[context], None
        return self.stream

    def untouched(self, users: Sequence[Library], failed: bool) -> str | None:
        if failed or self.only is not None:
            return None
        return super().untouched(users, failed) or self._in_vain

    def selecting(self, stream: int) -> None:
        if self.stream and self.is_exit(stream):
            self._leave()

    created = selecting

    def waiting_for(self, stream: int) -> None:
        """Waiting for the null stream is how many tests say "wait for what I have queued"."""
        if stream in SHARED_STREAMS:
            self._drain()

    def ordered(self, stream: int, event: int) -> None:
        if self.stream and stream in SHARED_STREAMS:
            driver.api().cuStreamWaitEvent(self.stream, event, 0)

    def _start_thread(self, start: Any, thread: threading.Thread) -> None:
        # Timers and daemons are watchdogs and progress bars, which come with every test.
        if not thread.daemon and not isinstance(thread, threading.Timer):
            self._leave()
        start(thread)

    def _drain(self) -> None:
        if self.stream and not captures.open_captures():
            driver.api().cuStreamSynchronize(self.stream)  # an error here is the test's to meet

    def _leave(self) -> None:
        if self.stream and threading.get_ident() == self.thread:
            self._drain()
            self.stream = None
            while self._ways_back:
                self._ways_back.pop()()
            with attempt("telling what a state did to a test"):
                if not any(library.used() for library in libraries.loaded()):
                    self._in_vain = _TOO_EARLY
