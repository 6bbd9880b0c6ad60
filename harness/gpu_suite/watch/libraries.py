"""What tests leave in other people's modules. Only replays can afford to look."""

import sys
from collections.abc import Iterable
from typing import Any

from gpu_suite.model.records import Change
from gpu_suite.watch.kinds import Form, address, home
from gpu_suite.watch.ownership import Ownership, is_module, loaded, module_dict
from gpu_suite.watch.snapshots import Camera, Node
from gpu_suite.watch.wording import change, compare

_OFTEN_PATCHED = ("builtins", "os", "os.path", "time", "random", "subprocess", "numpy", "cupy")


class Libraries:
    """Libraries rebind their own globals all the time, so only a stand-in counts as a change.

    A stand-in is a mock, or something that the project defined.
    """

    def __init__(self, ownership: Ownership, camera: Camera, project: Iterable[str]) -> None:
        self._ownership = ownership
        self._camera = camera
        self._modules = self._module_table()
        self._stand_ins = self._find_stand_ins(project)
        self._pandas = self._pandas_options()

    def changes(self, project: Iterable[str]) -> list[Change]:
        found = []
        modules, self._modules = self._modules, self._module_table()
        for name in modules | self._modules:
            old, new = modules.get(name), self._modules.get(name)
            if old != new and (old is not None or self._is_fake(name)):
                found.append(change(f"sys.modules:{name}", old and old[0], new and new[0]))
        del found[10:]  # a package goes with all its submodules

        stand_ins, self._stand_ins = self._stand_ins, self._find_stand_ins(project)
        for name in stand_ins | self._stand_ins:
            before, after = stand_ins.get(name), self._stand_ins.get(name)
            if before != after:
                texts = (node.text if node else "the original" for node in (before, after))
                found.append(change(f"global:{name}", *texts))

        options, self._pandas = self._pandas, self._pandas_options()
        for name, node in self._pandas.items():
            if options.get(name, node) != node:
                found.append(compare(f"pandas:{name}", options[name], node))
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

    def _find_stand_ins(self, project: Iterable[str]) -> dict[str, Node]:
        used = dict.fromkeys(_OFTEN_PATCHED)
        for name in project:
            for value in list(loaded(name).values()):
                if is_module(value):
                    used[str(module_dict(value).get("__name__"))] = None
        return {
            f"{library}.{name}": self._camera.take(value)
            for library in used
            if not self._ownership.owns(library)
            and not library.startswith(("_pytest", "gpu_suite"))
            for name, value in list(loaded(library).items())
            if self._is_stand_in(value)
        }

    def _is_stand_in(self, value: Any) -> bool:
        form = self._camera.kinds.of(value).form
        return form is Form.MOCK or (
            form in (Form.FUNCTION, Form.CLASS) and self._ownership.owns(home(value))
        )

    def _pandas_options(self) -> dict[str, Node]:
        options: dict[str, Node] = {}
        queue = [("", loaded("pandas._config.config").get("_global_config", {}))]
        for name, value in queue:
            if type(value) is dict:
                queue += ((f"{name}.{key}", item) for key, item in value.items())
            else:
                options[name[1:]] = self._camera.take(value)
        return options
