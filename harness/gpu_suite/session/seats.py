"""Where trials run: on which machine, and on which of its cards."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from gpu_suite.device.inventory import Card, Inventory
from gpu_suite.runner.model import Trial, TrialResult
from gpu_suite.runner.runner import Listener
from gpu_suite.runner.witness import Sighting

VISIBLE = "CUDA_VISIBLE_DEVICES"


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
    # Held by the trial that runs here. Suites name databases and ports after an xdist worker, so
    # two trials must never go by the same name at once.
    taken: AbstractContextManager[object] = field(default_factory=nullcontext)

    @property
    def card(self) -> Card | None:
        return self.cards[0] if self.cards else None

    def has_neighbour(self, seats: Sequence["Seat"]) -> bool:
        """Whether another xdist worker uses one of its cards, as far as the cards are known."""
        own = {card.uuid for card in self.cards}
        others = [seat for seat in seats if seat.lane != self.lane]
        return any(not own or own & {card.uuid for card in seat.cards} for seat in others)

    def placed(self, trial: Trial) -> Trial:
        """The trial as it runs here."""
        return replace(
            trial,
            environ={**self.environ, **trial.environ},
            cards=len(self.machine.cards),  # a test that needs more than the seat's gets them
            workerinput=self.node and self.node.workerinput,
        )

    def widened(self, count: int) -> "Seat":
        """The same place with at least `count` cards, if the machine has them."""
        if len(self.cards) >= min(count, len(self.machine.cards)):
            return self
        others = [card for card in self.machine.cards if card not in self.cards]
        return self.holding((*self.cards, *others)[:count])

    def holding(self, cards: tuple[Card, ...]) -> "Seat":
        visible = ",".join(card.selector for card in cards)
        return replace(self, cards=cards, environ={**self.environ, VISIBLE: visible})


def deal_cards(seats: Sequence[Seat]) -> list[Seat]:
    """Give each seat that has no card one of its machine's, the least used first."""
    # By UUID: gateways to one machine are separate hosts with the same cards.
    users = Counter(card.uuid for seat in seats for card in seat.cards)
    result = []
    for seat in seats:
        if seat.machine.cards and not seat.cards:
            card = min(seat.machine.cards, key=lambda card: (card.prohibited, users[card.uuid]))
            users[card.uuid] += 1
            seat = seat.holding((card,))
        result.append(seat)
    return result


def deal_sets(seats: Sequence[Seat], size: int) -> list[Seat]:
    """As many of the seats as can each have `size` cards that no other has."""
    dealt: set[str] = set()
    result = []
    for seat in seats:
        cards = [card for card in seat.machine.cards if card.uuid not in dealt][:size]
        if len(cards) == size:
            dealt.update(card.uuid for card in cards)
            result.append(seat.holding(tuple(cards)))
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
                self._changed.wait_for(
                    lambda: not taken[card.uuid] or taken[card.uuid] + need <= room
                )
                taken[card.uuid] += need

    def leave(self, card: Card | None, need: int) -> None:
        if card is not None and need:
            with self._changed:
                self._taken[card.uuid] -= need
                self._changed.notify_all()
