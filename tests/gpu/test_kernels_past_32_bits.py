"""The operators on more than 2**32 elements, where any 32-bit index would wrap."""

import numpy as np
import pytest

pytestmark = pytest.mark.gpu_required

SHAPE = (1026, 4, 2**20)
NEEDED = 30 * 2**30


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.Device().mem_info[0] < NEEDED:
        pytest.skip("needs 30 GiB of free device memory")
    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


def test_the_last_image_is_reached(cupy):
    from gpu_suite_kernels import operators, reference
    from gpu_suite_kernels.precision import assert_close

    def assert_ends(array, first, last):
        ends = np.stack([array[0, 0, :64].get(), array[-1, -1, -64:].get()])
        assert_close(ends, np.repeat([[first], [last]], 64, axis=1), terms=64)

    x = cupy.empty(SHAPE, np.float16)
    operators.fill(x, 1)
    operators.fill(x[-2], -3)
    assert_ends(x, 1, 1)
    operators.fill(x[-1], 5)
    assert_ends(operators.elementwise("square", x), 1, 25)
    assert_ends(operators.broadcast_add(x, cupy.asarray(np.float16([[1], [2], [3], [4]]))), 2, 9)
    assert_close(operators.sum_keep_lowest(x)[-4:].get(), np.full(4, 4 * 1026))

    # Every image is constant, so one pixel of each has the same statistics as the whole.
    small, ones = np.array([[1.0]] * 1024 + [[-3], [5]]), cupy.asarray(np.ones(4, np.float32))
    y, saved = operators.batch_norm(x, ones, ones)
    expected, expected_saved = reference.batch_norm(small, np.ones(1), np.ones(1))
    assert_close(saved.variance.get(), np.repeat(expected_saved.variance, 4), terms=2**14)
    assert_ends(y, expected[0, 0], expected[-1, 0])

    del y
    frozen = saved._replace(is_global=True)
    dx, _, dbeta = operators.batch_norm_backward(x, x, ones, frozen)
    expected = reference.batch_norm_backward(
        small, small, np.ones(1), expected_saved._replace(is_global=True)
    )
    assert_ends(dx, expected[0][0, 0], expected[0][-1, 0])
    assert_close(dbeta.get(), np.repeat(expected[2] * 2**20, 4), terms=2**14)
