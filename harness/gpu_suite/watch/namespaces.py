"""The globals of one module, or the attributes of one class, and how they change."""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, NamedTuple, cast
from weakref import ref

from gpu_suite.watch.fingerprints import Fingerprint
from gpu_suite.watch.kinds import Form, address, class_dict, home
from gpu_suite.watch.ownership import is_module, module_dict
from gpu_suite.watch.snapshots import Camera, Node

# Kept by pytest, unittest, abc and enum.
_BOOKKEEPING = frozenset(
    {
        "pytestmark",
        "tearDown_exceptions",
        "_classSetupFailed",
        "_class_cleanups",
        "_abc_impl",
        "_value2member_map_",
        "_member_map_",
        "_member_names_",
    }
)
_DEFINITIONS = (Form.FUNCTION, Form.CLASS, Form.MODULE)
_MOST_NAMES = 250  # that the quick check follows; data comes before definitions
_OWN_COST = 20


class Difference(NamedTuple):
    what: str
    before: Node | None
    after: Node | None
    module: str
    address: int  # of the value, which may have other names too


class Namespace:
    def __init__(self, name: str, owner: object, camera: Camera, deep: bool) -> None:
        self._name = name
        self._module = home(owner) or name
        self._owner = ref(owner)
        self._read: Callable[[Any], Any] = module_dict if is_module(owner) else class_dict
        self._camera = camera
        self._deep = deep
        self._keys: list[str] = []
        self._followed: list[str] = []
        self._fingerprint: Fingerprint | None = None
        self._size = 0
        self.cost = _OWN_COST
        self._nodes = self._snapshot(cast(Any, self._read)(owner).copy())

    def differences(self) -> list[Difference]:
        owner = self._owner()
        if owner is None:
            return []
        members = self._read(owner)
        if (
            self._fingerprint is not None
            and len(members) == self._size
            and self._fingerprint.matches(list(map(members.get, self._followed)))
        ):
            return []
        members = members.copy()
        known = set(self._keys)
        old, new = self._nodes, self._snapshot(members)
        self._nodes = new
        found = []
        for name in old | new:
            before, after = old.get(name), new.get(name)
            if before == after:
                continue
            if before is None and (name in known or is_module(members[name])):
                continue  # not followed until now, or a submodule that was imported
            if after is None and name in members:
                continue  # no longer followed
            what, place = f"global:{self._name}.{name}", address(members.get(name))
            found.append(Difference(what, before, after, self._module, place))
        return found

    def _snapshot(self, members: Mapping[Any, Any]) -> dict[str, Node]:
        kinds = self._camera.kinds
        names = [name for name, value in members.items() if _matters(name, value)]
        self._keys = names
        if not self._deep:
            if len(names) > _MOST_NAMES:
                names = sorted(names, key=lambda name: kinds.of(members[name]).form in _DEFINITIONS)
            names = self._followed = names[:_MOST_NAMES]
        nodes = {name: self._camera.take(members[name]) for name in names}
        if not self._deep:
            # Second, because reading an instance can make Python build its ``__dict__``.
            self._fingerprint = Fingerprint([members[name] for name in names], kinds)
            self._size = len(members)
            self.cost = _OWN_COST + len(names) // 2 + self._fingerprint.cost
        return nodes


def _matters(name: object, value: object) -> bool:
    if type(name) is not str:
        return False
    if type(value) is FunctionType:
        return not name.startswith(("test", "__annotate"))
    return not (name.startswith(("__", "@", "_pytest")) or name in _BOOKKEEPING)
