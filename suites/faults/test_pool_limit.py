"""A test of the out-of-memory path leaves the pool's limit set."""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu_required

MIB = 1 << 20


def check_refusal():
    cupy.get_default_memory_pool().set_limit(size=MIB)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(1024 * MIB, "B")


def check_large_array():
    cupy.get_default_memory_pool().free_all_blocks()
    assert not cupy.zeros(2 * MIB, "B").get().any()


def test_tidy():
    try:
        check_refusal()
    finally:
        cupy.get_default_memory_pool().set_limit(size=0)


def test_fixed():
    check_large_array()


def test_polluter():
    check_refusal()


def test_fault():
    check_large_array()
