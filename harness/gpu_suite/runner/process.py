"""The main process's handle on a worker: starting it, forking it, hearing it and ending it."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from gpu_suite.runner import guardian, interpreters
from gpu_suite.runner.channel import Channel, Closed, Connection, Message, connected
from gpu_suite.runner.model import Origin
from gpu_suite.runner.outputs import STACK_SIGNAL, STREAMS, Outputs

_GLANCE = 0.1  # seconds between looks at a silent worker


class Overdue(Exception):
    """The worker said nothing in time."""


class Cancelled(Exception):
    """The trial is no longer wanted."""


class Household:
    """What all workers of a run share: how they start, a folder, and the guardian."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.folder = tempfile.mkdtemp(prefix="gpu-suite-")
        self._numbers = itertools.count(1)
        self._guardian = subprocess.Popen(
            [sys.executable, "-P", guardian.__file__, str(os.getpid()), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=origin.environ,
            bufsize=0,
            start_new_session=True,
        )

    def new_stem(self) -> str:
        return os.path.join(self.folder, f"w{next(self._numbers)}")

    def guard(self, pid: int, alive: bool) -> None:
        assert self._guardian.stdin is not None
        with suppress(OSError, ValueError):
            self._guardian.stdin.write(b"%s%d\n" % (b"+" if alive else b"-", pid))

    def close(self) -> None:
        assert self._guardian.stdin is not None
        self._guardian.stdin.close()
        try:
            self._guardian.wait(2)
        except subprocess.TimeoutExpired:
            self._guardian.kill()
            self._guardian.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


class Process:
    def __init__(
        self,
        household: Household,
        stem: str,
        pid: int,
        connection: Connection,
        poll: Callable[[], int | None],
        template: "Process | None" = None,
    ) -> None:
        self.pid = pid
        self.outputs = Outputs(stem)
        self.channel = Channel(connection.detach(), read_ahead=True)
        self.template = template
        self.children = 0
        self.status: int | None = None
        self._household = household
        self._poll = poll
        self._gone = False
        self._family: Sequence[Any] = ()  # when it was interrupted, and could not see to them
        self._lock = threading.RLock()  # a template answers one thread at a time
        household.guard(pid, True)

    @classmethod
    def spawn(
        cls,
        household: Household,
        stdin: bool = False,
        environ: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        stem: str | None = None,
    ) -> "Process":
        origin, stem = household.origin, stem or household.new_stem()
        started = interpreters.take_early() if stdin and not environ and not prefix else None
        with open(Outputs(stem).path("err"), "ab") as log:
            variables = {**origin.environ, **(environ or {})}
            popen, ours = started or interpreters.start(
                origin.directory, variables, origin.sys_path, stdin, log, prefix
            )
        process = cls(household, stem, popen.pid, ours, popen.poll)
        start = {key: getattr(origin, key) for key in ("args", "argv", "plugins", "basetemp")}
        choices = {"options": {**origin.options}, "roots": {**origin.roots}, "main": origin.main}
        process.tell("start", start | {"stem": stem, **choices})
        return process

    def tell(self, command: str, argument: Any) -> None:
        with suppress(Closed), self._lock:  # a dead worker is found out at the next receive
            self.channel.send(command, argument)

    def ask(self, command: str, argument: Any, patience: float, also: int | None = None) -> Any:
        with self._lock:
            self.channel.send(command, argument)
            if also is not None:
                self.channel.send_descriptor(also)
            try:
                return self.channel.receive(patience)[1]
            except TimeoutError:
                guardian.kill_group(self.pid)  # a late answer would be taken for the next one's
                raise Closed from None

    def fork(self) -> "Process":
        stem = self._household.new_stem()
        ours, theirs = connected()
        with closing(ours), closing(theirs), self._lock:
            pid = self.ask("fork", stem, 60, also=theirs.fileno())
            self.children += 1
            return Process(
                self._household, stem, pid, ours, lambda: self.ask("poll", pid, 60), self
            )

    def gone(self) -> bool:
        if not self._gone:
            try:
                self.status = self._poll()
                self._gone = self.status is not None
            except Closed:  # its template died, so nobody will tell how it ends
                self._gone = not _running(self.pid)
        return self._gone

    def receive(
        self,
        seconds: float | None,
        cancel: threading.Event,
        idle: Callable[[], None] = lambda: None,
    ) -> Message:
        """The next message. Raises Closed, Overdue or Cancelled."""
        deadline = time.monotonic() + seconds if seconds else None
        while not cancel.is_set():
            # A child forked from C can hold the channel open, so its end is not the only sign.
            gone = self._gone
            try:
                return self.channel.receive(_GLANCE)
            except TimeoutError:
                if gone:
                    raise Closed from None
            self.gone()
            idle()
            if deadline is not None and time.monotonic() > deadline:
                raise Overdue
        raise Cancelled

    def wait(self, seconds: float) -> bool:
        deadline, pause = time.monotonic() + seconds, 0.0005
        while not self.gone() and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(pause * 1.5, 0.01)
        return self._gone

    def stack(self) -> str:
        """Where it is now, as faulthandler sees it."""
        if STACK_SIGNAL is not None and not self.gone():
            with suppress(OSError):
                os.kill(self.pid, STACK_SIGNAL)
        seen = ""
        for _ in range(40):
            time.sleep(0.025)
            before, seen = seen, self.outputs.tail("stack")
            if seen and seen == before:
                break
        return seen

    def printed(self, since: Sequence[int] = (0, 0)) -> str:
        """The end of its output, captured or not. `since` are offsets into the uncaptured."""
        parts = []
        for stream, start in zip(STREAMS, since, strict=True):
            parts += [self.outputs.tail(stream, start), self.outputs.tail(f"captured-{stream}")]
        return "\n".join(part.rstrip() for part in parts if part.strip())

    def interrupt(self) -> None:
        """As Ctrl-C would, so that fixtures get torn down."""
        if sys.platform != "win32" and not self.gone():
            self._family = guardian.family_of(self.pid)
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGINT)

    def end(self, grace: float) -> None:
        """Give it `grace` seconds, then kill it. Either way its tests' children end here."""
        if grace and not self._gone:  # asking whether it has ended costs more than hearing it
            with suppress(Closed, TimeoutError), self._lock:
                self.channel.receive(_GLANCE)
        if not self.wait(grace):
            guardian.kill_tree(self.pid)
            self.wait(30)  # the card's memory is only free once it is gone
        guardian.kill_group(self.pid)
        guardian.kill_each(self._family)
        self._household.guard(self.pid, False)
        with self._lock:
            self.channel.close()
        if (template := self.template) is not None:
            self.template = None
            with template._lock:
                template.children -= 1

    def dismiss(self, grace: float) -> None:
        """End one that waits for a command."""
        self.tell("exit", None)
        self.end(grace)
        self.outputs.clear()


def _running(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
