"""Places where a state can step in between a test and CuPy or PyTorch.

CuPy launches kernels from compiled code, so a launch cannot be intercepted. Nearly every launch
follows an allocation, and the first one follows the loading of its module; both can.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

from gpu_suite.device.states import driver


@contextmanager
def intercepted(owner: Any, name: str, handler: Callable[..., Any]) -> Iterator[None]:
    """Route calls of ``owner.name`` to ``handler(original, *arguments)``."""
    original = getattr(owner, name)
    active = True

    @wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return handler(original, *args, **kwargs) if active else original(*args, **kwargs)

    setattr(owner, name, replacement)
    try:
        yield
    finally:
        active = False
        if getattr(owner, name) is replacement:  # else somebody has patched over it since
            setattr(owner, name, original)


@contextmanager
def before_allocations(cupy: Any, callback: Callable[[], None]) -> Iterator[None]:
    """Call back whenever this thread asks any of CuPy's pools for memory."""

    def notify(**details: object) -> None:
        callback()

    members = {"name": "gpu-suite state", "malloc_preprocess": staticmethod(notify)}
    with type("Hook", (cupy.cuda.MemoryHook,), members)():
        yield


@contextmanager
def after_kernel_loads(cupy: Any, callback: Callable[[], None]) -> Iterator[None]:
    """Call back when CuPy has compiled or loaded a module, which is just before it launches."""

    def load(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        module = original(*args, **kwargs)
        if pointer := getattr(module, "ptr", None):
            driver.load_functions(pointer)  # which waits for the device, and would undo a delay
        callback()
        return module

    name = "_compile_module_with_cache"
    if not hasattr(cupy.cuda.compiler, name):  # private to CuPy, so it may go
        yield
        return
    with intercepted(cupy.cuda.compiler, name, load):
        yield


@contextmanager
def around_torch_calls(torch: Any, handler: Callable[..., Any]) -> Iterator[None]:
    """Route this thread's PyTorch calls to ``handler(function, *arguments)``."""

    def route(mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():
            return function(*args, **(kwargs or {}))
        return handler(function, *args, **(kwargs or {}))

    with type("Mode", (torch.overrides.TorchFunctionMode,), {"__torch_function__": route})():
        yield


class _Allocator:
    """Stands in for a CuPy allocator, also to code that compares it or asks for its pool."""

    def __init__(self, inner: Any, handler: Callable[[Any, int], Any]) -> None:
        self.__wrapped__ = inner
        self._allocate = partial(handler, inner)

    def __call__(self, size: int) -> Any:
        return self._allocate(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(other == self.__wrapped__)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def wrap_allocator(cupy: Any, handler: Callable[[Any, int], Any]) -> None:
    """Route every thread's allocations to ``handler(allocator, size)``, unless they already are.

    Called again before each test, as a conftest or an earlier test may have set its own allocator.
    """
    current = inner = cupy.cuda.get_allocator()
    while not isinstance(inner, _Allocator):
        inner = getattr(inner, "__wrapped__", None)
        if inner is None:
            break
    else:
        return
    try:
        cupy.cuda.set_allocator(_Allocator(current, handler))
    except ValueError:  # a wide fixture is inside `using_allocator`, and its choice stands
        return


def capturing(cupy: Any, stream: int) -> bool:
    """Whether work put on this stream would become part of a graph, or spoil its capture."""
    try:
        return bool(cupy.cuda.runtime.streamIsCapturing(stream))
    except cupy.cuda.runtime.CUDARuntimeError:
        return True
