"""Has the driver write a small core dump when a kernel faults, or when we ask for one.

The driver then aborts the process. Told not to, it lets the call that was waiting for the kernel
report success, which would turn a failure into a pass.
"""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpu_suite.device import captures, context
from gpu_suite.device.imports import when_imported
from gpu_suite.device.observing import before_call
from gpu_suite.device.problems import tell
from gpu_suite.launch.catalogue import from_code
from gpu_suite.model.clues import Clue

_SWITCH = "CUDA_ENABLE_COREDUMP_ON_EXCEPTION"
_LEFT_OUT = (
    "nonrelocated_elf_images",
    *(f"{k}_memory" for k in ("global", "shared", "local", "constbank")),
)
_SPAWNING = frozenset({"subprocess.Popen", "os.fork", "os.posix_spawn", "os.system", "os.exec"})
_IDLE = "no kernel was running"
_PATIENCE = 30  # seconds; the registers of a full card take ten
# The driver can get stuck on its way to the dump of a fault. Every call to it then hangs.
UNANSWERED = Clue({}, [], note="The driver was asked for a core dump, and wrote none.")


def folder_of(stem: str) -> Path:
    return Path(f"{stem}.dumps")


def _objection() -> str | None:
    if os.environ.get(_SWITCH) == "1":
        return f"{_SWITCH} is set, so the dumps are the user's own"
    pipes = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    if os.path.exists(os.path.join(pipes, "control")):
        return "MPS is running, and a dump would fault its other clients"
    if any(name.startswith("NV_SANITIZER_") for name in os.environ):
        return "compute-sanitizer is attached"
    return None


class Dumper:
    """In a worker. The driver reads the variables when CUDA starts."""

    def __init__(self, reach: str) -> None:
        self._reach = reach
        self._variables: dict[str, str] = {}
        self._folder = Path()
        if reach == "own":
            sys.addaudithook(self._audited)
            when_imported("multiprocessing.util", self._watch_spawning)

    @classmethod
    def wanted(cls, reach: str, sanitized: bool) -> "Dumper | None":
        if sanitized:
            return None
        if (objection := _objection()) and reach == "all":
            tell("--gpu-dumps", objection)
        return None if objection else cls(reach)

    def aim(self, stem: str) -> None:
        """At the start, and again in a forked child."""
        self._folder = folder = folder_of(stem)
        folder.mkdir(mode=0o700, exist_ok=True)
        self._variables = {
            _SWITCH: "1",
            "CUDA_ENABLE_USER_TRIGGERED_COREDUMP": "1",
            "CUDA_COREDUMP_FILE": f"{folder}/%p.core",
            "CUDA_COREDUMP_PIPE": f"{folder}/%p.pipe",
            "CUDA_COREDUMP_GENERATION_FLAGS": ",".join(f"skip_{part}" for part in _LEFT_OUT),
        }
        if self._reach == "all":
            os.environ.update(self._variables)
        self.arm()

    def arm(self, _put: Any = os.putenv) -> None:
        """Before each test."""
        for name, value in self._variables.items() if self._reach == "own" else ():
            _put(name, value)

    def _disarm(self, *_: object, _unset: Any = os.unsetenv) -> None:
        for name in self._variables:
            _unset(name)

    def _audited(self, event: str, arguments: object) -> None:
        if event in _SPAWNING:
            self._disarm()

    def _watch_spawning(self, util: object) -> None:
        before_call(util, "spawnv_passfds", self._disarm)

    def flush(self) -> None:
        """A last kernel whose store faults counts as finished. Only further work waits for it."""
        from gpu_suite.device import driver
        from gpu_suite.device.states import delays

        for device in context.active_devices() if not captures.open_captures() else ():
            with suppress(driver.DriverError, context.DriverError), context.primary_context(device):
                delays.launch_spin(delays.load_spin(), 0, 0)
                driver.call("cuCtxSynchronize")

    def of_children(self, failed: bool) -> Clue | None:
        """After a test. One that passed may have meant its child to fault."""
        if self._reach != "all":
            return None
        paths = [path for path in self._folder.glob("*.core") if path.stem != str(os.getpid())]
        clue = next(_clues(paths), None) if failed else None
        for path in paths:
            path.unlink(missing_ok=True)
        return clue


def ask(stem: str) -> Clue | None:
    """Of the processes that hang. None if they were not set up for dumps."""
    from gpu_suite.device import dump_reader

    if not (folder := folder_of(stem)).is_dir():
        return None
    asked = []
    for pipe in folder.glob("*.pipe"):
        with suppress(OSError):  # its process is gone
            descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
            os.write(descriptor, b"1")
            os.close(descriptor)
            asked.append(pipe.with_suffix(".core"))
    deadline = time.monotonic() + _PATIENCE
    while not all(map(dump_reader.is_whole, asked)) and time.monotonic() < deadline:
        time.sleep(0.05)
    if asked and not any(path.exists() for path in asked):
        return UNANSWERED
    clues = sorted(_clues(asked), key=lambda clue: not clue.error.get("kernel"))
    return clues[0] if clues else Clue({"detail": _IDLE}, [])


def left_by(stem: str) -> Clue | None:
    """By a process that has ended."""
    return next(_clues(sorted(folder_of(stem).glob("*.core"))), None)


def clear(stem: str) -> None:
    shutil.rmtree(folder_of(stem), ignore_errors=True)


def _clues(paths: list[Path]) -> Iterator[Clue]:
    from gpu_suite.device import dump_reader

    for path in paths:
        try:
            dump = dump_reader.read(path)
        except dump_reader.Unreadable as problem:
            yield Clue({}, [], note=f"The core dump could not be read: {problem}.")
            continue
        error: dict[str, Any] = {} if dump.code is None else {**from_code(dump.code)}
        if dump.kernels:
            error |= {"kernel": dump.kernels[0], "witness": False}
        if dump.source:
            error["kernel_source"] = dump.source
        if dump.code is not None:
            error["detail"] = dump.thread or "the thread had ended before the card noticed"
        elif dump.kernels:
            error["detail"] = f"still running: {', '.join(dump.kernels)}"
        else:
            error["detail"] = _IDLE
        lacks_lines = dump.kernels and not dump.source
        note = "The kernel's line is not known: it was compiled without -lineinfo."
        yield Clue(error, [], note=note if lacks_lines else None)
