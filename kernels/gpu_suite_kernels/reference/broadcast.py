"""Reference for addition with broadcasting."""

from gpu_suite_kernels.geometry import Shape, broadcast_axes
from gpu_suite_kernels.reference.arrays import Array, wide


def broadcast_add(a: Array, b: Array) -> Array:
    return wide(wide(a) + wide(b))


def broadcast_add_backward(dy: Array, a_shape: Shape, b_shape: Shape) -> tuple[Array, Array]:
    da, db = (
        wide(wide(dy).sum(broadcast_axes(shape, dy.shape))).reshape(shape)
        for shape in (a_shape, b_shape)
    )
    return da, db
