"""An operator allocates its result on device 0, wherever its input is. Needs two cards."""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("other-device")]


def like(x, device):
    with cupy.cuda.Device(device):
        return cupy.zeros(x.shape, x.dtype)


def test_fault():
    x = cupy.asarray([1, 2, 3], "f")
    assert like(x, device=0).device == x.device


def test_fixed():
    x = cupy.asarray([1, 2, 3], "f")
    assert like(x, device=x.device.id).device == x.device
