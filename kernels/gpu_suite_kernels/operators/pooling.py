"""Max pooling over regions of interest."""

import math

import cupy
import numpy as np

from gpu_suite_kernels.geometry import Pair, Shape, pair
from gpu_suite_kernels.operators.checks import require
from gpu_suite_kernels.operators.launch import contiguous, launch, struct, variant
from gpu_suite_kernels.precision import accumulator


def roi_pool(
    x: cupy.ndarray, rois: cupy.ndarray, output_size: Pair, *, spatial_scale: float = 1.0
) -> tuple[cupy.ndarray, cupy.ndarray]:
    """Cut each region of `x` (N, C, H, W) into bins; return each bin's maximum and its place.

    A row of `rois` is (image, x1, y1, x2, y2), with both corners inside the region. A bin that
    lies outside the image, or whose image does not exist, gives 0 and the place -1.
    """
    require("x", x, shape=("batch", "channels", "height", "width"))
    _require_regions(rois, x, spatial_scale)
    size = pair("output_size", output_size, least=1)
    y = cupy.empty((len(rois), x.shape[1], *size), x.dtype)
    argmax = cupy.empty(y.shape, np.int64)
    inputs = contiguous(x), contiguous(rois), float(spatial_scale)
    sizes = struct(*x.shape, len(rois), *size)
    launch("roi_pool.cu", f"roi_pool_{variant(x.dtype)}", y.size, *inputs, y, argmax, sizes)
    return y, argmax


def roi_pool_backward(
    dy: cupy.ndarray,
    rois: cupy.ndarray,
    argmax: cupy.ndarray,
    x_shape: Shape,
    *,
    spatial_scale: float = 1.0,
) -> cupy.ndarray:
    """Return the gradient of `x`. `rois` and `spatial_scale` are those of the forward pass."""
    if len(x_shape) != 4:
        raise ValueError(f"x_shape must be (batch, channels, height, width), got {x_shape}")
    require("dy", dy)
    _require_regions(rois, dy, spatial_scale)
    require("dy", dy, shape=(len(rois), x_shape[1], "height", "width"))
    require("argmax", argmax, np.dtype(np.int64), dy.shape)
    dx = cupy.empty(x_shape, dy.dtype)
    inputs = contiguous(dy), contiguous(rois), float(spatial_scale), contiguous(argmax)
    sizes = struct(*dx.shape, len(rois), *dy.shape[2:])
    launch("roi_pool.cu", f"roi_pool_backward_{variant(dy.dtype)}", dx.size, *inputs, dx, sizes)
    return dx


def _require_regions(rois: cupy.ndarray, values: cupy.ndarray, spatial_scale: float) -> None:
    # float16 would lose whole pixels above 2,048.
    require("rois", rois, accumulator(values.dtype), ("regions", 5))
    if not 0 < spatial_scale < math.inf:
        raise ValueError(f"spatial_scale must be a positive number, got {spatial_scale}")
