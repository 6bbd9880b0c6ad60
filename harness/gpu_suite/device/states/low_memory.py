"""Ballast fills the card, up to what each test was seen to need."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gpu_suite.device import context, driver
from gpu_suite.device.footprint import Footprint
from gpu_suite.device.inventory import Card, inventory
from gpu_suite.device.states.base import Setting, State, StateUnavailable
from gpu_suite.sizes import format_size

_PIECE = 1 << 30
_GRAIN = 2 << 20
_PEAK = "gpu_process_peak_bytes"
_UNOWNED = 64 << 20  # an idle card's use may be a little above zero; any context takes more
_NEWCOMER = "would starve a process that has come to the card meanwhile"
_INTEGRATED = "would fill the host's RAM, which is this GPU's memory"


def harm(card: Card) -> str | None:
    """Whom ballast could hurt, apart from the processes that NVML lists."""
    if card.integrated:
        return _INTEGRATED
    if card.unlisted_bytes is None:
        return "could starve other processes: NVML does not tell who uses the card"
    if card.unlisted_bytes > _UNOWNED:
        size = format_size(card.unlisted_bytes)
        return f"would starve other processes on the card ({size} is held by unlisted ones)"
    return None


def room(usage: Mapping[str, int], held: int, card: int) -> int:
    """How much to leave free for a test, in a process that already holds `held` bytes.

    What the driver took for kernels' local memory is not granted: that is the hidden cost which
    this state exposes. The margin grows with the card, as does the local memory of a healthy
    kernel, because the driver reserves it for every thread that the card can hold.
    """
    seen = usage[_PEAK] - usage.get("gpu_local_bytes", 0)
    needed = max(seen - held, usage.get("gpu_peak_bytes", 0))
    return needed + seen // 10 + max(256 << 20, card // 64)


class LowMemory(State):
    name = "low-memory"
    exposes = "hidden memory, such as local arrays"
    needs_gpu = True
    exclusive = True

    def __init__(self) -> None:
        self._ballast: list[tuple[Any, int]] = []
        self._footprint = Footprint()
        self._tenants: set[int] | None = None  # this process, and any idle one of ours

    def unavailable(self, setting: Setting) -> str | None:
        if reason := super().unavailable(setting):
            return reason
        if setting.tenants:
            return f"would starve other processes on the card (found {setting.tenants})"
        if _PEAK not in setting.usage:
            return "needs a normal run in which the tests' GPU memory was measured"
        return None

    @contextmanager
    def process(self, setting: Setting) -> Iterator[None]:
        try:
            yield
        finally:
            self._drop(None)

    @contextmanager
    def test(self, setting: Setting) -> Iterator[None]:
        """The ballast stays between tests and is only trimmed, as freeing it all is slow."""
        if _PEAK in setting.usage:
            self._fit(setting.usage)
        else:
            self._drop(None)
        yield

    def _harm(self) -> str | None:
        """Asked in the worker, on the card's own machine, before each test: anyone may come."""
        device = context.current_device() or 0
        which = driver.api().CUdevice_attribute.CU_DEVICE_ATTRIBUTE_INTEGRATED
        if driver.call("cuDeviceGetAttribute", which, device):
            return _INTEGRATED
        reason: str | None = "could starve other processes: the card is not listed"
        for pause in (0, 0.2, 0.5):  # a process that has just ended holds memory a little longer
            time.sleep(pause)
            for card in inventory().cards[device : device + 1]:
                known = {*card.tenants} if self._tenants is None else self._tenants
                if not (reason := _NEWCOMER if {*card.tenants} - known else harm(card)):
                    self._tenants = known
                    return None
        return reason

    def _fit(self, usage: Mapping[str, int]) -> None:
        driver.current_context()
        if reason := self._harm():
            self._drop(None)
            raise StateUnavailable(reason)
        free, card = driver.call("cuMemGetInfo")
        taken = self._footprint.read(context.active_devices()) or card - free
        wanted = room(usage, taken - sum(size for _, size in self._ballast), card)
        free += self._drop(wanted - free)
        while (size := min(_PIECE, (free - wanted) // _GRAIN * _GRAIN)) > 0:
            self._ballast.append((driver.call("cuMemAlloc", size), size))
            free -= size

    def _drop(self, at_least: int | None) -> int:
        dropped = 0
        while self._ballast and (at_least is None or dropped < at_least):
            pointer, size = self._ballast.pop()
            driver.api().cuMemFree(pointer)  # fails after a fatal error, when the worker ends
            dropped += size
        return dropped
