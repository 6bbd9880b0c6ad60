import math

import numpy as np
import pytest
from comparing import cases, check, strided

from gpu_suite_kernels.precision import DTYPES

pytestmark = pytest.mark.gpu_required


@cases(
    empty=[(0, 5)],
    single=[(1,)],
    odd=[(3, 37, 45)],
    strided=[(37, 45), strided],
    tall=[(100_003, 3)],
    wide=[(2, 70_001)],
)
def test_forward_and_backward(normal, shape, layout):
    for dtype in DTYPES:
        x = normal(shape, dtype)
        y = check("sum_keep_lowest", x, layout=layout, terms=math.prod(shape[:-1]))
        dx = check("sum_keep_lowest_backward", y, shape, layout=layout)
        assert y.dtype == dx.dtype == dtype


def test_float16_accumulates_in_float32():
    # The last rows cancel the first, whose sum float16 could not hold.
    x = np.repeat(np.float16([60_000, 1, -60_000]), [64, 7, 64])[:, None]
    assert check("sum_keep_lowest", x).tolist() == [7]
