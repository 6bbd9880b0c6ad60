"""Where trials run: on which machine, and on which of its cards."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from gpu_suite.device.inventory import Card, Inventory
from gpu_suite.trials.model import Trial, TrialResult
from gpu_suite.trials.runner import Listener
from gpu_suite.trials.witness import Sighting


class Host(Protocol):
    """A machine that runs trials: `trials.runner.Runner`, here or behind a gateway."""

    def inventory(self) -> Inventory: ...
    def allow(self, seconds: float | None) -> None: ...
    def expect(self, trial: Trial, count: int) -> None: ...
    def send_ahead(self, trial: Trial) -> None: ...
    def new_folder(self) -> str: ...
    def run(
        self, trial: Trial, listener: Listener, cancel: threading.Event, open_ended: bool = False
    ) -> TrialResult: ...
    def replay(
        self, as_module: bool, args: Sequence[str], seconds: float, cancel: threading.Event
    ) -> list[Sighting]: ...
    def rest(self) -> None: ...
    def close(self) -> None: ...


@dataclass(frozen=True, eq=False)
class Seat:
    host: Host
    machine: Inventory  # all the cards that the user lets this host use
    cards: tuple[Card, ...]  # those that a trial here sees
    environ: Mapping[str, str] = field(default_factory=dict)
    lane: int | None = None  # the number of the xdist worker that it stands for
    node: Any = None  # stands for xdist's controller of that worker

    @property
    def card(self) -> Card | None:
        return self.cards[0] if self.cards else None

    def widened(self, count: int) -> "Seat":
        """The same place with at least `count` cards, if the machine has them."""
        if len(self.cards) >= min(count, len(self.machine.cards)):
            return self
        others = [card for card in self.machine.cards if card not in self.cards]
        return self.holding((*self.cards, *others)[:count])

    def holding(self, cards: tuple[Card, ...]) -> "Seat":
        visible = ",".join(card.selector for card in cards)
        return replace(self, cards=cards, environ={**self.environ, "CUDA_VISIBLE_DEVICES": visible})


def deal_cards(seats: Sequence[Seat]) -> list[Seat]:
    """Give each seat one of its machine's cards, in turn."""
    dealt: Counter[tuple[str, ...]] = Counter()
    result = []
    for seat in seats:
        cards = seat.machine.cards
        # Gateways to one machine are separate hosts with the same cards.
        machine = tuple(card.uuid for card in cards)
        result.append(seat.holding((cards[dealt[machine] % len(cards)],)) if cards else seat)
        dealt[machine] += 1
    return result


class Room:
    """Lets trials onto a card only as far as its free memory goes. One always may."""

    _SHARE = 0.9

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._taken: Counter[str] = Counter()

    def enter(self, card: Card | None, need: int) -> None:
        if card is not None and need:
            with self._changed:
                room = (card.free_bytes or 0) * self._SHARE
                taken = self._taken
                self._changed.wait_for(lambda: not taken[card.uuid] or taken[card.uuid] + need <= room)
                taken[card.uuid] += need

    def leave(self, card: Card | None, need: int) -> None:
        if card is not None and need:
            with self._changed:
                self._taken[card.uuid] -= need
                self._changed.notify_all()
