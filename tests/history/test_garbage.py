"""Figures from a sequence that collected no garbage. Sizes are in MiB."""

import pytest

from gpu_suite.history.steps import find_steps
from support.nights import used
from support.sample_runs import MIB


def night(retained, isolated=None, calls=(), others=0):
    rows = [used("other", 999, others), used("t", 999, retained, gpu_garbage=True)]
    rows += [] if isolated is None else [used("t", 999, isolated, phase="isolated")]
    return rows + [
        used("t", 999, size, phase="remeasure", worker=worker, warmup=not call)
        for worker in range(1, 6)
        for call, size in enumerate(calls)
    ]


@pytest.mark.parametrize(
    ("before", "now", "suspected", "worse"),
    [
        (night(0), night(256), True, (0, 256, False)),
        (night(0), night(256, calls=(0, 0)), True, None),
        (night(0), night(256, calls=(8, 8)), True, (0, 8, True)),
        (night(0), night(64, calls=(64, 0)), True, (0, 64, True)),  # a cache
        (night(0), night(256, isolated=0), False, None),
        (night(0), night(256, isolated=256), False, (0, 256, True)),
        (night(0, 0), night(256, isolated=0), False, None),
        (night(256, 0), night(256, isolated=64), False, (0, 64, True)),
        (night(-64), night(0), False, None),
        (night(256), night(256), False, None),
        (night(256), night(264, calls=(8, 8)), True, (0, 8, True)),
        (night(256), night(320, calls=(64, 0)), True, (0, 64, True)),
        (night(256), night(300, calls=(256, 256)), True, None),  # an old leak, and new garbage
        (night(256, calls=(0, 0)), night(256), True, None),
        (night(256, calls=(0, 0)), night(256, calls=(256, 0)), True, (0, 256, True)),
        (night(64, 0), night(320, calls=(64, 0)), True, None),  # the first user of a wide fixture
        (night(0, others=32), night(256, calls=(32, 0), others=32), True, (0, 256, False)),
        (night(0, others=99), night(16, calls=(16, 0), others=99), True, (0, 16, True)),
    ],
)
def test_a_rise_counts_only_if_it_shows_alone(nights, before, now, suspected, worse):
    nights.add(*before, times=3)
    nights.add(*now)
    assert nights.baseline().suspected(nights.frames) == ["t"] * suspected
    expected = [(worse[0] * MIB, worse[1] * MIB, worse[2])] if worse else []
    assert nights.worse("before", "after", "confirmed") == expected


@pytest.mark.parametrize(("alone", "worse"), [(100, []), (200, [("t", "gpu_peak_bytes", True)])])
def test_a_peak_is_measured_again_too(nights, alone, worse):
    nights.add(used("t", 100, gpu_garbage=True))
    nights.add(used("t", 200, gpu_garbage=True), used("t", alone, phase="remeasure"))
    assert nights.worse() == worse


@pytest.mark.parametrize(("isolated", "steps"), [(None, []), (0, []), (64, [64 * MIB])])
def test_garbage_is_no_step(nights, isolated, steps):
    nights.add(*night(0), times=4)
    nights.add(*night(256, isolated), times=4)
    assert find_steps(nights.load())["after"].tolist() == steps
