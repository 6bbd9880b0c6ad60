"""A kernel's local array costs gigabytes that no allocator shows."""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("low-memory")]


def modes(launch):
    values = cupy.asarray([[1, 5, 5, 2], [7, 7, 7, 0]], "i")
    out = cupy.zeros(2, "i")
    launch((1,), (2,), (values, out, 4, 8))
    return out.tolist()


def test_fixed(kernel):
    assert modes(kernel("local_arrays.cu", "row_mode_fixed")) == [5, 7]


def test_fault(kernel):
    assert modes(kernel("local_arrays.cu", "row_mode")) == [5, 7]
