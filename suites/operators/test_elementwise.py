import numpy as np
import pytest
from comparing import cases, check, dense, operators, strided, unaligned

from gpu_suite_kernels.precision import DTYPES

pytestmark = pytest.mark.gpu_required

every_shape = cases(
    empty=[(0, 5)],
    single=[()],
    odd=[(13, 79)],
    strided=[(13, 79), strided],
    unaligned=[(13, 79), unaligned],
    large=[(70_001,)],
)


@every_shape
def test_fill(normal, shape, layout):
    for dtype in DTYPES:
        check("fill", normal(shape, dtype), -2.7, layout=layout)


@every_shape
def test_map_forward_and_backward(normal, shape, layout):
    for dtype in DTYPES:
        x, dy = normal(shape, dtype), normal(shape, dtype)
        for function in operators.FUNCTIONS:
            y = check("elementwise", function, x, layout=layout)
            dx = check("elementwise_backward", function, dy, x, layout=layout)
            assert y.dtype == dx.dtype == dtype


@every_shape
def test_sgd(normal, shape, layout):
    for dtype in DTYPES:
        check("sgd", normal(shape, dtype), normal(shape, dtype), 0.1, 0.5, layout=layout)


def test_fill_leaves_the_neighbours_of_a_view_alone():
    for dtype in DTYPES:
        for view in np.s_[8:29], np.s_[3:29], np.s_[1:30:3]:
            expected = np.zeros(40, dtype)
            whole = dense(expected)
            operators.fill(whole[view], 1)
            expected[view] = 1
            np.testing.assert_array_equal(whole.get(), expected)


def test_more_elements_than_the_grid_has_threads():
    x = np.arange(-(2**20), 2**20 + 1001, dtype=np.float32)
    np.testing.assert_array_equal(operators.relu(unaligned(x)).get(), np.maximum(x, 0))


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_maps_of_extreme_values():
    for dtype in DTYPES:
        x = np.array([-np.inf, -200, -0.0, 0, 200, np.inf, np.nan], dtype)
        for function in operators.FUNCTIONS:
            assert np.isnan(check("elementwise", function, x)[-1])
            check("elementwise_backward", function, np.ones_like(x), x)
