"""The fixed part of somebody's random step: what it does to every image alike, which evaluation must do too.

A random step is left out of evaluation. If it also sets the size, `fixed_sizing` finds steps to stand in for it. If it
also scales, tints, zooms or blurs every image, `missing_part` says so. Both try it on plain colors, ramps and stripes.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench.augment.steps.apply import Apply
from workbench.augment.steps.geometry import CenterCrop, Resize, as_size
from workbench.augment.steps.step import Step
from workbench.augment.traits import (
    TYPICAL_SHAPES,
    at_most,
    ignoring_errors,
    is_repeatable,
    noise,
    results_for,
    run_steps,
    traits_of,
)
from workbench.errors import WorkbenchError
from workbench.image.pixels import Image, Shape

_LEAST_ZOOM = 0.04  # the share by which a scale must differ to count
_SAMPLES = 32  # how many times a step is run on each pattern
_LEAST_SHIFT = 0.007  # of the range of values. Rounding to bytes a few times stays under this
_LEAST_BLUR = 1.3  # the factor by which fine detail must change to count. Two ways of resizing differ by up to 1.2
_SCATTER_MARGIN = 1.2  # the smallest shift must clear zero by this many times its distance from the median
_COLORS = ((0.15, 0.15, 0.15), (0.5, 0.5, 0.5), (0.85, 0.85, 0.85), (0.8, 0.45, 0.2), (0.3, 0.6, 0.75))
_FEWEST_STRIPES = 3  # fewer cannot be counted reliably
_STRIPE_PERIOD = 6  # pixels in the output, so that a slight blur shows
_SMALLEST_SIDE = 12  # pixels. A smaller output has no room for stripes


def fixed_sizing(step: Apply, shape: Shape) -> tuple[Step, ...]:
    """If a random step gives every image one size, return fixed steps that do so too, at the same scale."""
    height, width, channels = shape
    shapes = [shape, (height + 8, width + 24, channels), (height + 24, width + 8, channels)]
    sizes = set()
    for seed, input_shape in enumerate(shapes * 2):
        with suppress(WorkbenchError):
            sizes.add(run_steps([step], noise(input_shape), seed).shape[:2])
    if len(sizes) != 1:
        return ()
    output_shape = sizes.pop()
    size = as_size(output_shape)
    guess_from_name: Step = Resize(size)
    if "Crop" in step._name:
        also_resizes = "sized" in step._name.lower()  # RandomResizedCrop, RandomSizedCrop
        guess_from_name = Resize(size, "crop") if also_resizes else CenterCrop(size)
        if not step._is_opaque:  # a library's own transform does what its name says
            return (guess_from_name,)
    with suppress(WorkbenchError):  # the step may take no other shape
        return _sizing_by_stripes(step, shape, output_shape, (guess_from_name,))
    return (guess_from_name,)


def _sizing_by_stripes(step: Step, shape: Shape, output_shape: Shape, guess: tuple[Step, ...]) -> tuple[Step, ...]:
    """Pick fixed steps that leave as many stripes in view as this random step does. The `guess` wins if it fits."""
    all_stripes = _try_on_stripes(step, (), shape)
    if len(all_stripes) < 2:
        return guess
    shares = np.array([stripes.share_in_view for stripes in all_stripes])
    # A second shape tells a crop of a stretched image from a crop of the original.
    all_stripes += _try_on_stripes(step, (), (2 * shape[0], *shape[1:]))
    size = as_size(output_shape)
    crop = CenterCrop(size)
    candidates: list[tuple[Step, ...]] = [
        guess,
        (crop,),
        (Resize(size, "crop"),),
        (Resize(size, "pad"),),
        # These enlarge first, so that the crop keeps the same share of the image in view.
        (Resize(as_size(output_shape / shares)), crop),
        (Resize(as_size(output_shape / shares.max()), "crop"), crop),
    ]
    fitting = [steps for steps in candidates if all(stripes.has_scale_of(steps) for stripes in all_stripes)]
    if not fitting or guess in fitting:
        return guess
    # Take the first candidate that is about as near as the nearest.
    zooms = {steps: max(stripes.zoom_from(steps) for stripes in all_stripes) for steps in fitting}
    near_enough = min(zooms.values()) + _LEAST_ZOOM / 2
    return next(steps for steps in fitting if zooms[steps] <= near_enough)


def missing_part(step: "Step", ahead: Sequence["Step"], shape: Shape | None) -> str | None:
    """Say what a random step does to every image that its stand-in for evaluation does not.

    `ahead` are the fixed steps before it. The step may be written for one size of image, so a finding must hold on
    each likely shape that it takes.
    """
    cached = results_for(step).missing_parts
    first_finding = None
    for likely_shape in _likely_shapes(step, ahead, shape):
        with ignoring_errors():
            image = run_steps(ahead, noise(likely_shape))
            key = image.shape, xxhash.xxh3_64_digest(image.tobytes())
            if key not in cached:
                cached[key] = _find_missing_part(step, ahead, likely_shape)
            if cached[key] is None:  # one shape with no finding clears the step
                return None
            first_finding = first_finding or cached[key]
    return first_finding


def _likely_shapes(step: "Step", ahead: Sequence["Step"], shape: Shape | None) -> list[Shape]:
    """Return the images' shape, capped at 400 pixels, which is quick to try, and then at 1,200.

    If their shape is unknown, return a typical one and that of the step's output.
    """
    if shape is not None:
        return [at_most(400, shape), at_most(1200, shape)]
    for typical in (*TYPICAL_SHAPES, traits_of(step).shape):
        with ignoring_errors():
            return [typical, run_steps([*ahead, step], noise(typical)).shape]
    return []


def _find_missing_part(step: "Step", ahead: Sequence["Step"], shape: Shape) -> str | None:
    """Compare a step with its stand-in. They match if some of the step's parameters could give the same image."""
    stand_in = step.for_evaluation()
    colors = [np.full(shape, color[: shape[2]], np.float32) for color in _COLORS]
    ramps = [along_axis(axis, np.linspace(0.15, 0.85, shape[axis]), shape) for axis in (0, 1)]
    patterns = [run_steps(ahead, pattern) for pattern in (*colors, *ramps)]
    expected = np.array([_levels(run_steps(stand_in, pattern)) for pattern in patterns])
    sampled = np.array(
        [[_levels(run_steps([step], pattern, seed)) for pattern in patterns] for seed in range(_SAMPLES)]
    )
    if sampled.shape[1:] != expected.shape:
        return "changes the number of channels"
    shifts = (sampled - expected) / (np.abs(expected).max() or 1)
    color_shifts, ramp_shifts = np.split(shifts, [len(colors)], axis=1)
    if _has_fixed_shift(step, color_shifts, _LEAST_SHIFT):
        return "changes the values or colors"
    all_stripes = _try_on_stripes(step, ahead, shape)
    if not all(stripes.has_scale_of(stand_in) for stripes in all_stripes):
        return "changes the scale"
    least_shift = _LEAST_SHIFT + _one_pixel(run_steps(stand_in, patterns[0]))
    if _has_fixed_shift(step, ramp_shifts, least_shift):
        return "changes the contrast or the position"
    if not all(stripes.has_detail_of(stand_in) for stripes in all_stripes):
        return "changes the sharpness"
    return None


def along_axis(axis: int, values: NDArray, shape: Shape) -> Image:
    """Return an image whose values change along one axis only."""
    return np.broadcast_to(np.expand_dims(values, (1 - axis, 2)), shape).astype(np.float32)


def _one_pixel(image: Image) -> float:
    """Return a pixel's share of the shorter side. Libraries differ by that much in how they round sizes."""
    return 1 / min(image.shape[:2])


def _levels(image: Image) -> NDArray:
    """Return the median color of each quarter of the middle, which noise, holes and borders hardly change."""
    stride = 1 + min(image.shape[:2]) // 128

    def halves(side: int) -> list[slice]:
        margin = side // 5
        return [slice(margin, (side + 1) // 2, stride), slice(side // 2, side - margin, stride)]

    quarters = product(halves(image.shape[0]), halves(image.shape[1]))
    return np.concatenate([np.median(image[quarter], axis=(0, 1)) for quarter in quarters])


def _has_fixed_shift(step: Step, shifts: NDArray, least_shift: float) -> bool:
    """Tell whether the step always shifts the levels one way. `shifts` is samples × patterns × levels.

    If the step is not repeatable, each pattern got different parameters, so the patterns are judged separately.
    """
    if is_repeatable(step):
        return _is_one_sided(shifts, least_shift)
    return any(_is_one_sided(of_pattern, least_shift) for of_pattern in shifts.swapaxes(0, 1))


def _is_one_sided(shifts: NDArray, least_shift: float) -> bool:
    """Tell whether all samples, which are along the first axis, lie to one side of "no change"."""
    shifts = np.nan_to_num(shifts.reshape(len(shifts), -1).astype(float))
    shifts /= np.sqrt(shifts.shape[1])  # so that a row's length is the root mean square of its shifts
    # Fisher's discriminant is the direction in which the shift is large and its jitter small. It is fitted on two
    # thirds of the samples, and tested on all.
    fitted = shifts[: 2 * len(shifts) // 3]
    jitter = np.cov(fitted, rowvar=False) + least_shift**2 * np.eye(shifts.shape[1])
    direction = np.linalg.solve(jitter, fitted.mean(axis=0))
    distances = shifts @ direction / (np.linalg.norm(direction) or 1)
    scatter = np.median(distances) - distances.min()
    return bool(distances.min() > least_shift + _SCATTER_MARGIN * scatter)


class _Stripes(NamedTuple):
    """A striped image, and what a random step makes of it with each of several seeds."""

    image: Image
    count_drawn: float
    counts_seen: NDArray[np.float64]
    strengths_seen: NDArray[np.float64]

    @property
    def share_in_view(self) -> float:
        return float(np.median(self.counts_seen)) / self.count_drawn

    def zoom_from(self, stand_in: Sequence["Step"]) -> float:
        """Return how far the stand-in's scale is from the step's typical one, as the logarithm of a factor."""
        count, _ = _count_stripes(run_steps(stand_in, self.image))
        return abs(np.log(count / np.median(self.counts_seen)))

    def has_scale_of(self, stand_in: Sequence["Step"]) -> bool:
        output = run_steps(stand_in, self.image)
        zooms = np.log(self.counts_seen / _count_stripes(output)[0])
        slack = _LEAST_ZOOM + _one_pixel(output) + 2 * zooms.std()
        return zooms.min() - slack <= 0 <= zooms.max() + slack

    def has_detail_of(self, stand_in: Sequence["Step"]) -> bool:
        _, strength = _count_stripes(run_steps(stand_in, self.image))
        seen = self.strengths_seen
        return bool(seen.min() / _LEAST_BLUR - seen.std() <= strength <= seen.max() * _LEAST_BLUR + seen.std())


def _try_on_stripes(step: "Step", ahead: Sequence["Step"], shape: Shape) -> list[_Stripes]:
    """Run the step on stripes along each axis on which they can be counted."""
    all_stripes = []
    for axis in (0, 1):
        count = _fitting_count(step, ahead, shape, axis)
        if count:
            image = run_steps(ahead, _striped(count, shape, axis))
            measured = [_count_stripes(run_steps([step], image, seed)) for seed in range(_SAMPLES // 2)]
            counts_seen, strengths_seen = np.transpose(measured)
            all_stripes.append(_Stripes(image, count, counts_seen, strengths_seen))
    return all_stripes


def _fitting_count(step: "Step", ahead: Sequence["Step"], shape: Shape, axis: int) -> float | None:
    """Find how many stripes to draw, so that each is _STRIPE_PERIOD wide in the output. Few are tried first."""
    most = shape[axis] / 4
    count = _FEWEST_STRIPES + 1.0
    while count <= most:
        image = run_steps(ahead, _striped(count, shape, axis))
        outputs = [run_steps([step], image, seed) for seed in range(5)]
        side = min(outputs[0].shape[:2])
        if side < _SMALLEST_SIDE:
            return None
        counts_seen = [_count_stripes(output)[0] for output in outputs]
        typical = float(np.median(counts_seen))
        if typical >= _FEWEST_STRIPES:
            is_steady = max(counts_seen) < 1.2 * min(counts_seen)  # or finer stripes would alias in some samples
            refinement = max(1, side / _STRIPE_PERIOD / typical) if is_steady else 1
            return min(most, count * refinement)
        count *= 1.6
    return None


def _striped(count: float, shape: Shape, axis: int) -> Image:
    angles = 2 * np.pi * count * np.arange(shape[axis]) / shape[axis]
    return along_axis(axis, 0.4 + 0.3 * np.cos(angles), shape)


def _count_stripes(image: Image) -> tuple[float, float]:
    """Return the number of stripes across an image, at any angle, and their strength, from its spectrum's peak."""
    gray = np.nan_to_num(image.mean(axis=2))
    height, width = gray.shape
    window = np.outer(np.hanning(height), np.hanning(width))
    power = np.abs(np.fft.fft2((gray - np.average(gray, weights=window)) * window / window.sum())) ** 2
    row, column = np.unravel_index(power.argmax(), power.shape)
    # The peak's center of mass lies between whole numbers of stripes.
    offsets = np.arange(-2, 3)
    peak = power.take(row + offsets, axis=0, mode="wrap").take(column + offsets, axis=1, mode="wrap") + 1e-30
    down = np.fft.fftfreq(height)[row] * height + np.average(offsets, weights=peak.sum(axis=1))
    across = np.fft.fftfreq(width)[column] * width + np.average(offsets, weights=peak.sum(axis=0))
    return max(0.1, np.hypot(down, across)), np.sqrt(peak.sum())
