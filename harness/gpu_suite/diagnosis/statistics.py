"""The test that stands between a suspect and an accusation."""

from functools import cache
from math import ceil, comb, log, sqrt

SIGNIFICANCE = 1e-4
FEWEST_PAIRS = 8  # 8 of 8 against 0 of 8 is the least that reaches it
MOST_PAIRS = 100
WEAKEST = 0.3  # the lowest rate of a cause that the search is built for
_POWER = 0.95


def fisher(hits: int, runs: int, other_hits: int, other_runs: int) -> float:
    """One-sided: the chance that the first arm gets this many of all hits, were the arms alike."""
    total = hits + other_hits
    ways = sum(
        comb(runs, share) * comb(other_runs, total - share)
        for share in range(hits, min(runs, total) + 1)
    )
    return ways / comb(runs + other_runs, total)


def significant(hits: int, runs: int, other_hits: int, other_runs: int) -> bool:
    return fisher(hits, runs, other_hits, other_runs) <= SIGNIFICANCE


def modest_rate(hits: int, runs: int) -> float:
    """A rate to plan a confirmation for: a lucky estimate would leave it too few pairs."""
    rate = hits / (runs + 1)
    doubted = rate - 1.5 * sqrt(rate * (1 - rate) / runs)
    return round(max(doubted, min(rate, 0.9 * WEAKEST)), 2)


@cache
def pairs_for(rate: float) -> int:
    """How many pairs confirm, 19 times in 20, a cause that works at this rate."""
    for pairs in range(FEWEST_PAIRS, MOST_PAIRS):
        needed = next(hits for hits in range(pairs + 1) if significant(hits, pairs, 0, pairs))
        power = sum(
            comb(pairs, hits) * rate**hits * (1 - rate) ** (pairs - hits)
            for hits in range(needed, pairs + 1)
        )
        if power >= _POWER:
            return pairs
    return MOST_PAIRS


def tries_for(rate: float) -> int:
    """How many misses in a row it takes to doubt a cause that works at this rate."""
    return 1 if rate >= 1 else min(15, ceil(log(0.005) / log(1 - max(rate, 0.01))))
