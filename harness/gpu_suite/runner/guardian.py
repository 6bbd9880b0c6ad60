"""Ends the workers when the main process cannot, as after SIGKILL.

It runs as a script, in a session of its own. Lines on its standard input name the workers: `+PID`
and `-PID`. When the input ends or its parent changes, it kills those left and removes the folder.
"""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil


def kill_group(pid: int) -> None:
    """Every worker leads a process group, which holds whatever its tests started."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def family_of(pid: int) -> list["psutil.Process"]:
    """A process and its descendants. Once it has ended, they can no longer be told."""
    import psutil

    try:
        leader = psutil.Process(pid)
        return [leader, *leader.children(recursive=True)]
    except psutil.Error:
        return []


def kill_each(family: Iterable["psutil.Process"]) -> None:
    for member in family:
        with suppress(Exception):  # it has gone
            member.kill()


def kill_tree(pid: int) -> None:
    """Also reaches descendants that left the group."""
    family = family_of(pid)
    kill_group(pid)
    kill_each(family)


def _guard(parent: int, folder: str) -> None:
    workers: set[int] = set()

    def listen() -> None:
        for line in open(0, "rb"):  # noqa: SIM115
            (workers.add if line.startswith(b"+") else workers.discard)(int(line[1:]))

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    # A child that a conftest forked holds the pipe too, so its end alone is not enough.
    while listener.is_alive() and (sys.platform == "win32" or os.getppid() == parent):
        listener.join(0.2)
    for pid in list(workers):
        kill_tree(pid)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _guard(int(sys.argv[1]), sys.argv[2])
    os._exit(0)
