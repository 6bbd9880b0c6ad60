"""References for the operators that treat every element alike."""

from collections.abc import Callable

import numpy as np

from gpu_suite_kernels.reference.arrays import Array, wide


def _sigmoid(x: Array) -> Array:
    return wide(np.exp(-np.logaddexp(0, -x)))


_VALUES: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": _sigmoid,
    "square": np.square,
    "tanh": np.tanh,
}
_GRADIENTS: dict[str, Callable[[Array, Array], Array]] = {
    "relu": lambda dy, x: np.where(x > 0, dy, 0),
    "sigmoid": lambda dy, x: dy * _sigmoid(x) * _sigmoid(-x),
    "square": lambda dy, x: dy * 2 * x,
    "tanh": lambda dy, x: dy * (1 - np.tanh(x) ** 2),
}
FUNCTIONS = tuple(_VALUES)


def fill(out: Array, value: float) -> None:
    out[...] = value


def elementwise(function: str, x: Array) -> Array:
    return wide(_VALUES[function](wide(x)))


def elementwise_backward(function: str, dy: Array, x: Array) -> Array:
    return wide(_GRADIENTS[function](wide(dy), wide(x)))


def relu(x: Array) -> Array:
    return elementwise("relu", x)


def relu_backward(dy: Array, x: Array) -> Array:
    return elementwise_backward("relu", dy, x)


def sgd(weight: Array, gradient: Array, learning_rate: float, weight_decay: float = 0.0) -> None:
    weight[...] = wide(weight) - learning_rate * (wide(gradient) + weight_decay * wide(weight))
