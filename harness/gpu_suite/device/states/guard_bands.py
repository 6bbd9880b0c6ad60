"""Each CuPy allocation lies between two bands of known bytes, which are checked after the test.

The banded block is ours, straight from the driver. The test's own allocator is still asked for the
same size and that block is held unused, so that pool limits, ``used_bytes()`` and ``gpu_limit``
see what they see in a normal run.
"""

import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from gpu_suite.device.states.base import Overrun
from gpu_suite.device.states.libraries import LibraryState
from gpu_suite.device.states.taps import capturing, wrap_allocator

BAND = 4096
PAINT = 0xA5
_CARD_SHARE = 8  # banded blocks take at most one part in this many of the card
_SWEEP_BYTES = 256 << 20
_SWEEP_BLOCKS = 1024
_SHOWN = 5
_PLUMBING = ("cupy", "cupyx", "gpu_suite")


class _Owner:
    """Lives as long as the test can reach the memory."""

    def __init__(self, unused: object) -> None:
        self.unused = unused


@dataclass(eq=False)
class _Block:
    start: int  # of the test's bytes, between the bands
    size: int
    device: int
    site: str
    owner: weakref.ref[_Owner]


def damage(size: int, before: bytes, after: bytes) -> str | None:
    """Which bytes of the two bands were written, as offsets from the allocation's start."""
    spans = []
    for band, origin, where in ((after, size, "past the end"), (before, -BAND, "before the start")):
        first = len(band) - len(band.lstrip(bytes([PAINT])))
        if first < len(band):
            last = len(band.rstrip(bytes([PAINT]))) - 1
            spans.append(f"{where}, at offset {origin + first} (up to {origin + last})")
    return " and ".join(spans) or None


class GuardBands(LibraryState):
    name = "guard-bands"
    exposes = "small overruns that raise nothing"
    works_with = ("cupy",)

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.RLock()  # a finaliser may allocate in the middle of a sweep
        self._blocks: set[_Block] = set()
        self._bytes = 0
        self._next_sweep = _SWEEP_BYTES, _SWEEP_BLOCKS
        self._painters: dict[int, tuple[Any, int]] = {}  # by device: our stream, and its budget
        self._found: list[str] = []

    def imported(self, name: str, module: Any) -> None:
        wrap_allocator(module, self._allocate)

    @contextmanager
    def in_cupy(self, cupy: Any) -> Iterator[None]:
        wrap_allocator(cupy, self._allocate)
        yield

    def check(self) -> None:
        if self._blocks:
            cupy = self.modules["cupy"]
            # After a fatal error nothing can be read, and that error is the one to report.
            with self._lock, suppress(cupy.cuda.runtime.CUDARuntimeError):
                if not capturing(cupy, cupy.cuda.get_current_stream().ptr):
                    self._sweep(cupy, live_too=True)
        found, self._found = self._found, []
        if len(found) > _SHOWN:
            found[_SHOWN:] = [f"and {len(found) - _SHOWN} more"]
        if found:
            raise Overrun("\n".join(found))

    def _allocate(self, allocator: Any, size: int) -> Any:
        cupy = self.modules["cupy"]
        runtime = cupy.cuda.runtime
        plain = allocator(size)
        # A graph goes on writing to what was allocated and freed during its capture.
        if not size or capturing(cupy, cupy.cuda.get_current_stream().ptr):
            return plain
        with self._lock, suppress(runtime.CUDARuntimeError):
            if runtime.pointerGetAttributes(plain.ptr).type == runtime.memoryTypeDevice:
                return self._guard(cupy, plain, int(size))
        return plain

    def _guard(self, cupy: Any, plain: Any, size: int) -> Any:
        runtime, device = cupy.cuda.runtime, plain.device_id
        if device not in self._painters:
            budget = runtime.memGetInfo()[1] // _CARD_SHARE
            self._painters[device] = cupy.cuda.Stream(non_blocking=True), budget
        budget = self._painters[device][1]
        most_bytes, most_blocks = self._next_sweep
        if self._bytes + size > min(most_bytes, budget) or len(self._blocks) > most_blocks:
            self._sweep(cupy, live_too=False)
        if self._bytes + size > budget:
            return plain
        owner = _Owner(plain)
        start = runtime.malloc(size + 2 * BAND) + BAND
        block = _Block(start, size, device, _site(), weakref.ref(owner))
        self._paint(runtime, block)
        self._blocks.add(block)
        self._bytes += size
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(start, size, owner, device), 0)

    def _paint(self, runtime: Any, block: _Block) -> None:
        stream = self._painters[block.device][0]
        for band in (block.start - BAND, block.start + block.size):
            runtime.memsetAsync(band, PAINT, BAND, stream.ptr)
        stream.synchronize()

    def _sweep(self, cupy: Any, live_too: bool) -> None:
        """Read the bands, and free the blocks that the test has let go of."""
        runtime = cupy.cuda.runtime
        # Settled before the wait below, so that all work on a dead block is behind that wait.
        dead = {block for block in list(self._blocks) if block.owner() is None}
        chosen = list(self._blocks if live_too else dead)
        for device in {block.device for block in chosen}:
            with cupy.cuda.Device(device) as current:
                current.synchronize()
                for block in chosen:
                    if block.device == device and block in self._blocks:
                        self._inspect(runtime, block)
                        if block in dead:
                            self._blocks.remove(block)
                            self._bytes -= block.size
                            runtime.free(block.start - BAND)
        self._next_sweep = self._bytes + _SWEEP_BYTES, len(self._blocks) + _SWEEP_BLOCKS

    def _inspect(self, runtime: Any, block: _Block) -> None:
        import numpy  # CuPy has loaded it

        bands = numpy.empty((2, BAND), numpy.uint8)
        for copy, band in zip(bands, (block.start - BAND, block.start + block.size), strict=True):
            runtime.memcpy(copy.ctypes.data, band, BAND, runtime.memcpyDeviceToHost)
        if written := damage(block.size, bands[0].tobytes(), bands[1].tobytes()):
            self._found.append(
                f"an allocation of {block.size} bytes was written {written}; "
                f"allocated at {block.site}"
            )
            self._paint(runtime, block)  # so that the next test is not blamed


def _site() -> str:
    """The line outside CuPy that asked for memory."""
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _PLUMBING:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"
