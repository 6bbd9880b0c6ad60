"""MXNet #8564: a fused residual test passes alone and cannot launch in the suite.

The real cause was never found. Here an earlier test leaves a block size in the environment.
"""

import os

import numpy
import pytest

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu_required


def block_size():
    return int(os.environ.get("OPS_BLOCK", 256))


def check_residual(kernel):
    x = numpy.tile(numpy.float32([1, 3]), (2048, 40))
    y = cupy.zeros(x.shape, x.dtype)
    grid = len(x) // block_size()
    kernel("residual.cu", "residual_fused")((grid,), (block_size(),), (cupy.asarray(x), y, len(x)))
    assert (y.get() == numpy.maximum(x - 2, 0) + x).all()


def test_tidy(monkeypatch):
    monkeypatch.setenv("OPS_BLOCK", "1024")
    assert block_size() == 1024


def test_fixed(kernel):
    check_residual(kernel)


def test_polluter():
    os.environ["OPS_BLOCK"] = "1024"
    assert block_size() == 1024


def test_fault(kernel):
    check_residual(kernel)
