"""The first user of a kernel or a cache pays for it. In another order, that is another test."""

import numpy as np

from gpu_suite.history.regressions.window import Flags, Floats

_LARGE = 2  # a first use at least doubles the time of a test
_SLACK = 1.25  # between what one test paid and what another pays now


def first_uses(series: Floats, reordered: Flags, floor: float, margin: float) -> Flags:
    """The tests whose last time differs from the one before only in who pays.

    That takes a rise which other tests' falls make up for, so a true slowdown remains.
    """
    now, last = series[:, -1], series[:, -2]
    rose = reordered & (now > np.maximum(last * _LARGE, last + floor))
    fell = reordered & (last > np.maximum(now * _LARGE, now + floor))
    rises, falls = now - last, np.sort((last - now)[fell])
    moved: Flags = fell.copy()
    if not len(falls):
        return moved
    if rises[rose].sum() <= falls.sum() * margin:  # one test may have paid for what many pay now
        moved |= rose & (rises >= falls[0] / 4)
    else:
        unused = falls.tolist()
        for test in np.flatnonzero(rose).tolist():
            at = int(np.searchsorted(unused, rises[test] / _SLACK))
            if at < len(unused) and unused[at] <= rises[test] * _SLACK:
                moved[test] = bool(unused.pop(at))
    # One that was a first user last time too shows it by having been as slow, and recovered.
    slow = series[:, :-1] * _SLACK >= now[:, None]
    quick = series[:, :-1] * _LARGE < now[:, None]
    recovered = (np.logical_or.accumulate(slow, axis=1) & quick).any(axis=1)
    return moved | (reordered & recovered)
