"""The reduction that keeps the lowest axis: the last one, whose elements are neighbours."""

import math

import cupy

from gpu_suite_kernels.geometry import Shape
from gpu_suite_kernels.operators.checks import require, require_axes
from gpu_suite_kernels.operators.launch import BLOCK, WARP, ceil_div, contiguous, launch, variant
from gpu_suite_kernels.precision import accumulator

# Constants, not properties of the card, so that the order of the sum is the same everywhere.
_BLOCKS = 2048
_LEAST_STEPS = 8


def sum_keep_lowest(x: cupy.ndarray) -> cupy.ndarray:
    """Sum over every axis but the last."""
    require_axes("x", x, 1)
    rows, columns = math.prod(x.shape[:-1]), x.shape[-1]
    if not x.size:
        return cupy.zeros(columns, x.dtype)
    width = min(1 << (columns - 1).bit_length(), WARP)
    tiles = ceil_div(columns, width)
    bands = min(ceil_div(rows, _LEAST_STEPS * BLOCK // width), ceil_div(_BLOCKS, tiles))
    sums = cupy.empty((bands, columns), accumulator(x.dtype))
    y = cupy.empty(columns, x.dtype)
    first, second = f"sum_bands_{variant(x.dtype)}", f"sum_finish_{variant(x.dtype)}"
    x = contiguous(x)
    launch("reduction.cu", first, bands * tiles * BLOCK, x, sums, rows, columns, bands, width)
    launch("reduction.cu", second, tiles * BLOCK, sums, y, bands, columns, width)
    return y


def sum_keep_lowest_backward(dy: cupy.ndarray, x_shape: Shape) -> cupy.ndarray:
    """Return the gradient of `x`: `dy` in every row."""
    if not x_shape:
        raise ValueError("x_shape must have 1 or more axes, got ()")
    require("dy", dy, shape=x_shape[-1:])
    return cupy.broadcast_to(dy, x_shape).copy()
