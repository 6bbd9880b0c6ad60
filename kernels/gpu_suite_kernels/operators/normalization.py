"""Batch normalisation, and the residual block that is fused into it."""

import cupy

from gpu_suite_kernels.operators.channels import Passes
from gpu_suite_kernels.operators.checks import require, require_axes
from gpu_suite_kernels.operators.launch import contiguous
from gpu_suite_kernels.precision import accumulator
from gpu_suite_kernels.saved import Statistics

_NORM = "batch_norm.cu"
_RESIDUAL = "residual.cu"

Running = tuple[cupy.ndarray, cupy.ndarray]


def batch_norm(
    x: cupy.ndarray,
    gamma: cupy.ndarray,
    beta: cupy.ndarray,
    running: Running | None = None,
    *,
    use_global_stats: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[cupy.ndarray, Statistics]:
    """Normalise each channel of `x` (N, C, ...), then scale by `gamma` and shift by `beta`.

    `running` is a mean and a variance. In training the batch's own statistics are used, and
    `running`, if given, moves towards them in place. With `use_global_stats`, `running` is used
    and left as it is. All per-channel arrays are float32 when `x` is float16.
    """
    _require_channels(x, gamma=gamma, beta=beta)
    x, gamma, beta = map(contiguous, (x, gamma, beta))
    saved = _statistics(x, running, use_global_stats, momentum, eps)
    y = cupy.empty(x.shape, x.dtype)
    if x.size:
        Passes(x, y).over_elements(_NORM, "batch_norm_forward", x, gamma, beta, *_used(saved), y)
    return y, saved


def batch_norm_backward(
    dy: cupy.ndarray, x: cupy.ndarray, gamma: cupy.ndarray, saved: Statistics
) -> tuple[cupy.ndarray, cupy.ndarray, cupy.ndarray]:
    """Return the gradients of `x`, `gamma` and `beta`."""
    _require_backward(dy, x, gamma, saved)
    dy, x, gamma = map(contiguous, (dy, x, gamma))
    dx = cupy.empty(x.shape, x.dtype)
    if not x.size:
        return dx, _zeros(x), _zeros(x)
    passes = Passes(x, dy, dx)
    sums = passes.partials(2)
    early_dx = dx if saved.is_global else None
    passes.over_elements(
        _NORM, "batch_norm_backward_sums", dy, x, gamma, *_used(saved), early_dx, sums
    )
    return dx, *_finish_backward(passes, sums, dy, x, gamma, saved, dx)


def residual_block(
    x: cupy.ndarray,
    shortcut: cupy.ndarray,
    gamma: cupy.ndarray,
    beta: cupy.ndarray,
    running: Running | None = None,
    *,
    use_global_stats: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[cupy.ndarray, Statistics]:
    """Return `relu(batch_norm(x) + shortcut)`, without storing the values in between."""
    _require_channels(x, gamma=gamma, beta=beta)
    require("shortcut", shortcut, x.dtype, x.shape)
    x, shortcut, gamma, beta = map(contiguous, (x, shortcut, gamma, beta))
    saved = _statistics(x, running, use_global_stats, momentum, eps)
    y = cupy.empty(x.shape, x.dtype)
    if x.size:
        passes = Passes(x, shortcut, y)
        passes.over_elements(
            _RESIDUAL, "residual_forward", x, shortcut, gamma, beta, *_used(saved), y
        )
    return y, saved


def residual_block_backward(
    dy: cupy.ndarray, x: cupy.ndarray, y: cupy.ndarray, gamma: cupy.ndarray, saved: Statistics
) -> tuple[cupy.ndarray, cupy.ndarray, cupy.ndarray, cupy.ndarray]:
    """Return the gradients of `x`, `shortcut`, `gamma` and `beta`. `y` is the block's output."""
    _require_backward(dy, x, gamma, saved)
    require("y", y, x.dtype, x.shape)
    dy, x, y, gamma = map(contiguous, (dy, x, y, gamma))
    dx, dshortcut = cupy.empty(x.shape, x.dtype), cupy.empty(x.shape, x.dtype)
    if not x.size:
        return dx, dshortcut, _zeros(x), _zeros(x)
    passes = Passes(x, dy, y, dx, dshortcut)
    sums = passes.partials(2)
    outputs = (dx if saved.is_global else None, dshortcut, sums)
    passes.over_elements(
        _RESIDUAL, "residual_backward_sums", dy, x, y, gamma, *_used(saved), *outputs
    )
    return dx, dshortcut, *_finish_backward(passes, sums, dshortcut, x, gamma, saved, dx)


def _statistics(
    x: cupy.ndarray, running: Running | None, use_global_stats: bool, momentum: float, eps: float
) -> Statistics:
    """Choose or measure what `x` is normalised with, and in training update `running`."""
    if not eps >= 0:
        raise ValueError(f"eps must be 0 or more, got {eps}")
    if not 0 <= momentum <= 1:
        raise ValueError(f"momentum must be between 0 and 1, got {momentum}")
    if running is not None:
        if not isinstance(running, tuple | list) or len(running) != 2:
            raise TypeError("running must be a pair of arrays: (mean, variance)")
        _require_channels(x, running_mean=running[0], running_variance=running[1])
    if use_global_stats:
        if running is None:
            raise ValueError("use_global_stats needs running=(mean, variance)")
        return Statistics(*running, eps=eps, is_global=True)
    if not x.size:
        return Statistics(_zeros(x), _zeros(x), eps, is_global=False)

    passes = Passes(x)
    moments = passes.partials(3)
    passes.over_elements(_NORM, "batch_norm_moments", x, moments)
    mean, variance = (cupy.empty(x.shape[1], moments.dtype) for _ in range(2))
    updated = [contiguous(average) for average in running] if running else [None, None]
    passes.over_channels(
        _NORM, "batch_norm_statistics", moments, float(momentum), mean, variance, *updated
    )
    for average, update in zip(running or (), updated, strict=False):
        if update is not average:
            average[...] = update
    return Statistics(mean, variance, eps, is_global=False)


def _finish_backward(
    passes: Passes,
    sums: cupy.ndarray,
    dy: cupy.ndarray,
    x: cupy.ndarray,
    gamma: cupy.ndarray,
    saved: Statistics,
    dx: cupy.ndarray,
) -> tuple[cupy.ndarray, cupy.ndarray]:
    """Return the gradients of gamma and beta, and write `dx` if the first pass could not."""
    mean, variance, eps = _used(saved)
    dgamma, dbeta = cupy.empty_like(gamma), cupy.empty_like(gamma)
    passes.over_channels(
        _NORM, "batch_norm_backward_parameters", sums, variance, eps, dgamma, dbeta
    )
    if not saved.is_global:
        passes.over_elements(
            _NORM, "batch_norm_backward_input", dy, x, gamma, mean, variance, eps, dgamma, dbeta, dx
        )
    return dgamma, dbeta


def _used(saved: Statistics) -> tuple[cupy.ndarray, cupy.ndarray, float]:
    return contiguous(saved.mean), contiguous(saved.variance), float(saved.eps)


def _zeros(x: cupy.ndarray) -> cupy.ndarray:
    return cupy.zeros(x.shape[1], accumulator(x.dtype))


def _require_channels(x: cupy.ndarray, **per_channel: cupy.ndarray) -> None:
    require_axes("x", x, 2)
    for name, array in per_channel.items():
        require(name, array, accumulator(x.dtype), (x.shape[1],))


def _require_backward(
    dy: cupy.ndarray, x: cupy.ndarray, gamma: cupy.ndarray, saved: Statistics
) -> None:
    if not isinstance(saved, Statistics):
        raise TypeError("saved must be the Statistics that the forward pass returned")
    _require_channels(x, gamma=gamma, saved_mean=saved.mean, saved_variance=saved.variance)
    require("dy", dy, x.dtype, x.shape)
