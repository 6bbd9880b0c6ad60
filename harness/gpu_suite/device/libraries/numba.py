"""Numba's CUDA target. It has no pool, and each launch names its stream."""

import ast
import functools
import inspect
import math
import textwrap
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any, ClassVar

from gpu_suite.device import driver
from gpu_suite.device.launches import Kernel, Launch
from gpu_suite.device.libraries.base import (
    Ability,
    Allocator,
    Launching,
    Library,
    Listener,
    Readers,
    Usage,
)
from gpu_suite.device.observing import before_call
from gpu_suite.device.problems import attempt
from gpu_suite.model.handles import attribute
from gpu_suite.model.interventions import Handle


class Numba(Library):
    name, title, module_name = "numba", "Numba", "numba.cuda"
    abilities = frozenset(Ability) - {Ability.CURRENT_STREAM, Ability.TUNING}
    caches = ("NUMBA_CACHE_DIR",)
    debug: ClassVar = {"NUMBA_CUDA_DEBUGINFO": "1", "NUMBA_OPT": "0"}
    unfilled = "device_array", "device_array_like"
    refusals = ("NumbaInvalidConfigWarning",)  # a kernel's own options rule out a debug build
    defaults: ClassVar = {"numba:current-device": "0"}

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._driver, self._kernel = module.cudadrv.driver, module.dispatcher._Kernel
        self._config = module.cudadrv.driver.config
        self._allocator: Allocator | None = None
        self._level = self._peak = 0
        self.restart()
        memalloc = self._driver.Context.memalloc

        @functools.wraps(memalloc)
        def allocate(context: Any, bytesize: int) -> Any:
            __tracebackhide__ = True
            own = memalloc(context, bytesize)
            with attempt("following Numba's memory"):
                return self._allocated(context, bytesize, own)
            return own

        self._driver.Context.memalloc = allocate
        before_call(self._kernel, "__init__", self._note_compiling)
        list(self.settings(None, False))

    def _allocated(self, context: Any, size: int, own: Any) -> Any:
        self._used = True
        self._add(size)
        weakref.finalize(own.owner, self._add, -size)
        start = own.device_ctypes_pointer.value
        address = size and self._allocator and self._allocator.allocate(size, None, start)
        if not address or address == start:
            return own
        pointer = self._driver.c_void_p(address)
        release = functools.partial(self._release, address, own)
        return self._driver.MemoryPointer(weakref.proxy(context), pointer, size, finalizer=release)

    def _release(self, address: int, unused: object) -> None:
        assert self._allocator is not None
        self._allocator.free(address)

    def _add(self, size: int) -> None:
        self._level += size
        self._peak = max(self._peak, self._level - self._start)

    def restart(self) -> None:
        self.compiled = self._used = False
        self._start, self._peak = self._level, 0

    def used(self) -> bool:
        return self._used

    def usage(self) -> Usage | None:
        contexts = [each.primary_context for each in self._driver.driver.devices.values()]
        managers = [context.memory_manager for context in contexts if context is not None]
        if not managers:
            return None
        tables = (list(getattr(each, "allocations", {}).values()) for each in managers)
        used = max(self._level, sum(memory.size for table in tables for memory in table))
        return Usage(used, used, self._peak, used + self._start + self._peak - self._level)

    def _options(self) -> dict[str, object]:
        return {name: value for name, value in vars(self._config).items() if "CUDA" in name}

    def settings(self, device: int | None, deep: bool) -> Readers:
        return self._changed(self._options())

    def options(self) -> Iterator[Handle]:
        module = self._config.__name__
        for name in self._options():
            handle = attribute(f"numba:{name}", f"{module}.{name}")
            yield handle._replace(imports=(f"import {module}",))

    def listen(self, listener: Listener) -> AbstractContextManager[object]:
        return self._launches_as_work(listener)

    def allocate_with(self, allocator: Allocator) -> None:
        self._allocator = allocator

    def select_device(self, number: int) -> int:
        if number < (count := len(self.module.gpus)):
            self.module.select_device(number)
        return count

    def _intercept_launches(self) -> None:
        original = self._kernel.launch

        @functools.wraps(original)
        def launch(
            kernel: Any, args: Any, grid: Any, block: Any, stream: Any = 0, *more: Any
        ) -> Any:
            __tracebackhide__ = True
            self._used = True
            function = getattr(kernel, "py_func", None)  # one from the cache has lost it
            name = function.__name__ if function else kernel.entry_name
            _load(kernel)  # which waits for the device
            described = Launch(Kernel(name), math.prod(grid), math.prod(block))
            where = functools.partial(_shared_array, function)
            with self._launching(Launching(_handle(stream), lambda: described, where)):
                return original(kernel, args, grid, block, stream, *more)

        self._kernel.launch = launch


def _load(kernel: Any) -> None:
    kernel.bind()
    with suppress(AttributeError, TypeError, driver.DriverError):  # older ones have loaded it now
        handle = int(kernel._codelibrary.get_cufunc().kernel.handle)
        driver.call("cuFuncLoad", driver.call("cuKernelGetFunction", handle))


def _handle(stream: Any) -> int:
    handle = getattr(stream, "handle", None)
    return int(getattr(handle, "value", handle) or 0)


@functools.cache
def _shared_array(function: Any) -> tuple[str, int] | None:
    """The line that makes it, if there is only one."""
    with suppress(OSError, SyntaxError, TypeError):
        lines, first = inspect.getsourcelines(function)
        nodes = ast.walk(ast.parse(textwrap.dedent("".join(lines))))
        calls = (node for node in nodes if isinstance(node, ast.Call))
        found = [call.lineno for call in calls if ast.unparse(call.func).endswith("shared.array")]
        if len(found) == 1:
            return function.__code__.co_filename, first + found[0] - 1
    return None
