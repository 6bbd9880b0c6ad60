"""What belongs to the whole process: environment, folder, search path, threads and settings."""

import os
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from gc import isenabled
from os import getcwd
from sys import getrecursionlimit
from threading import enumerate as live_threads
from typing import Any

from gpu_suite.model.records import Change
from gpu_suite.secrets import Masker, looks_secret
from gpu_suite.watch.ownership import loaded
from gpu_suite.watch.wording import SECRET, change

_ENVIRON = os.environ
_TOOL_VARIABLES = ("PYTEST_CURRENT_TEST", "PYTEST_VERSION", "COV_CORE_", "GPU_SUITE_")
_NUMBERING = re.compile(r"[-_]\d+")

_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_NUMPY_PRINTING = {
    "edgeitems": 3,
    "threshold": 1000,
    "floatmode": "maxprec",
    "precision": 8,
    "suppress": False,
    "linewidth": 75,
    "nanstr": "nan",
    "infstr": "inf",
    "sign": "-",
    "legacy": False,
}


class Environment:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._values = dict(_raw_environment())

    def changes(self) -> list[Change]:
        if _raw_environment() == self._values:
            return []
        old, new = self._values, dict(_raw_environment())
        self._values = new
        found = []
        for key in old | new:
            if old.get(key) == new.get(key):
                continue
            name, before, after = _text(key) or "", _text(old.get(key)), _text(new.get(key))
            if name.startswith(_TOOL_VARIABLES) or before == after:
                continue
            self._masker.learn({name: after or ""})
            if looks_secret(name):
                before, after = (None if value is None else SECRET for value in (before, after))
            found.append(change(f"env:{name}", before, after))
        return found


def variables() -> dict[str, str]:
    pairs = list(_raw_environment().items())
    decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
    return {name: text for name, text in decoded.items() if not name.startswith(_TOOL_VARIABLES)}


def _raw_environment() -> dict[Any, Any]:
    """Going through ``os.environ`` decodes every variable, which alone would use up our time."""
    if os.environ is _ENVIRON:
        return _ENVIRON._data  # type: ignore[attr-defined,no-any-return]
    replacement: Any = os.environ
    if type(replacement) is not dict:
        return _ENVIRON._data  # type: ignore[attr-defined,no-any-return]
    pairs = [pair for pair in replacement.items() if type(pair[0]) is type(pair[1]) is str]
    return {os.fsencode(name): os.fsencode(value) for name, value in pairs}


def _text(raw: bytes | None) -> str | None:
    return None if raw is None else os.fsdecode(raw)


class SearchPath:
    """Shows the entries that went as "before", and those that came as "after"."""

    def __init__(self) -> None:
        self._entries = list(sys.path)

    def changes(self, pytests_own: Collection[str]) -> list[Change]:
        if sys.path == self._entries:
            return []
        old, new = (
            list(dict.fromkeys(e for e in map(str, entries) if e not in pytests_own))
            for entries in (self._entries, sys.path)
        )
        self._entries = list(sys.path)
        if old == new:
            return []
        gone = [entry for entry in old if entry not in new]
        come = [entry for entry in new if entry not in old]
        if not gone and not come:
            first = next(i for i, entry in enumerate(old) if entry != new[i])
            return [change("sys.path", f"{old[first]} first", f"{new[first]} first")]
        return [change("sys.path", ", ".join(gone) or None, ", ".join(come) or None)]


class Settings:
    """Small values by name. Those of a library that is not imported count as their defaults."""

    def __init__(self) -> None:
        self._values = read_settings()

    def changes(self) -> list[Change]:
        old, new = self._values, read_settings()
        if old == new:
            return []
        self._values = new
        return [_setting(name, old[name], new[name]) for name in new if old[name] != new[name]]


def read_settings() -> dict[str, Any]:
    numpy, logging = loaded("numpy"), loaded("logging")
    printing = _ask(numpy.get("get_printoptions"), "numpy", _NUMPY_PRINTING)
    values = {
        "cwd": _folder(),
        "threads": _threads(),
        "sys:recursion-limit": getrecursionlimit(),
        "gc:enabled": isenabled(),
        "numpy:errstate": _ask(numpy.get("geterr"), "numpy", _NUMPY_ERRORS),
        "numpy:printoptions": {name: printing.get(name) for name in _NUMPY_PRINTING},
        "socket:default-timeout": _ask(loaded("_socket").get("getdefaulttimeout"), "_socket"),
        "decimal:precision": 28,
        "logging:disabled-up-to": 0,
        "logging:root-level": 30,
    }
    with suppress(KeyError, AttributeError):
        values["logging:disabled-up-to"] = logging["root"].manager.disable
        values["logging:root-level"] = logging["root"].level
    if context := _ask(loaded("decimal").get("getcontext"), ("decimal", "_decimal")):
        values["decimal:precision"] = context.prec
    return values


def _ask(getter: Callable[[], Any] | None, home: str | tuple[str, ...], default: Any = None) -> Any:
    """Call a library's getter, unless a test has put something else in its place."""
    if getter is None or type(getter).__name__ not in ("function", "builtin_function_or_method"):
        return default
    try:
        return getter() if getter.__module__.startswith(home) else default
    except Exception:
        return default


def _setting(name: str, old: Any, new: Any) -> Change:
    if type(old) is dict and type(new) is dict:
        keys = [key for key in new if old.get(key) != new[key]]
        old, new = (", ".join(f"{key}={side.get(key)}" for key in keys) for side in (old, new))
    return change(name, None if old is None else str(old), None if new is None else str(new))


def _folder() -> str:
    try:
        return getcwd()
    except OSError:
        return "a folder that no longer exists"


def other_threads() -> list[threading.Thread]:
    """Those that are neither ours nor pytest's."""
    ours = ("MainThread", "pytest_timeout", "gpu-suite", "gpu_suite")
    return [
        thread
        for thread in live_threads()
        if not thread.name.startswith(ours) and type(thread) is not threading._DummyThread
    ]


def thread_name(thread: threading.Thread) -> str:
    """Without its number, which depends on what ran earlier."""
    return _NUMBERING.sub("", thread.name)


def _threads() -> str | None:
    if not (threads := other_threads()):
        return None
    counts = Counter(map(thread_name, threads))
    return ", ".join(name if n == 1 else f"{n} x {name}" for name, n in sorted(counts.items()))
