"""References for batch normalisation and the residual block."""

import math

import numpy as np

from gpu_suite_kernels.reference.arrays import Array, wide
from gpu_suite_kernels.reference.pointwise import relu, relu_backward
from gpu_suite_kernels.saved import Statistics


def batch_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    running: tuple[Array, Array] | None = None,
    *,
    use_global_stats: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[Array, Statistics]:
    x = wide(x)
    if use_global_stats:
        if running is None:
            raise ValueError("use_global_stats needs running=(mean, variance)")
        mean, variance = map(wide, running)
    else:
        mean = _average(x)
        variance = _average((x - _spread(mean, x)) ** 2)
        if running is not None and x.size:
            unbiased = variance * _count(x) / max(_count(x) - 1, 1)
            for average, value in zip(running, (mean, unbiased), strict=True):
                average[...] = (1 - momentum) * wide(average) + momentum * value
    saved = Statistics(mean, variance, eps, use_global_stats)
    return _spread(gamma, x) * _normalised(x, saved) + _spread(beta, x), saved


def batch_norm_backward(
    dy: Array, x: Array, gamma: Array, saved: Statistics
) -> tuple[Array, Array, Array]:
    dy, normalised = wide(dy), _normalised(x, saved)
    dgamma, dbeta = _total(dy * normalised), _total(dy)
    if not saved.is_global:
        dy = dy - _spread(_average(dy), x) - normalised * _spread(_average(dy * normalised), x)
    return dy * _spread(gamma, x) / _deviation(x, saved), dgamma, dbeta


def residual_block(
    x: Array,
    shortcut: Array,
    gamma: Array,
    beta: Array,
    running: tuple[Array, Array] | None = None,
    *,
    use_global_stats: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[Array, Statistics]:
    y, saved = batch_norm(
        x, gamma, beta, running, use_global_stats=use_global_stats, momentum=momentum, eps=eps
    )
    return relu(y + wide(shortcut)), saved


def residual_block_backward(
    dy: Array, x: Array, y: Array, gamma: Array, saved: Statistics
) -> tuple[Array, Array, Array, Array]:
    dshortcut = relu_backward(dy, y)
    dx, dgamma, dbeta = batch_norm_backward(dshortcut, x, gamma, saved)
    return dx, dshortcut, dgamma, dbeta


def _normalised(x: Array, saved: Statistics) -> Array:
    return wide((wide(x) - _spread(saved.mean, x)) / _deviation(x, saved))


def _deviation(x: Array, saved: Statistics) -> Array:
    return wide(np.sqrt(_spread(saved.variance, x) + saved.eps))


def _spread(per_channel: Array, x: Array) -> Array:
    return wide(per_channel).reshape(x.shape[1], *[1] * (x.ndim - 2))


def _count(x: Array) -> int:
    return len(x) * math.prod(x.shape[2:])


def _total(x: Array) -> Array:
    return wide(x.sum((0, *range(2, x.ndim))))


def _average(x: Array) -> Array:
    """Average each channel; an empty one gives 0."""
    return _total(x) / max(_count(x), 1)
