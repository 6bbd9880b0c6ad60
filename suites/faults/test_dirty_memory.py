"""A sum into an output that was never cleared. Fresh memory happens to hold zeros."""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("dirty-memory")]


def total(kernel, allocate):
    out = allocate(1, "f")
    x = cupy.asarray([1, 2, 3, 4], "f")
    kernel("memory.cu", "accumulate")((1,), (32,), (x, out, x.size))
    return out.item()


def test_fault(kernel):
    # An earlier temporary, whose block the pool hands out again.
    cupy.zeros(1, "f")
    assert total(kernel, cupy.empty) == 10


def test_fixed(kernel):
    assert total(kernel, cupy.zeros) == 10
