"""Which large libraries a file imports, so that a template can import them once for all tests.

Only a library that the file would import anyway is chosen, so a test cannot notice.
"""

import os
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from types import FunctionType, ModuleType

from gpu_suite.runner.model import Library

# Importing these starts neither CUDA nor a thread that a fork would miss.
FORK_SAFE = frozenset({"numpy", "scipy", "pandas", "cupy", "cupyx", "torch", "numba", "triton"})


class ImportLog:
    """Sits in the main process's `sys.meta_path`, finds nothing, and notes libraries going by."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._settings: dict[str, dict[str, str]] = {}
        self._reached: dict[str, frozenset[str]] = {}
        self._installed = tuple({sysconfig.get_path(key) for key in ("stdlib", "purelib")})

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in FORK_SAFE:
            self._settings[name] = {
                key: value for key, value in os.environ.items() if self._environ.get(key) != value
            }

    def close(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def used_by(self, modules: Iterable[ModuleType]) -> tuple[Library, ...]:
        """The libraries that these modules hold, directly or through the project's own."""
        names = set().union(*map(self._reach, modules))
        libraries = []
        for name, environ in list(self._settings.items()):
            origin = getattr(sys.modules.get(name), "__file__", None)
            if name in names and isinstance(origin, str):
                libraries.append(Library(name, origin, environ))
        return tuple(libraries)

    def _reach(self, module: ModuleType) -> frozenset[str]:
        if not self._settings:
            return frozenset()
        own = vars(module).get("__name__", "")
        if own not in self._reached:
            self._reached[own] = frozenset()  # ends import cycles
            names: set[str] = set()
            for name in {_home(value) for value in list(vars(module).values())}:
                top = name.partition(".")[0]
                if top in FORK_SAFE:
                    names.add(top)
                elif self._is_project(other := sys.modules.get(name)):
                    assert other is not None
                    names |= self._reach(other)
            self._reached[own] = frozenset(names)
        return self._reached[own]

    def _is_project(self, module: object) -> bool:
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        return isinstance(path, str) and not path.startswith(self._installed)


def _home(value: object) -> str:
    """The name of the module that a global comes from, without running any of its code."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        name = object.__getattribute__(value, "__dict__").get("__name__")
    elif kind is FunctionType or kind is type:
        name = getattr(value, "__module__", None)
    else:
        return ""
    return name if isinstance(name, str) else ""


def preload(libraries: Sequence[Library]) -> None:
    """Import each as the user's code would have. One that fails is left for that code to meet."""
    for name, origin, environ in libraries:
        before = {key: os.environ.get(key) for key in environ}
        os.environ.update(environ)
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            spec = find_spec(name)
            if spec is not None and spec.origin == origin:
                import_module(name)
        for key, value in before.items():
            if value is None:
                os.environ.pop(key, None)
            else:
                os.environ[key] = value
