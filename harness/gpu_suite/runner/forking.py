"""Whether a worker can serve as a template, and the fork itself. POSIX only."""

import atexit
import gc
import os
import random
import stat
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from traceback import walk_stack
from typing import Any

import pytest

from gpu_suite.device import generators
from gpu_suite.device.context import cuda_started
from gpu_suite.watch import audit

_TASKS = "/proc/self/task"
_DESCRIPTORS = "/proc/self/fd"
# Threads that a child does without: jemalloc's (in pyarrow) and rerunfailures' idle listener.
_HARMLESS_THREAD_NAMES = (b"jemalloc_bg_thd",)
_HARMLESS_THREAD_MODULES = ("pytest_rerunfailures",)
_NO_PROJECT = ("_pytest", "gpu_suite")
_LAST_HOOKS = "pytest_sessionfinish", "pytest_unconfigure"


def available() -> bool:
    """Without /proc nothing tells whether a fork is safe."""
    return hasattr(os, "fork") and os.path.isdir(_TASKS)


def _fork() -> int:
    """Beside harmless threads, of which Python would warn."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


class Forker:
    """Made when a worker becomes a template. Each page that it writes between forks is a fault."""

    def __init__(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        gc.freeze()
        gc.collect()  # empties the free lists, whose blocks lie in as many pages
        if sys.version_info < (3, 12):  # a name that leaves this cache has its count written
            sys._clear_type_cache()
        self._unused = generators.unused()
        self._seeded = None if "random" in self._unused else random.getstate()
        self._fork = _fork if len(os.listdir(_TASKS)) > 1 else os.fork

    def fork(self, exit_handlers: bool, seed: int, last: bool) -> int:
        """Fork a child that differs from its template as little as it can.

        `last`: it will not be a template itself.
        """
        gc.freeze()  # or a child's first collection would copy every page
        pid = self._fork()
        if pid == 0:
            os.setsid()
            if not exit_handlers:
                atexit._clear()  # what the template set up is the template's to clean up
            if self._seeded is not None:  # Python reseeds a child, and undoes a conftest's seed
                random.setstate(self._seeded)
            generators.seed_again(self._unused, seed, last)
        return pid


def _is_foreign(module: str, path: str, installed: bool) -> bool:
    ours = module.partition(".")[0] in _NO_PROJECT
    return not ours and (installed or "-packages" not in path or path.endswith("conftest.py"))


def implements(config: pytest.Config, hooks: Sequence[str], installed: bool = False) -> bool:
    """Whether a conftest or a plugin of the project has one of these, or an `installed` one."""
    for hook in hooks:
        for each in getattr(config.pluginmanager.hook, hook).get_hookimpls():
            function = each.function
            path = getattr(getattr(function, "__code__", None), "co_filename", "")
            if _is_foreign(getattr(function, "__module__", ""), path, installed):
                return True
    return False


class SessionEnd:
    """Knows whether anyone but pytest has work to do once the tests have run."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._cleanups = {True: False, False: False}  # by whether installed plugins count
        add = config.add_cleanup

        def add_cleanup(func: Callable[[], None]) -> None:
            caller = sys._getframe(1)
            module, path = caller.f_globals.get("__name__", ""), caller.f_code.co_filename
            for installed in self._cleanups:
                self._cleanups[installed] |= _is_foreign(module, path, installed)
            add(func)

        vars(config)["add_cleanup"] = add_cleanup

    def has_cleanups(self, installed: bool = False) -> bool:
        return self._cleanups[installed]

    def has_hooks(self, installed: bool = False) -> bool:
        return implements(self._config, _LAST_HOOKS, installed)

    def has_wrappers(self) -> bool:
        """Around the test loop. Most installed plugins with the second hook only read options."""
        loop = implements(self._config, ["pytest_runtestloop"], installed=True)
        return loop or implements(self._config, ["pytest_cmdline_main"])


def _threads() -> set[int]:
    harmless = {
        thread.native_id
        for thread in threading.enumerate()
        if getattr(getattr(thread, "_target", None), "__module__", "") in _HARMLESS_THREAD_MODULES
    }
    found = set()
    for task in os.listdir(_TASKS):
        with suppress(OSError), open(f"{_TASKS}/{task}/comm", "rb") as name:
            if name.read().strip() not in _HARMLESS_THREAD_NAMES:
                found.add(int(task))
    return found - harmless - {threading.get_native_id()}


def _open_files() -> dict[tuple[int, int], str]:
    files = {}
    for name in os.listdir(_DESCRIPTORS):
        with suppress(OSError):
            status = os.fstat(int(name))
            if not stat.S_ISCHR(status.st_mode):  # /dev/null and the like have no offset
                files[status.st_dev, status.st_ino] = os.readlink(f"{_DESCRIPTORS}/{name}")
    return files


def _shared_memory() -> set[bytes]:
    with open("/proc/self/maps", "rb") as maps:
        return {line for line in maps if b" rw-s " in line}


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class Safety:
    """Compares the process with what it was before the user's code ran."""

    def __init__(self) -> None:
        self._threads = _threads()
        self._files = set(_open_files())
        self._memory = _shared_memory()
        self._had_children = _has_children()
        self._temporary: list[str] = []
        audit.listen(self._note_temporary, "tempfile.mkdtemp", "tempfile.mkstemp")

    def _note_temporary(self, event: str, arguments: tuple[Any, ...]) -> None:
        """What a library makes for itself is no way for one test to reach another."""
        callers = (frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe(2)))
        if "-packages" not in next(name for name in callers if not name.endswith("tempfile.py")):
            self._temporary.append(arguments[0])

    def objection(self, config: pytest.Config, own_folder: str, channel: int) -> str | None:
        """Why a forked child might not behave like this process, if there is a reason."""
        if cuda_started():
            return "CUDA was started"
        if _has_children() and not self._had_children:
            return "a process was started"
        if _shared_memory() - self._memory:
            return "memory was mapped as shared"
        if any(map(os.path.exists, self._temporary)):
            return "a temporary file or folder was made"
        if _threads() - self._threads:
            # OpenBLAS stops its pool whenever the process forks. What outlives a fork counts.
            if (pid := _fork()) == 0:
                os._exit(0)
            os.waitpid(pid, 0)
            if _threads() - self._threads:
                return "a thread was started"
        harmless = [channel]
        if (listener := getattr(getattr(config, "failures_db", None), "sock", None)) is not None:
            harmless.append(listener.fileno())
        known = self._files | {(status.st_dev, status.st_ino) for status in map(os.fstat, harmless)}
        for identity, name in _open_files().items():
            if identity not in known and not name.startswith(own_folder):
                return f"{name} was left open"
        return None
