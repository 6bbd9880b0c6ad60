"""Keeps hold of everything that a worker starts, also of what leaves its session. Linux only.

A new interpreter splits in two before it imports anything. The child is the worker. The parent
adopts its orphans, and tells its pid and then its status on a pipe.
"""

import os
import sys
import time

_SET_CHILD_SUBREAPER = 36


def split(channel: int, report: int) -> None:
    """Returns only in the worker."""
    random = sys.modules.get("random")
    seeded = random and random.getstate()
    if (worker := os.fork()) == 0:
        os.close(report)
        os.setsid()
        if random:
            random.setstate(seeded)  # Python reseeds a child, which would undo sitecustomize's seed
        return
    os.close(channel)
    os.write(report, b"%d\n" % worker)
    try:
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    except ImportError:
        pass  # then only the worker's process group can be ended
    while True:
        try:
            pid, status = os.wait()
            if pid == worker:
                os.write(report, b"%d\n" % os.waitstatus_to_exitcode(status))
        except BrokenPipeError:
            pass  # the main process was killed, and the guardian will look for the orphans here
        except OSError:  # no child is left
            os._exit(0)


def now() -> float:
    """On the clock of `born`."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else 0


def end_orphans(keeper: int, spared: int, born: float) -> None:
    """End those that it has adopted and that are no older than `born`, and wait until they are."""
    from contextlib import suppress

    import psutil

    for _ in range(500):
        orphans = []
        with suppress(psutil.Error):
            for child in psutil.Process(keeper).children():
                age = child.create_time() - psutil.boot_time()
                if child.pid != spared and age >= born - 0.02:
                    orphans += [child, *child.children(recursive=True)]
            if not orphans:
                return
        for orphan in orphans:
            with suppress(psutil.Error):
                orphan.kill()
        if not psutil.pid_exists(keeper):
            return
        time.sleep(0.01)
