"""Reads the cards' health through NVML. It runs as a child process, which `health.py` starts.

Each line on its standard input asks for all that it has seen. It ends with that input, or with
its parent.
"""

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from gpu_suite.launch.xids import RERUN, RESET, RESTART, Blame, xid
from gpu_suite.model.records import SLOWED

MARK = "gpu-suite health: "

_GLANCE = 0.05  # seconds between looks at the queue of events
_POLL = 1.0  # and between readings of the rest
# NVML's numbers. Its older bindings lack the names of some.
_XID_EVENTS, _WHOLE_CARD, _RECOVERY_FIELD = 0x8, 0xFFFFFFFF, 230
_UNCORRECTED, _SINCE_RESET = 1, 0
_TIMEOUT, _LOST, _RESET_REQUIRED, _UNKNOWN = 10, 15, 16, 999
_IDLE, _DRIVER_THERMAL = 0x1, 0x20
# A power cap or a chosen clock is how the card is meant to run, and is not among these.
_SLOWDOWNS = {0x60: "heat", 0x80: "its power supply", 0x8: "its hardware's protection"}
_XIDS = "Xid events"


class Event(NamedTuple):
    text: str
    kind: str  # "sick", "slowed", "unknown", a "program"'s fault or a "notice"
    at: float = 0.0  # when it last happened, by the monotonic clock; 0 if before the watch
    lasting: bool = False  # the card stays unfit until somebody acts


_KINDS = {
    Blame.CARD: "sick",
    Blame.PROGRAM: "program",
    Blame.NOTHING: "notice",
    Blame.UNKNOWN: "unknown",
}


class _Card:
    def __init__(self, nvml: Any, uuid: str) -> None:
        self._nvml = nvml
        self._events: dict[str, Event] = {}
        self._refused: dict[str, str] = {}  # the question, and NVML's reason
        self._first = True
        self._errors: int | None = None
        self._handle = self._queue = self._instance = None
        self._try("anything of this card", lambda: self._open(uuid))
        if self._handle is not None:
            self._try(_XIDS, self._subscribe)
        self.read()

    def _open(self, uuid: str) -> None:
        self._nvml.nvmlInit()
        handle = self._nvml.nvmlDeviceGetHandleByUUID(uuid)
        if uuid.startswith("MIG-"):
            self._instance = self._nvml.nvmlDeviceGetGpuInstanceId(handle)
            handle = self._nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
        self._handle = handle

    def _subscribe(self) -> None:
        events = self._nvml.nvmlEventSetCreate()
        self._nvml.nvmlDeviceRegisterEvents(self._handle, _XID_EVENTS, events)
        self._queue = events

    def _try(self, question: str, ask: Callable[[], None]) -> None:
        for _ in range(2):
            try:
                ask()
            except Exception as error:
                code = getattr(error, "value", None)
                if code == _LOST:
                    return self._unfit(f"The card no longer answers; {RESTART}.")
                if code == _RESET_REQUIRED:
                    return self._unfit(f"A reset is pending; {RESET}.")
                self._refused[question] = str(error)
                if code != _UNKNOWN:  # that one comes and goes while processes start and end
                    return None
            else:
                self._refused.pop(question, None)
                return None
        return None

    def _unfit(self, text: str) -> None:
        began = 0.0 if self._first else time.monotonic()
        self._events.setdefault(text, Event(text, "sick", began, lasting=True))

    def _happened(self, text: str, kind: str, lasting: bool = False) -> None:
        self._events[text] = Event(text, kind, time.monotonic(), lasting)

    def listen(self) -> None:
        if self._queue is not None:
            self._try(_XIDS, self._take_xids)

    def _take_xids(self) -> None:
        for _ in range(1000):  # a storm must not keep us from answering
            try:
                data = self._nvml.nvmlEventSetWait_v2(self._queue, 0)
            except self._nvml.NVMLError as error:
                if error.value == _TIMEOUT:
                    return
                raise
            if self._instance is None or data.gpuInstanceId in (self._instance, _WHOLE_CARD):
                known = xid(data.eventData)
                text = "; ".join(filter(None, (known.meaning, known.remedy)))
                self._happened(f"Xid {data.eventData}: {text}.", _KINDS[known.blame], known.lasting)

    def read(self) -> None:
        if self._handle is not None:
            self._try("memory errors", self._memory_errors)
            self._try("row remapping", self._remapping)
            self._try("whether a reset is pending", self._recovery)
            self._try("slowdowns", self._slowdown)
        self._first = False

    def _memory_errors(self) -> None:
        errors = self._nvml.nvmlDeviceGetTotalEccErrors(self._handle, _UNCORRECTED, _SINCE_RESET)
        if self._errors is None and errors:
            text = f"The card has had uncorrected memory errors ({errors:,}); {RESET}."
            self._events[text] = Event(text, "sick")
        elif self._errors is not None and errors > self._errors:
            self._happened(f"The card had an uncorrected memory error; {RERUN}.", "sick")
        self._errors = errors

    def _remapping(self) -> None:
        """One that is only pending is a repair."""
        if self._nvml.nvmlDeviceGetRemappedRows(self._handle)[3]:
            self._unfit("The card failed to remap a bad row of its memory; have it replaced.")

    def _recovery(self) -> None:
        (field,) = self._nvml.nvmlDeviceGetFieldValues(self._handle, [_RECOVERY_FIELD])
        if field.nvmlReturn:
            raise self._nvml.NVMLError(field.nvmlReturn)
        if field.value.uiVal:
            self._unfit(f"A reset is pending; {RESTART if field.value.uiVal in (2, 7) else RESET}.")

    def _slowdown(self) -> None:
        if reasons := self._clock_reasons():
            time.sleep(0.02)  # a change of clocks may show as a slowdown for a moment
            reasons &= self._clock_reasons()
        if cause := next((text for bits, text in _SLOWDOWNS.items() if reasons & bits), None):
            self._happened(f"{SLOWED} by {cause}; check its cooling and power.", "slowed")

    def _clock_reasons(self) -> int:
        try:
            reasons: int = self._nvml.nvmlDeviceGetCurrentClocksEventReasons(self._handle)
        except (AttributeError, self._nvml.NVMLError):  # its name before driver 535
            reasons = self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle)
        if reasons & _IDLE:  # some cards give this reason too whenever they rest
            reasons &= ~_DRIVER_THERMAL
        return reasons & sum(_SLOWDOWNS)

    def events(self) -> list[Event]:
        refusals = (f"NVML does not tell {what} ({why})." for what, why in self._refused.items())
        return [*self._events.values(), *(Event(text, "unknown") for text in refusals)]


def _main(parent: int, uuids: list[str]) -> None:
    requests: queue.Queue[bytes] = queue.Queue()

    def hear() -> None:
        for line in open(0, "rb"):  # noqa: SIM115
            requests.put(line)
        os._exit(0)  # even while NVML hangs

    threading.Thread(target=hear, daemon=True).start()
    nvml = import_module("pynvml")
    cards = {uuid: _Card(nvml, uuid) for uuid in uuids}
    last, cost = time.monotonic(), 0.0
    # A child that a conftest forked holds the pipe too, so its end alone is not enough.
    while sys.platform == "win32" or os.getppid() == parent:
        asked = b""
        with suppress(queue.Empty):
            asked = requests.get(timeout=_GLANCE)
        began = time.monotonic()
        # Where NVML is slow, a thousand failures must not wait for a thousand readings.
        if began - last >= (4 * cost if asked else max(_POLL, 50 * cost)):
            for card in cards.values():
                card.listen()
                card.read()
            last = time.monotonic()
            cost = last - began
        for card in cards.values():
            card.listen()
        if asked:
            seen = {uuid: card.events() for uuid, card in cards.items()}
            print(f"\n{MARK}{json.dumps(seen)}", flush=True)


if __name__ == "__main__":
    try:
        _main(int(sys.argv[1]), sys.argv[2:])
    except Exception as problem:
        print(f"\n{MARK}{json.dumps(f'{type(problem).__name__}: {problem}')}", flush=True)
    os._exit(0)
