"""An illegal access surfaces at a later, innocent copy. Blocking launches put it on its line."""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("blocking")]


def update(kernel, label):
    update_rows = kernel("memory.cu", "update_rows")
    weights = cupy.zeros((4, 1024), "f")
    labels = cupy.asarray([label], "I")
    update_rows((1,), (1,), (weights, labels, cupy.float32(1), 1024, 1))  # the launch
    return weights.get().sum()  # the copy


def test_fixed(kernel):
    assert update(kernel, label=3) == 1


def test_fault(kernel):
    assert update(kernel, label=2**31) == 1
