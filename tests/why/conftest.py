import pytest

from support.hasty import hasten


@pytest.fixture
def suite(suite):
    hasten(suite)
    return suite
