"""The one array type that the references compute in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def wide(array: Array) -> Array:
    return np.asarray(array, np.float64)
