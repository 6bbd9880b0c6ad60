"""Reference for softmax cross-entropy."""

import numpy as np

from gpu_suite_kernels.reference.arrays import Array, wide


def softmax_cross_entropy(logits: Array, labels: Array) -> Array:
    chosen = _one_hot(labels, logits)
    losses = -np.where(chosen, _log_softmax(logits), 0).sum(1)
    return np.where(chosen.any(1), losses, np.nan)


def softmax_cross_entropy_backward(dlosses: Array, logits: Array, labels: Array) -> Array:
    chosen = _one_hot(labels, logits)
    weights = np.where(chosen.any(1), wide(dlosses), np.nan)
    return wide(weights[:, None] * (np.exp(_log_softmax(logits)) - chosen))


def _one_hot(labels: Array, logits: Array) -> Array:
    return np.asarray(labels[:, None] == np.arange(logits.shape[1]))


def _log_softmax(logits: Array) -> Array:
    shifted = wide(logits) - wide(logits).max(1, keepdims=True)
    return wide(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))
