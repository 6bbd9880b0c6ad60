"""A small library for the sample history. Each function takes CuPy or NumPy arrays."""

import cupy


def softmax(x):
    xp = cupy.get_array_module(x)
    weights = xp.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(x):
    centred = x - x.sum(axis=-1, keepdims=True) / x.shape[-1]
    variance = (centred * centred).sum(axis=-1, keepdims=True) / x.shape[-1]
    return centred / cupy.get_array_module(x).sqrt(variance)


def swish(x):
    return x / (cupy.get_array_module(x).exp(x * -1) + 1)


def distances(points):
    differences = points[:, None, :] - points[None, :, :]
    return (differences * differences).sum(axis=-1)


def max_pool(x):
    rows, columns = x.shape
    return x.reshape(rows // 2, 2, columns // 2, 2).max(axis=(1, 3))
