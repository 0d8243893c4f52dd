"""Find out what somebody else's step does by trying it on test images. Built-in steps declare their traits instead.

There are two questions. `traits_of` asks whether a step is random, and whether a seed repeats it. `missing_part` asks
whether a random step also scales, tints, zooms or blurs every image alike, which evaluation would then lack.
"""

import pickle
import random
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench.image.pixels import Image, Shape

if TYPE_CHECKING:
    from workbench.augment.steps.step import Step

TYPICAL_SHAPES = ((300, 400, 3), (300, 400, 1))
LEAST_ZOOM = 0.04  # the share by which a scale must differ to count

_TRIALS = 64  # a step that changes one image in ten is missed once in a thousand
_SAMPLES = 32  # of a step's parameters, for each pattern
_LEAST_SHIFT = 0.007  # of the range of values. Rounding to bytes a few times stays under this
_LEAST_BLUR = 1.3  # times less or more fine detail. Two ways of resizing differ by up to 1.2
_COLORS = ((0.15, 0.15, 0.15), (0.5, 0.5, 0.5), (0.85, 0.85, 0.85), (0.8, 0.45, 0.2), (0.3, 0.6, 0.75))
_FEWEST_STRIPES = 3  # that can be counted
_STRIPE_PERIOD = 6  # pixels in the output, so that a slight blur shows
_SMALLEST_SIDE = 12  # pixels. A smaller output has no room for stripes

_GLOBAL_GENERATORS = threading.RLock()


class Traits(NamedTuple):
    shape: Shape  # that the step was tried on
    params_vary: bool = False  # its parameters depend on the seed
    output_varies: bool = False  # and so does its image
    has_state: bool = False  # it has random numbers of its own, beside the seed
    is_repeatable: bool = True  # any such numbers come from the global generators, which `seeded` controls
    is_identity: bool = False


@dataclass
class TrialResults:
    """What is known of one step so far. Trials can take seconds, and a panel asks again after every edit."""

    traits: Traits | None = None
    sizing: "tuple[Step, ...] | None" = None  # fixed steps that give the size that it gives
    missing_parts: dict[tuple[Shape, bytes], str | None] = field(default_factory=dict)  # by what it gets


_RESULTS: dict[int, TrialResults] = {}  # by id, since a step's settings need not be hashable


def results_for(step: "Step") -> TrialResults:
    """Return the results of a step's trials, which are kept for as long as the step exists."""
    if id(step) not in _RESULTS:
        _RESULTS.setdefault(id(step), TrialResults())
        weakref.finalize(step, _RESULTS.pop, id(step), None)
    return _RESULTS[id(step)]


def noise(shape: Shape) -> Image:
    return np.random.default_rng(0).random(shape, np.float32)


def run(steps: Sequence["Step"], image: Image, seed: int = 0) -> Image:
    """Apply each step in turn, whatever its chance, with the global generators seeded too."""
    for step in steps:
        with seeded(seed):
            image = _output(step, image, seed)
    return image


@contextmanager
def attempt() -> Iterator[None]:
    """Ignore a failure of the user's code, which may need other images. If it is broken, its real use will raise."""
    with suppress(Exception), np.errstate(all="ignore"):
        yield


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators for one thread at a time, and restore them afterwards."""
    with _GLOBAL_GENERATORS:
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def guarded(step: "Step", shape: Shape, seed: int) -> AbstractContextManager[None]:
    """Seed the global generators, but only for a step that needs it, since it then gets one image at a time."""
    return seeded(seed) if step.is_random is None and traits_of(step, shape).has_state else nullcontext()


def traits_of(step: "Step", shape: Shape | None = None) -> Traits:
    """Try a step once: on noise of the shape that it is first given, or else of a typical one."""
    results = results_for(step)
    if results.traits is None:
        for likely_shape in TYPICAL_SHAPES if shape is None else (_at_most(400, shape), shape):
            with attempt(), _GLOBAL_GENERATORS:
                results.traits = results.traits or _find_traits(step, likely_shape)
    return results.traits or Traits(shape or TYPICAL_SHAPES[0], params_vary=bool(step.draw(0, (32, 32, 3))))


def _at_most(side: int, shape: Shape) -> Shape:
    return min(shape[0], side), min(shape[1], side), shape[2]


def _output(step: "Step", image: Image, seed: int) -> Image:
    return np.atleast_3d(np.asarray(step.apply(image.copy(), step.draw(seed, image.shape)), np.float32))


def _find_traits(step: "Step", shape: Shape) -> Traits:
    image = noise(shape)
    image[: shape[0] // 8] = 0  # as padding is
    image[:, : shape[1] // 8] = 1  # as highlights are
    traits = _traits_on(step, image)
    if not traits.has_state and not traits.output_varies:
        with attempt():  # after a step that scales to 255, it may round to whole numbers
            return _traits_on(step, 255 * image)._replace(is_identity=traits.is_identity)
    return traits


def _traits_on(step: "Step", image: Image) -> Traits:
    took_global_numbers = []

    def output(seed: int, global_seed: int) -> Image:
        with seeded(global_seed):
            before = _global_state()
            result = _output(step, image, seed)
            took_global_numbers.append(_global_state() != before)
            return result

    with seeded(0):
        first_params = repr(step.draw(0, image.shape))
        params_vary = any(repr(step.draw(seed, image.shape)) != first_params for seed in range(1, 1000))
    first = output(0, 0)
    global_seeds = range(1, 8 if params_vary else _TRIALS)
    # One change of the global state proves nothing, as another thread may have made it.
    has_state = any(_differ(output(0, seed), first) for seed in global_seeds) or all(took_global_numbers)
    return Traits(
        image.shape,
        params_vary=params_vary,
        output_varies=params_vary and any(_differ(output(seed, 0), first) for seed in range(1, _TRIALS)),
        has_state=has_state,
        is_repeatable=not (has_state and any(_differ(output(n, n), output(n, n)) for n in range(_TRIALS))),
        is_identity=not _differ(first, image),
    )


def _global_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _differ(first: Image, second: Image) -> bool:
    if first.shape != second.shape:
        return True
    return not (np.array_equal(first, second) or np.allclose(first, second, atol=1e-5, equal_nan=True))


def missing_part(step: "Step", ahead: Sequence["Step"], shape: Shape | None) -> str | None:
    """Say what a random step does to every image that its stand-in for evaluation does not.

    `ahead` are the fixed steps before it. The step may be written for one size of image, so a finding must hold on
    each likely shape that it takes.
    """
    answers = results_for(step).missing_parts
    finding = None
    for likely_shape in _likely_shapes(step, ahead, shape):
        with attempt():
            image = run(ahead, noise(likely_shape))
            key = image.shape, xxhash.xxh3_64_digest(image.tobytes())
            if key not in answers:
                answers[key] = _find_missing_part(step, ahead, likely_shape)
            if answers[key] is None:
                return None
            finding = finding or answers[key]
    return finding


def _likely_shapes(step: "Step", ahead: Sequence["Step"], shape: Shape | None) -> list[Shape]:
    """Return the images' shape, first cut down for speed. If it is unknown, return a typical one and the output's."""
    if shape is not None:
        return [_at_most(400, shape), _at_most(1200, shape)]
    for typical in (*TYPICAL_SHAPES, traits_of(step).shape):
        with attempt():
            return [typical, run([*ahead, step], noise(typical)).shape]
    return []


def _find_missing_part(step: "Step", ahead: Sequence["Step"], shape: Shape) -> str | None:
    """Compare the two on plain colors, ramps and stripes. They match if the step could give what its stand-in gives."""
    stand_in = step.for_evaluation()
    colors = [np.full(shape, color[: shape[2]], np.float32) for color in _COLORS]
    ramps = [_along(axis, np.linspace(0.15, 0.85, shape[axis]), shape) for axis in (0, 1)]
    patterns = [run(ahead, pattern) for pattern in (*colors, *ramps)]
    expected = np.array([_levels(run(stand_in, pattern)) for pattern in patterns])
    sampled = np.array([[_levels(run([step], pattern, seed)) for pattern in patterns] for seed in range(_SAMPLES)])
    if sampled.shape[1:] != expected.shape:
        return "changes the number of channels"
    shifts = (sampled - expected) / (np.abs(expected).max() or 1)
    is_repeatable = step.is_random is not None or traits_of(step).is_repeatable
    if _is_one_sided(shifts[:, : len(colors)], _LEAST_SHIFT, is_repeatable):
        return "changes the values or colors"
    all_stripes = try_on_stripes(step, ahead, shape)
    if not all(stripes.has_scale_of(stand_in) for stripes in all_stripes):
        return "changes the scale"
    least_shift = _LEAST_SHIFT + _one_pixel(run(stand_in, patterns[0]))
    if _is_one_sided(shifts[:, len(colors) :], least_shift, is_repeatable):
        return "changes the contrast or the position"
    if not all(stripes.has_detail_of(stand_in) for stripes in all_stripes):
        return "changes the sharpness"
    return None


def _along(axis: int, values: NDArray, shape: Shape) -> Image:
    """Return an image whose values change along one axis only."""
    return np.broadcast_to(np.expand_dims(values, (1 - axis, 2)), shape).astype(np.float32)


def _one_pixel(image: Image) -> float:
    """Return a pixel's share of the shorter side. Libraries differ by that much in how they round sizes."""
    return 1 / min(image.shape[:2])


def _levels(image: Image) -> NDArray:
    """Return the median color of each quarter of the middle, which noise, holes and borders hardly change."""
    stride = 1 + min(image.shape[:2]) // 128
    rows, columns = (
        [slice(side // 5, (side + 1) // 2, stride), slice(side // 2, side - side // 5, stride)]
        for side in image.shape[:2]
    )
    return np.concatenate([np.median(image[row, column], axis=(0, 1)) for row in rows for column in columns])


def _is_one_sided(shifts: NDArray, least_shift: float, is_repeatable: bool) -> bool:
    """Tell whether all samples lie to one side of "no change". `shifts` is samples × patterns × levels."""
    if not is_repeatable:  # each pattern met other parameters
        return any(_is_one_sided(shifts[:, [pattern]], least_shift, True) for pattern in range(shifts.shape[1]))
    shifts = np.nan_to_num(shifts.reshape(len(shifts), -1).astype(float)) / np.sqrt(shifts[0].size)
    # Find the direction in which the shift is large and its jitter small. Some samples are held back to test it.
    fitted = shifts[: 2 * len(shifts) // 3]
    jitter = np.cov(fitted, rowvar=False) + least_shift**2 * np.eye(shifts.shape[1])
    direction = np.linalg.solve(jitter, fitted.mean(axis=0))
    distances = shifts @ direction / (np.linalg.norm(direction) or 1)
    scatter = np.median(distances) - distances.min()
    return bool(distances.min() > least_shift + 1.2 * scatter)


class Stripes(NamedTuple):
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
        count, _ = _count_stripes(run(stand_in, self.image))
        return abs(np.log(count / np.median(self.counts_seen)))

    def has_scale_of(self, stand_in: Sequence["Step"]) -> bool:
        output = run(stand_in, self.image)
        zooms = np.log(self.counts_seen / _count_stripes(output)[0])
        slack = LEAST_ZOOM + _one_pixel(output) + 2 * zooms.std()
        return zooms.min() - slack <= 0 <= zooms.max() + slack

    def has_detail_of(self, stand_in: Sequence["Step"]) -> bool:
        _, strength = _count_stripes(run(stand_in, self.image))
        seen = self.strengths_seen
        return bool(seen.min() / _LEAST_BLUR - seen.std() <= strength <= seen.max() * _LEAST_BLUR + seen.std())


def try_on_stripes(step: "Step", ahead: Sequence["Step"], shape: Shape) -> list[Stripes]:
    """Run the step on stripes along each axis on which they can be counted."""
    all_stripes = []
    for axis in (0, 1):
        count = _fitting_count(step, ahead, shape, axis)
        if count:
            image = run(ahead, _striped(count, shape, axis))
            measured = [_count_stripes(run([step], image, seed)) for seed in range(_SAMPLES // 2)]
            all_stripes.append(Stripes(image, count, *np.transpose(measured)))
    return all_stripes


def _fitting_count(step: "Step", ahead: Sequence["Step"], shape: Shape, axis: int) -> float | None:
    """Find how many stripes come out fine, but not too fine. Starting coarse avoids aliasing."""
    most = shape[axis] / 4
    count = _FEWEST_STRIPES + 1.0
    while count <= most:
        image = run(ahead, _striped(count, shape, axis))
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


def _striped(count: float, shape: Shape, axis: int) -> Image:
    angles = 2 * np.pi * count * np.arange(shape[axis]) / shape[axis]
    return _along(axis, 0.4 + 0.3 * np.cos(angles), shape)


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
    down = min(row, row - height, key=abs) + np.average(offsets, weights=peak.sum(axis=1))
    across = min(column, column - width, key=abs) + np.average(offsets, weights=peak.sum(axis=0))
    return max(0.1, np.hypot(down, across)), np.sqrt(peak.sum())
