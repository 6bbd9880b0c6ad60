"""The base of the states that act through CuPy or PyTorch, whenever the suite imports them."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from gpu_suite.device.imports import when_imported
from gpu_suite.device.states.base import Setting, State

_TITLES = {"cupy": "CuPy", "torch": "PyTorch"}


def lacking(setting: Setting, *names: str) -> str | None:
    """The reason not to run, if the suite uses none of these libraries."""
    if setting.libraries.intersection(names):
        return None
    return f"needs a suite that uses {' or '.join(_TITLES[name] for name in names)}"


def unused_by(state: State, allocators: set[str]) -> str | None:
    """Why a state did nothing to a test that allocated only through these libraries."""
    if not isinstance(state, LibraryState) or not state.acts_on_arrays:
        return None
    names = " or ".join(_TITLES[name] for name in state.works_with)
    return None if allocators & {*state.works_with} else f"no GPU array was made with {names}"


class LibraryState(State):
    """Enters ``in_cupy`` and ``in_torch`` around each test, or from the import on if the test
    itself is the first to import the library. It never imports one."""

    needs_gpu = True
    works_with: tuple[str, ...] = ("cupy", "torch")
    needs_library = True
    acts_on_arrays = True  # so it does nothing to a test that makes none with those libraries

    def __init__(self) -> None:
        self.modules: dict[str, Any] = {}
        self._running: tuple[ExitStack, int] | None = None  # the open test, and its thread

    def unavailable(self, setting: Setting) -> str | None:
        reason = super().unavailable(setting)
        return reason or (lacking(setting, *self.works_with) if self.needs_library else None)

    def imported(self, name: str, module: Any) -> None:
        """Called once for each library, for what must also cover module-level code."""

    def around(self) -> AbstractContextManager[object]:
        """Entered around each test, outside the libraries' parts."""
        return nullcontext()

    def in_cupy(self, cupy: Any) -> AbstractContextManager[object]:
        return nullcontext()

    def in_torch(self, torch: Any) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def process(self, setting: Setting) -> Iterator[None]:
        for name in self.works_with:
            when_imported(name, partial(self._arrive, name))
        yield

    @contextmanager
    def test(self, setting: Setting) -> Iterator[None]:
        with self.around(), ExitStack() as stack:
            for name, module in list(self.modules.items()):
                self._enter(stack, name, module)
            self._running = stack, threading.get_ident()
            try:
                yield
            finally:
                self._running = None

    def _arrive(self, name: str, module: Any) -> None:
        if not _drives_cuda(name, module):
            return
        self.modules[name] = module
        self.imported(name, module)
        # Streams, hooks and modes belong to a thread, and must be left where they were entered.
        if self._running and self._running[1] == threading.get_ident():
            self._enter(self._running[0], name, module)

    def _enter(self, stack: ExitStack, name: str, module: Any) -> None:
        stack.enter_context(self.in_cupy(module) if name == "cupy" else self.in_torch(module))


def _drives_cuda(name: str, module: Any) -> bool:
    """False for a test's stand-in under the library's name, and for a CPU build of PyTorch."""
    try:
        if name == "cupy":
            return isinstance(module.cuda.MemoryHook, type)
        return isinstance(module.version.cuda, str)
    except AttributeError:
        return False
