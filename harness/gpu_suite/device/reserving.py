"""Keeps the main process off the card. It only collects, but an import can reserve most of it."""

from collections.abc import Iterator
from typing import Any

from gpu_suite.device import context

# For libraries that would take most of the card for their first array.
MODEST = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
_LARGE_BYTES = 256 << 20
_LARGEST_RANGE = 1 << 42


def free_large_allocations() -> int:
    """Whichever library made them, and behind its back. Returns their bytes.

    Destroying the context would free more, but crashes a library whose threads still use it.
    """
    freed = 0
    for device in context.active_devices():
        with context.primary_context(device):
            cuda = context.driver()
            for base, size in list(_large_allocations(cuda)):
                cuda.cuCtxSynchronize()
                if int(cuda.cuMemFree(base)[0]):  # it was mapped piece by piece
                    handle = context.checked(cuda.cuMemRetainAllocationHandle(base))
                    context.checked(cuda.cuMemUnmap(base, size))
                    cuda.cuMemRelease(handle)
                    cuda.cuMemRelease(handle)  # for the library, if it still holds it
                freed += size
            status, pool = cuda.cuDeviceGetMemPool(device)
            if freed and not int(status):
                cuda.cuMemPoolTrimTo(pool, 0)
    return freed


def _large_allocations(cuda: Any) -> Iterator[tuple[int, int]]:
    """The driver has no list. But they lie in addresses that it keeps the host out of."""
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        ranges = [line.split()[0].split("-") for line in maps if line.split()[1][:3] == "---"]
    for start, end in ((int(first, 16), int(last, 16)) for first, last in ranges):
        address = start + _LARGE_BYTES - 1
        while address < min(end, start + _LARGEST_RANGE):
            status, base, size = cuda.cuMemGetAddressRange(address)
            if not int(status) and size >= _LARGE_BYTES:
                yield int(base), size
                address = int(base) + size - 1
            address += _LARGE_BYTES
