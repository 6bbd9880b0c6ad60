"""Copies of values as plain text and numbers, which can be compared later and hold nothing."""

import re
from itertools import islice
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, NamedTuple

from gpu_suite.model.text import cut
from gpu_suite.watch.kinds import (
    Form,
    Kind,
    Kinds,
    address,
    attributes,
    cache_size,
    checksum,
    class_name,
    qualified_name,
)
from gpu_suite.watch.ownership import module_dict

_LONGEST_TEXT = 80
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Node(NamedTuple):
    """Equal nodes mean that nothing changed, as far as the snapshot reached."""

    text: str  # a leaf as it is shown; the type's name for anything with parts
    mark: int = 0  # what the text leaves out: an address, a checksum or a length
    brackets: str = ""  # empty for a leaf
    parts: dict[str, "Node"] | None = None  # None if the snapshot did not go inside


class Reach(NamedTuple):
    """How far a snapshot goes."""

    depth: int
    width: int  # parts of one container
    nodes: int  # in one value
    array_bytes: int
    foreign: bool  # into the public attributes of libraries' objects


SHALLOW = Reach(depth=3, width=48, nodes=120, array_bytes=2**11, foreign=False)
DEEP = Reach(depth=6, width=1000, nodes=5000, array_bytes=2**20, foreign=True)


class Camera:
    """Takes snapshots. With ``trusting``, values that it cannot read are asked for their repr."""

    def __init__(self, kinds: Kinds, reach: Reach, trusting: bool = False) -> None:
        self.kinds = kinds
        self.reach = reach
        self._trusting = trusting
        self._left = 0
        self._inside: set[int] = set()

    def take(self, value: object) -> Node:
        self._left = self.reach.nodes
        try:
            return self._node(value, self.reach.depth)
        except Exception:  # another thread changed it meanwhile, or its type is stranger still
            self._inside.clear()
            return Node(f"<{class_name(type(value))}>", address(value))

    def _node(self, value: Any, depth: int) -> Node:
        kind = self.kinds.of(value)
        form = kind.form
        if form is Form.SCALAR:
            return _scalar(value)
        if form is Form.CONTAINER or form is Form.INSTANCE:
            return self._branch(value, kind, depth)
        if self._trusting and form in (Form.FOREIGN, Form.OPAQUE):
            text = _ADDRESS.sub("", repr(value))
            return Node(cut(text, _LONGEST_TEXT), hash(text))
        if form is Form.FOREIGN and self.reach.foreign:
            return self._branch(value, kind, min(depth, 2))
        if form is Form.ARRAY:
            return _array(value, self.reach.array_bytes)
        return _leaf(value, kind)

    def _branch(self, value: Any, kind: Kind, depth: int) -> Node:
        base, key = kind.base, address(value)
        size = base.__len__(value) if base else 0
        brackets = (
            "()" if base in (None, tuple) else "{}" if base in (dict, set, frozenset) else "[]"
        )
        if depth <= 0 or self._left <= 0 or key in self._inside:
            return Node(kind.name, size, brackets)
        if base in (set, frozenset) and size > self.reach.width:
            return Node(kind.name, size, brackets)  # its first members are a matter of chance
        items = self._items(value, kind)
        self._left -= len(items)
        self._inside.add(key)
        parts = {label: self._node(item, depth - 1) for label, item in items}
        self._inside.discard(key)
        return Node(kind.name, size, brackets, parts)

    def _items(self, value: Any, kind: Kind) -> list[tuple[str, Any]]:
        """Parts by label: ``name=`` and ``key: `` are shown, ``#position`` is not."""
        base, width = kind.base, self.reach.width
        if base is None:
            hidden = "_" if kind.form is Form.FOREIGN else "__"
            named = attributes(value).items()
            return [(f"{name}=", item) for name, item in named if not name.startswith(hidden)][
                :width
            ]
        if base is dict:
            labelled: dict[str, Any] = {}
            for key, item in list(islice(dict.items(value), width)):
                label = f"{self._key(key)}: "
                labelled[f"{len(labelled)}#{label}" if label in labelled else label] = item
            return list(labelled.items())
        members = list(islice(base.__iter__(value), width))
        if base in (set, frozenset):
            return list({f"#{key}": m for key, m in self._sorted(members)}.items())
        return [(f"#{position}", member) for position, member in enumerate(members)]

    def _sorted(self, members: list[Any]) -> list[tuple[str, Any]]:
        return sorted(((self._key(member), member) for member in members), key=lambda pair: pair[0])

    def _key(self, key: Any) -> str:
        if type(key) is tuple:
            return f"({', '.join(self._key(part) for part in key[:6])})"
        return self._node(key, 0).text


def _scalar(value: Any) -> Node:
    cls = type(value)
    if (cls is str or cls is bytes) and len(value) > _LONGEST_TEXT:
        return Node(cut(repr(value[:_LONGEST_TEXT]), _LONGEST_TEXT), hash(value))
    if cls is int and value.bit_length() > 256:
        return Node(f"<int of {value.bit_length():,} bits>", hash(value))
    return Node(repr(value))


def _array(array: Any, most_bytes: int) -> Node:
    if array.size <= 6 and array.dtype.kind in "biuf":
        text = cut(f"array({array.tolist()}, {array.dtype.name})", _LONGEST_TEXT)
    else:
        text = f"<{array.dtype.name} array of shape {array.shape}>"
    return Node(text, checksum(array, most_bytes))


def _leaf(value: Any, kind: Kind) -> Node:
    form = kind.form
    if form is Form.FUNCTION:
        function = (
            value.__func__ if type(value) in (MethodType, staticmethod, classmethod) else value
        )
        if type(function) in (FunctionType, BuiltinFunctionType):
            return Node(f"<function {function.__qualname__}>", address(function))
    elif form is Form.CLASS:
        return Node(f"<class {qualified_name(value)}>", address(value))
    elif form is Form.MODULE:
        return Node(f"<module {module_dict(value).get('__name__')}>", address(value))
    elif form is Form.ENUM:
        return Node(f"{kind.name}.{attributes(value).get('_name_')}", address(value))
    elif form is Form.CACHE:
        return Node(f"<cached function, {cache_size(value):,} stored>", address(value))
    return Node(f"<{kind.name}>", address(value))
