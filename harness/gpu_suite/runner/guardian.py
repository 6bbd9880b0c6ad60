"""Ends the workers when the main process cannot, as after SIGKILL.

It runs as a script, in a session of its own. Lines on its standard input name the workers: `+PID`
and `-PID`. When the input ends or its parent changes, it kills those left and removes the folder.
"""

import os
import signal
import sys
import threading
from contextlib import suppress


def kill_group(pid: int) -> None:
    """Every worker leads a process group, which holds whatever its tests started."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def kill_tree(pid: int) -> None:
    """Also reaches descendants that left the group."""
    import psutil

    family = []
    with suppress(psutil.Error):
        family = [leader := psutil.Process(pid), *leader.children(recursive=True)]
    kill_group(pid)
    for member in family:
        kill_group(member.pid)
        with suppress(psutil.Error):  # it has gone
            member.kill()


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
    if workers:
        import site

        site.main()  # for psutil. It starts without, because most runs leave it nothing to do.
    for pid in list(workers):
        kill_tree(pid)
    if os.path.exists(folder):
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _guard(int(sys.argv[1]), sys.argv[2])
    os._exit(0)
