"""References for fully connected layers and convolution."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpu_suite_kernels.geometry import Geometry, Pair
from gpu_suite_kernels.reference.arrays import Array, wide


def fully_connected(x: Array, weight: Array, bias: Array) -> Array:
    return wide(_flattened(x) @ wide(weight).T + wide(bias))


def fully_connected_backward(dy: Array, x: Array, weight: Array) -> tuple[Array, Array, Array]:
    dy = wide(dy)
    return (dy @ wide(weight)).reshape(x.shape), dy.T @ _flattened(x), dy.sum(0)


def convolution(
    x: Array, weight: Array, bias: Array, *, stride: Pair = 1, padding: Pair = 0
) -> Array:
    """Add up the filters' taps one by one: a different method from the kernels' patch matrix."""
    g = Geometry.of(x.shape, weight.shape, stride, padding)
    padded, weight = _padded(x, g), wide(weight)
    y = np.zeros((g.batch, len(weight), g.out_h, g.out_w))
    for tap, pixels in _taps(g):
        y += np.einsum("nchw,fc->nfhw", padded[pixels], weight[tap])
    return y + wide(bias)[:, None, None]


def convolution_backward(
    dy: Array, x: Array, weight: Array, *, stride: Pair = 1, padding: Pair = 0
) -> tuple[Array, Array, Array]:
    g = Geometry.of(x.shape, weight.shape, stride, padding)
    dy, padded, weight = wide(dy), _padded(x, g), wide(weight)
    dpadded, dweight = np.zeros(padded.shape), np.zeros(weight.shape)
    for tap, pixels in _taps(g):
        dpadded[pixels] += np.einsum("nfhw,fc->nchw", dy, weight[tap])
        dweight[tap] = np.einsum("nfhw,nchw->fc", dy, padded[pixels])
    dx = dpadded[..., g.pad_h : g.pad_h + g.height, g.pad_w : g.pad_w + g.width]
    return dx, dweight, dy.sum((0, 2, 3))


def _flattened(x: Array) -> Array:
    return wide(x).reshape(len(x), math.prod(x.shape[1:]))


def _padded(x: Array, g: Geometry) -> Array:
    return np.pad(wide(x), ((0, 0), (0, 0), (g.pad_h, g.pad_h), (g.pad_w, g.pad_w)))


def _taps(g: Geometry) -> Iterator[tuple[Any, Any]]:
    """Yield the index of each tap of the filters, and that of the padded pixels that it meets."""
    for h in range(g.kernel_h):
        for w in range(g.kernel_w):
            rows = slice(h, h + g.out_h * g.stride_h, g.stride_h)
            columns = slice(w, w + g.out_w * g.stride_w, g.stride_w)
            yield (..., h, w), (..., rows, columns)
