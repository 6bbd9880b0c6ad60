"""Shelters our own imports in the main process from what the suite did to it.

By now conftests may have put stand-ins into `sys.modules`, or a folder with a `secrets.py` of its
own at the front of `sys.path`. No test runs here, so both can be set aside for a while.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

import pytest

# What the harness and the pages import after conftests have run.
_LIBRARIES = frozenset(
    {"cuda", "dateutil", "jinja2", "markupsafe", "numpy", "pandas", "psutil", "pyarrow", "pynvml"}
)


def _is_impostor(name: str, module: object, root: str) -> bool:
    if name in _LIBRARIES:
        return not issubclass(type(module), ModuleType) or vars(module).get("__spec__") is None
    if name not in sys.stdlib_module_names or type(module) is not ModuleType:
        return False
    file = vars(module).get("__file__") or ""
    return file.startswith(root) and not file.startswith((sys.prefix, sys.base_prefix))


@contextmanager
def sheltered(config: pytest.Config, pristine_path: Sequence[str]) -> Iterator[None]:
    root, modules = str(config.rootpath), dict(sys.modules)
    impostors = {name for name, module in modules.items() if _is_impostor(name, module, root)}
    hidden = {name: modules[name] for name in modules if name.partition(".")[0] in impostors}
    own = {"", root, str(config.invocation_params.dir)}
    path, depth = sys.path[:], sys.getrecursionlimit()
    sys.path[:] = dict.fromkeys([*(entry for entry in pristine_path if entry not in own), *path])
    sys.setrecursionlimit(max(depth, 1000))
    for name in hidden:
        del sys.modules[name]
    try:
        yield
    finally:
        sys.modules.update(hidden)
        sys.path[:] = path
        sys.setrecursionlimit(depth)
