"""Faults of a single step, whoever wrote it, judged by what it makes of the images that it gets in a recipe."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.augment.fixed_parts import along_axis
from workbench.augment.libraries.imported import MAX_FLOAT, Imported
from workbench.augment.steps.apply import Apply
from workbench.augment.steps.step import Step, varies
from workbench.augment.traits import (
    ignoring_errors,
    is_repeatable,
    noise,
    run_steps,
    seeded,
)
from workbench.image.deep import UNIT
from workbench.image.pixels import Image

ROUNDING = 0.6 / 255  # the most that a value changes when it passes through a byte

_FLAT = 0.05  # of an image's spread. Scaling twice leaves 1 / 58 or less
_NEWLY_STUCK = 0.1  # a step clips if it puts this much more of the values at the lowest or highest
_NUDGE = 0.02  # of the range
_JUMP = 0.85  # of the range
_LEAST_CHANGE = 0.025  # of the range, as the root of the mean square
_GRID = 32  # cells along a side, in which a move is measured


def flattens(before: Sequence[Image], after: Sequence[Image]) -> bool:
    """Tell whether the images have become nearly one color, as they do when they are scaled twice."""

    def spread(images: Sequence[Image]) -> Any:
        return np.median([image.std(axis=(0, 1)).max() / max(1, np.abs(image).max()) for image in images])

    return bool(spread(after) < _FLAT * spread(before))


def clips(before: Sequence[Image], after: Sequence[Image]) -> bool:
    """Tell whether a step clips: many more values than before equal their image's minimum or maximum."""

    def stuck(images: Sequence[Image]) -> Any:
        return np.mean([np.mean((image == image.min()) | (image == image.max())) for image in images])

    return bool(stuck(after) - stuck(before) > _NEWLY_STUCK)


def unsuited_range(step: Step, before: Sequence[Image], after: Sequence[Image], is_rescaled: bool) -> str | None:
    """Say how the step expects another range of values than it gets, and what to do about it.

    `before` and `after` are its inputs and outputs. `is_rescaled` tells whether an earlier step normalizes.
    """
    black, white = step.takes if isinstance(step, Imported) else UNIT
    # An earlier step may overshoot in a few pixels.
    low, high = black + (white - black) * np.quantile(_samples(before), [0.02, 0.98])
    gets = f"gets values from about {low:.3g} to {high:.3g}"
    largest_output = np.abs(extent(after)).max()
    growth = largest_output / max(1, np.abs(extent(before)).max())
    is_spoiled = clips(before, after) or np.isnan(largest_output)
    stated = getattr(step._adapter.code, "value_range", None) if isinstance(step, Apply) else None
    if stated is not None and (is_spoiled or growth > 1.01) and not _suits(stated, low, high):
        return (
            f"{gets}, but its value_range is ({stated[0]:g}, {stated[1]:g}). Give it the value_range of its "
            "input, or move it before the step that rescales."
        )
    keeps_negative_values = extent(after)[0] < 0  # as a clip to -1 to 1 does, which is meant
    if is_spoiled and is_rescaled and not keeps_negative_values:
        return f"{gets}, and destroys those outside 0 to 1. Move it before the step that normalizes."
    if growth > 3 and largest_output > MAX_FLOAT:
        if varies(step):
            return f"{gets}, and changes them as if they were from 0 to 255. Move it before the step that rescales."
        if is_rescaled or (isinstance(step, Imported) and not step.rescales):
            return f"{gets} and makes them {growth:.0f} times larger, so they are scaled twice. Scale them once."
    return None


def _suits(value_range: Sequence[float], low: float, high: float) -> bool:
    """Tell whether values from `low` to `high` stay near a range, and fill more than a sliver of it."""
    black, white = value_range
    span = white - black
    return not (low < black - span / 2 or high > white + span / 4 or high - low < span / 25)


def wraps_around(step: Step, image: Image, seed: int) -> bool:
    """Tell whether values overflow: as the image brightens, they jump from white to black, and then rise again.

    Solarizing and thresholding make jumps too, but after the jump their values fall or stay the same.
    """
    if is_repeatable(step):
        versions = [run_steps([step], image - nudges * _NUDGE, seed) for nudges in (3, 2, 1, 0)]
        least_share = 0.0005
    else:  # no two calls sample alike, so compare neighboring pixels of an image that brightens toward its middle
        darkest, brightest = extent([image])
        wave = darkest + (brightest - darkest) * np.hanning(image.shape[1])
        output = run_steps([step], along_axis(1, wave, image.shape))
        versions = [np.roll(output, pixels, axis=1) for pixels in range(4)]
        least_share = 0.4 / output.shape[1]  # wrapping shows twice in each row, and a hole's edge in few rows
    if len(set(map(np.shape, versions))) > 1:
        return False
    before, jump, after = np.diff(versions, axis=0) / max(1, float(np.ptp(versions[2])))
    continues = (before * jump < 0) & (after * jump < 0) & (np.abs([before, after]).max(axis=0) < 1 - _JUMP)
    return bool(np.mean((np.abs(jump) > _JUMP) & continues) > least_share)


def moves_pixels(step: Step, image: Image, seed: int) -> bool:
    """Tell whether a patch that is made dark and then bright shows at another position in the step's output."""
    height, width = image.shape[:2]
    patch = np.s_[height // 4 : height * 3 // 8 + 1, width // 8 : width // 4 + 1]
    dark = image.copy()
    bright = image.copy()
    dark[patch], bright[patch] = np.quantile(extent([image]), [0.2, 0.8])
    before = _center_of_change(dark, bright)
    after = _center_of_change(run_steps([step], dark, seed), run_steps([step], bright, seed))
    return before is not None and after is not None and math.dist(before, after) > 1


def changes_all_alike(step: Step, images: Sequence[Image]) -> bool:
    """Tell whether the step changes the images' values in much the same way, whatever it samples.

    Evaluation without it then gets images that training never sees. Noise and jitter average out instead, and a step
    whose mildest setting changes nothing also lets training see the plain image.
    """
    stand_in = step.for_evaluation() if varies(step) else ()
    images = images[:4] if is_repeatable(step) else images[:1]
    plain = _samples([run_steps(stand_in, image) for image in images])

    def versions() -> Iterator[Sequence[Image]]:
        for seed in range(32):
            yield [run_steps([step], image, seed) for image in images]
        with seeded(0):  # chance seldom comes near the limits of a setting, so try those too
            by_image = [[step.apply(image.copy(), limit) for limit in step.extremes(image.shape)] for image in images]
        yield from zip(*by_image, strict=False)

    changes = []
    for changed in map(_samples, versions()):
        if changed.shape != plain.shape:
            return False
        changes.append((changed - plain) / max(1, np.ptp(plain)))
        least_in_common = min(np.mean(changes[-1] * change) for change in changes)
        if least_in_common < _LEAST_CHANGE**2:
            return False
    return not any(moves_pixels(step, images[0], seed) for seed in range(8))


def is_idle(step: Imported) -> bool:
    """Tell whether a fixed step leaves any image as it is: small or large, in range or not, and in its type."""
    for shape in ((5, 7, 3), (5, 7, 1), (600, 1100, 3)):
        image = 3 * noise(shape) - 1
        fed = step._fed(image)
        with ignoring_errors():
            output = step._raw_output(image, step.draw(0, shape))
            if output.dtype != fed.dtype or output.shape != shape or np.abs(output - fed.astype(float)).max() > 1e-3:
                return False
    return True


def extent(images: Iterable[Image]) -> NDArray:
    """Return the lowest and the highest value in the images."""
    ends = [(image.min(), image.max()) for image in images]
    return np.array([np.min(ends), np.max(ends)])


def _samples(images: Sequence[Image]) -> NDArray:
    """Return the values of up to 128 rows of each image, and of as many columns, in one row."""
    samples = []
    for image in images:
        stride = 1 + len(image) // 128
        samples.append(image[::stride, ::stride].ravel())
    return np.concatenate(samples)


def _center_of_change(first: Image, second: Image) -> NDArray | None:
    """Return the cell around which two images differ most, or None if they are the same."""
    cells = [cv2.resize(image, (_GRID, _GRID), interpolation=cv2.INTER_AREA) for image in (first, second)]
    change = np.atleast_3d(np.nan_to_num(np.abs(cells[0] - cells[1]))).sum(axis=2)
    return np.argwhere(change > change.max() / 2).mean(axis=0) if change.max() > ROUNDING else None
