"""MXNet #14034: a training loop dies with a fatal error, on some runs only.

The real cause was never found. Here the last batch is short, and the kernel also reads the labels
that were not filled in. What the pool left there decides whether the run survives.
"""

import numpy
import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("dirty-memory")]

BATCH, CLASSES, WIDTH = 8, 4, 1024
LABELS = [1, 2, 3] * 7


def train(kernel, rows_to_update):
    update_rows = kernel("memory.cu", "update_rows")
    weights = cupy.zeros((CLASSES, WIDTH), "f")
    cupy.zeros(BATCH, "I")  # an earlier temporary, whose block the pool hands out again
    for _epoch in range(5):
        for first in range(0, len(LABELS), BATCH):
            batch = numpy.array(LABELS[first : first + BATCH], "I")
            labels = cupy.empty(BATCH, "I")
            labels[: len(batch)].set(batch)
            arguments = (weights, labels, cupy.float32(1), WIDTH, rows_to_update(batch))
            update_rows((1,), (BATCH,), arguments)
            del labels, arguments
    return weights.get()[:, 0]


def test_fault(kernel):
    assert (train(kernel, lambda batch: BATCH)[1:] >= 35).all()


def test_fixed(kernel):
    assert train(kernel, len).tolist() == [0, 35, 35, 35]
