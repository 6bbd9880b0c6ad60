"""Real GPU faults, each beside its fix. `demo.py` lists what the harness must say about them."""

from functools import cache
from pathlib import Path

import pytest

KERNELS = Path(__file__).parent / "kernels"


@cache
def _module(file):
    import cupy

    return cupy.RawModule(code=(KERNELS / file).read_text())


@pytest.fixture
def kernel():
    """`kernel("memory.cu", "ramp")` is that kernel, compiled and loaded."""
    return lambda file, name: _module(file).get_function(name)
