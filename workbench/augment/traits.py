"""Find out whether somebody else's step is random, and whether a seed repeats it, by trying it on noise.

Built-in steps need no trial, since they declare `is_random`.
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

from workbench.image.pixels import Image, Shape

if TYPE_CHECKING:
    from workbench.augment.steps.step import Step

TYPICAL_SHAPES = ((300, 400, 3), (300, 400, 1))

_TRIALS = 64  # a step that changes one image in ten is missed once in a thousand

_GENERATORS_LOCK = threading.RLock()


class Traits(NamedTuple):
    shape: Shape  # of the noise that the step was tried on
    params_vary: bool = False  # its sampled parameters depend on the seed
    output_varies: bool = False  # its output image depends on the seed
    has_state: bool = False  # it uses random numbers that do not come from the seed
    is_repeatable: bool = True  # False if it has a private generator, which `seeded` cannot control
    is_identity: bool = False

    @property
    def is_random(self) -> bool:
        return self.output_varies or self.has_state


@dataclass
class TrialResults:
    """What is known of one step so far. Trials can take seconds, and a panel asks again after every edit."""

    traits: Traits | None = None
    sizing: "tuple[Step, ...] | None" = None  # non-random steps that produce the same output size
    # The keys are the shape and the digest of the step's input.
    missing_parts: dict[tuple[Shape, bytes], str | None] = field(default_factory=dict)


_RESULTS: dict[int, TrialResults] = {}  # by id, since a step's settings need not be hashable


def results_for(step: "Step") -> TrialResults:
    """Return the results of a step's trials, which are kept for as long as the step exists."""
    if id(step) not in _RESULTS:
        _RESULTS.setdefault(id(step), TrialResults())
        weakref.finalize(step, _RESULTS.pop, id(step), None)
    return _RESULTS[id(step)]


def noise(shape: Shape) -> Image:
    return np.random.default_rng(0).random(shape, np.float32)


def run_steps(steps: Sequence["Step"], image: Image, seed: int = 0) -> Image:
    """Apply each step in turn, whatever its chance, with the global generators seeded too."""
    for step in steps:
        with seeded(seed):
            image = _output(step, image, seed)
    return image


@contextmanager
def ignoring_errors() -> Iterator[None]:
    """Ignore a failure of the user's code, which may need other images. If it is broken, its real use will raise."""
    with suppress(Exception), np.errstate(all="ignore"):
        yield


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators for one thread at a time, and restore them afterwards."""
    with _GENERATORS_LOCK:
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def seeded_if_needed(step: "Step", shape: Shape, seed: int) -> AbstractContextManager[None]:
    """Seed the global generators only for a step that needs it, since seeding makes the other threads wait."""
    needs_seeding = step.is_random is None and traits_of(step, shape).has_state
    return seeded(seed) if needs_seeding else nullcontext()


def traits_of(step: "Step", shape: Shape | None = None) -> Traits:
    """Try a step on noise of this shape, or else of a typical one. The first trial that works is remembered."""
    results = results_for(step)
    if results.traits is None:
        shapes = TYPICAL_SHAPES if shape is None else (at_most(400, shape), shape)
        for likely_shape in shapes:
            with ignoring_errors(), _GENERATORS_LOCK:
                if results.traits is None:  # an earlier shape, or another thread, may have set it
                    results.traits = _find_traits(step, likely_shape)
    if results.traits is None:  # every trial failed
        return Traits(shape or TYPICAL_SHAPES[0], params_vary=bool(step.draw(0, (32, 32, 3))))
    return results.traits


def is_repeatable(step: "Step") -> bool:
    """Tell whether the same seed makes a step give the same image."""
    return step.is_random is not None or traits_of(step).is_repeatable


def differ(first: Image, second: Image, tolerance: float = 1e-5) -> bool:
    if first.shape != second.shape:
        return True
    # Exact equality is the usual case, and far quicker to find.
    return not (np.array_equal(first, second) or np.allclose(first, second, atol=tolerance, equal_nan=True))


def at_most(side: int, shape: Shape) -> Shape:
    """Limit a shape's height and width to `side`."""
    return min(shape[0], side), min(shape[1], side), shape[2]


def _output(step: "Step", image: Image, seed: int) -> Image:
    return np.atleast_3d(np.asarray(step.apply(image.copy(), step.draw(seed, image.shape)), np.float32))


def _find_traits(step: "Step", shape: Shape) -> Traits:
    image = noise(shape)
    # Some steps change only black padding or white highlights.
    image[: shape[0] // 8] = 0
    image[:, : shape[1] // 8] = 1
    traits = _traits_on(step, image)
    if not traits.is_random:
        # A step that is written for 0 to 255 may round values from 0 to 1, and so seem fixed.
        with ignoring_errors():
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
    has_state = any(differ(output(0, seed), first) for seed in global_seeds) or all(took_global_numbers)
    # If two runs with the same seeds differ, the step has a generator of its own.
    has_own_generator = has_state and any(differ(output(seed, seed), output(seed, seed)) for seed in range(_TRIALS))
    return Traits(
        image.shape,
        params_vary=params_vary,
        output_varies=params_vary and any(differ(output(seed, 0), first) for seed in range(1, _TRIALS)),
        has_state=has_state,
        is_repeatable=not has_own_generator,
        is_identity=not differ(first, image),
    )


def _global_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
