import pytest

from support.suites import Suite


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path / "suite")
