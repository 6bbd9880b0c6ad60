import numpy as np
import pytest
from comparing import cases, check, dense, operators, strided, unaligned

from gpu_suite_kernels.precision import DTYPES

pytestmark = pytest.mark.gpu_required


@cases(
    "a_shape, b_shape",
    empty=[(0, 5), (1, 5)],
    single=[(), (1, 1)],
    same=[(7, 9), (7, 9)],
    odd=[(1, 123, 5), (1, 1, 5)],
    outer=[(33, 1), (16,)],
    long_rows=[(3, 1), (8200,)],
    per_channel=[(3, 5, 4, 6), (5, 1, 1)],
    strided=[(9, 16), (16,), strided],
    unaligned=[(9, 16), (16,), unaligned],
    large=[(1001, 136), (136,)],
)
def test_forward_and_backward(normal, a_shape, b_shape, layout):
    for dtype in DTYPES:
        y = check("broadcast_add", normal(a_shape, dtype), normal(b_shape, dtype), layout=layout)
        dy = normal(y.shape, dtype)
        terms = max(y.shape)
        da, db = check("broadcast_add_backward", dy, a_shape, b_shape, layout=layout, terms=terms)
        assert y.dtype == da.dtype == db.dtype == dtype


def test_reversed_transposed_and_cropped_views(normal):
    a, b = normal((2, 20, 18), np.float32)
    for view in (lambda m: m[::-1, ::-1]), (lambda m: m.T), (lambda m: m[:, :16]):
        actual = operators.broadcast_add(view(dense(a)), view(dense(b))[:1])
        np.testing.assert_array_equal(actual.get(), view(a) + view(b)[:1])


@pytest.mark.parametrize("axes", [6, 7], ids=["the most for the kernel", "one more"])
def test_axes_that_cannot_be_merged(normal, axes):
    a, b = normal(((2, 1) * 4)[:axes], np.float32), normal(((1, 3) * 4)[:axes], np.float32)
    check("broadcast_add", a, b)
