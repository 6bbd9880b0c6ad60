"""The ways in which a worker's process ends, once its session has."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from gc import collect  # the project may patch it, and then its names are gone
from itertools import compress, takewhile
from os import _exit
from typing import NoReturn

from gpu_suite.device import problems
from gpu_suite.runner import finalising

_THREAD_SECONDS = 5


def stop_threads(wait: bool) -> None:
    """The interpreter would wait for ever for a thread that a test has left."""
    # Pools stop their processes here, and multiprocessing's atexit then waits for those.
    stoppers = vars(threading).get("_threading_atexits", [])
    while stoppers:
        with suppress(Exception):
            stoppers.pop()()
    deadline = time.monotonic() + _THREAD_SECONDS
    for thread in threading.enumerate() if wait else ():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                reason = f"it was still running {_THREAD_SECONDS} s after the last test"
                problems.tell("the end of a thread", f"{reason}; plain pytest would wait for it")
                vars(threading)["_shutdown"] = lambda: None


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def quickly(status: int) -> NoReturn:
    """For a process whose end is of no interest."""
    atexit._run_exitfuncs()
    _flush()
    _exit(status)


class Exit:
    """The end of a process in which a crash counts. A template updates it for its children.

    Taking the whole interpreter apart would copy all its pages, and double the cost of a fork. So
    a child takes apart the project's modules, and runs all exit handlers.
    """

    def __init__(self) -> None:
        self._last = ""  # the latest module that has been looked at
        self._project: dict[str, object] = {}
        self._native = self.finalisers = False

    def update(self) -> None:
        """Goes through what is new only: even a look at the rest would copy its pages."""
        names = list(takewhile(self._last.__ne__, reversed(sys.modules)))
        later = list(map(sys.modules.get, names))
        self._project |= compress(zip(names, later, strict=True), map(_is_project, later))
        self._native = self._native or any(map(_is_native, later))
        # One that is still being imported will move to the end.
        self._last = next(compress(names, map(_is_whole, later)), self._last)
        self.finalisers = self.finalisers or any(True for _ in finalising.waiting(self._project))
        if self._native:
            _c_exit()

    def __call__(self, status: int, forked: bool) -> NoReturn:
        atexit._run_exitfuncs()
        if self.finalisers:
            finalising.finalise(self._project)
        if not forked:
            raise SystemExit(status)
        for module in self._project.values():
            vars(module).clear()
        collect()
        _flush()
        if self._native:
            _c_exit()(status)
        _exit(status)


@cache
def _c_exit() -> Callable[[int], object]:
    with suppress(ImportError):
        import ctypes

        return ctypes.PyDLL(None).exit
    return _exit


def _is_whole(module: object) -> bool:
    spec = vars(module).get("__spec__") if type(module) is type(sys) else None
    return spec is not None and not getattr(spec, "_initializing", False)


def _is_native(module: object) -> bool:
    """Whether it may have given the C library something to do at exit."""
    names = vars(module) if type(module) is type(sys) else {}
    name, path = str(names.get("__name__")), str(names.get("__file__"))
    return name == "_ctypes" or (path.endswith(".so") and name not in sys.stdlib_module_names)


def _is_project(module: object) -> bool:
    names = vars(module) if type(module) is type(sys) else {}
    path, top = names.get("__file__"), str(names.get("__name__")).partition(".")[0]
    others = top in sys.stdlib_module_names or top in ("gpu_suite", "__main__")
    return isinstance(path, str) and not others and f"-packages{os.sep}" not in path
