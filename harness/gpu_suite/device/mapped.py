"""Which of CUDA's shared libraries this process has loaded."""

# Bound now, since tests patch `os.open` and `open`.
from os import O_RDONLY, close, fsdecode, read
from os import open as open_descriptor

_footprint: bytes | None = None
_paths: tuple[str, ...] = ()


def cuda_libraries() -> tuple[str, ...] | None:
    """The paths of libcuda, libcudart and their like, or None where there is no ``/proc``.

    The memory map takes a millisecond to read, so it is read again only when the amount of
    library code in the process has changed.
    """
    global _footprint, _paths
    try:
        status = _read("/proc/self/status")
        # Some sandboxes report only the total size, which changes more often.
        start = max(status.find(b"VmLib:"), status.find(b"VmSize:"))
        footprint = status[start : status.find(b"\n", start)]
        if start < 0 or footprint != _footprint:
            lines = (line for line in _read("/proc/self/maps").split(b"\n") if b"/libcuda" in line)
            _paths = tuple(sorted({fsdecode(line[line.index(b"/") :]) for line in lines}))
            _footprint = footprint
    except OSError:
        return None
    return _paths


def _read(path: str) -> bytes:
    descriptor = open_descriptor(path, O_RDONLY)
    try:
        parts = []
        while part := read(descriptor, 65536):
            parts.append(part)
        return b"".join(parts)
    finally:
        close(descriptor)
