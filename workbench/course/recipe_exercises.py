"""The exercises on augmentation and input pipelines. They judge what an answer does, not how it is written."""

from typing import Any

import numpy as np

import workbench as wb
from workbench import augment as aug
from workbench.course.judging import Blank, Exercise, compare, require, require_type, result_of

_TRIALS = 200  # images. A fair coin picks from 35% to 65% of them, except once in 70,000 tries


def _recipe(answer: Any) -> wb.Recipe:
    require_type(answer, wb.Recipe | list | tuple, "A recipe is wb.Recipe([...]), with a list of steps.")
    if any(step is ... for step in answer):
        raise Blank
    return answer if isinstance(answer, wb.Recipe) else wb.Recipe(answer)


def _pass_lint(findings: list[wb.Finding]) -> None:
    require(not findings, "lint still finds this:\n" + "\n".join(map(str, findings)))


def _fixed_recipe(answer: Any, records: wb.Dataset) -> None:
    recipe = _recipe(answer)
    kept = {
        "random crop": aug.RandomCrop | aug.RandomResizedCrop,
        "Brightness": aug.Brightness,
        "Standardize": aug.Standardize,
    }
    for name, kind in kept.items():
        is_kept = any(isinstance(step, kind) and step.enabled for step in recipe)
        require(is_kept, f"keep the {name}. Fix the fault without removing this step.")
    _, *after_each_step = wb.preview(records, recipe, view="steps").images
    side = min(min(image.shape[:2]) for image in after_each_step)
    require(side >= 128, f"a step makes the image only {side} pixels high or wide. Keep at least 128.")
    _pass_lint(wb.lint(records, recipe))


def _own_step(answer: Any) -> None:
    require(not isinstance(answer, type), "that is the class. Call it, with parentheses, to make a step.")
    require_type(answer, aug.Step, "A step's class inherits from aug.Step.")
    # The image has no symmetry and no white, so that neither a flip nor `image.max() - image` gives its negative.
    image = np.random.default_rng(0).uniform(0.1, 0.8, (8, 8, 3)).astype(np.float32)
    recipe = wb.Recipe([answer])
    results = [recipe(image, index=index) for index in range(_TRIALS)]
    changed = [result for result in results if not np.allclose(result, image, atol=0.01)]
    require(changed, "your step does not change any image.")
    slips = {
        "inside a recipe, white is 1 and not 255.": 255 - image,
        "those are negative numbers. In a negative image, 0 becomes 1 and 1 becomes 0.": -image,
        "that uses the image's brightest value as white. White is 1 in every image.": image.max() - image,
    }
    for result in changed:
        compare(result, 1 - image, slips, tolerance=0.01)
    is_half = 0.35 <= len(changed) / _TRIALS <= 0.65
    require(is_half, f"the negatives are right, but it changes {len(changed)} of {_TRIALS} images. Change about half.")


def _flip_box(answer: Any) -> None:
    for box in ((0.1, 0.2, 0.4, 0.7), (0.5, 0.1, 0.95, 0.3)):
        left, top, right, bottom = box
        slips = {
            "xmin is now larger than xmax. The left edge becomes the right edge.": (1 - left, top, 1 - right, bottom),
            "that flips the box upside down. A left-right flip changes only x.": (left, 1 - bottom, right, 1 - top),
            "the edges are swapped, but the box has not moved to the other side.": (right, top, left, bottom),
            "that box is outside the image, where x is from 0 to 1.": (-right, top, -left, bottom),
        }
        compare(result_of(answer, *box), (1 - right, top, 1 - left, bottom), slips, case=f"for the box {box}, ")


def _epoch(pipeline: Any) -> set[bytes]:
    return {image.tobytes() for image, _ in pipeline.unbatch().take(_TRIALS).as_numpy_iterator()}


def _batches_of_labels(pipeline: Any) -> set[bytes]:
    return {labels.tobytes() for _, labels in pipeline.take(_TRIALS).as_numpy_iterator()}


def _own_pipeline(answer: Any) -> None:
    require(hasattr(answer, "element_spec"), "the answer must be a tf.data dataset, built from `stored`.")
    require(isinstance(answer.element_spec, tuple), "it does not give images and labels. Keep the stage that decodes.")
    require(len(answer.element_spec[0].shape) == 4, "it does not give batches of images. Call batch exactly once.")
    is_shuffled = _batches_of_labels(answer) != _batches_of_labels(answer)
    require(is_shuffled, "the same examples share a batch in every epoch. Shuffle after cache, and before batch.")
    _pass_lint(wb.lint(answer))
    require(_epoch(answer) != _epoch(answer), "every epoch has the same images. Keep the stage that augments.")


def _any_way_up(answer: Any) -> None:
    recipe = _recipe(answer)
    image = np.zeros((64, 64, 3), np.float32)
    image[:32, :, 0] = 1  # a red top half
    results = [recipe(image, index=index) for index in range(_TRIALS)]
    sizes = {result.shape[:2] for result in [*results, recipe(image[:, :40], index=0)]}
    require(sizes == {(48, 48)}, "some results are not 48 × 48. Add a step that sets the size.")
    colors = np.array([result.mean(axis=(0, 1)) for result in results])
    stays_red = colors.shape[1] == 3 and (colors[:, 1:].max(axis=1) < colors[:, 0]).mean() >= 0.8
    require(stays_red, "red does not stay red. Keep the colors, because the model needs them to name a flower.")
    sides = set()
    for red in (result[..., 0] for result in results):
        halves = {"top": red[:24], "bottom": red[24:], "left": red[:, :24], "right": red[:, 24:]}
        reddest = max(halves, key=lambda side: halves[side].mean())
        if halves[reddest].mean() > red.mean() + 0.02:  # a crop that is all of one color has no top
            sides.add(reddest)
    for side in ("bottom", "left", "right"):
        require(side in sides, f"the top of an image never moves to the {side}.")


def _own_recipe(answer: Any, data: wb.Dataset) -> None:
    recipe = _recipe(answer)
    _pass_lint(wb.lint(data, recipe))
    first, *others = wb.preview(data, recipe, count=32, view="draws").images
    varies = any(not np.array_equal(first, other) for other in others)
    require(varies, "it gives the same image every time. Add a random step.")


EXERCISES = {
    "mended": Exercise(_fixed_recipe, "Fix one fault at a time, and run wb.lint after each. It says what to do."),
    "own_step": Exercise(_own_step, "0 should become 1, and 1 should become 0. How does Flip change only some images?"),
    "flip_box": Exercise(_flip_box, "A point that was 0.1 from the left edge is now 0.1 from the right edge."),
    "own_pipeline": Exercise(_own_pipeline, "The stages before the cache run only in the first epoch."),
    "any_way_up": Exercise(_any_way_up, "One step sets the size. Which other step can move the top to the bottom?"),
    "own_recipe": Exercise(_own_recipe, "Start with a step that sets the size. What varies between your photos?"),
}
