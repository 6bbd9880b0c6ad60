"""Watches the cards' health, and tells whether a failure coincided with a fault of its card.

With some drivers NVML starts CUDA, and on a sick card it may hang, so a child process asks.
"""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from gpu_suite.device import vitals
from gpu_suite.device.inventory import Card
from gpu_suite.device.vitals import Event
from gpu_suite.model.records import Error, Health

_PATIENCE = 10  # seconds for an answer
_SLACK = 0.05  # seconds by which the driver's report may come before or after a test's failure
# Errors that a card which broke earlier gives to a correct program, and those that it does not.
_OF_A_BROKEN_CARD = ("hardware", "init", "device-busy", "launch-failure", "launch-timeout")
_OF_A_PROGRAM = ("illegal-address", "misaligned-address", "illegal-instruction", "device-assert")
_UNKNOWN_ERROR = 999


class Watch:
    """From now until it is closed. Any thread may ask."""

    def __init__(self, cards: Sequence[Card], environ: Mapping[str, str] = os.environ) -> None:
        self._seen: dict[str, list[Event]] = {card.uuid: [] for card in cards}
        self._lock = threading.Lock()
        self._answers: queue.Queue[bytes] = queue.Queue()
        self._child: subprocess.Popen[bytes] | None = None
        if cards:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", vitals.__name__, str(os.getpid()), *self._seen],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environ,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is not for it
            )

    def events(self) -> dict[str, list[Event]]:
        """All so far, by the card's UUID."""
        with self._lock:
            if self._child is not None:
                answer = self._ask(self._child)
                if isinstance(answer, str):
                    self.close()
                    for events in self._seen.values():
                        events.append(Event(f"NVML could not be asked ({answer}).", "unknown"))
                else:
                    self._seen = {uuid: [*map(Event._make, rows)] for uuid, rows in answer.items()}
            return self._seen

    def _ask(self, child: "subprocess.Popen[bytes]") -> dict[str, list[list[object]]] | str:
        """The events, or why there are none."""
        assert child.stdin is not None
        with suppress(OSError):  # it has ended, and may have said why
            child.stdin.write(b"\n")
        threading.Thread(target=self._hear, args=(child,), daemon=True).start()
        try:
            line = self._answers.get(timeout=_PATIENCE)
        except queue.Empty:
            return f"no answer in {_PATIENCE} s"
        return json.loads(line) if line else "the process that asks it has died"

    def _hear(self, child: "subprocess.Popen[bytes]") -> None:
        assert child.stdout is not None
        mark, answer = vitals.MARK.encode(), b""
        with suppress(OSError, ValueError), open(child.stdout.fileno(), "rb", closefd=False) as out:
            answer = next((line for line in out if line.startswith(mark)), b"")
        self._answers.put(answer.removeprefix(mark))

    def health(self) -> list[Health]:
        return [
            Health(card=uuid, status=status_of(events), events=[each.text for each in events])
            for uuid, events in self.events().items()
        ]

    def fault(self, uuids: Sequence[str], error: Error, seconds: float, age: float) -> str | None:
        """The hardware events behind a failure that has just happened, in words.

        The test took `seconds`, and its process is `age` seconds old.
        """
        if not uuids or not self._seen:
            return None
        now = time.monotonic()
        if error["sticky"] or error["kind"] == "crash":
            time.sleep(_SLACK)
        events = self.events()
        told = [
            f"On {uuid}: {' '.join(each.text for each in found)}"
            for uuid in uuids
            if (found := _behind(error, events[uuid], now - seconds - _SLACK, now - age))
        ]
        return " ".join(told) or None

    def close(self) -> None:
        if (child := self._child) is not None:
            self._child = None
            child.kill()
            with suppress(subprocess.TimeoutExpired):  # it may be stuck in the driver
                child.wait(1)
            for pipe in filter(None, (child.stdin, child.stdout)):
                pipe.close()


def status_of(events: Sequence[Event]) -> str:
    return _worst({each.kind for each in events})


def _worst(kinds: Collection[str]) -> str:
    return next((kind for kind in ("sick", "slowed", "unknown") if kind in kinds), "healthy")


def joined(uuid: str, accounts: Sequence[Health]) -> Health:
    """One card's health, from all who watched it."""
    if not accounts:
        return Health(card=uuid, status="unknown", events=["Its machine could not be asked."])
    events = dict.fromkeys(event for each in accounts for event in each["events"])
    return Health(card=uuid, status=_worst([each["status"] for each in accounts]), events=[*events])


def _behind(error: Error, events: Sequence[Event], began: float, born: float) -> list[Event]:
    """`began` is the test's start, and `born` that of its process."""
    harms = [each for each in events if each.kind == "sick"]
    own = [each.at for each in events if each.kind == "program" and each.at >= began]
    if fresh := [each for each in harms if each.at >= began]:
        # A bad kernel can bring the card down with it.
        provoked = error["kind"] in _OF_A_PROGRAM and own and min(own) < min(e.at for e in fresh)
        return [] if provoked else fresh
    if not own and (error["kind"] in _OF_A_BROKEN_CARD or error["code"] == _UNKNOWN_ERROR):
        return [each for each in harms if each.lasting or each.at >= born]
    return []
