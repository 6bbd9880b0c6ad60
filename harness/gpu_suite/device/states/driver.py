"""The driver calls that states share. They work beneath any library."""

from typing import Any

from gpu_suite.device.states.base import StateUnavailable


class DriverError(StateUnavailable):
    """The driver refused something that a state needs."""


def api() -> Any:
    """``cuda.bindings.driver``, imported only by the states that use it."""
    try:
        from cuda.bindings import driver
    except ImportError as problem:
        raise StateUnavailable(f"needs the package cuda-bindings ({problem})") from None
    return driver


def call(name: str, *args: Any) -> Any:
    """The result of a driver function, without its status."""
    try:
        status, *results = getattr(api(), name)(*args)
    except (AttributeError, RuntimeError) as problem:
        raise DriverError(f"needs a driver that has {name} ({problem})") from None
    if status:
        raise DriverError(f"the driver refused {name}: {status.name}")
    return results[0] if len(results) == 1 else results


def current_context() -> Any:
    """This thread's context; the first card's primary one if it has none yet."""
    status, context = api().cuCtxGetCurrent()
    if status or not int(context):
        call("cuInit", 0)
        context = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0))
        call("cuCtxSetCurrent", context)
    return context
