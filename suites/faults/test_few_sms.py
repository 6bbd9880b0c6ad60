"""A barrier across the grid assumes that 64 large blocks are on the card at once."""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("few-sms")]

BLOCKS = 64


@pytest.fixture
def x():
    return cupy.asarray([1] * BLOCKS, "f")


def test_fault(kernel, x):
    total, arrived = cupy.zeros(1, "f"), cupy.zeros(1, "i")
    kernel("timing.cu", "normalise")((BLOCKS,), (1024,), (x, total, arrived))
    assert x.tolist() == [1 / BLOCKS] * BLOCKS


def test_fixed(kernel, x):
    total = cupy.zeros(1, "f")
    kernel("timing.cu", "add_to_total")((BLOCKS,), (1024,), (x, total))
    kernel("timing.cu", "divide_by_total")((BLOCKS,), (1024,), (x, total))
    assert x.tolist() == [1 / BLOCKS] * BLOCKS
