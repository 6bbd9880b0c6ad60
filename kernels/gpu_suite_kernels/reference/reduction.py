"""Reference for the reduction that keeps the lowest axis."""

import numpy as np

from gpu_suite_kernels.geometry import Shape
from gpu_suite_kernels.reference.arrays import Array, wide


def sum_keep_lowest(x: Array) -> Array:
    return wide(wide(x).sum(tuple(range(x.ndim - 1))))


def sum_keep_lowest_backward(dy: Array, x_shape: Shape) -> Array:
    return np.broadcast_to(wide(dy), x_shape).copy()
