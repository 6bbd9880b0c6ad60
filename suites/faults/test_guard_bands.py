"""A kernel writes one element too many, into the slack that the pool rounds up to."""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("guard-bands")]


def ramp(launch):
    out = cupy.empty(100, "f")
    launch((1,), (128,), (out, out.size))
    return out.tolist()


def test_fault(kernel):
    assert ramp(kernel("memory.cu", "ramp")) == list(range(100))


def test_fixed(kernel):
    assert ramp(kernel("memory.cu", "ramp_fixed")) == list(range(100))
