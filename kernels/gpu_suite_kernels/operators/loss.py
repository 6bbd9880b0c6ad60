"""Softmax cross-entropy."""

import cupy
import numpy as np

from gpu_suite_kernels.operators.checks import require
from gpu_suite_kernels.operators.launch import WARP, contiguous, launch, variant
from gpu_suite_kernels.precision import accumulator

_LABEL_DTYPES = (np.dtype(np.int32), np.dtype(np.int64))


def softmax_cross_entropy(logits: cupy.ndarray, labels: cupy.ndarray) -> cupy.ndarray:
    """Return the loss of each row of `logits` (N, classes), in float32 for float16.

    A label that names no class gives NaN: raising would mean waiting for the device.
    """
    logits, labels = _checked(logits, labels)
    losses = cupy.empty(len(logits), accumulator(logits.dtype))
    _by_rows("cross_entropy", logits, logits, labels, losses)
    return losses


def softmax_cross_entropy_backward(
    dlosses: cupy.ndarray, logits: cupy.ndarray, labels: cupy.ndarray
) -> cupy.ndarray:
    """Return the gradient of `logits`. For the mean loss, every element of `dlosses` is 1 / N."""
    logits, labels = _checked(logits, labels)
    require("dlosses", dlosses, accumulator(logits.dtype), labels.shape)
    dlogits = cupy.empty(logits.shape, logits.dtype)
    _by_rows("cross_entropy_backward", logits, contiguous(dlosses), logits, labels, dlogits)
    return dlogits


def _by_rows(name: str, logits: cupy.ndarray, *arguments: object) -> None:
    name = f"{name}_{variant(logits.dtype)}"
    launch("cross_entropy.cu", name, len(logits) * WARP, *arguments, *logits.shape)


def _checked(logits: cupy.ndarray, labels: cupy.ndarray) -> tuple[cupy.ndarray, cupy.ndarray]:
    require("logits", logits, shape=("batch", "classes"))
    require("labels", labels, _LABEL_DTYPES, logits.shape[:1])
    if not logits.shape[1]:
        raise ValueError(f"logits must have at least one class, got shape {logits.shape}")
    return contiguous(logits), labels.astype(np.int64, order="C", copy=False)
