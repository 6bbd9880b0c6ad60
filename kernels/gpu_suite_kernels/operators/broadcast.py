"""Addition with NumPy's broadcasting rules."""

import math
from typing import NamedTuple

import cupy
import numpy as np

from gpu_suite_kernels.geometry import Shape, broadcast_axes
from gpu_suite_kernels.operators.checks import require
from gpu_suite_kernels.operators.launch import (
    PACK_BYTES,
    contiguous,
    is_aligned,
    launch,
    struct,
    variant,
)
from gpu_suite_kernels.operators.pointwise import mapped
from gpu_suite_kernels.operators.reduction import sum_keep_lowest

_MAX_AXES = 6  # the same number as in broadcast.cu


class _Axis(NamedTuple):
    length: int
    a_stride: int
    b_stride: int


def broadcast_add(a: cupy.ndarray, b: cupy.ndarray) -> cupy.ndarray:
    """Return `a + b`, reading strided and repeated operands where they lie."""
    require("a", a)
    require("b", b, a.dtype)
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not broadcast together") from None
    a, b = cupy.broadcast_to(a, shape), cupy.broadcast_to(b, shape)
    axes = _merged_axes(a, b)
    if not a.size or axes in ([], [_Axis(a.size, 1, 1)]) or len(axes) > _MAX_AXES:
        return mapped("add", a, b)

    out = cupy.empty(shape, a.dtype)
    lengths, a_strides, b_strides = zip(*axes, strict=True)
    pack = PACK_BYTES // a.itemsize
    if lengths[0] % pack or not (
        is_aligned(out) and _packs(a, a_strides, pack) and _packs(b, b_strides, pack)
    ):
        pack = 1
    unused = (0,) * (_MAX_AXES - len(axes))
    layout = struct(len(axes), *lengths, *unused, *a_strides, *unused, *b_strides, *unused)
    name = f"broadcast_add_{variant(out.dtype, pack)}"
    launch("broadcast.cu", name, out.size // pack, a, b, out, out.size, layout)
    return out


def broadcast_add_backward(
    dy: cupy.ndarray, a_shape: Shape, b_shape: Shape
) -> tuple[cupy.ndarray, cupy.ndarray]:
    """Return the gradients of `a` and `b`: `dy`, summed over the axes that each was repeated on."""
    require("dy", dy)
    return _sum_to(dy, a_shape), _sum_to(dy, b_shape)


def _sum_to(dy: cupy.ndarray, shape: Shape) -> cupy.ndarray:
    repeated = broadcast_axes(shape, dy.shape)
    if not repeated:
        return dy.copy().reshape(shape)
    kept = [axis for axis in range(dy.ndim) if axis not in repeated]
    rows = math.prod(dy.shape[axis] for axis in repeated)
    matrix = contiguous(dy.transpose(*repeated, *kept)).reshape(rows, math.prod(shape))
    return sum_keep_lowest(matrix).reshape(shape)


def _merged_axes(a: cupy.ndarray, b: cupy.ndarray) -> list[_Axis]:
    """List the axes, innermost first, joining neighbours: each axis costs the kernel a division."""
    axes: list[_Axis] = []
    for length, a_bytes, b_bytes in zip(a.shape, a.strides, b.strides, strict=True):
        if length == 1:
            continue
        axis = _Axis(length, a_bytes // a.itemsize, b_bytes // b.itemsize)
        if axes and axes[-1][1:] == (axis.a_stride * length, axis.b_stride * length):
            axis = axis._replace(length=axes.pop().length * length)
        axes.append(axis)
    return axes[::-1]


def _packs(operand: cupy.ndarray, strides: tuple[int, ...], pack: int) -> bool:
    """Tell whether every run of `pack` elements is one repeated value or one aligned access."""
    inner, *outer = strides
    return inner == 0 or (inner == 1 and is_aligned(operand) and not any(s % pack for s in outer))
