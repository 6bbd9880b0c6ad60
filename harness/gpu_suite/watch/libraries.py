"""What tests leave in other people's modules. The quick probe cannot afford to look."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from gpu_suite.model.records import Change
from gpu_suite.watch.kinds import Form, address, class_dict, class_name, home
from gpu_suite.watch.ownership import Ownership, is_module, loaded, module_dict
from gpu_suite.watch.project import names_used
from gpu_suite.watch.snapshots import Camera, Node
from gpu_suite.watch.wording import change, compare

_OFTEN_PATCHED = ("builtins", "os", "os.path", "time", "random", "subprocess", "numpy", "cupy")
_BETTER_KNOWN = {"posixpath": "os.path"}
_OURS = ("_pytest", "gpu_suite")


class Libraries:
    """Libraries rebind their own globals all the time, so only a stand-in counts as a change.

    A stand-in is a mock, or something that the project defined.
    """

    def __init__(self, ownership: Ownership, camera: Camera, project: Sequence[str]) -> None:
        self._finder = StandIns(ownership, camera)
        self._camera = camera
        self._modules = self._module_table()
        self._stand_ins = self._finder.find(project)
        self._pandas = pandas_options(self._camera)

    def changes(self, project: Sequence[str]) -> list[Change]:
        found = []
        modules, self._modules = self._modules, self._module_table()
        for name in modules | self._modules:
            old, new = modules.get(name), self._modules.get(name)
            if old != new and (old is not None or self._is_fake(name)):
                found.append(change(f"sys.modules:{name}", old and old[0], new and new[0]))
        del found[10:]  # a package goes with all its submodules

        stand_ins, self._stand_ins = self._stand_ins, self._finder.find(project)
        for name in stand_ins | self._stand_ins:
            before, after = stand_ins.get(name), self._stand_ins.get(name)
            if before != after:
                texts = (node.text if node else "the original" for node in (before, after))
                found.append(change(name, *texts))

        options, self._pandas = self._pandas, pandas_options(self._camera)
        for name, node in self._pandas.items():
            if options.get(name, node) != node:
                found.append(compare(name, options[name], node))
        return found

    def _module_table(self) -> dict[str, tuple[str, int]]:
        kind_of = self._camera.kinds.of
        return {
            name: (f"<{kind_of(module).name}>", address(module))
            for name, module in list(sys.modules.items())
        }

    def _is_fake(self, name: str) -> bool:
        module = sys.modules.get(name)
        kind = self._camera.kinds.of(module)
        return "." not in name and (module is None or kind.form in (Form.MOCK, Form.INSTANCE))


class StandIns:
    """Mocks, and things that the project defined, in the libraries and classes that it uses."""

    def __init__(self, ownership: Ownership, camera: Camera) -> None:
        self._ownership = ownership
        self._camera = camera
        self._stamp: object = None
        self._read: set[str] = set()  # the project's modules whose names are among the words
        self._words = set(_OFTEN_PATCHED)
        self._places: dict[str, Mapping[str, Any]] = {}
        self._seen: dict[str, tuple[int, dict[str, Node]]] = {}  # with a hash of the addresses

    def find(self, project: Sequence[str]) -> dict[str, Node]:
        if (stamp := (len(sys.modules), len(project))) != self._stamp:
            self._stamp, self._places = stamp, self._places | dict(self._used_by(project))
        found: dict[str, Node] = {}
        for prefix, members in self._places.items():
            mark = hash(tuple(map(address, list(members.values()))))
            if prefix not in self._seen or self._seen[prefix][0] != mark:
                items = [item for item in list(members.items()) if self._is_stand_in(item[1])]
                self._seen[prefix] = mark, {f"{prefix}{k}": self._camera.take(v) for k, v in items}
            found |= self._seen[prefix][1]
        return found

    def _used_by(self, project: Sequence[str]) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """What the project imports, and what its code names inside that: ``torch.nn.Linear``."""
        queue: list[Any] = [each for name in project for each in list(loaded(name).values())]
        for name in project:
            if name not in self._read:
                self._read.add(name)
                own = [each for each in list(loaded(name).values()) if home(each) == name]
                self._words.update(word for each in own for word in names_used(each))
        queue += map(sys.modules.get, sorted(self._words & sys.modules.keys()))
        seen: set[int] = set()
        for value in queue:
            members: Mapping[str, Any]
            if is_module(value):
                members = module_dict(value)
                library, cls = str(members.get("__name__")), ""
            elif issubclass(type(value), type):
                members, library, cls = class_dict(value), home(value), f".{class_name(value)}"
            else:
                continue
            if address(value) in seen or self._ownership.owns(library) or library.startswith(_OURS):
                continue
            seen.add(address(value))
            queue += (members[word] for word in self._words & members.keys())
            yield f"global:{_BETTER_KNOWN.get(library, library)}{cls}.", members

    def _is_stand_in(self, value: Any) -> bool:
        form = self._camera.kinds.of(value).form
        if type(value) is FunctionType:  # a wrapper takes the original's `__module__`
            return self._ownership.owns(value.__globals__.get("__name__"))
        if form is Form.CLASS:  # pytest keeps that of a failure in `sys.last_type`
            return self._ownership.owns(home(value)) and not issubclass(value, BaseException)
        return form is Form.MOCK


def pandas_options(camera: Camera) -> dict[str, Node]:
    options: dict[str, Node] = {}
    queue = [("", loaded("pandas._config.config").get("_global_config", {}))]
    for name, value in queue:
        if type(value) is dict:
            queue += ((f"{name}.{key}", item) for key, item in value.items())
        else:
            options[f"pandas:{name[1:]}"] = camera.take(value)
    return options
