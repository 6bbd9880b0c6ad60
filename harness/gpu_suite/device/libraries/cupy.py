"""CuPy. It launches from compiled code, so only its raw kernels can be intercepted.

Nearly every other launch follows an allocation, and the first follows the loading of its module.
"""

import functools
import math
import os
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar
from weakref import ref

from gpu_suite.device import captures, driver
from gpu_suite.device.imports import imported
from gpu_suite.device.launches import Kernel, Launch
from gpu_suite.device.libraries import cupy_memory
from gpu_suite.device.libraries.base import (
    DEFAULT_STREAMS,
    USUAL_STREAM,
    Ability,
    Allocator,
    Launching,
    Library,
    Listener,
    Readers,
    Usage,
)
from gpu_suite.device.observing import before_call, intercepted
from gpu_suite.model.handles import clearing, pair, setting
from gpu_suite.model.interventions import Handle
from gpu_suite.sizes import format_size

_POOL = "cupy.get_default_memory_pool()"
_ATTRIBUTES = ("num_regs", "local_size_bytes", "shared_size_bytes", "max_threads_per_block")
_COMPILE = "_compile_module_with_cache"  # private to CuPy, so it may go


def _context_limit(name: str, limit: str) -> Handle:
    which = f"cupy.cuda.runtime.cudaLimit{limit}Size"
    get = f"cupy.cuda.runtime.deviceGetLimit({which})"
    return setting(
        f"context:{name}", "cupy", get, f"cupy.cuda.runtime.deviceSetLimit({which}, saved)"
    )


class Cupy(Library):
    name, title, module_name = "cupy", "CuPy", "cupy"
    abilities = frozenset(Ability) - {Ability.TUNING}
    caches = ("CUPY_CACHE_DIR",)
    unfilled = "empty", "empty_like"
    debug: ClassVar = {"CUPY_CUDA_COMPILE_WITH_DEBUG": "1"}
    defaults: ClassVar = {
        "cupy:allocator": "the default pool",
        "cupy:current-device": "0",
        "cupy:current-stream": USUAL_STREAM,
        "cupy:fft-nd-planning": "True",
        "cupy:linalg-errors": "ignore",
        "cupy:memory-hooks": "none",
        "cupy:pool-limit": "none",
        "cupy:stream-capture": "none",
    }
    restorers = (
        pair("cupy:current-device", "cupy.cuda.runtime.getDevice", "cupy.cuda.runtime.setDevice"),
        pair("cupy:allocator", "cupy.cuda.get_allocator", "cupy.cuda.set_allocator"),
        pair("cupy:pool-limit", f"{_POOL}.get_limit", f"{_POOL}.set_limit"),
        setting("cupy:current-stream", "cupy", "cupy.cuda.get_current_stream()", "saved.use()"),
        _context_limit("stack-limit", "Stack"),
        _context_limit("heap-limit", "MallocHeap"),
    )

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._cuda = cuda = module.cuda
        self._pools = cupy_memory.Pools(module)
        self._streams = cuda.Stream.__base__
        self._handle: Any = None
        self._percentages: dict[str, int] = {}
        self.other_streams = False
        before_call(getattr(cuda.compiler, "_NVRTCProgram", None), "compile", self._note_compiling)
        before_call(cuda.compiler, "compile_using_nvcc", self._note_compiling)
        before_call(self._streams, "begin_capture", self._note_capture)
        for owner, name in (self._streams, "__enter__"), (self._streams, "use"):
            before_call(owner, name, self._note_stream)
        before_call(cuda.Stream, "__init__", self._note_stream)

    def _note_stream(self, *_: object, **__: object) -> None:
        self.other_streams = True

    def _note_capture(self, stream: Any, *_: object, **__: object) -> None:
        captures.begun(stream.ptr, self.name, ref(stream))

    def restart(self) -> None:
        self.compiled = self.other_streams = False
        self._pools.restart()

    def used(self) -> bool:
        return self._pools.allocated()

    def usage(self) -> Usage | None:
        return self._pools.usage()

    def settings(self, device: int | None, deep: bool) -> Readers:
        yield "cupy:allocator", self._allocator
        yield "cupy:pool-limit", self._pool_limit
        if device is not None:
            yield "cupy:current-stream", functools.partial(self._stream_in_words, device)
        if deep:
            yield "cupy:memory-hooks", self._memory_hooks
            yield "cupy:fft-nd-planning", self._plans_whole_transforms
            if cupyx := imported("cupyx"):
                yield "cupy:linalg-errors", lambda: cupyx.geterr()["linalg"]

    def _stream_in_words(self, device: int) -> str:
        usual = self._cuda.get_current_stream(device).ptr in DEFAULT_STREAMS
        return USUAL_STREAM if usual else "another stream"

    def _allocator(self) -> str:
        allocator = self._cuda.get_allocator()
        owner = getattr(allocator, "__self__", None)
        if owner is self.module.get_default_memory_pool():
            return self.defaults["cupy:allocator"]
        if isinstance(owner, self._cuda.MemoryPool):
            return "another MemoryPool"
        name = str(getattr(allocator, "__qualname__", type(allocator).__qualname__))
        return "no pool" if name == "_malloc" else name

    def _pool_limit(self) -> str:
        parts = cupy_memory.device_pools(self.module.get_default_memory_pool())
        limits, usual = [part.get_limit() for part in parts], 0
        # A pool takes this limit at its first use, and the test that gets there changed nothing.
        if limits and (given := os.environ.get("CUPY_GPU_MEMORY_LIMIT")):
            share = given.endswith("%")
            usual = self._percentages.setdefault(given, limits[0]) if share else int(given)
        return next((format_size(n) if n else "0" for n in limits if n != usual), "none")

    def _plans_whole_transforms(self) -> object:
        with warnings.catch_warnings(action="ignore"):  # CuPy 14 deprecates it
            return self.module.fft.config.enable_nd_planning

    def _memory_hooks(self) -> str:
        names = self._cuda.memory_hook.get_memory_hooks()
        return ", ".join(name for name in names if name != self._pools.name) or "none"

    def remedies(self) -> Iterator[tuple[Handle, str]]:
        yield clearing("gpu:queued-work", "cupy", "", "cupy.cuda.Device().synchronize()"), "queued"
        if (usage := self.usage()) and usage.reserved:
            read, free = f"{_POOL}.total_bytes()", f"{_POOL}.free_all_blocks()"
            yield clearing("cupy:cached-memory", "cupy", read, free), format_size(usage.reserved)

    def current_stream(self) -> int:
        return int(self._cuda.get_current_stream().ptr)

    @contextmanager
    def detour(self, stream: int) -> Iterator[Callable[[], None]]:
        # A handle that can be pointed back at the default stream, even from inside CuPy's stack.
        handle = self._handle = self._handle or self._cuda.Stream(null=True)
        handle.ptr = stream

        def leave() -> None:
            handle.ptr = 0
            self._cuda.get_current_stream().use()

        with handle:
            try:
                yield leave
            finally:
                handle.ptr = 0

    @contextmanager
    def listen(self, listener: Listener) -> Iterator[None]:
        def allocating(**details: object) -> None:
            listener.working(self.current_stream())

        def load(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            module = original(*args, **kwargs)
            if listener.thorough and (pointer := getattr(module, "ptr", None)):
                driver.load_functions(pointer)  # which waits for the device, and would undo a delay
            listener.loaded(self.current_stream())
            return module

        def create(construct: Any, stream: Any, /, *args: Any, **kwargs: Any) -> None:
            construct(stream, *args, **kwargs)
            listener.created(stream.ptr)

        def select(method: Any, stream: Any) -> Any:
            listener.selecting(stream.ptr)
            return method(stream)

        def wait(method: Any, stream: Any, /, *args: Any, **kwargs: Any) -> Any:
            listener.waiting_for(stream.ptr)
            return method(stream, *args, **kwargs)

        def order(method: Any, stream: Any, /, event: Any) -> None:
            method(stream, event)
            listener.ordered(stream.ptr, event.ptr)

        handlers: dict[str, Callable[..., Any]] = {"__init__": create, "wait_event": order}
        handlers |= {"__enter__": select, "use": select, "synchronize": wait, "record": wait}
        members = {"name": "gpu-suite state", "malloc_preprocess": staticmethod(allocating)}
        with ExitStack() as stack:
            stack.enter_context(type("Hook", (self._cuda.MemoryHook,), members)())
            stack.enter_context(intercepted(self._cuda.compiler, _COMPILE, load))
            for name, handler in handlers.items():
                stack.enter_context(intercepted(self._streams, name, handler))
            yield

    def allocate_with(self, allocator: Allocator) -> None:
        cupy_memory.route(self.module, allocator)

    def idle_memory(self) -> Iterator[tuple[int, int]]:
        """The pool does not list its blocks, so it gives them up."""
        self.module.get_default_memory_pool().free_all_blocks()
        return iter(())

    def select_device(self, number: int) -> int:
        count: int = self._cuda.runtime.getDeviceCount()
        if number < count:
            self._cuda.runtime.setDevice(number)
        return count

    def _intercept_launches(self) -> None:
        """The classes are compiled and cannot be changed, so subclasses take their names."""
        cupy, adapter = self.module, self

        class RawKernel(cupy.RawKernel):  # type: ignore[misc,name-defined]
            def __call__(self, grid: Any, block: Any, args: Any, **options: Any) -> None:
                __tracebackhide__ = True
                stream = getattr(options.get("stream"), "ptr", None) or adapter.current_stream()
                describe = functools.partial(_described, self, grid, block)
                with adapter._launching(Launching(stream, describe)):
                    super().__call__(grid, block, args, **options)

        class RawModule(getattr(cupy, "RawModule", object)):  # type: ignore[misc]
            def get_function(self, name: str) -> RawKernel:
                kernel: RawKernel = RawKernel.__new__(RawKernel)
                kernel.__setstate__(super().get_function(name).__getstate__())
                return kernel

        for subclass in (RawKernel, RawModule):
            subclass.__module__, subclass.__qualname__ = "cupy", subclass.__name__  # for pickle
            if hasattr(cupy, subclass.__name__):
                setattr(cupy, subclass.__name__, subclass)

    def under_sanitizer(self, sources: Path, unpooled: bool) -> None:
        if unpooled:
            self._cuda.set_allocator(None)
        if (compile_module := getattr(self._cuda.compiler, _COMPILE, None)) is None:
            return

        @functools.wraps(compile_module)
        def with_lines(source: str, options: tuple[str, ...] = (), *rest: Any, **named: Any) -> Any:
            if not {"-G", "--device-debug", "-lineinfo", "--generate-line-info"} & set(options):
                options = (*options, "-lineinfo")
            return compile_module(_kept(source, sources), options, *rest, **named)

        setattr(self._cuda.compiler, _COMPILE, with_lines)


def _described(raw: Any, grid: Any, block: Any) -> Launch:
    kernel = Kernel(raw.name)
    with suppress(Exception):  # after a fatal error
        attributes = raw.attributes
        kernel = Kernel(raw.name, *(attributes[name] for name in _ATTRIBUTES))
    return Launch(kernel, math.prod(grid), math.prod(block))


def _kept(source: str, folder: Path) -> str:
    """CuPy compiles from a temporary file. Keep a copy, and have the line numbers point to it."""
    content = source.encode(errors="replace")
    name = f"kernel-{zlib.crc32(content):08x}.cu"
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return f'#line 1 "{name}"\n{source}'
