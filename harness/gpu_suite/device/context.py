"""The CUDA driver as an onlooker sees it: nothing here starts CUDA or creates a context."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from gpu_suite.device import problems
from gpu_suite.device.imports import imported, when_imported
from gpu_suite.device.mapped import cuda_libraries
from gpu_suite.launch.catalogue import from_code, is_sticky

DEFAULT_STACK_BYTES = 1024

_NOT_READY = 600
_BINDINGS = "cuda.bindings.driver"
# Without /proc, only these imports say that the driver may be loaded.
_CUDA_USERS = ("cupy", "torch", "numba.cuda", "jax", "tensorflow", "pycuda", "triton", "warp")

_driver: Any = None
_absent = False


class DriverError(Exception):
    """A driver call did not succeed."""

    def __init__(self, code: int) -> None:
        super().__init__(from_code(code)["message"])
        self.code = code


_CONTEXT_IS_DESTROYED = 709


def checked(answer: tuple[Any, ...]) -> Any:
    """The last value of a binding's ``(status, values...)``, or DriverError."""
    if int(answer[0]):
        raise DriverError(int(answer[0]))
    return answer[-1]


def import_quietly(name: str) -> ModuleType:
    """Import a module of ours whose warnings are no business of a suite run with ``-W error``."""
    if name in sys.modules:
        return import_module(name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return import_module(name)


def driver() -> Any:
    """The driver's functions if this process may have loaded it, else None.

    They are a copy taken once, so that a test which patches the bindings does not meet our calls.
    """
    if _driver is None and not _absent and _may_be_loaded():
        _bind()
    return _driver


def _may_be_loaded() -> bool:
    if imported(_BINDINGS):
        return True
    paths = cuda_libraries()
    if paths is None:
        return any(imported(name) for name in _CUDA_USERS)
    return any("/libcuda.so" in path for path in paths)


def _bind() -> None:
    global _driver, _absent
    if _BINDINGS in sys.modules and not imported(_BINDINGS):
        return  # a test's stand-in, which will go away
    try:
        module = import_quietly(_BINDINGS)
        functions = SimpleNamespace(**vars(module))
        functions.cuCtxGetCurrent()
    except Exception as error:
        _absent = True  # looking for a missing driver is slow, and it will not appear
        if any("/libcuda.so" in path for path in cuda_libraries() or ()):
            problems.tell("the GPU probes", f"cuda-bindings cannot reach the driver: {error}")
    else:
        _driver = functions


def preload() -> None:
    """Do now, in a template that holds a GPU library, the imports that each fork would repeat.

    It starts no thread and does not initialise CUDA or NVML.
    """
    if any(imported(name) for name in _CUDA_USERS):
        with suppress(Exception):
            import_quietly(_BINDINGS)
            import_quietly("pynvml")
    driver()


@cache
def preload_with_libraries() -> None:
    """Between two tests, those imports would give queued work the time to end."""
    for name in _CUDA_USERS:
        when_imported(name, lambda module: preload())


def cuda_started() -> bool:
    """Whether this process has initialised CUDA. Asking does not change the answer."""
    cuda = driver()
    not_initialised, shut_down, stub_library = 3, 4, 34
    return cuda is not None and int(cuda.cuCtxGetCurrent()[0]) not in (
        not_initialised,
        shut_down,
        stub_library,
    )


def current_device() -> int | None:
    """The device of this thread's context, or None if it has none."""
    cuda = driver()
    if cuda is None:
        return None
    status, device = cuda.cuCtxGetDevice()
    return None if int(status) or _destroyed() else int(device)


def active_devices() -> list[int]:
    """The devices on which this process has a context, whichever thread made it."""
    if driver() is None or ((current := current_device()) is None and not cuda_started()):
        return []
    return [device for device in _devices() if device == current or _has_primary(device)]


def _devices() -> range:
    status, count = _driver.cuDeviceGetCount()
    return range(0 if int(status) else count)


def _destroyed() -> bool:
    """Whether this thread's context is. It stays current all the same."""
    try:
        return int(_driver.cuCtxGetId(_driver.cuCtxGetCurrent()[1])[0]) == _CONTEXT_IS_DESTROYED
    except (AttributeError, RuntimeError):  # before CUDA 12
        return False


def _has_primary(device: int) -> bool:
    status, _, active = _driver.cuDevicePrimaryCtxGetState(device)
    return not int(status) and bool(active)


@contextmanager
def primary_context(device: int) -> Iterator[None]:
    """Make a device's primary context current for a moment, if it has one."""
    if not _has_primary(device):
        yield
        return
    context = checked(_driver.cuDevicePrimaryCtxRetain(device))
    try:
        checked(_driver.cuCtxPushCurrent(context))
        try:
            yield
        finally:
            _driver.cuCtxPopCurrent()
    finally:
        _driver.cuDevicePrimaryCtxRelease(device)


def _is_current(device: int) -> bool:
    """Of a device's active primary context."""
    context = checked(_driver.cuDevicePrimaryCtxRetain(device))
    _driver.cuDevicePrimaryCtxRelease(device)
    return int(context) == int(_driver.cuCtxGetCurrent()[1])


def _in_each_context(name: str, *arguments: int) -> Iterator[tuple[Any, ...]]:
    """A driver function's answers in this thread's context and in every other primary one."""
    if (current := current_device()) is not None:
        yield getattr(_driver, name)(*arguments)
    for device in _devices() if _driver else ():
        if _has_primary(device) and not (device == current and _is_current(device)):
            with primary_context(device):
                answer = getattr(_driver, name)(*arguments)
            yield answer


def busy() -> bool:
    """Whether a default stream has work queued. This does not wait. Raises DriverError."""
    answers = list(_in_each_context("cuStreamQuery", 0))
    finished = [checked(answer) for answer in answers if int(answer[0]) != _NOT_READY]
    return len(finished) < len(answers)


def synchronize() -> None:
    """Wait for this thread's context and for every primary one. Raises DriverError."""
    for answer in _in_each_context("cuCtxSynchronize"):
        checked(answer)


def healthy() -> bool:
    """Whether no fatal error has come to light yet. This does not wait for the device."""
    cuda = driver()
    return cuda is None or not is_sticky(
        int(cuda.cuCtxGetLimit(cuda.CUlimit.CU_LIMIT_STACK_SIZE)[0])
    )


def limit(device: int, name: str) -> int:
    """A limit of the context on an active device, such as ``STACK_SIZE``. Raises DriverError."""
    which = getattr(_driver.CUlimit, f"CU_LIMIT_{name}")
    status, current = _driver.cuCtxGetDevice()
    if not int(status) and int(current) == device:
        status, value = _driver.cuCtxGetLimit(which)
        if int(status) != _CONTEXT_IS_DESTROYED:
            return int(checked((status, value)))
    with primary_context(device):
        return int(checked(_driver.cuCtxGetLimit(which)))


def local_bytes(device: int) -> int:
    """What a raised stack limit reserves: that much more for each thread that can be resident."""
    extra = limit(device, "STACK_SIZE") - DEFAULT_STACK_BYTES
    if extra <= 0:
        return 0
    each = _attribute(device, "MAX_THREADS_PER_MULTIPROCESSOR")
    return extra * each * _attribute(device, "MULTIPROCESSOR_COUNT")


def architecture(device: int) -> str:
    """Such as "sm_90"."""
    major, minor = (_attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    return f"sm_{major}{minor}"


@cache
def _attribute(device: int, name: str) -> int:
    attribute = getattr(_driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(checked(_driver.cuDeviceGetAttribute(attribute, device)))


def device_uuid(device: int) -> str:
    """The UUID as NVML writes it, less its ``GPU-`` or ``MIG-``."""
    digits = bytes(checked(_driver.cuDeviceGetUuid(device)).bytes).hex()
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
