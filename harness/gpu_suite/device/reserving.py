"""Keeps the main process off the card. It only collects, but an import can reserve most of it."""

import os
from collections.abc import Callable

from gpu_suite.device import context
from gpu_suite.device.footprint import Footprint

# For libraries that would take most of the card for their first array.
MODEST = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
_MOST_BYTES = 3 << 29  # more than a context and the libraries' kernels


def be_modest() -> Callable[[], None]:
    """Returns what takes it back."""
    added = [name for name in MODEST if name not in os.environ]
    os.environ.update({name: MODEST[name] for name in added})

    def undo() -> None:
        for name in added:
            os.environ.pop(name, None)

    return undo


def reserved() -> int:
    """The bytes that this process holds on its cards, if that is more than any context takes."""
    if not (devices := context.active_devices()):
        return 0
    held = Footprint().read(devices)
    if held is None:  # NVML knows it by another pid, so count what anybody holds
        with context.primary_context(devices[0]):
            status, free, total = context.driver().cuMemGetInfo()
        held = 0 if int(status) else total - free
    return held if held > _MOST_BYTES * len(devices) else 0
