"""Names tests so that another collection finds them, even if its parameters came out otherwise."""

import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Sized
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import cast

import pytest

from gpu_suite.runner.model import Ref

_SCALARS = (str, int, float, bool, bytes, type(None))
_MOST_PARTS = 16


def relative(path: Path, directory: str) -> str:
    try:
        return os.path.relpath(path, directory)
    except ValueError:  # another drive
        return str(path)


def _sketch(value: object, depth: int = 3) -> object:
    """What tells a value from its like in any process. None of the value's own code runs."""
    kind = type(value)
    if kind in _SCALARS:
        return value if kind not in (str, bytes) else cast(str, value)[:200]
    if kind is type or kind is FunctionType:
        return getattr(value, "__qualname__", None)
    parts: Sized = ()
    if issubclass(kind, tuple) or kind in (list, frozenset, dict):
        parts = cast(Sized, value)
    elif kind.__dictoffset__:
        with suppress(Exception):
            parts = object.__getattribute__(value, "__dict__")
    if not depth or not 0 < len(parts) <= _MOST_PARTS:
        return kind.__name__  # NumPy has a class for each dtype
    inner = parts.values() if isinstance(parts, dict) else cast(Iterable[object], parts)
    sketches = [_sketch(part, depth - 1) for part in inner]
    return sorted(sketches, key=ascii) if kind is frozenset else sketches


def _fingerprint(item: pytest.Item) -> int:
    """Tuples and objects get ids like `case0`, so in a set the same id means another each time."""
    params = getattr(getattr(item, "callspec", None), "params", None) or {}
    case = item.name.partition("[")[2]
    if not any(type(value) not in _SCALARS and name in case for name, value in params.items()):
        return 0
    return zlib.crc32(ascii([_sketch(value) for value in params.values()]).encode())


def _function(ref: Ref) -> tuple[str, str]:
    return ref.path, ref.name.partition("[")[0]


def refs_of(items: Iterable[pytest.Item], directory: str) -> list[Ref]:
    paths: dict[Path, str] = {}
    cases: Counter[tuple[str, str]] = Counter()
    refs = []
    for item in items:
        path = paths.get(item.path) or paths.setdefault(item.path, relative(item.path, directory))
        name = item.nodeid.partition("::")[2]
        function = path, name.partition("[")[0]
        refs.append(Ref(path, name, cases[function], _fingerprint(item)))
        cases[function] += 1
    return refs


class Finder:
    """The items of a worker's collection, by reference."""

    def __init__(self, items: Sequence[pytest.Item], directory: str) -> None:
        self._named: dict[tuple[str, str], tuple[Ref, pytest.Item]] = {}
        self._valued: dict[tuple[str, str, int], list[pytest.Item]] = defaultdict(list)
        self._cases: dict[tuple[str, str], list[pytest.Item]] = defaultdict(list)
        for ref, item in zip(refs_of(items, directory), items, strict=True):
            self._named.setdefault(ref[:2], (ref, item))
            self._cases[_function(ref)].append(item)
            if ref.fingerprint:
                self._valued[*_function(ref), ref.fingerprint].append(item)
        self._given: set[int] = set()

    def find(self, refs: Sequence[Ref], exact: bool) -> list[pytest.Item | None]:
        """An item for each reference. Unless `exact`, a spare case stands in for a missing one."""
        found = [self._same(ref) for ref in refs]
        if not exact and None in found:
            self._given.update(id(item) for item in found)
            found = [item or self._stand_in(ref) for ref, item in zip(refs, found, strict=True)]
        return found

    def _same(self, ref: Ref) -> pytest.Item | None:
        own, item = self._named.get(ref[:2], (ref, None))
        if item is None or own.fingerprint != ref.fingerprint:
            equal = self._valued.get((*_function(ref), ref.fingerprint), ())
            if len(equal) == 1:
                return equal[0]
        return item

    def _stand_in(self, ref: Ref) -> pytest.Item | None:
        cases = self._cases.get(_function(ref), [])
        for step in range(len(cases)):
            item = cases[(ref.ordinal + step) % len(cases)]
            if id(item) not in self._given:
                self._given.add(id(item))
                return item
        return None
