"""Operators that treat every element alike."""

import cupy

from gpu_suite_kernels.operators.checks import require
from gpu_suite_kernels.operators.launch import (
    PACK_BYTES,
    ceil_div,
    contiguous,
    launch,
    variant,
)

FUNCTIONS = ("relu", "sigmoid", "square", "tanh")


def fill(out: cupy.ndarray, value: float) -> None:
    """Set every element of `out` to `value`."""
    _require_writable("out", out)
    _update("fill", out, float(value))


def elementwise(function: str, x: cupy.ndarray) -> cupy.ndarray:
    """Apply one of `FUNCTIONS` to every element."""
    _require_function(function)
    require("x", x)
    return mapped(function, x)


def elementwise_backward(function: str, dy: cupy.ndarray, x: cupy.ndarray) -> cupy.ndarray:
    """Return the gradient of `x`."""
    _require_function(function)
    require("x", x)
    require("dy", dy, x.dtype, x.shape)
    return mapped(f"{function}_backward", dy, x)


def relu(x: cupy.ndarray) -> cupy.ndarray:
    """Replace negative elements by 0. NaN stays NaN."""
    return elementwise("relu", x)


def relu_backward(dy: cupy.ndarray, x: cupy.ndarray) -> cupy.ndarray:
    """Return the gradient of `x`, taking the slope at 0 to be 0."""
    return elementwise_backward("relu", dy, x)


def sgd(
    weight: cupy.ndarray, gradient: cupy.ndarray, learning_rate: float, weight_decay: float = 0.0
) -> None:
    """Take one step in place: `weight -= learning_rate * (gradient + weight_decay * weight)`."""
    _require_writable("weight", weight)
    require("gradient", gradient, weight.dtype, weight.shape)
    _update("sgd", weight, contiguous(gradient), float(learning_rate), float(weight_decay))


def mapped(name: str, *inputs: cupy.ndarray) -> cupy.ndarray:
    """Return what a kernel of elementwise.cu makes of some arrays of one shape and dtype."""
    out = cupy.empty(inputs[0].shape, inputs[0].dtype)
    _update(name, out, *map(contiguous, inputs))
    return out


def _update(name: str, out: cupy.ndarray, *arguments: object) -> None:
    dense = contiguous(out)
    threads = ceil_div(out.nbytes, PACK_BYTES)
    launch("elementwise.cu", f"{name}_{variant(out.dtype)}", threads, *arguments, dense, out.size)
    if dense is not out:
        out[...] = dense


def _require_function(function: str) -> None:
    if function not in FUNCTIONS:
        raise ValueError(f"function must be one of {', '.join(FUNCTIONS)}; got {function!r}")


def _require_writable(name: str, array: cupy.ndarray) -> None:
    require(name, array)
    axes = zip(array.shape, array.strides, strict=True)
    if array.size and any(length > 1 and stride == 0 for length, stride in axes):
        raise ValueError(f"{name} is a broadcast view, whose elements share memory")
