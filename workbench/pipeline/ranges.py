"""Whether a recipe gives the model values of one range in training and in evaluation."""

from contextlib import suppress

import numpy as np

from workbench.augment import trial
from workbench.augment.chain import Chain, Key, step_name
from workbench.augment.choice import RandAugment, TrivialAugment, enabled_steps
from workbench.augment.recipe import Recipe
from workbench.augment.step import varies
from workbench.data.dataset import Dataset, spread
from workbench.errors import CorruptImage, warn
from workbench.pipeline.loader import Loader

COUNT = 12  # images
GAP = 0.45  # of the wider range: 0 to 1 against -1 to 1 is 0.5
SHIFT = 0.15  # of the range, in a channel's mean


def evaluation_recipe(recipe: Recipe, data: Dataset, loader: Loader) -> Recipe:
    """`recipe.for_evaluation()`, with a warning if a model would meet other values there."""
    if message := range_mismatch(recipe, data, loader):
        warn(message)
    return recipe.for_evaluation()


def range_mismatch(recipe: Recipe, data: Dataset, loader: Loader) -> str | None:
    steps = list(enabled_steps(recipe))
    end = next((n for n, step in enumerate(steps) if step.rescales), len(steps))
    if late := [step for step in steps[end:] if isinstance(step, RandAugment | TrivialAugment)]:
        return (
            f"{step_name(late[0])} clips values to 0 to 1, in training only. Move it ahead of {step_name(steps[end])}."
        )
    if recipe.evaluation is None and all(step.is_random is not None for step in steps):
        return None  # a built-in step that sets the range is never left out
    # Training first, so that the steps are tried on this dataset's shapes.
    training = _typical_range(recipe, data, loader)
    evaluation = _typical_range(recipe.for_evaluation(), data, loader)
    if not np.abs(training - evaluation).max() > GAP * max(np.ptp(training), np.ptp(evaluation), 1):
        return _one_sided_step(recipe, loader.channels) if recipe.evaluation is None else None
    return (
        "The recipe gives values from about {:.3g} to {:.3g} in training, but from {:.3g} to {:.3g} in evaluation. "
        "Scale in a step of its own that is not random, or list the evaluation steps with Recipe(steps, evaluation=…)."
    ).format(*training, *evaluation)


def _typical_range(recipe: Recipe, data: Dataset, loader: Loader) -> np.ndarray:
    chain, ranges = Chain(recipe), []
    for index in spread(data, COUNT):
        with suppress(CorruptImage):  # the job itself names it
            image = loader.run(chain, Key(example=index)).image
            ranges.append((image.min(), image.max()))
    return np.median(ranges or [(0, 1)], axis=0)


def _one_sided_step(recipe: Recipe, channels: int) -> str | None:
    """Evaluation leaves a random step out whole, though it may also change every image in the same way."""
    tinted = np.array([0.8, 0.5, 0.2], np.float32)[:channels] + (trial.noise((300, 400, channels)) - 0.5) / 4
    for number, step in enumerate(recipe):
        if step.is_random is None and varies(step):
            with suppress(Exception):  # it needs other images
                stand_in = [*recipe[:number], *step.for_evaluation()]
                before, after = (_means(Chain(steps), tinted) for steps in (stand_in, recipe[: number + 1]))
                shifts = (after - before) / max(1, np.abs(before).max())
                if (
                    before.shape != after.shape
                    or (shifts.min(axis=0) > SHIFT).any()
                    or (shifts.max(axis=0) < -SHIFT).any()
                ):
                    return (
                        f"{step!r:.200} shifts every image's colors the same way, but it is random, so evaluation "
                        "leaves it out. Move its fixed part into a step of its own."
                    )
    return None


def _means(chain: Chain, image: np.ndarray) -> np.ndarray:
    return np.array([chain.on_array(image, Key(example=n)).image.mean(axis=(0, 1)) for n in range(COUNT)])
