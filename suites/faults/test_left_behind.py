"""A test passes its assertions and leaves an illegal access behind.

Plain pytest passes it, and fails every later test that touches the card.
"""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu_required


def update(kernel, label):
    update_rows = kernel("memory.cu", "update_rows")
    weights = cupy.zeros((4, 1024), "f")
    update_rows((1,), (1,), (weights, cupy.asarray([label], "I"), cupy.float32(1), 1024, 1))
    return weights


def test_fault(kernel):
    assert update(kernel, label=2**31).shape == (4, 1024)


def test_fixed(kernel):
    assert update(kernel, label=3).get()[:, 0].tolist() == [0, 0, 0, 1]
