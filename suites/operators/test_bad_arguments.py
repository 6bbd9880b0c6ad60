"""A wrong dtype or shape is refused before any launch, in words that name the argument."""

import re

import numpy as np
import pytest
from comparing import cupy
from comparing import operators as ops

from gpu_suite_kernels.saved import Statistics

pytestmark = pytest.mark.gpu_required


def array(*shape, dtype=np.float32):
    return cupy.empty(shape, dtype)


def refused(kind, message):
    return pytest.raises(kind, match=re.escape(message))


def test_elementwise():
    with refused(TypeError, "x must be a cupy.ndarray, got numpy.ndarray"):
        ops.relu(np.ones(3))
    with refused(TypeError, "x must be float16 or float32 or float64, got int32"):
        ops.relu(array(3, dtype=np.int32))
    with refused(ValueError, "function must be one of relu, sigmoid, square, tanh; got 'gelu'"):
        ops.elementwise("gelu", array(3))
    with refused(ValueError, "dy must have shape (3,), got (4,)"):
        ops.relu_backward(array(4), array(3))
    with refused(TypeError, "gradient must be float32, got float64"):
        ops.sgd(array(3), array(3, dtype=np.float64), 0.1)
    with refused(ValueError, "out is a broadcast view"):
        ops.fill(cupy.broadcast_to(array(3), (2, 3)), 0)


def test_batch_norm_and_residual_block():
    x, three = array(2, 3, 4), array(3)
    saved = Statistics(three, three, 1e-5, is_global=False)
    with refused(ValueError, "x must have 2 or more axes, got shape (3,)"):
        ops.batch_norm(three, three, three)
    with refused(ValueError, "beta must have shape (3,), got (4,)"):
        ops.batch_norm(x, three, array(4))
    with refused(TypeError, "gamma must be float32, got float16"):
        ops.batch_norm(array(2, 3, dtype=np.float16), array(3, dtype=np.float16), three)
    with refused(ValueError, "running_variance must have shape (3,), got (2,)"):
        ops.batch_norm(x, three, three, (three, array(2)))
    with refused(TypeError, "running must be a pair"):
        ops.batch_norm(x, three, three, three)
    with refused(ValueError, "use_global_stats needs running"):
        ops.batch_norm(x, three, three, use_global_stats=True)
    with refused(ValueError, "eps must be 0 or more, got -1"):
        ops.batch_norm(x, three, three, eps=-1)
    with refused(ValueError, "momentum must be between 0 and 1, got 9"):
        ops.batch_norm(x, three, three, momentum=9)
    with refused(ValueError, "dy must have shape (2, 3, 4), got (2, 3)"):
        ops.batch_norm_backward(array(2, 3), x, three, saved)
    with refused(TypeError, "saved must be the Statistics"):
        ops.batch_norm_backward(x, x, three, (three, three))
    with refused(ValueError, "shortcut must have shape (2, 3, 4), got (1, 3, 4)"):
        ops.residual_block(x, array(1, 3, 4), three, three)
    with refused(TypeError, "y must be float32, got float64"):
        ops.residual_block_backward(x, x, array(2, 3, 4, dtype=np.float64), three, saved)


def test_broadcast_and_reduction():
    with refused(ValueError, "shapes (2, 3) and (2,) do not broadcast together"):
        ops.broadcast_add(array(2, 3), array(2))
    with refused(TypeError, "b must be float32, got float16"):
        ops.broadcast_add(array(2), array(2, dtype=np.float16))
    with refused(ValueError, "shape (2,) does not broadcast to (2, 3)"):
        ops.broadcast_add_backward(array(2, 3), (2,), (3,))
    with refused(ValueError, "x must have 1 or more axes, got shape ()"):
        ops.sum_keep_lowest(array())
    with refused(ValueError, "dy must have shape (3,), got (1,)"):
        ops.sum_keep_lowest_backward(array(1), (2, 3))


def test_layers():
    x, weight, bias = array(2, 3, 4, 4), array(5, 3, 3, 3), array(5)
    with refused(ValueError, "weight must have shape (units, 48), got (5, 47)"):
        ops.fully_connected(x, array(5, 47), bias)
    with refused(ValueError, "bias must have shape (5,), got (1,)"):
        ops.fully_connected(x, array(5, 48), array(1))
    with refused(ValueError, "dy must have shape (2, 5), got (5, 2)"):
        ops.fully_connected_backward(array(5, 2), x, array(5, 48))
    with refused(
        ValueError, "weight must have shape (filters, 3, height, width), got (5, 2, 3, 3)"
    ):
        ops.convolution(x, array(5, 2, 3, 3), bias)
    with refused(ValueError, "a 5 x 5 filter does not fit the padded image of 4 x 4"):
        ops.convolution(x, array(5, 3, 5, 5), bias)
    with refused(ValueError, "stride must be an integer of at least 1, or two of them; got 0"):
        ops.convolution(x, weight, bias, stride=0)
    with refused(ValueError, "dy must have shape (2, 5, 2, 2), got (2, 5, 4, 4)"):
        ops.convolution_backward(array(2, 5, 4, 4), x, weight)


def test_roi_pool_and_cross_entropy():
    x, rois, dy = array(1, 2, 4, 4), array(3, 5), array(3, 2, 2, 2)
    labels = array(2, dtype=np.int64)
    with refused(ValueError, "rois must have shape (regions, 5), got (3, 4)"):
        ops.roi_pool(x, array(3, 4), 2)
    with refused(ValueError, "output_size must be an integer of at least 1"):
        ops.roi_pool(x, rois, (2, 0))
    with refused(ValueError, "spatial_scale must be a positive number, got 0"):
        ops.roi_pool(x, rois, 2, spatial_scale=0)
    with refused(TypeError, "argmax must be int64, got float32"):
        ops.roi_pool_backward(dy, rois, dy, x.shape)
    with refused(TypeError, "labels must be int32 or int64, got float32"):
        ops.softmax_cross_entropy(array(2, 3), array(2))
    with refused(ValueError, "logits must have at least one class"):
        ops.softmax_cross_entropy(array(2, 0), labels)
    with refused(ValueError, "dlosses must have shape (2,), got ()"):
        ops.softmax_cross_entropy_backward(array(), array(2, 3), labels)
