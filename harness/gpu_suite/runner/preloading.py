"""Lets templates hold slow imports, without changing what a test imports or in which order.

Nothing is imported that the test's own process would not import at that very moment. There are two
ways. The imports that a file begins with are done just before the file, so files that begin alike
share a template. And where a conftest or a file ends up unfit for forking, a worker stops in the
middle of it, at the last import before that.
"""

import ast
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import pytest

from gpu_suite.runner.forking import implements
from gpu_suite.runner.messages import Preload, Preloaded

_SLOW_SECONDS = 0.05
_CHECK_SECONDS = 0.02
_LOADED_ANYWAY = frozenset({"pytest", "_pytest", *sys.stdlib_module_names})
# They run between the start of collection and the import of a file.
_EARLIER_HOOKS = (
    "pytest_collection pytest_collectstart pytest_make_collect_report pytest_collect_directory "
    "pytest_collect_file pytest_pycollect_makemodule"
).split()


class Opening(NamedTuple):
    """How a file begins. A step is `module`, or `module:name,name` for a `from` import."""

    root: str = ""
    steps: tuple[str, ...] = ()


def opening_of(path: Path) -> Opening:
    try:
        tree = ast.parse(path.read_bytes()) if path.suffix == ".py" else None
    except (OSError, SyntaxError, ValueError):
        tree = None
    if tree is None:
        return Opening()
    root = path.parent
    package: list[str] = []
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        package.insert(0, root.name)
        root = root.parent
    steps: list[str] = []
    own = [(".".join(package), ())] if package else []
    for module, names in (*own, *_leading(tree.body, package)):
        parts = module.split(".")
        shadowed = (root / f"{parts[0]}.py").exists() or (root / parts[0]).exists()
        if parts[0] not in _LOADED_ANYWAY or shadowed:
            steps += (".".join(parts[:end]) for end in range(1, len(parts) + 1))
            steps += [f"{module}:{','.join(names)}"] * bool(names)
    return Opening(str(root), tuple(dict.fromkeys(steps)))


def _leading(body: Sequence[ast.stmt], package: list[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """The imports before the first statement that does anything else."""
    for statement in body:
        match statement:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Import(names):
                yield from ((alias.name, ()) for alias in names)
            case ast.ImportFrom(module, names, level) if level <= len(package):
                base = package[: len(package) - level + 1] if level else []
                yield ".".join([*base, *filter(None, [module])]), [alias.name for alias in names]
            case ast.Try(inner, orelse=[], finalbody=[]) if all(map(_is_import, inner)):
                yield from _leading(inner, package)  # if one fails, nothing is preloaded
            case ast.Assign(
                [ast.Name()],
                ast.Call(ast.Attribute(attr="importorskip"), [ast.Constant(str(name))]),
            ):
                yield name, ()
            case _:
                return


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def preload(config: pytest.Config, asked: Preload) -> Preloaded:
    """In a worker, during collection. If an import raises, the process is of no further use."""
    mode = config.getoption("importmode")
    in_package = os.path.exists(os.path.join(asked.root, asked.steps[0], "__init__.py"))
    if implements(config, _EARLIER_HOOKS) or (mode == "importlib" and in_package):
        return Preloaded(0, False)
    if mode == "prepend" and sys.path[0] != asked.root:  # as pytest is about to
        sys.path.insert(0, asked.root)
    elif mode == "append" and asked.root not in sys.path:
        sys.path.append(asked.root)
    for done, step in enumerate(asked.steps, 1):
        module, _, names = step.partition(":")
        started = perf_counter()
        __import__(module, fromlist=names.split(",") if names else ())
        if asked.until_slow and perf_counter() - started > _SLOW_SECONDS:
            return Preloaded(done, True)
    return Preloaded(len(asked.steps), False)


class Checkpoints:
    """Sits in a worker's `sys.meta_path` while user code is imported, and finds nothing."""

    def __init__(
        self, is_safe: Callable[[], bool], pause_at: str | None, pause: Callable[[], None]
    ) -> None:
        self.last_safe: str | None = None
        self._is_safe = is_safe
        self._pause_at = pause_at
        self._pause = pause
        self._pid = os.getpid()
        self._next = float("inf") if pause_at else perf_counter() + _SLOW_SECONDS

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == self._pause_at:
            self._pause_at = None
            self._pause()
        elif perf_counter() > self._next and self._can_look():
            self._next = float("inf")  # looking imports too
            started = perf_counter()
            if self._is_safe():
                self.last_safe = name
                self._next = perf_counter() + max(_CHECK_SECONDS, 10 * (perf_counter() - started))

    def _can_look(self) -> bool:
        """Asking whether CUDA has started needs its bindings whole."""
        bindings = [module for name, module in list(sys.modules.items()) if name[:5] == "cuda."]
        specs = [getattr(module, "__spec__", None) for module in bindings]
        busy = any(getattr(spec, "_initializing", False) for spec in specs)
        return os.getpid() == self._pid and not busy
