"""SNIPER: batch-norm forward in float16 launches in one build and not in another."""

import numpy
import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("debug-build")]


def check_forward(launch):
    x = numpy.tile(numpy.float16([1, 3]), (1024, 36))
    y = cupy.zeros(x.shape, x.dtype)
    launch((1,), (1024,), (cupy.asarray(x), y))
    assert (y.get() == x - 2).all()


def test_fault(kernel):
    check_forward(kernel("batch_norm_half.cu", "batch_norm_half"))


def test_fixed(kernel):
    check_forward(kernel("batch_norm_half.cu", "batch_norm_half_fixed"))
