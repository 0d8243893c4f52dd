"""`image.warp` in Keras operations, so that an exported model sees what training saw, at any input size.

Keras's own Resizing filters differently, by up to a fifth of the range. A resampling that neither
turns nor shears is one matrix for the rows and one for the columns, which the graph works out from
the image's size.

Graph optimizers and runtimes divide inexactly: 32 / 2 may come out as 15.999999. So nothing here is rounded
at a whole number.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench import augment as aug
from workbench.backend import keras
from workbench.image.warp import EDGE, SLACK

ops = keras.ops
_LEVELS = 2 ** np.arange(16, dtype=np.float32)


class _Move(NamedTuple):
    """Along one axis. Each is a number, or a tensor while it depends on the image's size."""

    scale: Any
    offset: Any
    length: Any  # of the output


def resampled(x: Any, steps: Sequence[aug.Step], *, antialias: bool = True) -> Any:
    """A batch of images through neighbouring Resize, CenterCrop and Pad steps."""
    ones = [ops.ones_like(ops.max(x, axis=others)) for others in ((0, 2, 3), (0, 1, 3))]
    static = x.shape[1:3]
    lengths = [ops.sum(one) if side is None else side for one, side in zip(ones, static, strict=True)]
    moves: list[list[_Move]] = []
    for step in steps:
        moves.append(_moves(step, lengths if not moves else [move.length for move in moves[-1]]))
    if not all(isinstance(move.length, int) for move in moves[-1]):
        for step in steps:  # only Pads leave the size open
            x = keras.layers.ZeroPadding2D(step.pixels)(x)  # type: ignore[attr-defined]
        return x

    axes = list(zip(*moves, strict=True))
    scales = [_combined(axis).scale + 0 * one[0] for axis, one in zip(axes, ones, strict=True)]
    is_plain = not antialias or any(getattr(step, "fit", "") == "tf1" for step in steps)
    shared = _shrink_for(ops.maximum(*scales))
    matrices = []
    for axis, one, scale, length in zip(axes, ones, scales, lengths, strict=True):
        shrink = one[0] if is_plain else ops.maximum(shared, _shrink_for(SLACK * scale))
        weights = _weights(_combined(axis), one, shrink)
        for number, step in enumerate(steps):
            if isinstance(step, aug.Pad) or getattr(step, "fit", "") == "pad":
                frame = axis[number - 1].length if number else length
                weights = weights * _inside(frame, _combined(axis[number:]), one[0])
        matrices.append(weights)
    return ops.einsum("biwc,jw->bijc", ops.einsum("bhwc,ih->biwc", x, matrices[0]), matrices[1])


def _moves(step: aug.Step, lengths: Sequence[Any]) -> list[_Move]:
    """What the step's `place` gives, for rows and for columns."""
    assert isinstance(step, aug.Resize | aug.CenterCrop | aug.Pad)
    if all(isinstance(length, int) for length in lengths):
        (across, _, left, _, down, top), (height, width), *_ = step.place({}, tuple(lengths))
        return [_Move(down, top, height), _Move(across, left, width)]
    if isinstance(step, aug.Pad):
        return [_Move(1, step.pixels, length + 2 * step.pixels) for length in lengths]
    pairs = list(zip(lengths, step.sides, strict=True))
    scales = [side / length for length, side in pairs]
    if isinstance(step, aug.CenterCrop):
        scale = ops.maximum(ops.maximum(*scales), 1.0)
        return [_Move(scale, -scale * ops.floor((length - side / scale) / 2 + EDGE), side) for length, side in pairs]
    if step.fit == "tf1":
        return [_Move(scale, (1 - scale) / 2, side) for scale, side in zip(scales, step.sides, strict=True)]
    if step.fit != "stretch":
        scales = [ops.maximum(*scales) if step.fit == "crop" else ops.minimum(*scales)] * 2
    return [
        _Move(scale, (side - scale * length) / 2, side) for scale, (length, side) in zip(scales, pairs, strict=True)
    ]


def _combined(moves: Sequence[_Move]) -> _Move:
    scale, offset = 1.0, 0.0
    for move in moves:
        scale, offset = move.scale * scale, move.scale * offset + move.offset
    return _Move(scale, offset, moves[-1].length)


def _shrink_for(scale: Any) -> Any:
    fits = ops.cast(scale * _LEVELS < 1 + 2e-6, "float32")
    return ops.maximum(ops.max(fits * _LEVELS), 1.0)


def _weights(move: _Move, ones: Any, shrink: Any) -> Any:
    """Output pixels × input pixels: blocks of `shrink` are averaged, and the blocks are sampled bilinearly."""
    centers, last_center = ops.cumsum(ones, axis=0) - 0.5, ops.sum(ones) - 0.5
    wanted = (ones[0] * _centers(move) - move.offset) / (move.scale * shrink) - 0.5
    wanted = ops.minimum(ops.maximum(wanted, 0.0), ops.floor(last_center / shrink))
    bilinear = ops.maximum(1 - ops.abs(wanted - ops.floor(centers / shrink)), 0.0)
    # Each halving of an odd length counts the last pixel twice.
    last_blocks = ops.floor(last_center / _LEVELS)
    is_last = ops.cast(ops.floor(ops.expand_dims(centers, 1) / _LEVELS) >= last_blocks, "float32")
    is_odd = 1 - (last_blocks - 2 * ops.floor(last_center / (2 * _LEVELS)))
    doubled = is_last * is_odd * ops.cast(shrink > _LEVELS, "float32")
    return bilinear * ops.prod(1 + doubled, axis=1) / shrink


def _inside(frame: Any, move: _Move, one: Any) -> Any:
    """1 for each output pixel that comes from within a frame of that length."""
    past_start = one * _centers(move) - move.offset + EDGE
    return ops.cast(ops.logical_and(past_start >= 0, past_start < move.scale * frame), "float32")


def _centers(move: _Move) -> np.ndarray:
    return np.arange(move.length, dtype=np.float32)[:, None] + 0.5
