"""Act on a library when the tests import it, without ever importing it ourselves."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Callback = Callable[[ModuleType], None]


def when_imported(name: str, callback: Callback) -> None:
    """Call ``callback(module)`` once: now if it is imported, else right after its import.

    An exception from the callback comes out of the import statement. A mock that a test puts
    into ``sys.modules`` is not the library: the callback goes on waiting for the real one.
    """
    module = imported(name)
    if module is not None:
        callback(module)
        return
    _FINDER.waiting.setdefault(name, []).append(callback)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def imported(name: str) -> ModuleType | None:
    """The module, if it has been imported from a file. Stand-ins have no origin."""
    module = sys.modules.get(name)
    if not issubclass(type(module), ModuleType):
        return None
    # Any ordinary attribute access would make a lazily loaded module load.
    spec = object.__getattribute__(module, "__dict__").get("__spec__")
    if type(module).__name__ == "_LazyModule" or not isinstance(spec, ModuleSpec):
        return None
    return module if spec.origin else None


class _Finder:
    """Lets the other finders find a module, and puts a notice on its loader."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callback]] = {}
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Other import hooks delegate as we do, and would come back here.
        if name not in self.waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in list(sys.meta_path):
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
        finally:
            self._searching.discard(name)
        return None


class _Loader:
    """Stands in for a module's loader until the module runs, which then sees only its own."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in _FINDER.waiting.pop(name, []):
            callback(sys.modules.get(name, module))


_FINDER = _Finder()
