"""Decides when a trial may start, and knows which trials really ran beside others."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gpu_suite.device.inventory import Card

_SHARE = 0.9  # of a card's free memory


@dataclass(eq=False)
class Ticket:
    most: int  # trials that may run at once while this one does, itself included
    card: Card | None = None
    memory: int = 0
    crowded: bool = False


class Admission:
    """First come, first served, so a trial that must run by itself is not starved."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[Ticket] = []
        self._running: list[Ticket] = []

    def _may_start(self, ticket: Ticket) -> bool:
        running = self._running
        if self._waiting[0] is not ticket:
            return False
        if any(len(running) >= each.most for each in (ticket, *running)):
            return False
        if ticket.card is None or not ticket.memory:
            return True
        taken = sum(each.memory for each in running if each.card == ticket.card)
        return not taken or taken + ticket.memory <= ticket.card.free_bytes * _SHARE

    @contextmanager
    def admitted(self, ticket: Ticket) -> Iterator[None]:
        with self._changed:
            self._waiting.append(ticket)
            self._changed.wait_for(lambda: self._may_start(ticket))
            self._running.append(self._waiting.pop(0))
            for each in self._running:
                each.crowded |= len(self._running) > 1
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(ticket)
                self._changed.notify_all()
