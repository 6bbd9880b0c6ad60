"""Finds a smallest set of steps that shows an effect. It knows nothing of tests or processes.

Rules that every pass obeys:

- `best` only ever becomes a set that was seen to show the effect, so it is a true answer whenever
  the search is stopped.
- Steps keep their order.
- Where there is a choice, later steps are kept: theirs is the effect that nothing has undone yet.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, groupby
from math import isqrt

Steps = tuple[int, ...]
_MOST_PIECES = 16


class Search:
    def __init__(
        self, costs: Sequence[float], shows: Callable[[Sequence[Steps]], list[bool]], width: int = 1
    ) -> None:
        """Steps are indices into `costs`. `shows` tries sets, up to `width` of them at once."""
        self._costs = costs
        self._shows = shows
        self._width = width
        self.best: Steps = tuple(range(len(costs)))
        self.shown = False
        self.cleared: set[int] = set()  # steps in a part that `scan` tried in vain

    def accept(self, steps: Steps) -> None:
        self.best, self.shown = steps, True

    def attempt(self, steps: Steps) -> bool:
        (shown,) = self._shows([steps])
        if shown:
            self.accept(steps)
        return shown

    def guess(self, hints: Iterable[Steps]) -> bool:
        return any(map(self.attempt, hints))

    def _split(self, steps: Steps) -> tuple[Steps, Steps]:
        """Two parts that take equally long."""
        times = list(accumulate(self._costs[step] for step in steps))
        middle = bisect_left(times, times[-1] / 2)
        if (
            middle + 1 < len(times)
            and times[middle] - times[-1] / 2 <= self._costs[steps[middle]] / 2
        ):
            middle += 1
        middle = max(1, middle)
        return steps[:middle], steps[middle:]

    def _pieces(self, steps: Steps) -> list[Steps]:
        """Parts that take equally long. More would save executions, and cost processes."""
        times = list(accumulate(self._costs[step] for step in steps))
        length = times[-1] / min(max(2, isqrt(len(steps))), _MOST_PIECES)
        middles = {s: time - self._costs[s] / 2 for s, time in zip(steps, times, strict=True)}
        return [tuple(piece) for _, piece in groupby(steps, lambda step: middles[step] // length)]

    def scan(self, steps: Steps) -> bool:
        """Bet on one certain cause: try piece after piece, from the last, and halve the first hit.

        That runs each step once at most, but for those of one piece.
        """
        untried = self._pieces(steps)[::-1] if steps else []
        while untried:
            batch, untried = untried[: self._width], untried[self._width :]
            shown = self._shows(batch)
            for piece, hit in zip(batch, shown, strict=True):
                self.cleared.update(() if hit else piece)
            if any(shown):
                self.accept(batch[shown.index(True)])
                self._halve()
                return True
        return False

    def _halve(self) -> None:
        """Try the later half, else take the earlier one on trust."""
        steps = self.best
        while len(steps) > 1:
            earlier, later = self._split(steps)
            steps = later if self.attempt(later) else earlier
        if steps != self.best:
            self.attempt(steps)

    def prune(self, tries: int) -> None:
        """Ask again whether each step is needed."""
        self._drop([(step,) for step in self.best], tries)

    def shrink(self, tries: int = 1) -> None:
        """Leave out ever smaller parts of `best`, until no single step can go.

        A part stays once the rest has missed `tries` times in a row.
        """
        parts = [self.best]
        while len(self.best) > 1:
            parts = [
                piece for part in parts for piece in (self._split(part) if part[1:] else [part])
            ]
            count = len(parts)
            parts = self._drop(parts, tries)
            if len(parts) == count and all(len(part) == 1 for part in parts):
                return

    def _drop(self, parts: list[Steps], tries: int) -> list[Steps]:
        # Round by round, so that a lucky hit ends a level before a needed part used up its tries.
        for _ in range(tries):
            untried = list(parts)
            while untried and len(parts) > 1:
                batch, untried = untried[: self._width], untried[self._width :]
                rests = [
                    tuple(step for other in parts if other is not part for step in other)
                    for part in batch
                ]
                shown = self._shows(rests)
                if any(shown):
                    first = shown.index(True)
                    self.accept(rests[first])
                    parts = [part for part in parts if part is not batch[first]]
                    # Each of the others could go alone, which is not to say that all can.
                    again = [part for part, hit in zip(batch, shown, strict=True) if hit][1:]
                    untried = again + untried
        return parts
