"""Know when a stream capture is open, since waiting for the device would invalidate it.

The driver cannot list a context's streams. It does tell, through the legacy stream, of a capture
on any blocking stream; those on non-blocking streams are noted as the libraries begin them.
"""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from gpu_suite.device import context
from gpu_suite.device.imports import when_imported
from gpu_suite.device.observing import before_call
from gpu_suite.launch.catalogue import is_sticky

_LEGACY_STREAM = 1
_CAPTURE_IMPLICIT = 906

# For each stream that began a capture: its library, and whether its handle is still valid.
_begun: dict[int, tuple[str, Callable[[], object]]] = {}


@cache
def watch() -> None:
    """Note the captures of the bindings from now on. Each adapter tells of its library's."""
    when_imported("cuda.bindings.driver", _watch_bindings("cu"))
    when_imported("cuda.bindings.runtime", _watch_bindings("cuda"))


def begun(stream: int, owner: str, alive: Callable[[], object] = lambda: True) -> None:
    _begun[stream] = owner, alive


def open_captures() -> set[str]:
    """Who has a capture open: a library by its name, or "context" for one without an adapter."""
    cuda = context.driver()
    if cuda is None:
        return set()
    for handle, (_, alive) in list(_begun.items()):
        status, capturing = cuda.cuStreamIsCapturing(handle) if alive() else (0, 0)
        if int(status) or not int(capturing):
            _begun.pop(handle, None)
    if _begun:
        return {owner for owner, _ in list(_begun.values())}
    if int(cuda.cuCtxGetDevice()[0]):  # this thread has no context
        return set()
    status, _ = cuda.cuStreamIsCapturing(_LEGACY_STREAM)
    return {"context"} if int(status) == _CAPTURE_IMPLICIT else set()


def wait_for_device() -> int | None:
    """Wait unless a capture is open, and return the code of a fatal error if there is one."""
    try:
        if context.cuda_started() and not open_captures():
            context.synchronize()
    except context.DriverError as error:
        return error.code if is_sticky(error.code) else None
    return None


def _watch_bindings(prefix: str) -> Callable[[ModuleType], None]:
    def note(stream: Any, *_: object, **__: object) -> None:
        begun(int(stream), "context")

    def forget(*args: Any, **kwargs: Any) -> None:
        _begun.pop(int([*args, *kwargs.values()][0]), None)

    def attach(bindings: ModuleType) -> None:
        before_call(bindings, f"{prefix}StreamBeginCapture", note)
        before_call(bindings, f"{prefix}StreamEndCapture", forget)
        before_call(bindings, f"{prefix}StreamDestroy", forget)

    return attach
