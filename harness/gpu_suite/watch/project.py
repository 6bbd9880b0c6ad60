"""The project's own modules, and which of them to look at after a test."""

import os
import sys
from collections.abc import Iterator
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any
from weakref import ref

from gpu_suite.model.records import Change
from gpu_suite.watch.imports import Imports, is_importing, running_modules
from gpu_suite.watch.kinds import address, class_dict, home
from gpu_suite.watch.namespaces import Difference, Namespace
from gpu_suite.watch.ownership import Ownership, is_module, is_test_module, loaded, module_dict
from gpu_suite.watch.snapshots import Camera
from gpu_suite.watch.wording import compare

_MOST_NEIGHBOURS = 60


class _Module:
    def __init__(self, name: str, module: ModuleType, camera: Camera, deep: bool) -> None:
        self.name = name
        self.reference = ref(module)
        self.spaces = [Namespace(name, module, camera, deep)]
        self.spaces += (Namespace(*each, camera, deep) for each in _classes(name, module))
        self.links: list[str] | None = None


class Project:
    """Every module is noted once, when it appears. After that the work for a test is bounded."""

    def __init__(self, ownership: Ownership, camera: Camera, deep: bool) -> None:
        self._ownership = ownership
        self._camera = camera
        self._deep = deep
        self._names: set[str] = set()
        self._stamp: tuple[int, str] | None = None
        self._modules: dict[str, _Module] = {}
        self._by_address: dict[int, _Module] = {}
        self._by_last_name: dict[str, list[str]] = {}
        self._library: list[Namespace] = []
        self._tests: list[Namespace] = []
        self._near: _Module | None = None
        self._nearby: list[Namespace] = []
        self._current: set[Namespace] = set()  # looked at after the last test, or noted since
        self.test_roots: set[str] = set()  # what pytest puts on sys.path to import its files
        self._discover()
        self._imports = Imports(ownership, self._discover)

    def names(self) -> list[str]:
        return list(self._modules)

    def changes(self, near: ModuleType | None, budget: float) -> list[Change]:
        return [compare(*difference[:3]) for difference in self.differences(near, budget)]

    def differences(self, near: ModuleType | None, budget: float) -> list[Difference]:
        """Look at the nearest namespaces first, until their costs add up to the budget."""
        found: list[Difference] = []
        self._discover()
        nearby = self._around(near)
        current, self._current = self._current, set()
        for position, space in enumerate(chain(nearby, self._library, self._tests)):
            if space in self._current:
                continue
            self._current.add(space)
            changes = space.differences()
            # What changed in a distant module while nobody looked is not this test's doing.
            if changes and (space in current or position < len(nearby)):
                found += changes
            budget -= space.cost
            if budget <= 0:
                break
        return found

    def _discover(self) -> None:
        stamp = len(sys.modules), next(reversed(sys.modules))
        if stamp == self._stamp:
            return
        self._stamp = stamp
        names = list(sys.modules)
        fresh = [name for name in names if name not in self._names and self._ownership.owns(name)]
        self._names = set(names)
        running = running_modules() if fresh else set()
        for name in fresh:
            if name in running or is_importing(loaded(name)):
                self._names.discard(name)
                self._stamp = None
            else:
                self._adopt(name, sys.modules[name])

    def _adopt(self, name: str, module: ModuleType) -> None:
        known = self._by_address.get(address(module))
        if known is not None and known.reference() is module:
            return  # a second name for it
        entry = _Module(name, module, self._camera, self._deep)
        self._modules[name] = self._by_address[address(module)] = entry
        self._by_last_name.setdefault(name.rpartition(".")[2], []).append(name)
        self._current.update(entry.spaces)
        self._near = None
        namespace = module_dict(module)
        is_test = is_test_module(namespace)
        if is_test:
            folder = namespace["__file__"]
            for _ in name.split("."):
                folder = os.path.dirname(folder)
            self.test_roots.add(folder)
        shared = not is_test or name.endswith("conftest")
        (self._library if shared else self._tests).extend(entry.spaces)

    def _around(self, module: ModuleType | None) -> list[Namespace]:
        """The test's module, then what it uses, then what those use."""
        if module is None or self._deep or not is_module(module):
            return []
        start = self._by_address.get(address(module))
        if start is None or start.reference() is not module:
            # With two test files of one name, only the later is in sys.modules.
            self._adopt(str(module_dict(module).get("__name__")), module)
            start = self._by_address[address(module)]
        if start is not self._near:
            queue = [start]
            for entry in queue:
                for name in self._links(entry):
                    linked = self._modules[name]
                    if len(queue) < _MOST_NEIGHBOURS and linked not in queue:
                        queue.append(linked)
            self._near = start
            # Classes can be many, so they wait until the closest modules have had their turn.
            self._nearby = [entry.spaces[0] for entry in queue[:6]]
            self._nearby += (space for entry in queue for space in entry.spaces)
        return self._nearby

    def _links(self, entry: _Module) -> list[str]:
        module = entry.reference()
        if entry.links is None and module is not None:
            links: dict[str, None] = {}
            words: dict[str, None] = {}
            for value in list(module_dict(module).values()):
                if is_module(value):
                    links[str(module_dict(value).get("__name__"))] = None
                elif (name := home(value) or home(type(value))) != entry.name:
                    links[name] = None
                else:
                    words.update(dict.fromkeys(names_used(value)))
            for word in words:  # imports inside functions, and ``package.module.NAME``
                links.update(dict.fromkeys([word, *self._by_last_name.get(word, ())[:3]]))
            entry.links = [name for name in links if name in self._modules][:_MOST_NEIGHBOURS]
        return entry.links or []


def _classes(name: str, module: ModuleType) -> Iterator[tuple[str, type]]:
    """The classes that a module defines, nested ones included."""
    own_name = module_dict(module).get("__name__")
    seen: set[int] = set()
    queue: list[tuple[str, Any]] = [(name, module_dict(module))]
    for prefix, members in queue:
        for key, value in list(members.items()):
            is_class = issubclass(type(value), type)
            if is_class and home(value) == own_name and address(value) not in seen:
                seen.add(address(value))
                queue.append((f"{prefix}.{key}", class_dict(value)))
                yield f"{prefix}.{key}", value


def names_used(definition: Any) -> Iterator[str]:
    is_class = issubclass(type(definition), type)
    for member in list(class_dict(definition).values()) if is_class else [definition]:
        if type(member) is FunctionType:
            yield from member.__code__.co_names
