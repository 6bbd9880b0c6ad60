"""A result is read without waiting for the stream that makes it, which is usually done by then."""

import time

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("slow-streams")]


def prefetched(kernel, wait):
    scale = kernel("memory.cu", "scale")
    x = cupy.asarray([1, 2, 3], "f")
    y, other = cupy.zeros(3, "f"), cupy.zeros(3, "f")
    cupy.cuda.get_current_stream().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as loader:
        scale((1,), (32,), (x, y, cupy.float32(2), x.size))
    scale((1,), (32,), (x, other, cupy.float32(3), x.size))  # other work, on the card
    assert other.tolist() == [3, 6, 9]
    time.sleep(0.003)  # and on the host
    if wait:
        cupy.cuda.get_current_stream().wait_event(loader.record())
    return y.tolist()


def test_fault(kernel):
    assert prefetched(kernel, wait=False) == [2, 4, 6]


def test_fixed(kernel):
    assert prefetched(kernel, wait=True) == [2, 4, 6]
