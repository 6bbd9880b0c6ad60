"""The supported dtypes, and how far a result in each may be from its reference."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

DTYPES = (np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64))


def accumulator(dtype: DTypeLike) -> np.dtype[Any]:
    """Return the dtype that arithmetic on `dtype` happens in."""
    return np.promote_types(dtype, np.float32)


def tolerance(dtype: DTypeLike, terms: int = 1) -> float:
    """Return the relative error allowed in a `dtype` result that sums `terms` values.

    A result is rounded to its dtype at most a few times, by half an epsilon each. Before that,
    each term costs a few roundings in the accumulator, which add up like a random walk.
    """
    stored: np.dtype[Any] = np.dtype(dtype)
    walk = math.sqrt(max(terms, 1))
    return 2 * float(np.finfo(stored).eps) + 4 * walk * float(np.finfo(accumulator(dtype)).eps)


def assert_close(actual: NDArray[Any], expected: ArrayLike, *, terms: int = 1) -> None:
    """Compare a result, on the host, with its float64 reference.

    Terms can cancel, so an element's error is measured against its own size plus the typical size
    (root mean square) of all the elements. NaN and infinity must match exactly.
    """
    wanted = np.asarray(expected, np.float64)
    if actual.shape != wanted.shape:
        raise AssertionError(f"the shape is {actual.shape}, and should be {wanted.shape}")
    if np.array_equal(actual, wanted):
        return
    finite = wanted[np.isfinite(wanted)]
    typical = math.sqrt(np.square(finite).mean()) if finite.size else 0.0
    relative = tolerance(actual.dtype, terms)
    absolute = relative * typical + float(np.finfo(actual.dtype).smallest_subnormal)
    found = actual.astype(np.float64)
    # NumPy's assertion explains a mismatch well, but is several times slower than this test.
    if finite.size < wanted.size or not np.allclose(found, wanted, relative, absolute):
        np.testing.assert_allclose(found, wanted, relative, absolute, err_msg=f"in {actual.dtype}")
