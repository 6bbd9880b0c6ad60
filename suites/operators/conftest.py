import numpy as np
import pytest


@pytest.fixture
def normal():
    """Make standard normal arrays: the same ones whatever ran before."""
    random = np.random.default_rng(14091)

    def make(shape, dtype=np.float64):
        return np.asarray(random.standard_normal(shape), dtype)

    return make
