import numpy as np
import pytest
from comparing import cases, check, strided

from gpu_suite_kernels.precision import DTYPES, accumulator

pytestmark = pytest.mark.gpu_required


def check_both_ways(normal, x, rois, size, scale=1.0, **how):
    rois = np.asarray(rois, accumulator(x.dtype))
    y, argmax = check("roi_pool", x, rois, size, spatial_scale=scale, **how)
    dy = normal(y.shape, x.dtype)
    check("roi_pool_backward", dy, rois, argmax, x.shape, spatial_scale=scale, terms=64, **how)
    return y, argmax


@cases(
    "shape, regions, size",
    empty=[(1, 2, 5, 5), 0, 2],
    single=[(1, 1, 1, 1), 1, 1],
    odd=[(3, 5, 13, 17), 7, (3, 5)],
    strided=[(2, 3, 9, 8), 5, 3, strided],
    large=[(1, 32, 38, 50), 123, 2],
)
def test_forward_and_backward(normal, shape, regions, size, layout):
    random = np.random.default_rng(0)
    batch, _, height, width = shape
    corners = np.sort(random.uniform(0, [width, height], (regions, 2, 2)), axis=1) // 0.25
    rois = np.column_stack([random.integers(batch, size=regions), corners.reshape(regions, 4)])
    for dtype in DTYPES:
        check_both_ways(normal, normal(shape, dtype), rois, size, scale=0.25, layout=layout)


def test_regions_that_leave_the_image_read_nothing_outside_it(normal):
    rois = [
        [0, 20, 20, 30, 30],
        [-1, 0, 0, 4, 4],
        [2, 0, 0, 4, 4],
        [np.nan, np.nan, 0, 4, 4],
        [1, -2.5, -2.5, 9, 9],
        [1, -np.inf, -1e30, np.inf, 1e30],
        [1, 3, 3, 1, 1],
    ]
    y, argmax = check_both_ways(normal, normal((2, 2, 5, 5), np.float32), rois, 2)
    assert (y[:4] == 0).all()
    assert (argmax[:4] == -1).all()


def test_the_first_of_equal_values_wins_and_nan_beats_all(normal):
    x = np.full((1, 1, 2, 4), -np.inf, np.float32)
    x[0, 0, 1, 2:] = np.nan
    _, argmax = check_both_ways(normal, x, [[0, 0, 0, 3, 1]], (1, 2))
    assert argmax.ravel().tolist() == [0, 6]
