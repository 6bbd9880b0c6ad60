"""States that see an access outside an array, which in a pool would go unnoticed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from gpu_suite.device import captures, libraries
from gpu_suite.device.libraries.base import Launching, Library
from gpu_suite.device.states.base import Complaint, Setting
from gpu_suite.device.states.heap import Heap, Placing
from gpu_suite.device.states.kinds import project_calls
from gpu_suite.device.states.memory import MemoryState, rounded
from gpu_suite.model.clues import Blame, Clue, Target
from gpu_suite.model.failures import Failure
from gpu_suite.model.records import Error

BAND = 4096
ALIGNMENT = 16  # of the widest load
_SHOWN = 5
_PAST, _BEFORE = "past the end", "before the start"


class Overrun(Complaint):
    kind = "overrun"


class Guard(MemoryState):
    def __init__(self) -> None:
        super().__init__()
        self._written: list[tuple[Target, str]] = []  # in this test
        self._launch: tuple[str, tuple[str, ...]] | None = None  # the kernel, and its frames

    @contextmanager
    def process(self, setting: Setting) -> Iterator[None]:
        if self.only:
            libraries.watch_launches(self._after_each)
        with super().process(setting):
            yield

    @contextmanager
    def _after_each(self, launching: Launching) -> Iterator[None]:
        """A replay that is confined to some arrays has time to see which launch does it."""
        __tracebackhide__ = True
        kernel = ""
        with suppress(Exception):
            kernel = launching.describe().kernel.symbol
        innocent = self._is_whole()
        try:
            yield
        finally:
            if innocent and not self._is_whole() and self._launch is None:
                self._launch = kernel, project_calls()

    def _is_whole(self) -> bool:
        self.sweep()
        return not self.found and captures.wait_for_device() is None

    @contextmanager
    def around(self) -> Iterator[None]:
        self._written, self._launch = [], None
        with super().around():
            yield

    def check(self) -> None:
        self.sweep()
        found, self.found[:] = self.found[:], []
        self._written += found
        lines = [
            f"an allocation of {target.size} bytes was written {where}; allocated at {target.place}"
            for target, where in found[:_SHOWN]
        ]
        if len(found) > _SHOWN:
            lines.append(f"and {len(found) - _SHOWN} more")
        if lines:
            raise Overrun("\n".join(lines))

    def side(self) -> str:
        return _PAST if not self._written or _PAST in self._written[0][1] else _BEFORE

    def clue(self) -> Clue:
        targets = [target for target, _ in self._written[:1]] or super().clue().targets
        kernel, calls = self._launch or ("", ())
        error: dict[str, Any] = {"kernel": kernel, "witness": False} if kernel else {}
        if self._written or captures.wait_for_device() is not None:
            error["detail"] = f"an access {self.side()} of an array"
        return Clue(error, targets, calls)

    def untouched(self, users: Sequence[Library], failed: bool) -> str | None:
        return None if self._written else super().untouched(users, failed)

    def is_proof(self, failure: Failure) -> bool:
        return failure.kind in ("overrun", "illegal-address")

    def explain(self, target: Target, clue: Clue, error: Error) -> Blame:
        side = _BEFORE if _BEFORE in clue.error.get("detail", "") else _PAST
        array = f"an array of {target.size:,} bytes"
        where = f"{side} of {array}, allocated at {target.place}"
        fields, launch = clue.error | {"detail": f"an access {where}"}, clue.launch
        if not launch and error["kernel"] and not error.get("witness") and "source" in error:
            launch = (error["source"],)  # from a replay with blocking launches
        if not launch:
            return Blame(target.calls, f"makes {array}, and a kernel goes {side} of it.", fields)
        kernel = fields.get("kernel") or error["kernel"]
        words = f"launches {kernel}, which goes {where}."
        return Blame(launch, words, fields | {"source": launch[-1]})


class GuardBands(Guard):
    """Each array lies between two bands of known bytes."""

    name = "guard-bands"
    exposes = "small overruns that raise nothing"

    def placing(self, size: int, aimed: bool, heap: Heap) -> Placing:
        return Placing(rounded(size + 2 * BAND), BAND, BAND * aimed, BAND * aimed)


class GuardPages(Guard):
    """Each array ends at unmapped memory, and in a second run of the test begins there."""

    name = "guard-pages"
    exposes = "reads and writes outside an array"
    repeats = True

    def __init__(self) -> None:
        super().__init__()
        self._in_front = False

    def placing(self, size: int, aimed: bool, heap: Heap) -> Placing:
        page = heap.source.page
        length, padding = -(-size // page) * page, 0 if self._in_front else -size % ALIGNMENT
        offset = 0 if self._in_front else length - size - padding
        if aimed:
            return Placing(length, offset, after=padding, fenced=True)
        return Placing(length + 2 * page, offset + page, fenced=True)

    @contextmanager
    def around(self) -> Iterator[None]:
        try:
            with super().around():
                yield
        finally:
            self._in_front = False

    def another(self, failed: bool) -> bool:
        if failed or self._in_front or captures.wait_for_device() is not None:
            return False
        self._in_front = any(each.used() for each in self.libraries)
        return self._in_front

    def side(self) -> str:
        return _BEFORE if self._in_front and not self._written else super().side()

    def excuse(self, failure: Failure) -> str | None:
        if failure.kind == "misaligned-address":
            return f"a kernel needs its array aligned to more than {ALIGNMENT} bytes"
        return super().excuse(failure)
