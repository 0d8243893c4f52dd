"""The exercises on augmentation and input pipelines. They judge what an answer does, not how it is written."""

from typing import Any

import numpy as np

import workbench as wb
from workbench import augment as aug
from workbench.course.judging import Blank, Exercise, Slip, Wrong, kind_of, result_of

_TRIALS = 200  # images, of which a fair coin picks from 35% to 65% all but once in 70,000 times


def _recipe(answer: Any) -> wb.Recipe:
    if isinstance(answer, wb.Recipe):
        return answer
    if isinstance(answer, list | tuple):
        if any(step is ... for step in answer):
            raise Blank
        return wb.Recipe(answer)
    raise Slip(f"that is {kind_of(answer)}. A recipe is wb.Recipe([...]), with a list of steps.")


def _pass_lint(findings: list[wb.Finding]) -> None:
    if findings:
        raise Slip("lint still says:\n" + "\n".join(map(str, findings)))


def _fixed_recipe(answer: Any, records: wb.Dataset) -> None:
    recipe = _recipe(answer)
    kept = {
        "random crop": aug.RandomCrop | aug.RandomResizedCrop,
        "Brightness": aug.Brightness,
        "Standardize": aug.Standardize,
    }
    for name, kind in kept.items():
        if not any(isinstance(step, kind) and step.enabled for step in recipe):
            raise Slip(f"keep the {name}. Fix the fault without taking the step away.")
    _, *after_each_step = wb.preview(records, recipe, view="steps").images
    height, width = min((image.shape[:2] for image in after_each_step), key=min)
    if min(height, width) < 128:
        raise Slip(f"it goes down to {height} × {width}, which leaves little of a flower. Keep at least 128 pixels.")
    _pass_lint(wb.lint(records, recipe))


def _own_step(answer: Any) -> None:
    if isinstance(answer, type):
        raise Slip("that is the class. Make a step of it, with brackets.")
    if not isinstance(answer, aug.Step):
        raise Slip(f"that is {kind_of(answer)}, and a step is a subclass of aug.Step.")
    # With no symmetry and no white, so that neither a flip nor `image.max() - image` gives its negative.
    image = np.random.default_rng(0).uniform(0.1, 0.8, (8, 8, 3)).astype(np.float32)
    recipe = wb.Recipe([answer])
    results = [recipe(image, index=index) for index in range(_TRIALS)]
    changed = [result for result in results if not np.allclose(result, image, atol=0.01)]
    if not changed:
        raise Wrong("it leaves every image as it is.")
    if np.allclose(changed[0], 255 - image, atol=0.01):
        raise Slip("that is the negative of bytes. Inside a recipe, white is 1 and not 255.")
    if np.allclose(changed[0], -image, atol=0.01):
        raise Slip("those are negative numbers. In a negative image, black becomes white and white black.")
    if np.allclose(changed[0], image.max() - image, atol=0.01):
        raise Slip("that takes the image's brightest value for white. White is the same in every image.")
    if not all(np.allclose(result, 1 - image, atol=0.01) for result in changed):
        raise Wrong("its images are not negatives.")
    if not 0.35 <= len(changed) / _TRIALS <= 0.65:
        raise Slip(
            f"the negatives are right, but it acts on {len(changed)} images of {_TRIALS}. It should be about half."
        )


def _flip_box(answer: Any) -> None:
    box = np.asarray(result_of(answer, 0.1, 0.2, 0.4, 0.7), float)
    slips = {
        (0.9, 0.2, 0.6, 0.7): "xmin is now larger than xmax. In a mirror, the left edge becomes the right one.",
        (0.1, 0.3, 0.4, 0.8): "that flips it upside down. A horizontal flip changes x alone.",
        (0.4, 0.2, 0.1, 0.7): "the edges have changed places, but the box is still on the same side of the image.",
        (-0.4, 0.2, -0.1, 0.7): "that mirrors it at the left edge, and so out of the image, which runs from 0 to 1.",
    }
    if box.shape != (4,):
        raise Slip("a box is four numbers: xmin, ymin, xmax, ymax.")
    for wrong, reply in slips.items():
        if np.allclose(box, wrong):
            raise Slip(reply)
    if not np.allclose(box, (0.6, 0.2, 0.9, 0.7)):
        raise Wrong(f"the box (0.1, 0.2, 0.4, 0.7) came out as {tuple(box.round(2).tolist())}.")
    other = np.asarray(result_of(answer, 0.5, 0.1, 0.95, 0.3), float)
    if not np.allclose(other, (0.05, 0.1, 0.5, 0.3)):
        raise Wrong(f"the box (0.5, 0.1, 0.95, 0.3) came out as {tuple(other.round(2).tolist())}.")


def _epoch(pipeline: Any) -> set[bytes]:
    return {image.tobytes() for image, _ in pipeline.unbatch().take(_TRIALS).as_numpy_iterator()}


def _batches_of_labels(pipeline: Any) -> set[bytes]:
    return {labels.tobytes() for _, labels in pipeline.take(_TRIALS).as_numpy_iterator()}


def _own_pipeline(answer: Any) -> None:
    if not hasattr(answer, "element_spec"):
        raise Slip(f"that is {kind_of(answer)}, and the answer is a tf.data dataset.")
    if not isinstance(answer.element_spec, tuple):
        raise Slip("its elements are not images with their labels. Keep the stage that decodes.")
    if len(answer.element_spec[0].shape) != 4:
        raise Slip("its elements are not batches of images. Call batch, and only once.")
    _pass_lint(wb.lint(answer))
    if _epoch(answer) == _epoch(answer):
        raise Slip("every epoch has the same images. Keep the stage that augments.")
    if _batches_of_labels(answer) == _batches_of_labels(answer):
        raise Slip("the same examples share a batch in every epoch. Shuffle after the cache, and before batching.")


def _any_way_up(answer: Any) -> None:
    recipe = _recipe(answer)
    image = np.zeros((64, 64, 3), np.float32)
    image[:32, :, 0] = 1  # a red top half
    results = [recipe(image, index=index) for index in range(_TRIALS)]
    sizes = {result.shape[:2] for result in [*results, recipe(image[:, :40], index=0)]}
    if sizes != {(48, 48)}:
        raise Slip("its images do not all come out as 48 × 48. A step has to set the size.")
    colors = np.array([result.mean(axis=(0, 1)) for result in results])
    if colors.shape[1] != 3 or (colors[:, 1:].max(axis=1) >= colors[:, 0]).mean() > 0.2:
        raise Slip("red does not stay red. The camera's colors are as they were, and they tell flowers apart.")
    sides = set()
    for red in (result[..., 0] for result in results):
        halves = {"top": red[:24], "bottom": red[24:], "left": red[:, :24], "right": red[:, 24:]}
        reddest = max(halves, key=lambda side: halves[side].mean())
        if halves[reddest].mean() > red.mean() + 0.02:  # a crop that is all of one color has no top
            sides.add(reddest)
    missing = [side for side in ("bottom", "left", "right") if side not in sides]
    if missing:
        raise Slip(f"the top of an image never ends up at the {' or the '.join(missing)}.")


def _own_recipe(answer: Any, data: wb.Dataset) -> None:
    recipe = _recipe(answer)
    _pass_lint(wb.lint(data, recipe))
    first, *others = wb.preview(data, recipe, count=32, view="draws").images
    if all(np.array_equal(first, other) for other in others):
        raise Slip("it gives the same image every time, so it augments nothing. Add a random step.")


EXERCISES = {
    "mended": Exercise(
        _fixed_recipe, "Take the faults one at a time, and run wb.lint after each. Its messages give advice."
    ),
    "own_step": Exercise(_own_step, "What should 0 become, and what 1? And how does Flip act on only some images?"),
    "flip_box": Exercise(_flip_box, "A point that was 0.1 from the left edge is now 0.1 from the right one."),
    "own_pipeline": Exercise(_own_pipeline, "Whatever comes before the cache happens only once."),
    "any_way_up": Exercise(_any_way_up, "One step sets the size. Which other can bring the top to the bottom?"),
    "own_recipe": Exercise(_own_recipe, "Begin with a step that sets the size. What varies between your photos?"),
}
