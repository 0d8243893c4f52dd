"""`image.warp` in Keras operations, so that an exported model sees what training saw, at any input size.

Keras's own Resizing filters differently, by up to a fifth of the range. A resampling that neither
rotates nor shears is one matrix for the rows and one for the columns, which the graph works out from
the image's size.

Graph optimizers and runtimes divide inexactly: 32 / 2 may come out as 15.999999. So every value that is
rounded here is first moved away from whole numbers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench import augment as aug
from workbench.backend import keras
from workbench.image.warp import EDGE, SLACK

ops = keras.ops
_LEVELS = 2 ** np.arange(16, dtype=np.float32)


class _AxisMove(NamedTuple):
    """A resampling along one axis. A field is a tensor if it depends on the image's size, and else a number."""

    scale: Any
    offset: Any
    length: Any  # of the output


def resampled(x: Any, steps: Sequence[aug.Step], *, antialias: bool = True) -> Any:
    """Apply consecutive Resize, CenterCrop and Pad steps to a batch of images."""
    # A vector of ones for the rows, and one for the columns. The graph learns the image's size from these.
    axis_ones = [ops.ones_like(ops.max(x, axis=others)) for others in ((0, 2, 3), (0, 1, 3))]
    lengths = [ops.sum(ones) if side is None else side for ones, side in zip(axis_ones, x.shape[1:3], strict=True)]
    moves = []
    output_lengths = lengths
    for step in steps:
        moves.append(_moves(step, output_lengths))
        output_lengths = [move.length for move in moves[-1]]
    if not all(isinstance(length, int) for length in output_lengths):
        for step in steps:  # only Pads leave the size open
            x = keras.layers.ZeroPadding2D(step.pixels)(x)  # type: ignore[attr-defined]
        return x

    axes = list(zip(*moves, strict=True))
    # A scale may be a plain number, and adding a tensor of 0 makes it part of the graph.
    scales = [_combined(axis).scale + 0 * ones[0] for axis, ones in zip(axes, axis_ones, strict=True)]
    is_plain = not antialias or any(getattr(step, "fit", "") == "tf1" for step in steps)
    shared_shrink = _shrink_for(ops.maximum(*scales))
    matrices = []
    for axis, ones, scale, length in zip(axes, axis_ones, scales, lengths, strict=True):
        unit = ones[0]  # 1, as a tensor
        shrink = unit if is_plain else ops.maximum(shared_shrink, _shrink_for(SLACK * scale))
        weights = _weights(_combined(axis), ones, shrink)
        for number, step in enumerate(steps):
            if isinstance(step, aug.Pad) or getattr(step, "fit", "") == "pad":
                frame = axis[number - 1].length if number else length
                weights = weights * _inside(frame, _combined(axis[number:]), unit)
        matrices.append(weights)
    for_rows, for_columns = matrices
    x = ops.einsum("bhwc,ih->biwc", x, for_rows)
    return ops.einsum("biwc,jw->bijc", x, for_columns)


def _moves(step: aug.Step, lengths: Sequence[Any]) -> list[_AxisMove]:
    """Return what the step's `place` gives, for the rows and for the columns."""
    assert isinstance(step, aug.Resize | aug.CenterCrop | aug.Pad)
    if all(isinstance(length, int) for length in lengths):
        placement = step.place({}, tuple(lengths))
        across, _, left, _, down, top = placement.matrix
        height, width = placement.size
        return [_AxisMove(down, top, height), _AxisMove(across, left, width)]
    if isinstance(step, aug.Pad):
        return [_AxisMove(1, step.pixels, length + 2 * step.pixels) for length in lengths]
    pairs = list(zip(lengths, step.sides, strict=True))
    scales = [side / length for length, side in pairs]
    if isinstance(step, aug.CenterCrop):
        scale = ops.maximum(ops.maximum(*scales), 1.0)
        return [
            _AxisMove(scale, -scale * ops.floor((length - side / scale) / 2 + EDGE), side) for length, side in pairs
        ]
    if step.fit == "tf1":
        return [_AxisMove(scale, (1 - scale) / 2, side) for scale, side in zip(scales, step.sides, strict=True)]
    if step.fit != "stretch":
        shared = ops.maximum(*scales) if step.fit == "crop" else ops.minimum(*scales)
        scales = [shared, shared]
    return [
        _AxisMove(scale, (side - scale * length) / 2, side) for scale, (length, side) in zip(scales, pairs, strict=True)
    ]


def _combined(moves: Sequence[_AxisMove]) -> _AxisMove:
    """Join moves that follow each other into one."""
    scale = 1.0
    offset = 0.0
    for move in moves:
        scale = move.scale * scale
        offset = move.scale * offset + move.offset
    return _AxisMove(scale, offset, moves[-1].length)


def _shrink_for(scale: Any) -> Any:
    """Return the largest power of two that an image can be shrunk by on its way to this scale."""
    fits = ops.cast(scale * _LEVELS < 1 + 2e-6, "float32")
    return ops.maximum(ops.max(fits * _LEVELS), 1.0)


def _weights(move: _AxisMove, ones: Any, shrink: Any) -> Any:
    """Return a matrix of output × input pixels, which averages blocks of `shrink` and samples them bilinearly."""
    centers = ops.cumsum(ones, axis=0) - 0.5
    last_center = ops.sum(ones) - 0.5
    source_positions = (ones[0] * _centers(move) - move.offset) / (move.scale * shrink) - 0.5
    source_positions = ops.minimum(ops.maximum(source_positions, 0.0), ops.floor(last_center / shrink))
    bilinear = ops.maximum(1 - ops.abs(source_positions - ops.floor(centers / shrink)), 0.0)
    # Each halving of an odd length counts the last pixel twice.
    last_blocks = ops.floor(last_center / _LEVELS)
    is_last = ops.cast(ops.floor(ops.expand_dims(centers, 1) / _LEVELS) >= last_blocks, "float32")
    is_odd = 1 - (last_blocks - 2 * ops.floor(last_center / (2 * _LEVELS)))
    doubled = is_last * is_odd * ops.cast(shrink > _LEVELS, "float32")
    return bilinear * ops.prod(1 + doubled, axis=1) / shrink


def _inside(frame: Any, move: _AxisMove, unit: Any) -> Any:
    """Return 1 for each output pixel that comes from within a frame of that length. `unit` is 1, as a tensor."""
    past_start = unit * _centers(move) - move.offset + EDGE
    return ops.cast(ops.logical_and(past_start >= 0, past_start < move.scale * frame), "float32")


def _centers(move: _AxisMove) -> np.ndarray:
    return np.arange(move.length, dtype=np.float32)[:, None] + 0.5
