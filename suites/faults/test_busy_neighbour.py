"""A deadline stands in for a wait: on an idle card, 1,000 tiny steps take about 20 ms."""

import time

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("busy-neighbour")]

STEPS = 1000


def steps_done(kernel, seconds):
    accumulate = kernel("memory.cu", "accumulate")
    one, done = cupy.asarray([1], "f"), cupy.zeros(1, "f")
    deadline = time.monotonic() + seconds
    while done.item() < STEPS and time.monotonic() < deadline:
        accumulate((1,), (1,), (one, done, 1))
    return done.item()


def test_fault(kernel):
    assert steps_done(kernel, seconds=0.5) == STEPS


def test_fixed(kernel):
    assert steps_done(kernel, seconds=float("inf")) == STEPS
