"""An outside check of the values: PyTorch, in float64 on the card, with its own autograd.

This is one test, because each process that imports PyTorch pays several seconds for it.
"""

import numpy as np
import pytest
from comparing import operators, to_device, to_host

from gpu_suite_kernels.precision import DTYPES, accumulator, assert_close

pytestmark = [pytest.mark.gpu_required, pytest.mark.torch]

SHAPE = (6, 4, 10, 12)
TERMS = 6 * 10 * 12  # the longest sum


def test_every_operator_agrees_with_torch(normal):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch cannot use the card")
    with torch.backends.cudnn.flags(enabled=False):  # loading cuDNN would take seconds more
        for dtype in DTYPES:
            for compare in pointwise, normalisation, layers, roi_pool, cross_entropy:
                compare(Judge(torch, normal, dtype))


class Judge:
    """Makes inputs of one dtype, and compares our results for them with PyTorch's."""

    def __init__(self, torch, normal, dtype):
        self.torch, self.functional = torch, torch.nn.functional
        self.values = lambda *shape: to_device(normal(shape, dtype))
        self.accumulated = lambda *shape: to_device(normal(shape, accumulator(dtype)))
        self.accumulator = accumulator(dtype)

    def tensor(self, array):
        host = to_host(array)
        return self.torch.tensor(host.astype(float) if host.dtype.kind == "f" else host).cuda()

    def same(self, ours, theirs):
        assert_close(to_host(ours), theirs.detach().cpu().numpy(), terms=TERMS)

    def agree(self, function, inputs, y, dy, gradients):
        leaves = [self.tensor(array).requires_grad_() for array in inputs]
        expected = function(*leaves)
        self.same(y, expected)
        wanted = self.torch.autograd.grad(expected, leaves, self.tensor(dy))
        for ours, theirs in zip(gradients, wanted, strict=True):
            self.same(ours, theirs)


def pointwise(judge):
    x, dy, b = judge.values(*SHAPE), judge.values(*SHAPE), judge.values(4, 1, 12)
    for name in operators.FUNCTIONS:
        y, dx = operators.elementwise(name, x), operators.elementwise_backward(name, dy, x)
        judge.agree(getattr(judge.torch, name), [x], y, dy, [dx])

    gradients = operators.broadcast_add_backward(dy, x.shape, b.shape)
    judge.agree(judge.torch.add, [x, b], operators.broadcast_add(x, b), dy, gradients)

    y = operators.sum_keep_lowest(x)
    dx = operators.sum_keep_lowest_backward(y, x.shape)
    judge.agree(lambda x: x.sum((0, 1, 2)), [x], y, y, [dx])


def normalisation(judge):
    x, shortcut, dy = judge.values(3, *SHAPE)
    gamma, beta = judge.accumulated(2, 4)
    running = to_device((np.zeros(4, judge.accumulator), np.ones(4, judge.accumulator)))
    theirs = [judge.tensor(average) for average in running]

    for use_global_stats in False, True:

        def norm(x, gamma, beta, training=not use_global_stats):
            return judge.functional.batch_norm(x, *theirs, gamma, beta, training)

        y, saved = operators.batch_norm(x, gamma, beta, running, use_global_stats=use_global_stats)
        gradients = operators.batch_norm_backward(dy, x, gamma, saved)
        judge.agree(norm, [x, gamma, beta], y, dy, gradients)

        inputs = (x, shortcut, gamma, beta)
        y, saved = operators.residual_block(*inputs, running, use_global_stats=use_global_stats)
        gradients = operators.residual_block_backward(dy, x, y, gamma, saved)
        # Rounding can move a sum across 0, so both sides take our output's word on which did.
        passed = judge.tensor(y) > 0

        def block(x, shortcut, gamma, beta, passed=passed, y=y):
            total = norm(x, gamma, beta) + shortcut
            judge.same(y, total.relu())
            return total * passed

        judge.agree(block, inputs, y, dy, gradients)
        for pair in zip(running, theirs, strict=True):
            judge.same(*pair)


def layers(judge):
    x, weight, bias = inputs = judge.values(*SHAPE), judge.values(5, 480), judge.values(5)
    y, dy = operators.fully_connected(*inputs), judge.values(6, 5)
    gradients = operators.fully_connected_backward(dy, x, weight)
    judge.agree(lambda x, *p: judge.functional.linear(x.flatten(1), *p), inputs, y, dy, gradients)

    weight, options = judge.values(5, 4, 3, 2), {"stride": (2, 1), "padding": (1, 2)}
    y = operators.convolution(x, weight, bias, **options)
    dy = judge.values(*y.shape)
    gradients = operators.convolution_backward(dy, x, weight, **options)
    judge.agree(
        lambda *p: judge.functional.conv2d(*p, **options), [x, weight, bias], y, dy, gradients
    )


def roi_pool(judge):
    """Inside the image, ROI pooling is adaptive max pooling of a crop."""
    boxes = [(0, 0, 0, 11, 9), (5, 2, 3, 8, 7), (5, 4, 4, 5, 9)]
    x, rois = judge.values(*SHAPE), to_device(np.array(boxes, judge.accumulator))
    y, argmax = operators.roi_pool(x, rois, (3, 4))
    dy = judge.values(*y.shape)

    def pool(x):
        crops = [x[n, :, y1 : y2 + 1, x1 : x2 + 1] for n, x1, y1, x2, y2 in boxes]
        return judge.torch.stack([judge.functional.adaptive_max_pool2d(c, (3, 4)) for c in crops])

    judge.agree(pool, [x], y, dy, [operators.roi_pool_backward(dy, rois, argmax, x.shape)])


def cross_entropy(judge):
    logits, dlosses, labels = judge.values(9, 40), judge.accumulated(9), to_device(np.arange(9) * 4)
    judge.agree(
        lambda z: judge.functional.cross_entropy(z, judge.tensor(labels), reduction="none"),
        [logits],
        operators.softmax_cross_entropy(logits, labels),
        dlosses,
        [operators.softmax_cross_entropy_backward(dlosses, logits, labels)],
    )
