"""Lasting steps in a history, and what must not be taken for one."""

import numpy as np
import pytest

from gpu_suite.history.steps import find_steps
from support.nights import ran, used
from support.sample_runs import A100, commit


def steps(nights, *columns):
    return find_steps(nights.load())[list(columns)].to_numpy().tolist()


def test_each_shape_of_series(nights):
    shapes = {
        "up": ("111111222222", [6]),
        "down": ("222211111111", [4]),
        "there-and-back": ("111133331111", [4, 8]),
        "stairs": ("111222444888", [3, 6, 9]),
        "outlier-beside-the-step": ("111911112222", [8]),
        "gap-at-the-step": ("11111--22222", [7]),
        "one-bad-night": ("111119111111", []),
        "two-bad-nights": ("111119911111", []),
        "too-new": ("111111111122", []),
        "seesaw": ("121212121212", []),
    }
    for night in range(12):
        values = {name: text[night] for name, (text, _) in shapes.items()}
        nights.add(*(used(name, 8 * int(v)) for name, v in values.items() if v != "-"))
    expected = [[name, commit(at)] for name, (_, edges) in shapes.items() for at in edges]
    assert sorted(steps(nights, "nodeid", "bad_commit")) == sorted(expected)
    assert ["gap-at-the-step", commit(4)] in steps(nights, "nodeid", "good_commit")


def test_a_machine_that_got_slower_is_not_a_step_in_every_test(nights):
    noise = np.random.default_rng(1)
    for night in range(12):
        times = noise.normal(1, 0.02, 9) * (1.5 if night >= 4 else 1)
        times[0] *= 2 if night >= 8 else 1
        nights.add(*(ran(f"t{n}", seconds) for n, seconds in enumerate(times)))
    assert steps(nights, "nodeid", "metric", "good_commit", "bad_commit") == [
        ["t0", "call_seconds", commit(7), commit(8)]
    ]


@pytest.mark.parametrize(
    ("row", "run"),
    [
        ({}, {"card": A100}),
        ({"traced": True}, {}),
        ({"warmup": True}, {}),
        ({"outcome": "failed"}, {}),
        ({"phase": "diagnosis"}, {}),
    ],
)
def test_unlike_executions_make_no_step(nights, row, run):
    nights.add(ran("t", 1.0), times=3)
    nights.add(ran("t", 2.0, **row), times=3, **run)
    assert steps(nights, "nodeid") == []
