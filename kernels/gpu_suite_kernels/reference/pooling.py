"""Reference for max pooling over regions of interest."""

import numpy as np

from gpu_suite_kernels.geometry import Pair, Shape, pair
from gpu_suite_kernels.reference.arrays import Array, wide

_FAR = 2**30


def roi_pool(
    x: Array, rois: Array, output_size: Pair, *, spatial_scale: float = 1.0
) -> tuple[Array, Array]:
    batch, channels, height, width = x.shape
    out_h, out_w = pair("output_size", output_size, least=1)
    y = np.zeros((len(rois), channels, out_h, out_w))
    argmax = np.full(y.shape, -1, np.int64)
    places = np.arange(height * width).reshape(height, width)
    for r, (image, left, top, right, bottom) in enumerate(_pixels(rois, spatial_scale)):
        if not 0 <= image < batch:
            continue
        planes = x[image].reshape(channels, height * width)
        for h, rows in enumerate(_bins(top, bottom, out_h)):
            for w, columns in enumerate(_bins(left, right, out_w)):
                cell = places[rows, columns].ravel()
                if cell.size:
                    y[r, :, h, w] = planes[:, cell].max(1)
                    argmax[r, :, h, w] = cell[planes[:, cell].argmax(1)]
    return y, argmax


def roi_pool_backward(
    dy: Array, rois: Array, argmax: Array, x_shape: Shape, *, spatial_scale: float = 1.0
) -> Array:
    batch, channels, height, width = x_shape
    dx = np.zeros((batch, channels, height * width))
    chosen = np.nonzero(argmax >= 0)
    images = _pixels(rois, spatial_scale)[chosen[0], 0]
    np.add.at(dx, (images, chosen[1], argmax[chosen]), wide(dy)[chosen])
    return dx.reshape(x_shape)


def _pixels(rois: Array, scale: float) -> Array:
    """Scale the corners and round everything as C does, with halves away from zero."""
    scaled = np.fmin(np.fmax(wide(rois) * [1, scale, scale, scale, scale], -_FAR), _FAR)
    fraction, whole = np.modf(scaled)
    return np.asarray(whole + np.trunc(2 * fraction), np.int64)


def _bins(first: int, last: int, parts: int) -> list[slice]:
    """Cut the pixels `first` to `last` into equal parts. A pixel on an edge belongs to both."""
    length = max(last - first + 1, 1)
    edges = [(i * length // parts, -(-(i + 1) * length // parts)) for i in range(parts)]
    return [slice(max(first + begin, 0), max(first + end, 0)) for begin, end in edges]
