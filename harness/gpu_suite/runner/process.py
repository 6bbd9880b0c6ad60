"""The main process's handle on a worker: starting it, forking it, hearing it and ending it."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TypeVar

from gpu_suite.hashing import seeding
from gpu_suite.model.seeds import HASH, RANDOMLY, Seeds, all_from, derived
from gpu_suite.model.trials import Origin
from gpu_suite.runner import guardian, keeper, messages
from gpu_suite.runner.channel import Channel, Closed
from gpu_suite.runner.interpreters import Connection, Interpreter, connected, take_early
from gpu_suite.runner.messages import Message
from gpu_suite.runner.outputs import STACK_SIGNAL, STOP_SIGNAL, STREAMS, Outputs

M = TypeVar("M")
_GLANCE = 0.1  # seconds between looks at a silent worker


class Overdue(Exception):
    """The worker said nothing in time."""


class Cancelled(Exception):
    """The trial is no longer wanted."""


class Workspace:
    """What all workers of a run share: how they start, a folder, and the guardian."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.folder = tempfile.mkdtemp(prefix="gpu-suite-")
        self._numbers = itertools.count(1)
        self._guardian = subprocess.Popen(
            [sys.executable, "-PS", guardian.__file__, str(os.getpid()), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=origin.environ,
            bufsize=0,
            start_new_session=True,
        )

    def new_stem(self) -> str:
        return os.path.join(self.folder, f"w{next(self._numbers)}")

    def guard(self, pid: int | None, alive: bool) -> None:
        assert self._guardian.stdin is not None
        if pid is not None:
            with suppress(OSError, ValueError):
                self._guardian.stdin.write(b"%s%d\n" % (b"+" if alive else b"-", pid))

    def close(self) -> None:
        assert self._guardian.stdin is not None
        shutil.rmtree(self.folder, ignore_errors=True)
        self._guardian.stdin.close()
        try:
            self._guardian.wait(2)
        except subprocess.TimeoutExpired:
            self._guardian.kill()
            self._guardian.wait()
            shutil.rmtree(self.folder, ignore_errors=True)


@dataclass
class _Child:
    """A fork that has been ordered, and is no trial's yet."""

    stem: str
    connection: Connection
    pid: int | None = None  # until its template has answered


class Process:
    def __init__(
        self,
        workspace: Workspace,
        stem: str,
        interpreter: Interpreter,
        connection: Connection,
        template: "Process | None" = None,
        pid: int | None = None,
    ) -> None:
        """`interpreter` is its own, or the one from which its `template` descends."""
        self.outputs = Outputs(stem)
        self.channel = Channel(connection.detach(), read_ahead=True)
        self.template = template
        self.children = 0
        self.status: int | None = None
        self._workspace = workspace
        self._interpreter = interpreter
        self._pid = pid
        self._next: _Child | None = None
        # The guardian finds a fork among its keeper's descendants.
        self._guarded = None if pid and interpreter.kept else pid or interpreter.popen.pid
        self._born = keeper.now() if template else 0
        self._gone = self._ended = False
        self._lock = threading.RLock()  # a template answers one thread at a time
        workspace.guard(self._guarded, True)

    @property
    def pid(self) -> int:
        return self._pid or self._interpreter.pid

    @property
    def forked(self) -> bool:
        return self._pid is not None

    @classmethod
    def spawn(
        cls,
        workspace: Workspace,
        stem: str,
        stdin: bool,
        seeded: bool,
        environ: Mapping[str, str],
        prefix: Sequence[str],
        given: Seeds,
    ) -> "Process":
        """`seeded`: with the run's hash seed, unless another is `given`."""
        origin = workspace.origin
        own = _seed_for(origin, stem)
        seeds, hash_seed = all_from(own) | dict(given), origin.hash_seed if seeded else own
        hash_seed = seeds.pop(HASH, hash_seed)
        if origin.hash_seed is None:  # the user's holds
            hash_seed = None
        seeded = hash_seed == origin.hash_seed
        early = take_early() if stdin and seeded and not environ and not prefix else None
        with open(Outputs(stem).path("err"), "ab") as log:
            variables = seeding(hash_seed, {**origin.environ, **environ})
            interpreter = early or Interpreter.start(
                origin.directory, variables, origin.sys_path, stdin, log, prefix
            )
        process = cls(workspace, stem, interpreter, interpreter.connection)
        how = origin.args, origin.argv, origin.plugins, origin.basetemp
        options = {**origin.options}
        if RANDOMLY in seeds:
            options["randomly_seed"] = seeds.pop(RANDOMLY)
        where = options, {**origin.roots}, origin.main
        process.tell(messages.Start(stem, *how, *where, seeds))
        return process

    def tell(self, command: Message) -> None:
        with suppress(Closed), self._lock:  # a dead worker is found out at the next receive
            self.channel.send(command)

    def ask(self, command: Message, answer: type[M], patience: float) -> M:
        with self._lock:
            try:
                self._hear_of_fork()
                self.channel.send(command)
                return self._answer(answer, patience)
            except Closed:
                if self._next is not None:  # nobody could tell how it ends, so it gets no trial
                    self._next.connection.close()
                    self._next = None
                raise

    def _answer(self, kind: type[M], patience: float) -> M:
        try:
            return expected(kind, self.channel.receive(patience))
        except TimeoutError:
            guardian.kill_group(self.pid)  # a late answer would be taken for the next one's
            raise Closed from None

    def fork(self, another: bool = False) -> "Process":
        """With `another`, the next child is forked while this one runs."""
        with self._lock:
            next_child = self._next or self._order_fork()
            self._hear_of_fork()
            self._next = None
            self.children += 1
            stem, connection, pid = next_child.stem, next_child.connection, next_child.pid
            child = Process(self._workspace, stem, self._interpreter, connection, self, pid)
            if another:
                with suppress(Closed):  # the next trial will find that out
                    self._order_fork()
            return child

    def _order_fork(self) -> "_Child":
        stem = self._workspace.new_stem()
        ours, theirs = connected()
        self._next = _Child(stem, ours)
        with closing(theirs):
            self.channel.send(messages.Fork(stem, _seed_for(self._workspace.origin, stem)))
            self.channel.send_descriptor(theirs.fileno())
        return self._next

    def _hear_of_fork(self) -> None:
        if self._next is not None and self._next.pid is None:
            self._next.pid = self._answer(messages.Forked, 60).pid

    def _poll(self) -> int | None:
        if self.template is None:
            return self._interpreter.poll()
        return self.template.ask(messages.Poll(self.pid), messages.Status, 60).code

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

    def ask_to_stop(self, seconds: float) -> bool:
        """Whether it has heard. One that is stuck in C code does not."""
        if STOP_SIGNAL is None or self.gone():
            return self._gone
        with suppress(OSError):
            os.kill(self.pid, STOP_SIGNAL)
        deadline = time.monotonic() + seconds
        while not (heard := self.outputs.read("stopping") or self.gone()):
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
        return bool(heard)

    def end(self, grace: float, orderly: bool = False) -> None:
        """Give it `grace` seconds, then kill it. Its process group ends with it, and unless all
        went `orderly`, so does whatever else it started."""
        if self._ended:
            return
        self._ended = True
        if grace and not self._gone:  # asking whether it has ended costs more than hearing it
            with suppress(Closed, TimeoutError), self._lock:
                self.channel.receive(_GLANCE)
        if not self.wait(grace):
            guardian.kill_tree(self.pid)
            self.wait(30)  # the card's memory is only free once it is gone
        guardian.kill_group(self.pid)
        interpreter = self._interpreter
        if interpreter.kept and not (orderly and self.status is not None and self.status >= 0):
            keeper.end_orphans(interpreter.popen.pid, interpreter.pid, self._born)
        self._workspace.guard(self._guarded, False)
        with self._lock:
            self.channel.close()
        if (template := self.template) is None:
            interpreter.close()
        else:
            with template._lock:
                template.children -= 1

    def ask_to_leave(self, grace: float) -> None:
        """Of one that waits for a command. A fork that no trial has taken goes first."""
        if self._next is not None:
            with closing(self._next.connection), suppress(Closed):
                self.fork().dismiss(grace)
        self.tell(messages.Exit())

    def dismiss(self, grace: float) -> None:
        self.ask_to_leave(grace)
        self.end(grace, orderly=True)
        self.outputs.clear()


def _seed_for(origin: Origin, stem: str) -> int:
    return derived(origin.seed, os.path.basename(stem))


def expected(kind: type[M], message: Message) -> M:
    if not isinstance(message, kind):
        raise Closed  # it is saying goodbye
    return message


def _running(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
