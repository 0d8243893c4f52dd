"""Faults of a single step, whoever wrote it, judged by what it makes of the images that it gets in a recipe."""

from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.augment import trial
from workbench.augment.libraries.imported import MAX_FLOAT, Imported
from workbench.augment.steps.apply import Apply
from workbench.augment.steps.step import Step, varies
from workbench.image.deep import UNIT
from workbench.image.pixels import Image

ROUNDING = 0.6 / 255  # the most that a value changes when it passes through a byte

_FLAT = 0.05  # of an image's spread. Scaling twice leaves 1 / 58 or less
_NEWLY_STUCK = 0.1  # of the values
_NUDGE = 0.02  # of the range
_JUMP = 0.85  # of the range
_LEAST_CHANGE = 0.025  # of the range, as the root of the mean square
_GRID = 32  # cells along a side, in which a move is measured


def outputs(step: Step, images: Sequence[Image]) -> list[Image]:
    """Apply a step to each image with another seed, whatever its chance."""
    return [trial.run([step], image, seed) for seed, image in enumerate(images)]


def flattens(before: Sequence[Image], after: Sequence[Image]) -> bool:
    """Tell whether the images have become nearly one color, as they do when they are scaled twice."""

    def spread(images: Sequence[Image]) -> Any:
        return np.median([image.std(axis=(0, 1)).max() / max(1, np.abs(image).max()) for image in images])

    return bool(spread(after) < _FLAT * spread(before))


def clips(before: Sequence[Image], after: Sequence[Image]) -> bool:
    """Tell whether many more values than before are their image's lowest or highest."""

    def stuck(images: Sequence[Image]) -> Any:
        return np.mean([np.mean((image == image.min()) | (image == image.max())) for image in images])

    return bool(stuck(after) - stuck(before) > _NEWLY_STUCK)


def unsuited_range(step: Step, before: Sequence[Image], after: Sequence[Image], is_rescaled: bool) -> str | None:
    """Say how the step expects another range of values than it gets, and what to do about it."""
    black, white = step.takes if isinstance(step, Imported) else UNIT
    # An earlier step may overshoot in a few pixels.
    low, high = black + (white - black) * np.quantile(_samples(before), [0.02, 0.98])
    gets = f"gets values from about {low:.3g} to {high:.3g}"
    reach = np.abs(extent(after)).max()
    growth = reach / max(1, np.abs(extent(before)).max())
    is_spoiled = clips(before, after) or np.isnan(reach)
    stated = getattr(step._adapter.code, "value_range", None) if isinstance(step, Apply) else None
    if stated is not None and (is_spoiled or growth > 1.01):
        span = stated[1] - stated[0]
        if low < stated[0] - span / 2 or high > stated[1] + span / 4 or high - low < span / 25:
            return (
                f"{gets}, but its value_range is ({stated[0]:g}, {stated[1]:g}). Give it the value_range of its "
                "input, or move it before the step that rescales."
            )
    if is_spoiled and is_rescaled and not extent(after)[0] < 0:  # a clip to -1 to 1 is meant
        return f"{gets}, and destroys those outside 0 to 1. Move it before the step that normalizes."
    if growth > 3 and reach > MAX_FLOAT:
        if varies(step):
            return f"{gets}, and changes them as if they were from 0 to 255. Move it before the step that rescales."
        if is_rescaled or (isinstance(step, Imported) and not step.rescales):
            return f"{gets} and makes them {growth:.0f} times larger, so they are scaled twice. Scale them once."
    return None


def wraps_around(step: Step, image: Image, seed: int) -> bool:
    """Tell whether values leap from one end of the range to the other as the image brightens, and then move on.

    Solarizing leaps too, but its values then turn back. Those of a threshold stand still.
    """
    dark, middle, bright = (trial.run([step], image - nudges * _NUDGE, seed) for nudges in (2, 1, 0))
    # A step that no seed repeats leaps by chance.
    if not dark.shape == middle.shape == bright.shape or not trial.traits_of(step).is_repeatable:
        return False
    leap = middle - dark
    onward = bright - middle
    span = max(1, float(np.ptp(middle)))
    wraps = (np.abs(leap) > _JUMP * span) & (leap * onward < 0) & (np.abs(onward) < (1 - _JUMP) * span)
    return bool(wraps.mean() > 0.0005)


def moves_pixels(step: Step, image: Image, seed: int) -> bool:
    """Tell whether a patch that is made dark and then bright shows at another position in the step's output."""
    height, width = image.shape[:2]
    versions = [image.copy(), image.copy()]
    for version, value in zip(versions, np.quantile(extent([image]), [0.2, 0.8]), strict=True):
        version[height // 4 : height * 3 // 8 + 1, width // 8 : width // 4 + 1] = value
    before = _center_of_change(*versions)
    after = _center_of_change(*(trial.run([step], version, seed) for version in versions))
    return before is not None and after is not None and bool(np.hypot(*(after - before)) > 1)


def changes_all_alike(step: Step, images: Sequence[Image]) -> bool:
    """Tell whether the step changes the images' values in much the same way with every seed.

    Evaluation without it then gets images that training never sees. Noise and jitter average out instead.
    """
    stand_in = step.for_evaluation() if varies(step) else ()
    images = images[: 4 if step.is_random is not None or trial.traits_of(step).is_repeatable else 1]
    plain = _samples([trial.run(stand_in, image) for image in images])
    changes = []
    for seed in range(32):
        changed = _samples([trial.run([step], image, seed) for image in images])
        if changed.shape != plain.shape:
            return False
        changes.append((changed - plain) / max(1, np.ptp(plain)))
        if min(np.mean(changes[-1] * earlier) for earlier in changes) < _LEAST_CHANGE**2:
            return False
    return not any(moves_pixels(step, images[0], seed) for seed in range(8))


def is_idle(step: Imported) -> bool:
    """Tell whether a fixed step leaves any image as it is: small or large, in range or not, and in its type."""
    for shape in ((5, 7, 3), (5, 7, 1), (600, 1100, 3)):
        image = 3 * trial.noise(shape) - 1
        fed = step._fed(image)
        with trial.attempt():
            output = step._raw_output(image, step.draw(0, shape))
            if output.dtype != fed.dtype or output.shape != shape or np.abs(output - fed.astype(float)).max() > 1e-3:
                return False
    return True


def extent(images: Iterable[Image]) -> NDArray:
    """Return the lowest and the highest value in the images."""
    ends = [(image.min(), image.max()) for image in images]
    return np.array([np.min(ends), np.max(ends)])


def _samples(images: Sequence[Image]) -> NDArray:
    return np.concatenate([image[:: 1 + len(image) // 128, :: 1 + len(image) // 128].ravel() for image in images])


def _center_of_change(first: Image, second: Image) -> NDArray | None:
    """Return the cell around which two images differ most, or None if they are the same."""
    cells = [cv2.resize(image, (_GRID, _GRID), interpolation=cv2.INTER_AREA) for image in (first, second)]
    change = np.atleast_3d(np.nan_to_num(np.abs(cells[0] - cells[1]))).sum(axis=2)
    return np.argwhere(change > change.max() / 2).mean(axis=0) if change.max() > ROUNDING else None
