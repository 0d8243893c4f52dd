"""The check that a model gets the same range of values in evaluation as in training. Training and lint both run it."""

from contextlib import suppress
from itertools import dropwhile

import numpy as np
from numpy.typing import NDArray

from workbench.augment.chain import Key, Result, step_name
from workbench.augment.loader import Loader
from workbench.augment.recipe import Recipe, evaluation_mismatch, unchecked_evaluation
from workbench.augment.steps.choice import Policy
from workbench.augment.steps.step import enabled_steps
from workbench.data.dataset import Dataset
from workbench.errors import CorruptImage, WorkbenchError
from workbench.image.pixels import Shape

_COUNT = 12  # images
_RANGE_GAP = 0.45  # of the narrower range: 0 to 1 against -0.5 to 0.5 is 0.5


def evaluation_recipe(recipe: Recipe, data: Dataset, loader: Loader) -> Recipe:
    """Return the recipe for evaluation, or refuse if a model would get different images there than in training."""
    mismatch = range_mismatch(recipe, data, loader)
    if mismatch:
        raise WorkbenchError(mismatch)
    return unchecked_evaluation(recipe)


def range_mismatch(recipe: Recipe, data: Dataset, loader: Loader) -> str | None:
    """Say how training and evaluation differ on this dataset, if they do, and how to fix that."""
    steps = list(enabled_steps(recipe))
    rescaled = list(dropwhile(lambda step: not step.rescales, steps))
    for step in rescaled:
        if isinstance(step, Policy):
            first = step_name(rescaled[0])
            return f"{step_name(step)} clips values to 0 to 1, in training only. Move it before {first}."
    are_built_in = all(step.is_random is not None and not step._is_opaque for step in steps)
    if recipe.evaluation is None and are_built_in:
        return None  # a built-in step that sets the range is never left out
    # Training first, so that the steps are tried on this dataset's shapes.
    results = _some_results(recipe, data, loader)
    if not results or not recipe.steps:
        return None
    shape = results[0].applied[0].shape
    mismatch = evaluation_mismatch(recipe, shape)
    if mismatch:
        return mismatch
    fixed = unchecked_evaluation(recipe)
    training = _typical_range(results)
    evaluation = _typical_range(_some_results(fixed, data, loader))
    if not _ranges_differ(training, evaluation):
        return None
    # Chance, or a crop of a mostly empty image, may narrow the range too. Plain grays must confirm the difference.
    with suppress(WorkbenchError):
        expected = _range_of_grays(fixed, shape, 0)
        confirmations = [_ranges_differ(_range_of_grays(recipe, shape, seed), expected) for seed in range(24)]
        if np.mean(confirmations) < 0.9:
            return None
    return (
        "The recipe gives values from about {:.3g} to {:.3g} in training, but from {:.3g} to {:.3g} in evaluation. Do "
        "the scaling in a separate last step that is not random, or give evaluation= steps with the same scaling."
    ).format(*training, *evaluation)


def _some_results(recipe: Recipe, data: Dataset, loader: Loader) -> list[Result]:
    results = []
    for index in data._spread(_COUNT):
        with suppress(CorruptImage):  # the job itself names it
            results.append(loader.run(recipe._chain, Key(example=index)))
    return results


def _range_of_grays(recipe: Recipe, shape: Shape, seed: int) -> NDArray:
    grays = [np.full(shape, gray, np.uint8) for gray in (0, 128, 255)]
    levels = [np.median(recipe._chain.on_array(gray, Key(seed)).image) for gray in grays]
    return np.array([min(levels), max(levels)])


def _typical_range(results: list[Result]) -> NDArray:
    return np.median([(image.min(), image.max()) for image, _ in results], axis=0)


def _ranges_differ(first: NDArray, second: NDArray) -> bool:
    narrower = min(np.ptp(first), np.ptp(second))
    return np.abs(first - second).max() > _RANGE_GAP * max(1, narrower)
