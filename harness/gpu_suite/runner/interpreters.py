"""Starts the interpreter of a worker. It imports pytest, and then waits for its first message."""

import _socket
import os
import select
import signal
import subprocess
import sys
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import IO, Any

Connection = _socket.socket

_PATH = "import sys; sys.path[:] = sys.argv[3:]; "
_KEEP = "from gpu_suite.runner.keeper import split; split(*map(int, sys.argv[1:3])); "
_LOAD = "import gc; gc.disable(); from gpu_suite.runner.worker import main; "
_AGE = "gc.freeze(); gc.unfreeze(); gc.enable(); "  # to the oldest generation, without a pass
_WORK = _LOAD + _AGE + "main(int(sys.argv[1]))"
_HANDED_OVER = "GPU_SUITE_FIRST_WORKER"


def connected() -> tuple[Connection, Connection]:
    """A socket pair, even where a conftest has replaced `socket.socket` to forbid the network."""
    if sys.platform == "win32":
        import socket

        return socket.socketpair()
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass  # a closed standard stream's number must not go to the socket
    os.close(spare)
    return _socket.socketpair()


class _Inherited:
    """Stands for the `Popen` of a child that this process started before it started again."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._status: int | None = None

    def poll(self) -> int | None:
        return self.wait(os.WNOHANG)

    def wait(self, how: int = 0) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self.pid, how)
            except ChildProcessError:  # a conftest has waited for it, or ignores SIGCHLD
                pid, status = self.pid, 0
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status

    def kill(self) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


class Interpreter:
    """Where it can, the process that is started stays behind as the worker's keeper."""

    def __init__(
        self, popen: subprocess.Popen[bytes] | _Inherited, connection: Connection, report: int
    ) -> None:
        """`report` is the keeper's pipe, or -1."""
        self.popen, self.connection, self.report = popen, connection, report
        self.kept = report >= 0
        self._heard = b""

    @classmethod
    def start(
        cls,
        directory: str,
        environ: Mapping[str, str],
        sys_path: Sequence[str],
        stdin: bool,
        log: IO[bytes] | int,
        prefix: Sequence[str] = (),
    ) -> "Interpreter":
        connection, theirs = connected()
        kept = sys.platform == "linux" and hasattr(os, "fork") and not prefix
        heard, report = os.pipe() if kept else (-1, -1)
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        program = _PATH + _KEEP * kept + _WORK
        with closing(theirs):
            arguments = ["-c", program, str(theirs.fileno()), str(report), *sys_path]
            popen = subprocess.Popen(
                [*prefix, sys.executable, *flags, *arguments],
                stdin=None if stdin else subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=directory,
                env=environ,
                **_inheriting(theirs, [report] * kept),
            )
        if kept:
            os.close(report)
        return cls(popen, connection, heard)

    def _said(self, lines: int, wait: bool) -> int | None:
        """The keeper's first or second number. None if it is not there, or never will be."""
        while self._heard.count(b"\n") < lines:
            poller = select.poll()
            poller.register(self.report, select.POLLIN)
            if not poller.poll(None if wait else 0) or not (data := os.read(self.report, 64)):
                return None
            self._heard += data
        return int(self._heard.split()[lines - 1])

    @cached_property
    def pid(self) -> int:
        """The worker's."""
        return (self._said(1, wait=True) if self.kept else None) or self.popen.pid

    def poll(self) -> int | None:
        own = self.popen.poll()
        status = self._said(2, wait=False) if self.kept else None
        return own if status is None else status

    def close(self) -> None:
        """Once the worker has ended. What it started and left in good order lives on."""
        self.popen.kill()
        self.popen.wait()
        if self.kept:
            os.close(self.report)
            self.kept = False


_early: dict[int, Interpreter] = {}  # at most one, by a checksum of how it was started


def start_early(directory: str, environ: Mapping[str, str], sys_path: Sequence[str]) -> None:
    """The first worker's, while the main process is still loading conftests and the harness."""
    how = zlib.crc32(ascii((directory, sorted(environ.items()), sys_path)).encode())
    if how not in _early:
        end_early()
        _early[how] = Interpreter.start(directory, environ, sys_path, True, subprocess.DEVNULL)


def hand_over(environ: dict[str, str]) -> dict[str, str]:
    """Start it before this process starts again with `environ`, so that both load at once."""
    start_early(os.getcwd(), environ, list(sys.path))
    ((how, first),) = _early.items()
    descriptors = first.connection.fileno(), first.report
    for descriptor in descriptors[: 1 + first.kept]:
        os.set_inheritable(descriptor, True)
    numbers = os.getpid(), how, first.popen.pid, *descriptors
    return environ | {_HANDED_OVER: " ".join(map(str, numbers))}


def inherit() -> None:
    """Take what `hand_over` has left."""
    numbers = [*map(int, os.environ.pop(_HANDED_OVER, "").split())]
    if numbers[:1] == [os.getpid()]:
        _, how, pid, connection, report = numbers
        _early[how] = first = Interpreter(_Inherited(pid), Connection(fileno=connection), report)
        for descriptor in (connection, report)[: 1 + first.kept]:
            os.set_inheritable(descriptor, False)


def take_early() -> Interpreter | None:
    try:
        return _early.popitem()[1]
    except KeyError:
        return None


def end_early() -> None:
    if (unused := take_early()) is not None:
        from gpu_suite.runner.guardian import kill_group

        unused.connection.close()
        kill_group(unused.pid)
        unused.close()


def _inheriting(connection: Connection, others: Sequence[int]) -> dict[str, Any]:
    """Arguments for Popen that hand over the socket and keep Ctrl-C for the main process."""
    if sys.platform == "win32":
        os.set_handle_inheritable(connection.fileno(), True)
        handles = {"handle_list": [connection.fileno()]}
        return {
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList=handles),
            "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP,
        }
    return {"pass_fds": [connection.fileno(), *others], "start_new_session": True}
