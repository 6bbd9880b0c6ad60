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
    round_up,
    struct,
    variant,
)
from gpu_suite_kernels.precision import accumulator

# A constant, not a property of the card, so that the order of every sum is the same everywhere.
_THREADS = 1 << 20
# Fewer steps than this would not repay a lane's divisions and shuffles.
_LEAST_STEPS = 16
# A multiple of this leaves `pipeline` in common.cuh no remainder.
_DEPTH = 8


class Layout(NamedTuple):
    """Mirrors `Layout` in channels.cuh. Lengths count packs, not elements."""

    batch: int
    channels: int
    plane: int
    team: int
    bands: int
    band: int
    pieces: int
    piece: int

    @classmethod
    def of(cls, batch: int, channels: int, plane: int) -> "Layout":
        """Walk along the planes or down the batch, whichever gives a lane more steps."""
        steps = round_up(max(batch * channels * plane // _THREADS, _LEAST_STEPS), _DEPTH)
        if plane // WARP >= min(batch, steps):
            team, band = WARP, 1
            piece = round_up(ceil_div(plane, max(plane // (steps * WARP), 1)), _DEPTH * WARP)
        else:
            team = piece = math.gcd(plane, WARP)
            band = steps
        bands, pieces = ceil_div(batch, band), ceil_div(plane, piece)
        return cls(batch, channels, plane, team, bands, band, pieces, piece)

    @property
    def tiles(self) -> int:
        return self.bands * self.channels * self.pieces


class Passes:
    """Launches the passes over some contiguous, non-empty tensors of one shape and dtype."""

    def __init__(self, x: cupy.ndarray, *others: cupy.ndarray) -> None:
        plane, pack = math.prod(x.shape[2:]), PACK_BYTES // x.itemsize
        if plane % pack or not all(map(is_aligned, (x, *others))):
            pack = 1
        self._layout = Layout.of(x.shape[0], x.shape[1], plane // pack)
        self._struct = struct(*self._layout)
        self._variant = variant(x.dtype, pack)
        self._accumulator = accumulator(x.dtype)

    def partials(self, fields: int) -> cupy.ndarray:
        """Make room for each team's result, a struct of `fields` numbers."""
        return cupy.empty((self._layout.tiles, fields), self._accumulator)

    def over_elements(self, file: str, name: str, *arguments: object) -> None:
        """Launch a kernel in which each team walks its tile."""
        threads = self._layout.tiles * self._layout.team
        launch(file, f"{name}_{self._variant}", threads, *arguments, self._struct)

    def over_channels(self, file: str, name: str, *arguments: object) -> None:
        """Launch a kernel in which each block merges one channel's partial results."""
        name = f"{name}_{variant(self._accumulator)}"
        launch(file, name, self._layout.channels * BLOCK, *arguments, self._struct)
