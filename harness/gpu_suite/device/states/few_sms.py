"""A green context confines the tests' kernels to a few multiprocessors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpu_suite.device.states import driver
from gpu_suite.device.states.base import StateUnavailable
from gpu_suite.device.states.libraries import LibraryState
from gpu_suite.device.states.taps import after_kernel_loads, before_allocations

MULTIPROCESSORS = 8


class FewSms(LibraryState):
    name = "few-sms"
    exposes = "assumptions about the card's size"
    needs_library = False

    def __init__(self) -> None:
        super().__init__()
        self._green: Any = None
        self._whole: Any = None

    @contextmanager
    def around(self) -> Iterator[None]:
        if self._green is None:
            self._whole = driver.current_context()
            self._green = _green_context()
        self._confine()
        yield

    @contextmanager
    def in_cupy(self, cupy: Any) -> Iterator[None]:
        with before_allocations(cupy, self._confine), after_kernel_loads(cupy, self._confine):
            yield

    def _confine(self) -> None:
        api = driver.api()
        if int(api.cuCtxGetCurrent()[1]) == int(self._whole):
            api.cuCtxSetCurrent(self._green)


def _green_context() -> Any:
    api = driver.api()
    device = driver.call("cuCtxGetDevice")
    whole = driver.call(
        "cuDeviceGetDevResource", device, api.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    )
    if whole.sm.smCount <= MULTIPROCESSORS:
        raise StateUnavailable(f"the card has only {whole.sm.smCount} multiprocessors")
    groups, _, _ = driver.call("cuDevSmResourceSplitByCount", 1, whole, 0, MULTIPROCESSORS)
    description = driver.call("cuDevResourceGenerateDesc", groups[:1], 1)
    flags = api.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
    green = driver.call("cuGreenCtxCreate", description, device, flags)
    return driver.call("cuCtxFromGreenCtx", green)
