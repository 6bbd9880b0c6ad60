"""MXNet #14091: batch-norm backward with global statistics cannot launch its 512 threads."""

import numpy
import pytest

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu_required

CHANNELS, THREADS, TILE = 3, 512, 80


def check_backward(launch):
    dy = cupy.asarray(numpy.ones((CHANNELS, TILE * THREADS)))
    dx, dgamma = cupy.zeros(dy.shape), cupy.zeros(CHANNELS)
    launch((CHANNELS,), (THREADS,), (dy, dy, 0.5, dx, dgamma))
    assert (dx.get() == 0.5).all()
    assert dgamma.tolist() == [TILE * THREADS] * CHANNELS


def test_fault(kernel):
    check_backward(kernel("batch_norm_backward.cu", "batch_norm_backward"))


def test_fixed(kernel):
    check_backward(kernel("batch_norm_backward.cu", "batch_norm_backward_fixed"))
