"""Process-wide GPU settings that a test can leave changed for the next one."""

from collections import ChainMap
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from gpu_suite.device import captures, context, libraries
from gpu_suite.device.imports import imported
from gpu_suite.device.libraries.base import Readers
from gpu_suite.device.mapped import cuda_libraries
from gpu_suite.device.problems import attempt
from gpu_suite.sizes import format_size

_MUCH_BYTES = 256 << 20
DEFAULTS = ChainMap(
    {
        "context:current-device": "0",
        "context:heap-limit": "8388608",
        "context:stack-limit": str(context.DEFAULT_STACK_BYTES),
        "context:stream-capture": "none",
        "cudart:pending-error": "none",
    },
    *(kind.defaults for kind in libraries.KINDS),
)
_default = cache(DEFAULTS.__getitem__)


def gpu_settings(deep: bool) -> dict[str, str]:
    """The settings that are not at their default. ``deep`` adds those that are rarely the cause."""
    settings = {}
    with attempt("reading GPU settings"):
        for key, read in _readers(deep):
            try:
                if (text := str(read())) != _default(key):
                    settings[key] = text
            except Exception:
                pass  # a version or a build may lack it, and a fatal error hides the context's
    return settings


def conditions() -> dict[str, str]:
    """What holds on the card now and has no setting, each in words, by a short name."""
    found = {}
    with attempt("reading GPU settings"):
        if context.cuda_started():
            found["started"] = "CUDA has been started, which a forked process cannot use"
        if context.active_devices():
            found["context"] = ""
            if captures.open_captures():
                found["capture"] = "a stream capture is open"
            if (pending := _pending_error()) != "none":
                found["error"] = f"{pending} is pending"
        for library in libraries.loaded() if "context" in found else ():
            if (usage := library.usage()) and usage.reserved >= _MUCH_BYTES:
                size = format_size(usage.reserved)
                found[f"memory of {library.name}"] = f"{library.title} holds {size} of the card"
    return found


def _readers(deep: bool) -> Readers:
    loaded, devices = libraries.loaded(), context.active_devices()
    # Without a context on this thread, asking a library for its stream would create one.
    device = context.current_device() if devices else None
    if devices:
        yield "context:stack-limit", partial(_limit, devices, "STACK_SIZE")
        yield "context:heap-limit", partial(_limit, devices, "MALLOC_HEAP_SIZE")
        yield "cudart:pending-error", _pending_error
        for owner in captures.open_captures():
            yield f"{owner}:stream-capture", lambda: "open"
    if device is not None:
        yield _device_key(tuple(libraries.watched())), lambda: device
    for library in loaded:
        with suppress(Exception):  # a test has wrecked the library
            yield from library.settings(device, deep)


@cache
def _device_key(present: tuple[str, ...]) -> str:
    keys = (f"{kind.name}:current-device" for kind in libraries.KINDS if kind.name in present)
    return next(filter(DEFAULTS.__contains__, keys), "context:current-device")


def _limit(devices: list[int], name: str) -> int:
    return max([context.limit(device, name) for device in devices])


def _pending_error() -> str:
    """Each copy of the runtime keeps its own last error, until somebody takes it. We only look."""
    peeks = [_peek(path) for path in cuda_libraries() or () if "/libcudart" in path]
    if runtime := imported("cuda.bindings.runtime"):
        peeks.append(lambda: runtime.cudaPeekAtLastError()[0])
    return next((f"CUDA error {code}" for peek in peeks if (code := int(peek()))), "none")


@cache
def _peek(path: str) -> Callable[[], int]:
    """The bindings may hold a runtime of their own, so a library's copy must be asked directly."""
    import ctypes

    return ctypes.CDLL(path).cudaPeekAtLastError
