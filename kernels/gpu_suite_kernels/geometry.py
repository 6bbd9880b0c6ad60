"""Sizes that follow from an operator's arguments, for the kernels and the references alike."""

from numbers import Integral
from typing import NamedTuple

Shape = tuple[int, ...]
Pair = int | tuple[int, int]


def pair(name: str, value: Pair, *, least: int) -> tuple[int, int]:
    """Read an argument that gives a height and a width, or one number for both."""
    both = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(both) != 2 or not all(isinstance(n, Integral) and n >= least for n in both):
        raise ValueError(
            f"{name} must be an integer of at least {least}, or two of them; got {value!r}"
        )
    return int(both[0]), int(both[1])


class Geometry(NamedTuple):
    """The sizes of a convolution. Mirrors `Geometry` in convolution.cu."""

    batch: int
    channels: int
    height: int
    width: int
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    out_h: int
    out_w: int

    @classmethod
    def of(cls, x: Shape, weight: Shape, stride: Pair, padding: Pair) -> "Geometry":
        batch, channels, height, width = x
        kernel_h, kernel_w = weight[2:]
        stride_h, stride_w = pair("stride", stride, least=1)
        pad_h, pad_w = pair("padding", padding, least=0)
        padded_h, padded_w = height + 2 * pad_h, width + 2 * pad_w
        if not (1 <= kernel_h <= padded_h and 1 <= kernel_w <= padded_w):
            raise ValueError(
                f"a {kernel_h} x {kernel_w} filter does not fit "
                f"the padded image of {padded_h} x {padded_w}"
            )
        out_h, out_w = (padded_h - kernel_h) // stride_h + 1, (padded_w - kernel_w) // stride_w + 1
        window = (kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w)
        return cls(batch, channels, height, width, *window, out_h, out_w)


def broadcast_axes(shape: Shape, result: Shape) -> Shape:
    """Return the axes of `result` along which an operand of `shape` is repeated."""
    padded = (1,) * (len(result) - len(shape)) + tuple(shape)
    if len(padded) > len(result) or any(
        n not in (1, m) for n, m in zip(padded, result, strict=True)
    ):
        raise ValueError(f"shape {shape} does not broadcast to {result}")
    return tuple(axis for axis, length in enumerate(result) if padded[axis] != length)
