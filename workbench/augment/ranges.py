"""Whether a model gets the same kind of images from a recipe in training and in evaluation."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from workbench.augment.chain import Chain, Key, Result, step_name
from workbench.augment.loader import Loader
from workbench.augment.recipe import Recipe, evaluation_mismatch, unchecked_evaluation
from workbench.augment.steps.choice import RandAugment, TrivialAugment, enabled_steps
from workbench.data.dataset import Dataset
from workbench.errors import CorruptImage, WorkbenchError
from workbench.image.pixels import Image, Shape

COUNT = 12  # images
SAMPLES = 24  # of the parameters
NEARLY_ALL = 0.9
GAP = 0.45  # of the narrower range: 0 to 1 against -0.5 to 0.5 is 0.5


def evaluation_recipe(recipe: Recipe, data: Dataset, loader: Loader) -> Recipe:
    """Return the recipe for evaluation, or refuse if a model would meet other images there than in training."""
    if message := range_mismatch(recipe, data, loader):
        raise WorkbenchError(message)
    return unchecked_evaluation(recipe)


def range_mismatch(recipe: Recipe, data: Dataset, loader: Loader) -> str | None:
    """Say how training and evaluation differ on this dataset, if they do, and how to fix that."""
    steps = list(enabled_steps(recipe))
    end = next((n for n, step in enumerate(steps) if step.rescales), len(steps))
    if late := [step for step in steps[end:] if isinstance(step, RandAugment | TrivialAugment)]:
        return (
            f"{step_name(late[0])} clips values to 0 to 1, in training only. Move it ahead of {step_name(steps[end])}."
        )
    if recipe.evaluation is None and all(step.is_random is not None and not step.is_opaque for step in steps):
        return None  # a built-in step that sets the range is never left out
    # Training first, so that the steps are tried on this dataset's shapes.
    results = _results(recipe, data, loader)
    if not results or not recipe.steps:
        return None
    shape = results[0].applied[0].shape
    training = _typical_range([result.image for result in results])
    if message := evaluation_mismatch(recipe, shape):
        return message
    fixed = unchecked_evaluation(recipe)
    evaluation = _typical_range([result.image for result in _results(fixed, data, loader)])
    if not _differ(training, evaluation):
        return None
    # Chance, or a crop of a mostly empty image, may narrow the range too. Plain grays must bear the difference out.
    with suppress(WorkbenchError):
        expected = _range_of_grays(fixed, shape, 0)
        if np.mean([_differ(_range_of_grays(recipe, shape, seed), expected) for seed in range(SAMPLES)]) < NEARLY_ALL:
            return None
    return (
        "The recipe gives values from about {:.3g} to {:.3g} in training, but from {:.3g} to {:.3g} in evaluation. "
        "Scale in a step of its own that is not random and comes last, or give evaluation= steps that scale alike."
    ).format(*training, *evaluation)


def _results(recipe: Recipe, data: Dataset, loader: Loader) -> list[Result]:
    chain = Chain(recipe)
    results = []
    for index in data._spread(COUNT):
        with suppress(CorruptImage):  # the job itself names it
            results.append(loader.run(chain, Key(example=index)))
    return results


def _range_of_grays(recipe: Recipe, shape: Shape, seed: int) -> NDArray:
    chain = Chain(recipe)
    levels = [np.median(chain.on_array(np.full(shape, gray, np.uint8), Key(seed)).image) for gray in (0, 128, 255)]
    return np.array([min(levels), max(levels)])


def _typical_range(images: Sequence[Image]) -> NDArray:
    return np.median([(image.min(), image.max()) for image in images], axis=0)


def _differ(training: NDArray, evaluation: NDArray) -> bool:
    return bool(np.abs(training - evaluation).max() > GAP * max(1, min(np.ptp(training), np.ptp(evaluation))))
