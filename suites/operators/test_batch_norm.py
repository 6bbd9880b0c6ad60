import math

import numpy as np
import pytest
from comparing import cases, check, operators, strided, to_device, to_host, unaligned

from gpu_suite_kernels.precision import DTYPES, accumulator

pytestmark = pytest.mark.gpu_required


@pytest.mark.parametrize("use_global_stats", [False, True], ids=["training", "global"])
@cases(
    empty=[(0, 3, 4, 4)],
    single=[(1, 1, 1, 1)],
    odd=[(5, 3, 7, 9)],
    small_planes=[(37, 5, 24)],
    long_planes=[(2, 3, 1031)],
    features=[(5, 8209)],
    strided=[(5, 3, 4, 6), strided],
    unaligned=[(5, 3, 4, 6), unaligned],
    large=[(3, 2, 184, 184)],
)
def test_forward_and_backward(normal, shape, layout, use_global_stats):
    terms = shape[0] * math.prod(shape[2:])
    for dtype in DTYPES:
        x, dy = 2 * normal(shape, dtype) + 1, normal(shape, dtype)
        gamma, beta, mean, spread = normal((4, shape[1]), accumulator(dtype))
        running = (mean, 1 + spread**2)
        options = {"use_global_stats": use_global_stats, "momentum": 0.25, "eps": 0.125}

        y, saved = check(
            "batch_norm", x, gamma, beta, running, layout=layout, terms=terms, **options
        )
        gradients = check("batch_norm_backward", dy, x, gamma, saved, layout=layout, terms=terms)

        assert [a.dtype for a in (y, *gradients)] == [dtype, dtype, gamma.dtype, gamma.dtype]


def test_variance_survives_a_large_mean(normal):
    # The mean of x * x, less the squared mean, would have no correct digit here in float32.
    x = normal((16, 2, 1024), np.float32) + 4096
    _, saved = to_host(operators.batch_norm(*to_device((x, *normal((2, 2), np.float32)))))
    np.testing.assert_allclose(saved.variance, x.astype(np.float64).var((0, 2)), rtol=1e-3)


def test_float16_sums_may_exceed_the_range_of_float16(normal):
    x, dy = 1000 * np.abs(normal((2, 64, 2, 64), np.float16))
    gamma, beta = normal((2, 2), np.float32)
    _, saved = check("batch_norm", x, gamma, beta, terms=4096)
    _, _, dbeta = check("batch_norm_backward", dy, x, gamma, saved, terms=4096)
    assert min(*saved.variance, *dbeta) > np.finfo(np.float16).max


def test_nan_spoils_its_own_channel_and_no_other(normal):
    x = normal((4, 3, 2), np.float32)
    x[2, 1, 0] = np.nan
    y, _ = check("batch_norm", x, *normal((2, 3), np.float32), terms=8)
    assert np.isnan(y).sum((0, 2)).tolist() == [0, 8, 0]
