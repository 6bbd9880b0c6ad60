"""A test leaves its own stream current. A later one reads its result on the default stream."""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu_required


def check_read_back(kernel):
    slow_fill = kernel("timing.cu", "slow_fill")
    y = cupy.zeros(4, "f")
    y.get()
    slow_fill((1,), (4,), (y, cupy.float32(7), 100))
    assert y.get(stream=cupy.cuda.Stream.null).tolist() == [7] * 4


def test_tidy():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert cupy.cuda.get_current_stream() == stream


def test_fixed(kernel):
    check_read_back(kernel)


def test_polluter():
    stream = cupy.cuda.Stream(non_blocking=True).use()
    assert cupy.cuda.get_current_stream() == stream


def test_fault(kernel):
    check_read_back(kernel)
