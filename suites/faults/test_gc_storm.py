"""An address outlives its array, which only a reference cycle keeps from being freed."""

import gc

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("gc-storm")]


class Layer:
    def __init__(self):
        self.weights = cupy.asarray([1, 2, 3], "f")
        self.on_update = self.address  # a cycle, so only the collector frees a layer

    def address(self):
        return self.weights.data.ptr


def doubled(scale, address):
    out = cupy.zeros(3, "f")
    scale((1,), (32,), (address, out, cupy.float32(2), out.size))
    return out.tolist()


def test_fault(kernel):
    scale = kernel("memory.cu", "scale")
    gc.collect(0)  # so that no ordinary collection is about to happen
    address = Layer().address()
    assert doubled(scale, address) == [2, 4, 6]


def test_fixed(kernel):
    layer = Layer()
    assert doubled(kernel("memory.cu", "scale"), layer.address()) == [2, 4, 6]
