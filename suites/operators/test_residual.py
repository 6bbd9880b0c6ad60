import math

import numpy as np
import pytest
from comparing import cases, check, operators, strided, to_device, to_host, unaligned

from gpu_suite_kernels.precision import DTYPES, accumulator

pytestmark = [
    pytest.mark.gpu_required,
    pytest.mark.parametrize("use_global_stats", [False, True], ids=["training", "global"]),
]


def inputs(normal, shape, dtype):
    x, shortcut, dy = normal((3, *shape), dtype)
    gamma, beta, mean, spread = normal((4, shape[1]), accumulator(dtype))
    return x, shortcut, gamma, beta, (mean, 1 + spread**2), dy


@cases(
    empty=[(2, 3, 0, 4)],
    single=[(1, 1, 1, 1)],
    odd=[(5, 3, 7, 9)],
    strided=[(5, 3, 4, 6), strided],
    unaligned=[(5, 3, 4, 6), unaligned],
    large=[(17, 8, 28, 28)],
)
def test_forward_and_backward(normal, shape, layout, use_global_stats):
    how = {"layout": layout, "terms": shape[0] * math.prod(shape[2:])}
    for dtype in DTYPES:
        x, shortcut, gamma, beta, running, dy = inputs(normal, shape, dtype)
        arguments = (x, shortcut, gamma, beta, running)
        y, saved = check("residual_block", *arguments, use_global_stats=use_global_stats, **how)
        check("residual_block_backward", dy, x, y, gamma, saved, **how)


@pytest.mark.parametrize("shape", [(5, 3, 7, 9), (8, 4, 24, 24)], ids=["odd", "packed"])
def test_fused_equals_unfused_bit_for_bit(normal, shape, use_global_stats):
    for dtype in DTYPES:
        x, shortcut, gamma, beta, running, dy = to_device(inputs(normal, shape, dtype))

        y, saved = operators.residual_block(
            x, shortcut, gamma, beta, running, use_global_stats=use_global_stats
        )
        fused = (y, *operators.residual_block_backward(dy, x, y, gamma, saved))

        normalised, saved = operators.batch_norm(
            x, gamma, beta, running, use_global_stats=use_global_stats
        )
        total = operators.broadcast_add(normalised, shortcut)
        dtotal = operators.relu_backward(dy, total)
        dx, dgamma, dbeta = operators.batch_norm_backward(dtotal, x, gamma, saved)
        unfused = (operators.relu(total), dx, dtotal, dgamma, dbeta)

        for actual, expected in zip(to_host(fused), to_host(unfused), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
