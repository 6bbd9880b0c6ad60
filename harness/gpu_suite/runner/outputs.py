"""The files that a worker writes, named so that the main process can read them after a crash."""

import faulthandler
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from gpu_suite.runner import compat

# Asks a worker for its Python stack. faulthandler answers even while C code holds the GIL.
STACK_SIGNAL: int | None = (
    signal.SIGRTMIN + 5 if hasattr(signal, "SIGRTMIN") else getattr(signal, "SIGUSR2", None)
)
# Asks it to stop as on Ctrl-C, but to let a teardown finish. It answers with the file "stopping".
STOP_SIGNAL: int | None = signal.SIGRTMIN + 6 if hasattr(signal, "SIGRTMIN") else None
STREAMS = {"out": 1, "err": 2}
KINDS = "out err captured-out captured-err stack trace sanitizer secrets stopping".split()


class Outputs:
    """One process's files: `<stem>.<kind>`."""

    def __init__(self, stem: str) -> None:
        self.move_to(stem)

    def move_to(self, stem: str) -> None:
        """As a forked child must."""
        self.stem = stem
        self._logs: list[int] = []
        self._capture_adopted = False
        self.stack_descriptor = -1

    def path(self, kind: str) -> str:
        return f"{self.stem}.{kind}"

    @property
    def sanitizer_log(self) -> Path:
        return Path(self.path("sanitizer"))

    def open(self, kind: str, append: bool = True) -> int:
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        return os.open(self.path(kind), flags | (os.O_APPEND if append else 0), 0o600)

    def append(self, kind: str, data: bytes, _os: Any = (os.open, os.write, os.close)) -> None:
        """On disk at once, also while a test has patched `os`: the process may be about to die."""
        descriptor = _os[0](self.path(kind), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        _os[1](descriptor, data)
        _os[2](descriptor)

    def read(self, kind: str, start: int = 0, end: int | None = None) -> bytes:
        try:
            with open(self.path(kind), "rb") as file:
                file.seek(start)
                return file.read(-1 if end is None else max(0, end - start))
        except OSError:
            return b""

    def tail(self, kind: str, start: int = 0, most: int = 32_000) -> str:
        try:
            start = max(start, os.path.getsize(self.path(kind)) - most)
        except OSError:
            return ""
        return self.read(kind, start).decode(errors="replace")

    def clear(self, *kinds: str) -> None:
        for kind in kinds or KINDS:
            with suppress(OSError):
                os.unlink(self.path(kind))

    def adopt(self, config: pytest.Config) -> None:
        """In a worker: point standard output, and pytest's capture of it, at these files.

        A forked child shares its template's files and their offsets. The descriptors are replaced
        under the Python objects, so that references to `sys.stdout` taken at import stay good.
        """
        capturing = compat.global_capture(config)
        if not self._logs:
            self._logs = [self.open(kind) for kind in STREAMS]
            for log, target in zip(self._logs, STREAMS.values(), strict=True):
                os.dup2(log, target)
        if capturing is None or self._capture_adopted:
            return
        self._capture_adopted = True
        for kind, log in zip(STREAMS, self._logs, strict=True):
            capture = getattr(capturing, kind)
            if hasattr(capture, "targetfd_save"):
                os.dup2(log, capture.targetfd_save, inheritable=False)
                named = self.open(f"captured-{kind}", append=False)
                os.dup2(named, capture.tmpfile.fileno(), inheritable=False)
                os.close(named)
                os.dup2(log, STREAMS[kind])  # during an import it would still be the old capture

    def catch_stacks(self) -> None:
        self.stack_descriptor = self.open("stack")
        faulthandler.enable(self.stack_descriptor)
        if STACK_SIGNAL is not None:
            faulthandler.register(STACK_SIGNAL, self.stack_descriptor)

    def sizes(self, _seek: Any = os.lseek) -> list[int]:
        return [_seek(log, 0, os.SEEK_END) for log in self._logs]
