"""Starts the interpreter of a worker. It imports pytest, and then waits for its first message."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import IO, Any

from gpu_suite.runner.channel import Connection, connected

_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from gpu_suite.runner.worker import main; main(int(sys.argv[1]))"
)

Started = tuple[subprocess.Popen[bytes], Connection]
_early: list[Started] = []


def start(
    directory: str,
    environ: Mapping[str, str],
    sys_path: Sequence[str],
    stdin: bool,
    log: IO[bytes] | int,
    prefix: Sequence[str] = (),
) -> Started:
    ours, theirs = connected()
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    with closing(theirs):
        popen = subprocess.Popen(
            [*prefix, sys.executable, *flags, "-c", _BOOT, str(theirs.fileno()), *sys_path],
            stdin=None if stdin else subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=directory,
            env=environ,
            **_inheriting(theirs),
        )
    return popen, ours


def start_early(directory: str, environ: Mapping[str, str], sys_path: Sequence[str]) -> None:
    """The first worker's, while the main process is still loading conftests and the harness."""
    _early.append(start(directory, environ, sys_path, True, subprocess.DEVNULL))


def take_early() -> Started | None:
    try:
        return _early.pop()
    except IndexError:
        return None


def end_early() -> None:
    if (unused := take_early()) is not None:
        unused[0].kill()
        unused[0].wait()
        unused[1].close()


def _inheriting(connection: Connection) -> dict[str, Any]:
    """Arguments for Popen that hand over the socket and keep Ctrl-C for the main process."""
    if sys.platform == "win32":
        os.set_handle_inheritable(connection.fileno(), True)
        handles = {"handle_list": [connection.fileno()]}
        return {
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList=handles),
            "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP,
        }
    return {"pass_fds": [connection.fileno()], "start_new_session": True}
