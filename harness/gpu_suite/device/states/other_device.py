"""The current device is 1, so code that says 0 meets arrays and streams from elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpu_suite.device.states.base import Setting, StateUnavailable
from gpu_suite.device.states.libraries import LibraryState

DEVICE = 1


class OtherDevice(LibraryState):
    name = "other-device"
    exposes = "hard-coded devices"
    acts_on_arrays = False

    def unavailable(self, setting: Setting) -> str | None:
        return _too_few(setting.cards) or super().unavailable(setting)

    def imported(self, name: str, module: Any) -> None:
        """Arrays made at module level must be on the same device as those of the tests."""
        if name == "cupy" and module.cuda.runtime.getDeviceCount() > DEVICE:
            module.cuda.runtime.setDevice(DEVICE)
        elif name == "torch" and module.cuda.device_count() > DEVICE:
            module.cuda.set_device(DEVICE)

    @contextmanager
    def in_cupy(self, cupy: Any) -> Iterator[None]:
        if reason := _too_few(cupy.cuda.runtime.getDeviceCount()):
            raise StateUnavailable(reason)
        cupy.cuda.runtime.setDevice(DEVICE)
        yield

    @contextmanager
    def in_torch(self, torch: Any) -> Iterator[None]:
        if reason := _too_few(torch.cuda.device_count()):
            raise StateUnavailable(reason)
        torch.cuda.set_device(DEVICE)
        yield


def _too_few(cards: int) -> str | None:
    return f"needs 2 GPUs, found {cards}" if cards <= DEVICE else None
