"""Names tests so that another collection finds them, with the values that this one gave them."""

import marshal
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Sized
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, cast

import pytest

from gpu_suite.model.steps import Ref
from gpu_suite.runner import compat

_SCALARS = (str, int, float, complex, bool, bytes, type(None))
_MOST_PARTS = 16
_LONGEST_TEXT = 200
_ADDRESS = re.compile(r"0x[0-9a-f]+")
_MARSHAL = 2  # later versions mark shared objects, so equal values can come out unequal


def relative(path: Path, directory: str) -> str:
    try:
        return os.path.relpath(path, directory)
    except ValueError:  # another drive
        return str(path)


def _is_plain(value: Any, depth: int = 2) -> bool:
    """Whether it is small, and a copy would do as well."""
    if type(value) in _SCALARS:
        return type(value) not in (str, bytes) or len(value) <= _LONGEST_TEXT
    small = type(value) in (tuple, list) and depth and len(value) <= _MOST_PARTS
    return bool(small) and all(_is_plain(part, depth - 1) for part in value)


def _sketch(value: object, depth: int = 3) -> object:
    """What tells a value from its like in any process."""
    kind = type(value)
    if kind in _SCALARS:
        return value if kind not in (str, bytes) else cast(str, value)[:_LONGEST_TEXT]
    if issubclass(kind, type | FunctionType | ModuleType):
        return getattr(value, "__name__", None)
    parts: Sized = ()
    with suppress(Exception):
        if issubclass(kind, tuple) or kind in (list, set, frozenset, dict):
            parts = cast(Sized, value)
        elif kind.__dictoffset__ and not issubclass(kind, os.PathLike):
            parts = object.__getattribute__(value, "__dict__")
        elif kind.__hash__ is not None:  # a path, a dtype, a date: what sets are made of
            return _ADDRESS.sub("", repr(value))[:_LONGEST_TEXT]
    if not depth or not 0 < len(parts) <= _MOST_PARTS:
        return kind.__name__
    inner = parts.values() if isinstance(parts, dict) else cast(Iterable[object], parts)
    sketches = [_sketch(part, depth - 1) for part in inner]
    return sorted(sketches, key=ascii) if kind in (set, frozenset) else sketches


def _held_by(function: object) -> list[object]:
    """The values in a function that a loop or a decorator has made."""
    if type(function) is not FunctionType:
        return []
    held = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            held.append(cell.cell_contents)
    return held


def _parameters(item: pytest.Item) -> dict[str, Any]:
    return getattr(getattr(item, "callspec", None), "params", None) or {}


def _values(item: pytest.Item) -> tuple[bytes, int]:
    """Tuples and objects get ids like `case0`, so in a set the same id can mean another."""
    parameters = _parameters(item)
    plain = {name: value for name, value in parameters.items() if _is_plain(value)}
    others = [value for name, value in parameters.items() if name not in plain]
    others += _held_by(compat.function_of(item))
    fingerprint = zlib.crc32(ascii([*map(_sketch, others)]).encode()) if others else 0
    return marshal.dumps(plain, _MARSHAL) if plain else b"", fingerprint


def _function(ref: Ref) -> tuple[str, str]:
    return ref.path, ref.name.partition("[")[0]


def refs_of(collected: Iterable[pytest.Item], directory: str) -> dict[int, Ref]:
    """By the items' `id`. They must come in the order of collection, deselected ones included."""
    paths: dict[Path, str] = {}
    functions: dict[tuple[str, str], list[tuple[pytest.Item, str]]] = defaultdict(list)
    for item in {id(item): item for item in collected}.values():
        path = paths.get(item.path) or paths.setdefault(item.path, relative(item.path, directory))
        name = item.nodeid.partition("::")[2]
        functions[path, name.partition("[")[0]].append((item, name))
    refs = {}
    for (path, _), cases in functions.items():
        twins: Counter[str] = Counter()
        for ordinal, (item, name) in enumerate(cases):
            refs[id(item)] = Ref(path, name, twins[name], ordinal, len(cases), *_values(item))
            twins[name] += 1
    return refs


class Finder:
    """The items of a worker's collection, by reference."""

    def __init__(self, collected: Sequence[pytest.Item], directory: str) -> None:
        refs = refs_of(collected, directory)
        self._items = {refs[id(item)]: item for item in collected}
        self._cases: dict[tuple[str, str], list[Ref]] = defaultdict(list)
        for ref in self._items:
            self._cases[_function(ref)].append(ref)
        self._lent: dict[Ref, Ref | None] = {}

    def has(self, ref: Ref) -> bool:
        """Whether the same id means the same values here."""
        return ref in self._items or any(_alike(ref, own) for own in self._named(ref))

    def find(self, ref: Ref) -> tuple[pytest.Item | None, str | None]:
        """The item, and what to tell the user if it took some arranging."""
        if ref in self._items:
            return self._items[ref], None
        if ref not in self._lent:
            self._lent[ref] = self._nearest(ref)
        if (own := self._lent[ref]) is None:
            return None, None
        item = self._items[own]
        if own.name == ref.name or _alike(ref, own):
            return item, None
        _parameters(item).update(marshal.loads(ref.values))
        return item, "Its id differs from one collection to the next. It was given these values."

    def _named(self, ref: Ref) -> list[Ref]:
        return [own for own in self._cases.get(_function(ref), ()) if own[:3] == ref[:3]]

    def _nearest(self, ref: Ref) -> Ref | None:
        cases = self._cases.get(_function(ref), [])
        named, alike = self._named(ref), [own for own in cases if _alike(ref, own)]
        if named and (named[0] in alike or len(alike) != 1):
            return named[0]  # the id is what pytest goes by
        if len(alike) == 1 and (ref.values or ref.fingerprint):
            return alike[0]
        # Its id is random, or holds an address. With other cases, a file has other tests alone.
        if len(cases) != ref.cases or (own := cases[ref.ordinal]).fingerprint != ref.fingerprint:
            return None
        return own if ref.values or _alike(ref, own) else None


def _alike(ref: Ref, other: Ref) -> bool:
    return (ref.values, ref.fingerprint) == (other.values, other.fingerprint)
