"""Which modules are the project's own, found without running any of their code."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")
_HARNESS = frozenset({"gpu_suite", "_pytest", "pytest", "pluggy", "__main__", "__mp_main__"})

# Even ``vars(module)`` makes a lazy module load itself.
module_dict: Callable[[Any], dict[str, Any]] = vars(ModuleType)["__dict__"].__get__


def is_module(value: object) -> bool:
    """Unlike ``isinstance``, this does not ask a proxy for its ``__class__``."""
    return issubclass(type(value), ModuleType)


def loaded(name: str) -> dict[str, Any]:
    """The globals of a module that is already imported; empty if it is not, or is a mock."""
    module = sys.modules.get(name)
    return module_dict(module) if is_module(module) else {}


def is_installed(path: str) -> bool:
    return (
        "/site-packages/" in path
        or "/dist-packages/" in path
        or (path.startswith(_STANDARD_LIBRARY))
    )


def is_test_module(namespace: dict[str, Any]) -> bool:
    """A file that pytest imports itself: tests, or a conftest."""
    loader = namespace.get("__loader__")
    if type(loader).__name__ == "AssertionRewritingHook":
        # Whatever python_files says. But this loader also takes all packages that hold a plugin.
        package = str(namespace.get("__name__")).partition(".")[0]
        if package not in getattr(loader, "_must_rewrite", ()):
            return True
    name = str(namespace.get("__file__")).rpartition("/")[2]
    return name.startswith("test_") or name.endswith("_test.py") or name == "conftest.py"


class Ownership:
    """Whatever is not installed is the project's: the rootdir, editable installs, PYTHONPATH."""

    def __init__(self, root: Path) -> None:
        folder = os.path.join(root, "")
        self._installed_root = folder if is_installed(folder) else None  # pytest --pyargs

    def owns_file(self, path: object) -> bool:
        if type(path) is not str or path.startswith("<"):
            return False
        if self._installed_root and path.startswith(self._installed_root):
            return True
        return not is_installed(path)

    def owns(self, name: object) -> bool:
        """Is the imported module of this name the project's?"""
        if type(name) is not str or name.partition(".")[0] in _HARNESS:
            return False
        return self.owns_file(loaded(name).get("__file__"))
