"""Compile kernels on first use, and launch them on CuPy's current stream."""

import functools
from typing import Any

import cupy
import numpy as np

from gpu_suite_kernels.sources import OPTIONS, source_text

WARP = 32
BLOCK = 256  # the same number as in common.cuh
PACK_BYTES = 16

# Several waves on the largest cards. Kernels stride over whatever work lies beyond.
MAX_BLOCKS = 8192


@functools.cache
def kernel(file: str, name: str) -> cupy.RawKernel:
    """Return a kernel of a source file. CuPy compiles the file once for each device."""
    return cupy.RawKernel(source_text(file), name, options=OPTIONS)


def variant(dtype: np.dtype[Any], pack: int = 1) -> str:
    """Return the suffix of the kernel that moves `pack` elements of `dtype` at a time."""
    return f"f{8 * dtype.itemsize}" + (f"x{pack}" if pack > 1 else "")


def launch(file: str, name: str, threads: int, *arguments: object) -> None:
    """Launch a kernel that has work for `threads` threads; with no work, do nothing.

    CuPy passes an int as `i64`, a float as `double` and None as a null pointer, and raises if
    the driver refuses the launch.
    """
    if threads > 0:
        kernel(file, name)((min(ceil_div(threads, BLOCK), MAX_BLOCKS),), (BLOCK,), arguments)


def struct(*fields: int) -> np.ndarray[Any, Any]:
    """Pack integers as a C struct of `i64`, which a kernel takes by value."""
    return np.array(fields, np.int64).view(f"V{8 * len(fields)}")


def is_aligned(array: cupy.ndarray) -> bool:
    """Tell whether 16-byte accesses may start at the array's first element."""
    return bool(array.data.ptr % PACK_BYTES == 0)


def contiguous(array: cupy.ndarray) -> cupy.ndarray:
    """Return the array itself if its elements lie in C order, else a copy in which they do."""
    return array if array.flags.c_contiguous else array.copy(order="C")


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
