"""Addition with NumPy's broadcasting rules."""

import itertools
import math
from typing import NamedTuple

import cupy
import numpy as np

from gpu_suite_kernels.geometry import Shape, broadcast_axes
from gpu_suite_kernels.operators.checks import require
from gpu_suite_kernels.operators.launch import (
    PACK_BYTES,
    WARP,
    ceil_div,
    contiguous,
    is_aligned,
    launch,
    round_up,
    struct,
    variant,
)
from gpu_suite_kernels.operators.pointwise import mapped
from gpu_suite_kernels.operators.reduction import sum_keep_lowest

_MAX_AXES = 6  # the same number as in broadcast.cu
_PARTS = 32


class _Axis(NamedTuple):
    """Mirrors `Axis` in broadcast.cu."""

    length: int
    a_stride: int
    b_stride: int
    out_stride: int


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
    if not a.size or axes in ([], [_Axis(a.size, 1, 1, 1)]) or len(axes) > _MAX_AXES:
        return mapped("add", a, b)

    out = cupy.empty(shape, a.dtype)
    lengths, a_strides, b_strides, _ = zip(*axes, strict=True)
    pack = PACK_BYTES // a.itemsize
    if lengths[0] % pack or not (
        is_aligned(out) and _packs(a, a_strides, pack) and _packs(b, b_strides, pack)
    ):
        pack = 1
    threads, plan = _plan(axes, pack)
    launch("broadcast.cu", f"broadcast_add_{variant(out.dtype, pack)}", threads, a, b, out, plan)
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
    """List the axes, innermost first, joining neighbours whose strides carry on."""
    axes: list[_Axis] = []
    out_stride = 1
    for length, a_bytes, b_bytes in reversed(list(zip(a.shape, a.strides, b.strides, strict=True))):
        if length == 1:
            continue
        strides = (a_bytes // a.itemsize, b_bytes // b.itemsize, out_stride)
        if axes and strides == tuple(stride * axes[-1].length for stride in axes[-1][1:]):
            axes[-1] = axes[-1]._replace(length=axes[-1].length * length)
        else:
            axes.append(_Axis(length, *strides))
        out_stride *= length
    return axes


def _plan(axes: list[_Axis], pack: int) -> tuple[int, object]:
    """Return the number of threads, and the `Plan` of broadcast.cu."""
    longest = max(axes, key=lambda axis: axis.length)
    cut = axes.index(longest)
    part = round_up(ceil_div(longest.length, _PARTS), WARP * pack if cut == 0 else 1)
    axes = [*axes[:cut], longest._replace(length=min(part, longest.length)), *axes[cut + 1 :]]
    threads = math.prod(axis.length for axis in axes) // pack
    unused = [_Axis(0, 0, 0, 0)] * (_MAX_AXES - len(axes))
    fields = itertools.chain(*axes, *unused)
    return threads, struct(threads, len(axes), cut, longest.length, *fields)


def _packs(operand: cupy.ndarray, strides: tuple[int, ...], pack: int) -> bool:
    """Tell whether every run of `pack` elements is one repeated value or one aligned access."""
    inner, *outer = strides
    return inner == 0 or (inner == 1 and is_aligned(operand) and not any(s % pack for s in outer))
