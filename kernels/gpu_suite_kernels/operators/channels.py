"""Divide an (N, C, ...) tensor among teams of lanes, as channels.cuh describes."""

import math
from typing import NamedTuple

import cupy

from gpu_suite_kernels.operators.launch import (
    BLOCK,
    PACK_BYTES,
    WARP,
    ceil_div,
    is_aligned,
    launch,
    struct,
    variant,
)
from gpu_suite_kernels.precision import accumulator

# A constant, not a property of the card, so that the order of every sum is the same everywhere.
_THREADS = 1 << 20
# Fewer steps than this would not repay a lane's divisions and shuffles.
_LEAST_STEPS = 8


class Layout(NamedTuple):
    """Mirrors `Layout` in channels.cuh. Lengths count packs, not elements."""

    batch: int
    channels: int
    plane: int
    team: int
    splits: int
    slice: int


class Passes:
    """Launches the passes over some contiguous, non-empty tensors of one shape and dtype."""

    def __init__(self, x: cupy.ndarray, *others: cupy.ndarray) -> None:
        batch, channels, plane = *x.shape[:2], math.prod(x.shape[2:])
        pack = PACK_BYTES // x.itemsize
        if plane % pack or not all(map(is_aligned, (x, *others))):
            pack = 1
        plane //= pack
        team = min(1 << (plane.bit_length() - 1), WARP)
        steps = max(ceil_div(x.size // pack, _THREADS), _LEAST_STEPS)
        splits = ceil_div(batch * plane, steps * team)
        self._layout = Layout(batch, channels, plane, team, splits, steps * team)
        self._struct = struct(*self._layout)
        self._variant = variant(x.dtype, pack)
        self._accumulator = accumulator(x.dtype)

    def partials(self, fields: int) -> cupy.ndarray:
        """Make room for each team's result, a struct of `fields` numbers."""
        return cupy.empty((self._layout.splits, self._layout.channels, fields), self._accumulator)

    def over_elements(self, file: str, name: str, *arguments: object) -> None:
        """Launch a kernel in which each team walks its slice."""
        threads = self._layout.channels * self._layout.splits * self._layout.team
        launch(file, f"{name}_{self._variant}", threads, *arguments, self._struct)

    def over_channels(self, file: str, name: str, *arguments: object) -> None:
        """Launch a kernel in which each block merges one channel's partial results."""
        name = f"{name}_{variant(self._accumulator)}"
        launch(file, name, self._layout.channels * BLOCK, *arguments, self._struct)
