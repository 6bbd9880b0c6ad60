import math

import pytest
from comparing import cases, check, strided

from gpu_suite_kernels.precision import DTYPES

pytestmark = pytest.mark.gpu_required


@cases(
    "shape, units",
    empty=[(0, 5), 3],
    single=[(1, 1), 1],
    odd=[(7, 3, 11), 13],
    strided=[(7, 33), 13, strided],
    large=[(256, 520), 130],
)
def test_fully_connected(normal, shape, units, layout):
    features = math.prod(shape[1:])
    how = {"layout": layout, "terms": max(features, units, shape[0])}
    for dtype in DTYPES:
        x, weight = normal(shape, dtype), normal((units, features), dtype)
        y = check("fully_connected", x, weight, normal(units, dtype), **how)
        gradients = check("fully_connected_backward", normal(y.shape, dtype), x, weight, **how)
        assert {a.dtype for a in (y, *gradients)} == {dtype}


@cases(
    "shape, filters, options",
    empty=[(0, 2, 5, 5), (3, 2, 3, 3), {}],
    single=[(1, 1, 1, 1), (1, 1, 1, 1), {}],
    odd=[(3, 2, 11, 9), (5, 2, 3, 4), {"stride": (2, 1), "padding": (1, 2)}],
    gaps=[(2, 3, 9, 10), (4, 3, 2, 2), {"stride": 3, "padding": 2}],
    strided=[(3, 2, 7, 6), (5, 2, 3, 3), {"padding": 1}, strided],
    large=[(64, 1, 28, 28), (3, 1, 5, 5), {}],
)
def test_convolution(normal, shape, filters, options, layout):
    terms = max(math.prod(filters), shape[0] * shape[2] * shape[3])
    how = {"layout": layout, "terms": terms, **options}
    for dtype in DTYPES:
        x, weight = normal(shape, dtype), normal(filters, dtype)
        y = check("convolution", x, weight, normal(filters[0], dtype), **how)
        gradients = check("convolution_backward", normal(y.shape, dtype), x, weight, **how)
        assert {a.dtype for a in (y, *gradients)} == {dtype}
