"""Hear when the import of one of the project's modules ends.

A test often imports a module and alters it at once, so the module must be seen in between. A
finder in ``sys.meta_path`` or a wrapped loader would be visible to tests. But while a module
runs, importlib keeps ``__spec__._initializing`` true, and sets it to False afterwards: we put a
true object there that tells us when it is dropped. On a Python that does otherwise, the module is
simply first seen after the test.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from itertools import islice
from types import FrameType
from typing import Any

from gpu_suite.watch import audit
from gpu_suite.watch.ownership import Ownership, is_test_module, loaded


def is_importing(namespace: dict[str, Any]) -> bool:
    spec = namespace.get("__spec__")
    return type(spec) is ModuleSpec and bool(vars(spec).get("_initializing"))


def running_modules() -> set[object]:
    """The names of the modules on the stack. With --import-mode=importlib, no spec tells."""
    names = set()
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "<module>":
            names.add(frame.f_globals.get("__name__"))
        frame = frame.f_back
    return names


class _Running:
    def __init__(self, ended: Callable[[], None], earlier: object) -> None:
        self._ended = ended
        self._earlier = earlier  # another watcher's, which must not be dropped before its time

    def __del__(self) -> None:
        with suppress(Exception):
            self._ended()


class Imports:
    """Calls back after the outermost import only: a package may fill its own registries.

    Without an ``ownership``, any module counts. ``begins`` may decline one.
    """

    def __init__(
        self,
        ownership: Ownership | None,
        imported: Callable[[], None],
        begins: Callable[[], bool] = lambda: True,
    ) -> None:
        self._begins = begins
        self._ownership = ownership
        self._imported = imported
        self._busy = False
        audit.listen(self._executing, "exec")

    def _executing(self, event: str, arguments: tuple[Any, ...]) -> None:
        path, ownership = arguments[0].co_filename, self._ownership
        if self._busy or (ownership and not ownership.owns_file(path)):
            return
        for name in list(islice(reversed(sys.modules), 8)):
            namespace = loaded(name)
            if namespace.get("__file__") == path and is_importing(namespace):
                counts = not ownership or (ownership.owns(name) and not is_test_module(namespace))
                if counts and self._begins():
                    self._busy, spec = True, namespace["__spec__"]
                    spec._initializing = _Running(self._ended, spec._initializing)
                return

    def _ended(self) -> None:
        self._busy = False
        self._imported()
