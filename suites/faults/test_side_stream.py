"""An operator launches on the default stream, whichever stream its caller is using."""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("side-stream")]


def doubled(kernel, stream):
    scale = kernel("memory.cu", "scale")
    x = cupy.asarray([1, 2, 3], "f")
    y = cupy.zeros(3, "f")
    scale((1,), (32,), (x, y, cupy.float32(2), x.size), stream=stream)
    return y.tolist()


def test_fault(kernel):
    for _ in range(5):
        assert doubled(kernel, cupy.cuda.Stream.null) == [2, 4, 6]


def test_fixed(kernel):
    for _ in range(5):
        assert doubled(kernel, cupy.cuda.get_current_stream()) == [2, 4, 6]
