"""Compare a random step with its stand-in for evaluation, by running both on test patterns.

Somebody else's random function may also scale, tint, zoom or blur every image alike, and evaluation would lack that.
The stand-in matches if it gives what the step could have given, or nearly so.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench.augment import trial
from workbench.augment.steps import geometry
from workbench.augment.steps.step import Step
from workbench.image.pixels import Image, Shape

SAMPLES = 32  # of the step's parameters, for each pattern
LEAST_SHIFT = 0.007  # of the range of values. Rounding to bytes a few times stays under this
LEAST_ZOOM = 0.04  # the share by which a scale must differ
LEAST_BLUR = 1.3  # times less or more fine detail. Two ways of resizing differ by up to 1.2

_COLORS = ((0.15, 0.15, 0.15), (0.5, 0.5, 0.5), (0.85, 0.85, 0.85), (0.8, 0.45, 0.2), (0.3, 0.6, 0.75))
_FEWEST_STRIPES = 3  # that can be counted
_STRIPE_PERIOD = 6  # pixels in the output, so that a slight blur shows
_SMALLEST_SIDE = 12  # pixels. A smaller output has no room for stripes


class _Stripes(NamedTuple):
    """A striped image, and what a random step makes of it with each of several seeds."""

    image: Image
    count_drawn: float
    counts_seen: NDArray[np.float64]
    strengths_seen: NDArray[np.float64]

    @property
    def share_in_view(self) -> float:
        return float(np.median(self.counts_seen)) / self.count_drawn

    def zoom_from(self, stand_in: Sequence[Step]) -> float:
        """Return how far the stand-in's scale is from the step's typical one, as the logarithm of a factor."""
        count, _ = _count_stripes(run(stand_in, self.image))
        return abs(float(np.log(count / np.median(self.counts_seen))))

    def has_scale_of(self, stand_in: Sequence[Step]) -> bool:
        output = run(stand_in, self.image)
        zooms = np.log(self.counts_seen / _count_stripes(output)[0])
        slack = LEAST_ZOOM + _one_pixel(output) + 2 * zooms.std()
        return bool(zooms.min() - slack <= 0 <= zooms.max() + slack)

    def has_detail_of(self, stand_in: Sequence[Step]) -> bool:
        _, strength = _count_stripes(run(stand_in, self.image))
        slack = self.strengths_seen.std()
        weakest = self.strengths_seen.min() / LEAST_BLUR - slack
        strongest = self.strengths_seen.max() * LEAST_BLUR + slack
        return bool(weakest <= strength <= strongest)


def run(steps: Sequence[Step], image: Image, seed: int = 0) -> Image:
    """Apply each step in turn, whatever its chance."""
    for step in steps:
        with trial.guarded(step, image.shape, seed):
            result = step.apply(image.copy(), step.draw(seed, image.shape))
        image = np.atleast_3d(np.asarray(result, np.float32))
    return image


def missing_part(step: Step, ahead: Sequence[Step], shape: Shape | None) -> str | None:
    """Say what the step does to every image that its stand-in does not. `ahead` are the fixed steps before it.

    The step may be written for one size of image, so a finding must hold on each likely shape that it takes.
    """
    answers = vars(step).setdefault("_missing_parts", {})  # a panel asks again after every edit
    finding = None
    for likely_shape in _likely_shapes(step, ahead, shape):
        with suppress(Exception), np.errstate(all="ignore"):  # it needs other images
            image = run(ahead, trial.noise(likely_shape))
            key = image.shape, xxhash.xxh3_64_digest(image.tobytes())
            if key not in answers:
                answers[key] = _missing_part(step, ahead, likely_shape)
            if answers[key] is None:
                return None
            finding = finding or answers[key]
    return finding


def _likely_shapes(step: Step, ahead: Sequence[Step], shape: Shape | None) -> list[Shape]:
    """Return the images' shape, first cut down for speed. If it is unknown, a typical one and the output's."""
    if shape is not None:
        return [(min(shape[0], side), min(shape[1], side), shape[2]) for side in (400, 1200)]
    for typical in (*trial.PROBE_SHAPES, trial.traits_of(step).shape):
        with suppress(Exception):
            return [typical, run([*ahead, step], trial.noise(typical)).shape]
    return []


def _missing_part(step: Step, ahead: Sequence[Step], shape: Shape) -> str | None:
    stand_in = step.for_evaluation()
    colors = [np.full(shape, color[: shape[2]], np.float32) for color in _COLORS]
    ramps = [_along(axis, np.linspace(0.15, 0.85, shape[axis]), shape) for axis in (0, 1)]
    patterns = [run(ahead, pattern) for pattern in (*colors, *ramps)]
    expected = np.array([_levels(run(stand_in, pattern)) for pattern in patterns])
    sampled = np.array([[_levels(run([step], pattern, seed)) for pattern in patterns] for seed in range(SAMPLES)])
    if sampled.shape[1:] != expected.shape:
        return "changes the number of channels"
    shifts = (sampled - expected) / (np.abs(expected).max() or 1)
    is_repeatable = step.is_random is not None or trial.traits_of(step).is_repeatable
    if _is_one_sided(shifts[:, : len(colors)], LEAST_SHIFT, is_repeatable):
        return "changes the values or colors"
    all_stripes = _striped(step, ahead, shape)
    if not all(stripes.has_scale_of(stand_in) for stripes in all_stripes):
        return "changes the scale"
    least_shift = LEAST_SHIFT + _one_pixel(run(stand_in, patterns[0]))
    if _is_one_sided(shifts[:, len(colors) :], least_shift, is_repeatable):
        return "changes the contrast or the position"
    if not all(stripes.has_detail_of(stand_in) for stripes in all_stripes):
        return "changes the sharpness"
    return None


def sizing_like(step: Step, size: tuple[int, int], shape: Shape, usual: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return fixed steps that give `size` at the scale of this random step. The `usual` ones are preferred."""
    all_stripes = _striped(step, (), shape)
    if len(all_stripes) < 2:
        return usual
    shares = np.array([stripes.share_in_view for stripes in all_stripes])
    # A second shape tells a crop of a stretched image from a crop of the original.
    all_stripes += _striped(step, (), (2 * shape[0], shape[1], shape[2]))
    sides = as_size(size)
    crop = geometry.CenterCrop(sides)
    candidates: list[tuple[Step, ...]] = [
        usual,
        (crop,),
        (geometry.Resize(sides, "crop"),),
        (geometry.Resize(sides, "pad"),),
        (geometry.Resize(as_size(size / shares)), crop),
        (geometry.Resize(as_size(size / shares.max()), "crop"), crop),
    ]
    fitting = [steps for steps in candidates if all(stripes.has_scale_of(steps) for stripes in all_stripes)]
    if not fitting or usual in fitting:
        return usual
    zooms = [max(stripes.zoom_from(steps) for stripes in all_stripes) for steps in fitting]
    return next(steps for steps, zoom in zip(fitting, zooms, strict=True) if zoom <= min(zooms) + LEAST_ZOOM / 2)


def as_size(sides: Sequence[float] | NDArray) -> int | tuple[int, int]:
    """Return one number for a square, and else (height, width)."""
    height, width = (max(1, round(side)) for side in sides)
    return height if height == width else (height, width)


def _along(axis: int, values: NDArray, shape: Shape) -> Image:
    """Return an image whose values change along one axis only."""
    return np.broadcast_to(np.expand_dims(values, (1 - axis, 2)), shape).astype(np.float32)


def _one_pixel(image: Image) -> float:
    """Return a pixel's share of the shorter side. Libraries differ by that much in how they round sizes."""
    return 1 / min(image.shape[:2])


def _levels(image: Image) -> NDArray:
    """Return the median color of each quarter of the middle, which noise, holes and borders hardly change."""
    height, width = image.shape[:2]
    rows = slice(height // 5, (height + 1) // 2), slice(height // 2, height - height // 5)
    columns = slice(width // 5, (width + 1) // 2), slice(width // 2, width - width // 5)
    stride = 1 + min(height, width) // 128
    quarters = [image[row, column][::stride, ::stride] for row in rows for column in columns]
    return np.concatenate([np.median(quarter, axis=(0, 1)) for quarter in quarters])


def _is_one_sided(shifts: NDArray, least_shift: float, is_repeatable: bool) -> bool:
    """Tell whether all samples lie to one side of "no change". `shifts` is samples × patterns × levels."""
    if not is_repeatable:  # each pattern met other parameters
        return any(_is_one_sided(shifts[:, [pattern]], least_shift, True) for pattern in range(shifts.shape[1]))
    shifts = np.nan_to_num(shifts.reshape(len(shifts), -1).astype(float)) / np.sqrt(shifts[0].size)
    # The direction in which the shift is large and its jitter small. Some samples are held back to test it.
    fitted = shifts[: 2 * len(shifts) // 3]
    jitter = np.cov(fitted, rowvar=False) + least_shift**2 * np.eye(shifts.shape[1])
    direction = np.linalg.solve(jitter, fitted.mean(axis=0))
    distances = shifts @ direction / (np.linalg.norm(direction) or 1)
    scatter = np.median(distances) - distances.min()
    return bool(distances.min() > least_shift + 1.2 * scatter)


def _striped(step: Step, ahead: Sequence[Step], shape: Shape) -> list[_Stripes]:
    """Run the step on stripes along each axis on which they can be counted."""
    all_stripes = []
    for axis in (0, 1):
        if count := _fitting_count(step, ahead, shape, axis):
            image = run(ahead, _stripes(count, shape, axis))
            counts, strengths = np.transpose([_count_stripes(run([step], image, seed)) for seed in range(SAMPLES // 2)])
            all_stripes.append(_Stripes(image, count, counts, strengths))
    return all_stripes


def _fitting_count(step: Step, ahead: Sequence[Step], shape: Shape, axis: int) -> float | None:
    """Find how many stripes come out fine, but not too fine. Starting coarse avoids aliasing."""
    most = shape[axis] / 4
    count = _FEWEST_STRIPES + 1.0
    while count <= most:
        image = run(ahead, _stripes(count, shape, axis))
        outputs = [run([step], image, seed) for seed in range(5)]
        side = min(outputs[0].shape[:2])
        if side < _SMALLEST_SIDE:
            return None
        counts_seen = [_count_stripes(output)[0] for output in outputs]
        typical = float(np.median(counts_seen))
        if typical >= _FEWEST_STRIPES:
            is_steady = max(counts_seen) < 1.2 * min(counts_seen)  # or finer stripes would alias in some samples
            return min(most, count * max(1, side / _STRIPE_PERIOD / typical)) if is_steady else count
        count *= 1.6
    return None


def _stripes(count: float, shape: Shape, axis: int) -> Image:
    angles = 2 * np.pi * count * np.arange(shape[axis]) / shape[axis]
    return _along(axis, 0.4 + 0.3 * np.cos(angles), shape)


def _count_stripes(image: Image) -> tuple[float, float]:
    """Return the number of stripes across an image, at any angle, and their strength, from its spectrum's peak."""
    gray = np.nan_to_num(image.mean(axis=2))
    window = np.outer(np.hanning(gray.shape[0]), np.hanning(gray.shape[1]))
    power = np.abs(np.fft.fft2((gray - np.average(gray, weights=window)) * window / window.sum())) ** 2
    row, column = np.unravel_index(power.argmax(), power.shape)
    # The peak's center of mass lies between whole numbers of stripes.
    offsets = np.arange(-2, 3)
    peak = power.take(row + offsets, axis=0, mode="wrap").take(column + offsets, axis=1, mode="wrap") + 1e-30
    down = min(row, row - gray.shape[0], key=abs) + np.average(offsets, weights=peak.sum(axis=1))
    across = min(column, column - gray.shape[1], key=abs) + np.average(offsets, weights=peak.sum(axis=0))
    return max(0.1, float(np.hypot(down, across))), float(np.sqrt(peak.sum()))
