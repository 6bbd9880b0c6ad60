"""The small network of MXNet's report #14091, on either the operators or their references.

Convolution (3 filters of 5 x 5), batch norm, ReLU and a dense layer, trained by SGD on the softmax
cross-entropy of 28 x 28 images.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_suite_kernels.precision import accumulator

SIDE = 28
CLASSES = 10
_FILTERS = 3
_KERNEL = 5


class Network:
    """`backend` is `operators` with `cupy.asarray`, or `reference` with `numpy.asarray`."""

    def __init__(
        self,
        backend: ModuleType,
        asarray: Callable[[NDArray[Any]], Any],
        dtype: DTypeLike,
        *,
        use_global_stats: bool,
        seed: int = 0,
    ) -> None:
        self._backend = backend
        self._use_global_stats = use_global_stats
        random = np.random.default_rng(seed)
        features = _FILTERS * (SIDE - _KERNEL + 1) ** 2

        def stored(values: NDArray[Any]) -> Any:
            return asarray(values.astype(dtype))

        def per_channel(value: float) -> Any:
            return asarray(np.full(_FILTERS, value, accumulator(dtype)))

        self.parameters = {
            "filters": stored(random.normal(0, 1 / _KERNEL, (_FILTERS, 1, _KERNEL, _KERNEL))),
            "filter_bias": stored(np.zeros(_FILTERS)),
            "gamma": per_channel(1),
            "beta": per_channel(0),
            "dense": stored(random.normal(0, features**-0.5, (CLASSES, features))),
            "dense_bias": stored(np.zeros(CLASSES)),
        }
        self.running = (per_channel(0), per_channel(1))

    def gradients(self, images: Any, labels: Any) -> tuple[Any, dict[str, Any]]:
        """Return each image's loss, and the gradient of their mean for each parameter."""
        ops, p = self._backend, self.parameters
        convolved = ops.convolution(images, p["filters"], p["filter_bias"])
        normalised, saved = ops.batch_norm(
            convolved, p["gamma"], p["beta"], self.running, use_global_stats=self._use_global_stats
        )
        active = ops.relu(normalised)
        logits = ops.fully_connected(active, p["dense"], p["dense_bias"])
        losses = ops.softmax_cross_entropy(logits, labels)

        d: dict[str, Any] = {}
        dlosses = losses.copy()
        ops.fill(dlosses, 1 / len(losses))
        dy = ops.softmax_cross_entropy_backward(dlosses, logits, labels)
        dy, d["dense"], d["dense_bias"] = ops.fully_connected_backward(dy, active, p["dense"])
        dy = ops.relu_backward(dy, normalised)
        dy, d["gamma"], d["beta"] = ops.batch_norm_backward(dy, convolved, p["gamma"], saved)
        _, d["filters"], d["filter_bias"] = ops.convolution_backward(dy, images, p["filters"])
        return losses, d

    def step(self, images: Any, labels: Any, learning_rate: float) -> Any:
        """Train on one batch, and return each image's loss before the update."""
        losses, gradients = self.gradients(images, labels)
        for name, gradient in gradients.items():
            self._backend.sgd(self.parameters[name], gradient, learning_rate)
        return losses


def make_batch(seed: int, size: int = 64) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Make images and their labels. Each class is one fixed random pattern, under fresh noise."""
    patterns = np.random.default_rng(0).normal(size=(CLASSES, 1, SIDE, SIDE))
    random = np.random.default_rng([1, seed])
    labels = random.integers(CLASSES, size=size)
    return (patterns[labels] + random.normal(size=(size, 1, SIDE, SIDE))) / 2**0.5, labels
