"""Find out what somebody else's step does by trying it. Built-in steps declare their traits instead."""

import pickle
import random
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from workbench.image.pixels import Image, Shape

if TYPE_CHECKING:
    from workbench.augment.steps.step import Step

TRIALS = 64  # a step that acts on one image in ten slips through once in a thousand
SAMPLES = 1000
PROBE_SHAPES = ((300, 400, 3), (300, 400, 1))

_GLOBAL_GENERATORS = threading.RLock()
_UNGUARDED = nullcontext()


class Traits(NamedTuple):
    shape: Shape  # that it was tried on
    params_vary: bool = False  # its parameters depend on the seed
    output_varies: bool = False  # and so does its image
    has_state: bool = False  # it has random numbers of its own, beside the seed
    is_repeatable: bool = True  # which `seeded` gets hold of
    is_identity: bool = False


def traits_of(step: "Step", shape: Shape | None = None) -> Traits:
    """Each step is tried once: on noise of the shape that it is first given, or else of any that it takes."""
    if "_traits" not in vars(step):
        shapes = PROBE_SHAPES if shape is None else ((min(shape[0], 400), min(shape[1], 400), shape[2]), shape)
        for one in shapes:
            with suppress(Exception), _GLOBAL_GENERATORS, np.errstate(all="ignore"):  # its real use will raise again
                vars(step)["_traits"] = vars(step).get("_traits") or _tried(step, one)
    return vars(step).get("_traits") or Traits(shape or PROBE_SHAPES[0], params_vary=bool(step.draw(0, (32, 32, 3))))


def guarded(step: "Step", shape: Shape, seed: int) -> AbstractContextManager[None]:
    """A step with random numbers of its own gets one image at a time, and the global generators seeded for it."""
    return seeded(seed) if step.is_random is None and traits_of(step, shape).has_state else _UNGUARDED


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Lend Python's and NumPy's global generators to one thread, and leave them as they were."""
    with _GLOBAL_GENERATORS:
        states = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def noise(shape: Shape) -> Image:
    return np.random.default_rng(0).random(shape, np.float32)


def _tried(step: "Step", shape: Shape) -> Traits:
    image = noise(shape)
    image[: shape[0] // 8], image[:, : shape[1] // 8] = 0, 1  # as padding and highlights are
    found = _tried_on(step, image)
    if not found.has_state and not found.output_varies:
        with suppress(Exception):  # after a step that scales to 255, one may round to whole numbers
            return _tried_on(step, 255 * image)._replace(is_identity=found.is_identity)
    return found


def _tried_on(step: "Step", image: Image) -> Traits:
    def act(seed: int, global_seed: int) -> tuple[Image, bool]:
        """The step's image, and whether it took numbers from the global generators."""
        with seeded(global_seed):
            before = _global_state()
            result = np.asarray(step.apply(image.copy(), step.draw(seed, image.shape)), np.float32)
            return result, _global_state() != before

    with seeded(0):
        first = repr(step.draw(0, image.shape))
        params_vary = any(repr(step.draw(seed, image.shape)) != first for seed in range(1, SAMPLES))
    expected, always_takes = act(0, 0)
    has_state = False
    for number in range(1, 8 if params_vary else TRIALS):
        result, takes = act(0, number)
        always_takes &= takes  # not just once, which may have been another thread
        if has_state := not _same(result, expected):
            break
    has_state |= always_takes
    return Traits(
        image.shape,
        params_vary=params_vary,
        output_varies=params_vary and any(not _same(act(seed, 0)[0], expected) for seed in range(1, TRIALS)),
        has_state=has_state,
        is_repeatable=not has_state or all(_same(act(n, n)[0], act(n, n)[0]) for n in range(TRIALS)),
        is_identity=_same(expected, image),
    )


def _global_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _same(first: Image, second: Image) -> bool:
    if first.shape != second.shape:
        return False
    return np.array_equal(first, second) or np.allclose(first, second, atol=1e-5, equal_nan=True)
