"""Fully connected layers and convolution. The matrix products are CuPy's, and so cuBLAS's."""

import math

import cupy

from gpu_suite_kernels.geometry import Geometry, Pair
from gpu_suite_kernels.operators.broadcast import broadcast_add
from gpu_suite_kernels.operators.checks import require, require_axes
from gpu_suite_kernels.operators.launch import contiguous, launch, struct, variant
from gpu_suite_kernels.operators.reduction import sum_keep_lowest

Gradients = tuple[cupy.ndarray, cupy.ndarray, cupy.ndarray]


def fully_connected(x: cupy.ndarray, weight: cupy.ndarray, bias: cupy.ndarray) -> cupy.ndarray:
    """Return `x @ weight.T + bias`, with each sample of `x` (N, ...) flattened."""
    _require_layer(x, weight)
    require("bias", bias, x.dtype, weight.shape[:1])
    return broadcast_add(_product(_rows(x), weight.T), bias)


def fully_connected_backward(dy: cupy.ndarray, x: cupy.ndarray, weight: cupy.ndarray) -> Gradients:
    """Return the gradients of `x`, `weight` and `bias`."""
    _require_layer(x, weight)
    require("dy", dy, x.dtype, (len(x), len(weight)))
    return _product(dy, weight).reshape(x.shape), _product(dy.T, _rows(x)), sum_keep_lowest(dy)


def convolution(
    x: cupy.ndarray,
    weight: cupy.ndarray,
    bias: cupy.ndarray,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
) -> cupy.ndarray:
    """Cross-correlate `x` (N, C, H, W) with the filters in `weight` (F, C, KH, KW)."""
    g = _geometry(x, weight, stride, padding)
    require("bias", bias, x.dtype, weight.shape[:1])
    y = _product(_patches(x, g), _rows(weight).T).reshape(g.batch, g.out_h, g.out_w, len(weight))
    # The addition reads any strides and writes C order, so it does the transposition too.
    return broadcast_add(y.transpose(0, 3, 1, 2), bias[:, None, None])


def convolution_backward(
    dy: cupy.ndarray, x: cupy.ndarray, weight: cupy.ndarray, *, stride: Pair = 1, padding: Pair = 0
) -> Gradients:
    """Return the gradients of `x`, `weight` and `bias`."""
    g = _geometry(x, weight, stride, padding)
    require("dy", dy, x.dtype, (g.batch, len(weight), g.out_h, g.out_w))
    patches = _patches(x, g)
    dy = contiguous(dy.transpose(0, 2, 3, 1)).reshape(len(patches), len(weight))
    dpatches, dweight, dbias = fully_connected_backward(dy, patches, _rows(weight))
    dx = cupy.empty(x.shape, x.dtype)
    name = f"fold_patches_{variant(x.dtype)}"
    launch("convolution.cu", name, dx.size, contiguous(dpatches), dx, struct(*g))
    return dx, dweight.reshape(weight.shape), dbias


def _patches(x: cupy.ndarray, g: Geometry) -> cupy.ndarray:
    shape = (g.batch * g.out_h * g.out_w, g.channels * g.kernel_h * g.kernel_w)
    patches = cupy.empty(shape, x.dtype)
    name = f"extract_patches_{variant(x.dtype)}"
    launch("convolution.cu", name, patches.size, contiguous(x), patches, struct(*g))
    return patches


def _product(a: cupy.ndarray, b: cupy.ndarray) -> cupy.ndarray:
    """Multiply two matrices. CuPy has cuBLAS compute float16 products in float32."""
    if not (a.size and b.size):
        return cupy.zeros((a.shape[0], b.shape[1]), a.dtype)
    return a.dot(b)


def _rows(array: cupy.ndarray) -> cupy.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:]))


def _require_layer(x: cupy.ndarray, weight: cupy.ndarray) -> None:
    require_axes("x", x, 2)
    require("weight", weight, x.dtype, ("units", math.prod(x.shape[1:])))


def _geometry(x: cupy.ndarray, weight: cupy.ndarray, stride: Pair, padding: Pair) -> Geometry:
    require("x", x, shape=("batch", "channels", "height", "width"))
    require("weight", weight, x.dtype, ("filters", x.shape[1], "height", "width"))
    return Geometry.of(x.shape, weight.shape, stride, padding)
