"""Correct CuPy tests that no state may fail. `test_states_healthy.py` runs them under each."""

from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy
import pytest

pytestmark = pytest.mark.filterwarnings("error")

SQUARE = numpy.random.default_rng(0).random((64, 64)) + 64 * numpy.eye(64)
ON_DEVICE = cupy.asarray(SQUARE)


def same(actual, expected):
    numpy.testing.assert_allclose(cupy.asnumpy(actual), expected, rtol=1e-9, atol=1e-9)


def test_cublas():
    same(ON_DEVICE @ ON_DEVICE, SQUARE @ SQUARE)


def test_cufft():
    same(cupy.fft.fft2(cupy.asarray(SQUARE + 0j)), numpy.fft.fft2(SQUARE))


def test_cusolver():
    same(cupy.linalg.svd(ON_DEVICE, compute_uv=False), numpy.linalg.svd(SQUARE, compute_uv=False))


def test_thrust_and_cub():
    same(cupy.sort(ON_DEVICE.ravel()), numpy.sort(SQUARE.ravel()))
    same(ON_DEVICE.sum(), SQUARE.sum())


@pytest.mark.parametrize("non_blocking", [False, True])
def test_graph(non_blocking):
    x = cupy.asarray(SQUARE)
    x + x
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture()
        y = x + x + x
        graph = stream.end_capture()
        graph.launch()
        same(y, 3 * SQUARE)


def test_own_stream_that_waits():
    x = ON_DEVICE + ON_DEVICE
    stream = cupy.cuda.Stream(non_blocking=True)
    stream.wait_event(cupy.cuda.get_current_stream().record())
    with stream:
        y = x + x
    cupy.cuda.get_current_stream().wait_event(stream.record())
    same(y, 4 * SQUARE)


def test_own_stream_after_waiting_for_the_default_one():
    x = ON_DEVICE + ON_DEVICE + ON_DEVICE
    cupy.cuda.Stream.null.synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        same(x + x, 6 * SQUARE)


def test_blocking_stream_needs_no_wait():
    x = ON_DEVICE + ON_DEVICE
    x = x + x + ON_DEVICE
    with cupy.cuda.Stream():
        y = x + x
    same(y, 10 * SQUARE)


def test_threads_share_the_default_stream():
    x = ON_DEVICE + ON_DEVICE
    with ThreadPoolExecutor(1) as pool:
        same(pool.submit(lambda: x + x).result(), 4 * SQUARE)


def test_pool_counts_exactly():
    pool = cupy.get_default_memory_pool()
    before = pool.used_bytes()
    x = cupy.empty(1024, "B")
    assert pool.used_bytes() == before + x.nbytes
    del x
    assert pool.used_bytes() == before
    assert cupy.cuda.get_allocator() == pool.malloc


def test_many_waits_and_temporaries():
    assert [cupy.asarray([step]).item() for step in range(1500)] == list(range(1500))
