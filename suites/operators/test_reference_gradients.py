"""Each reference's backward pass against finite differences of its forward pass. No GPU needed."""

import numpy as np
import pytest

from gpu_suite_kernels import reference
from gpu_suite_kernels.network import Network, make_batch

# A central difference errs by step ** 2 from curvature and by eps / step from rounding. This step
# balances the two; the margin covers the size of the values and of their third derivatives.
STEP = np.finfo(np.float64).eps ** (1 / 3)
TOLERANCE = 1000 * STEP**2

both_modes = pytest.mark.parametrize("use_global_stats", [False, True], ids=["training", "global"])


def slope(loss, array, index):
    middle = array[index]
    array[index] = middle + STEP
    above = loss()
    array[index] = middle - STEP
    below = loss()
    array[index] = middle
    return (above - below) / (2 * STEP)


def assert_gradients(forward, inputs, dy, gradients):
    """Check every element of the gradients of `sum(forward(*inputs) * dy)`."""
    for array, gradient in zip(inputs, gradients, strict=True):
        assert gradient.shape == array.shape
        assert gradient.any()
        measured = [
            slope(lambda: (forward(*inputs) * dy).sum(), array, index)
            for index in np.ndindex(array.shape)
        ]
        np.testing.assert_allclose(gradient.ravel(), measured, rtol=TOLERANCE, atol=TOLERANCE)


def test_the_check_notices_a_gradient_that_is_slightly_wrong(normal):
    x, dy = normal((2, 5))
    with pytest.raises(AssertionError):
        assert_gradients(np.square, [x], dy, [2.00001 * x * dy])


@pytest.mark.parametrize("function", reference.FUNCTIONS)
def test_map(normal, function):
    x, dy = normal((2, 3, 4))
    dx = reference.elementwise_backward(function, dy, x)
    assert_gradients(lambda x: reference.elementwise(function, x), [x], dy, [dx])


@both_modes
def test_batch_norm(normal, use_global_stats):
    (x, dy), (gamma, beta, mean, spread) = normal((2, 3, 2, 2, 2)), normal((4, 2))

    def forward(*inputs):
        running = (mean.copy(), 1 + spread**2)
        return reference.batch_norm(*inputs, running, use_global_stats=use_global_stats)

    gradients = reference.batch_norm_backward(dy, x, gamma, forward(x, gamma, beta)[1])
    assert_gradients(lambda *inputs: forward(*inputs)[0], [x, gamma, beta], dy, gradients)


@both_modes
def test_residual_block(normal, use_global_stats):
    (x, shortcut, dy), (gamma, beta, mean, spread) = normal((3, 3, 2, 3)), normal((4, 2))
    inputs = [x, shortcut, gamma, beta]

    def forward(*inputs):
        running = (mean.copy(), 1 + spread**2)
        return reference.residual_block(*inputs, running, use_global_stats=use_global_stats)

    y, saved = forward(*inputs)
    gradients = reference.residual_block_backward(dy, x, y, gamma, saved)
    assert 0 < np.count_nonzero(y) < y.size
    assert_gradients(lambda *inputs: forward(*inputs)[0], inputs, dy, gradients)


def test_broadcast_add(normal):
    a, b, dy = normal((2, 1, 4)), normal((3, 1)), normal((2, 3, 4))
    gradients = reference.broadcast_add_backward(dy, a.shape, b.shape)
    assert_gradients(reference.broadcast_add, [a, b], dy, gradients)


def test_sum_keep_lowest(normal):
    x, dy = normal((2, 3, 4)), normal(4)
    dx = reference.sum_keep_lowest_backward(dy, x.shape)
    assert_gradients(reference.sum_keep_lowest, [x], dy, [dx])


def test_fully_connected(normal):
    x, weight, bias, dy = normal((3, 2, 2)), normal((5, 4)), normal(5), normal((3, 5))
    gradients = reference.fully_connected_backward(dy, x, weight)
    assert_gradients(reference.fully_connected, [x, weight, bias], dy, gradients)


def test_convolution(normal):
    x, weight, bias = inputs = normal((2, 2, 4, 3)), normal((2, 2, 3, 2)), normal(2)
    options = {"stride": (2, 1), "padding": (1, 2)}
    dy = normal(reference.convolution(x, weight, bias, **options).shape)
    gradients = reference.convolution_backward(dy, x, weight, **options)
    assert_gradients(lambda *p: reference.convolution(*p, **options), inputs, dy, gradients)


def test_roi_pool(normal):
    x, dy = normal((2, 2, 3, 4)), normal((3, 2, 2, 2))
    rois = np.array([[0, 0, 0, 6, 4], [1, 2, 0, 11, 3], [1, 0, 1, 4, 4]], float)

    def forward(x):
        return reference.roi_pool(x, rois, 2, spatial_scale=0.5)

    dx = reference.roi_pool_backward(dy, rois, forward(x)[1], x.shape, spatial_scale=0.5)
    assert_gradients(lambda x: forward(x)[0], [x], dy, [dx])


def test_softmax_cross_entropy(normal):
    logits, labels, dlosses = normal((3, 5)), np.array([4, 0, 2]), normal(3)
    dlogits = reference.softmax_cross_entropy_backward(dlosses, logits, labels)
    assert_gradients(
        lambda z: reference.softmax_cross_entropy(z, labels), [logits], dlosses, [dlogits]
    )


@both_modes
def test_the_whole_network(use_global_stats):
    network = Network(reference, np.asarray, np.float64, use_global_stats=use_global_stats)
    batch = make_batch(0, size=2)
    _, gradients = network.gradients(*batch)
    assert gradients.keys() == network.parameters.keys()
    for name, gradient in gradients.items():
        steepest = np.unravel_index(np.abs(gradient).argmax(), gradient.shape)
        measured = slope(
            lambda: network.gradients(*batch)[0].mean(), network.parameters[name], steepest
        )
        assert gradient[steepest] == pytest.approx(measured, rel=TOLERANCE, abs=TOLERANCE), name
