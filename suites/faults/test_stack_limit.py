"""A kernel with a large local array raises the context's stack limit, and starves a later test."""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu_required


def check_modes(kernel):
    values, out = cupy.asarray([[1, 5, 5, 2]], "i"), cupy.zeros(1, "i")
    kernel("local_arrays.cu", "row_mode")((1,), (1,), (values, out, 4, 8))
    assert out.tolist() == [5]


def check_large_model():
    size = cupy.cuda.runtime.memGetInfo()[1] * 4 // 5
    assert cupy.cuda.Memory(size).size == size


def test_tidy(kernel):
    runtime = cupy.cuda.runtime
    limit = runtime.deviceGetLimit(runtime.cudaLimitStackSize)
    check_modes(kernel)
    runtime.deviceSetLimit(runtime.cudaLimitStackSize, limit)


def test_fixed():
    check_large_model()


def test_polluter(kernel):
    check_modes(kernel)


def test_fault():
    check_large_model()
