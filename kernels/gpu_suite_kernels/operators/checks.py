"""Argument checks. A kernel sees only pointers, so a mismatch must be caught before it runs."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from gpu_suite_kernels.precision import DTYPES


def require(
    name: str,
    array: cupy.ndarray,
    dtype: np.dtype[Any] | tuple[np.dtype[Any], ...] = DTYPES,
    shape: Sequence[int | str] | None = None,
) -> None:
    """Raise unless `array` is on the current device, with this dtype (or one of these) and shape.

    A word in `shape` stands for any length, and names the axis in the message.
    """
    if not isinstance(array, cupy.ndarray):
        kind = type(array)
        raise TypeError(f"{name} must be a cupy.ndarray, got {kind.__module__}.{kind.__name__}")
    allowed = dtype if isinstance(dtype, tuple) else (dtype,)
    if array.dtype not in allowed:
        raise TypeError(f"{name} must be {' or '.join(map(str, allowed))}, got {array.dtype}")
    if shape is not None and not _matches(array.shape, shape):
        wanted = ", ".join(map(str, shape)) + ("," if len(shape) == 1 else "")
        raise ValueError(f"{name} must have shape ({wanted}), got {array.shape}")
    current = cupy.cuda.runtime.getDevice()
    if array.size and array.data.device_id != current:
        raise ValueError(
            f"{name} is on device {array.data.device_id}, but the current device is {current}"
        )


def require_axes(name: str, array: cupy.ndarray, least: int) -> None:
    """Raise unless `array` is a floating-point array with at least this many axes."""
    require(name, array)
    if array.ndim < least:
        raise ValueError(f"{name} must have {least} or more axes, got shape {array.shape}")


def _matches(actual: tuple[int, ...], wanted: Sequence[int | str]) -> bool:
    return len(actual) == len(wanted) and all(
        isinstance(w, str) or w == a for a, w in zip(actual, wanted, strict=True)
    )
