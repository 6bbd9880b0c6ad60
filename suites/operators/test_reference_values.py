"""The references and the tolerances, on cases small enough to work out. No GPU needed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpu_suite_kernels import reference
from gpu_suite_kernels.network import Network, make_batch
from gpu_suite_kernels.precision import DTYPES, assert_close


def test_batch_norm_and_residual_block():
    x, gamma, beta = np.array([[1.0], [5.0]]), np.array([3.0]), np.array([10.0])
    running = (np.zeros(1), np.zeros(1))

    y, saved = reference.batch_norm(x, gamma, beta, running, momentum=0.5, eps=0)
    assert_allclose(y, [[7], [13]])
    assert_allclose([saved.mean, saved.variance], [[3], [4]])
    assert_allclose(running, [[1.5], [4]])  # half of the mean, and of the unbiased variance of 8

    shortcut = np.array([[-20.0], [1.0]])
    y, _ = reference.residual_block(x, shortcut, gamma, beta, running, use_global_stats=True, eps=5)
    assert_allclose(y, [[0], [14.5]])
    assert_allclose(running, [[1.5], [4]])


def test_convolution_does_not_flip_the_filter():
    x, weight = np.arange(1.0, 10).reshape(1, 1, 3, 3), np.array([[[[1.0, 0], [0, 10]]]])
    y = reference.convolution(x, weight, np.array([0.5]), stride=2, padding=1)
    assert_allclose(y, [[[[10.5, 30.5], [70.5, 95.5]]]])


def test_roi_pool_rounds_halves_away_from_zero_and_shares_edges():
    x = np.array([[[[9.0, 1, 5, 2, 8]]]])
    y, argmax = reference.roi_pool(x, np.array([[0, 1, 0, 5, 0]]), (1, 2), spatial_scale=0.5)
    assert y.ravel().tolist() == [5, 5]  # pixels 1 to 3, cut into (1, 2) and (2, 3)
    assert argmax.ravel().tolist() == [2, 2]


def test_cross_entropy():
    losses = reference.softmax_cross_entropy(np.log([[1, 3], [1, 3]]) + 1000, np.array([0, 1]))
    assert_allclose(losses, -np.log([0.25, 0.75]))


def test_sgd():
    weight = np.array([10.0])
    reference.sgd(weight, np.array([3.0]), 0.5, weight_decay=0.1)
    assert_allclose(weight, [8])


@pytest.mark.parametrize("use_global_stats", [False, True], ids=["training", "global"])
def test_the_network_learns(use_global_stats):
    network = Network(reference, np.asarray, np.float64, use_global_stats=use_global_stats)
    losses = [network.step(*make_batch(seed, 32), learning_rate=0.05).mean() for seed in range(8)]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tolerances_allow_rounding_and_little_more(normal, dtype):
    exact = normal(100)
    assert_close(exact.astype(dtype), exact)
    for wrong in exact * (1 + 20 * float(np.finfo(dtype).eps)), exact * np.nan, exact[None]:
        with pytest.raises(AssertionError):
            assert_close(wrong.astype(dtype), exact)
