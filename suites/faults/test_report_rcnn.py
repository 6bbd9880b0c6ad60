"""MXNet's rcnn example: a larger input aborts the process from an engine thread.

The message names a broadcast add, which is innocent. The ROI pooling before it was refused, nobody
checked, and the runtime kept the error. CuPy checks every launch, so these go through libcudart as
C++ code's do.
"""

import ctypes
import os
import threading

import numpy
import pytest

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu_required

BINS, CELLS = 5, 80


class Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


@pytest.fixture
def cudart():
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = ctypes.CDLL(load_nvidia_dynamic_lib("cudart").abs_path)
    library.cudaGetErrorString.restype = ctypes.c_char_p
    return library


def launch(cudart, function, blocks, threads, source, target, count):
    """`function<<<blocks, threads>>>(source, target, count)`."""
    pointer = ctypes.c_void_p
    values = pointer(source.data.ptr), pointer(target.data.ptr), ctypes.c_int(count)
    arguments = (pointer * 3)(*map(ctypes.addressof, values))
    shape = Dim3(blocks, 1, 1), Dim3(threads, 1, 1)
    cudart.cudaLaunchKernel(pointer(function.kernel.ptr), *shape, arguments, pointer(), pointer())


def check_launch(cudart, name):
    if error := cudart.cudaPeekAtLastError():
        words = cudart.cudaGetErrorString(error).decode()
        os.write(2, f"Check failed: err == cudaSuccess ({error} vs. 0) ".encode())
        os.write(2, f"Name: {name} ErrStr:{words}\n".encode())
        os.abort()


def check_forward(cudart, kernel, pooling, regions):
    roi_pool, broadcast_add = kernel("rcnn.cu", pooling), kernel("rcnn.cu", "broadcast_add")
    bins = regions * BINS
    cells = numpy.tile(numpy.arange(CELLS, dtype="f"), (bins, 1))
    source, out = cupy.asarray(cells), cupy.zeros(cells.shape, "f")
    bias = cupy.asarray([CELLS - 1] * CELLS, "f")

    def engine():
        cudart.cudaSetDevice(out.device.id)
        launch(cudart, roi_pool, 1, 1 << (bins - 1).bit_length(), source, out, bins)
        launch(cudart, broadcast_add, out.size // 256 + 1, 256, out, bias, out.size)
        check_launch(cudart, "broadcast_add")

    thread = threading.Thread(target=engine)
    thread.start()
    thread.join()
    assert (out.get() == cells).all()


def test_small_input(cudart, kernel):
    check_forward(cudart, kernel, "roi_pool", regions=100)


def test_fixed(cudart, kernel):
    check_forward(cudart, kernel, "roi_pool_fixed", regions=123)


def test_fault(cudart, kernel):
    check_forward(cudart, kernel, "roi_pool", regions=123)
