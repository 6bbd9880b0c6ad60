"""A quick test of whether anything in some values may have changed.

A snapshot costs about a microsecond for each part, too much to repeat after every test. A
fingerprint is the addresses of the parts, level by level, gathered by loops that run in C:
``gc.get_referents`` lists what containers and instances hold without calling any of their code.
It keeps positions and numbers only, so it keeps nothing alive.
"""

from collections.abc import Callable, Sequence
from functools import partial
from gc import get_referents
from typing import Any, NamedTuple

from gpu_suite.watch.kinds import Form, Kinds, address, cache_size, checksum
from gpu_suite.watch.snapshots import SHALLOW

_MOST_PARTS = 300
_LEVELS = SHALLOW.depth + 2  # an instance's ``__dict__`` takes a level of its own
_LEVEL_COST = 15  # in parts, as are the other costs
_ARRAY_COST = 40
_array_checksum = partial(checksum, most_bytes=SHALLOW.array_bytes)


class _Level(NamedTuple):
    addresses: list[int]
    gauges: list[tuple[int, Callable[[Any], int], int]]  # position, how to measure, the result
    opened: list[int]  # the positions whose parts make the next level


class Fingerprint:
    def __init__(self, values: Sequence[Any], kinds: Kinds) -> None:
        self._levels: list[_Level] = []
        self.cost = 0
        room = _MOST_PARTS
        while values:
            level = _Level(list(map(address, values)), [], [])
            self._levels.append(level)
            self.cost += _LEVEL_COST + len(values)
            for position, value in enumerate(values):
                kind = kinds.of(value)
                gauge: Callable[[Any], int] | None = None
                size = None
                if kind.form is Form.CONTAINER:
                    size = kind.base.__len__(value)
                    gauge = kind.base.__len__
                elif kind.form is Form.INSTANCE:
                    size = 2
                elif kind.form is Form.CACHE:
                    gauge = cache_size
                elif kind.form is Form.ARRAY and room > 0:
                    gauge = _array_checksum
                    room -= _ARRAY_COST
                    self.cost += _ARRAY_COST
                fits = size is not None and size <= min(room, SHALLOW.width)
                if size is not None and fits and len(self._levels) < _LEVELS:
                    level.opened.append(position)
                    room -= size
                if gauge is not None:
                    level.gauges.append((position, gauge, gauge(value)))
                    self.cost += 3
            values = get_referents(*[values[position] for position in level.opened])

    def matches(self, values: Sequence[Any]) -> bool:
        try:
            for addresses, gauges, opened in self._levels:
                if list(map(address, values)) != addresses:
                    return False
                for position, gauge, result in gauges:
                    if gauge(values[position]) != result:
                        return False
                if not opened:
                    return True
                values = get_referents(*map(values.__getitem__, opened))
        except (TypeError, AttributeError):  # an object of another type at an old address
            return False
        return not values
