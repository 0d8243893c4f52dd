"""`lint`: run a recipe on the user's own images, and say where it does not do what it seems to."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from workbench._util import files
from workbench._util.progress import Watcher, stage
from workbench.augment import step_faults
from workbench.augment.chain import Applied, Forced, Key, Result, step_name
from workbench.augment.libraries import pipeline_lint
from workbench.augment.libraries.adapters import python_function
from workbench.augment.libraries.imported import Imported
from workbench.augment.loader import Loader, epoch_order
from workbench.augment.range_mismatch import range_mismatch
from workbench.augment.recipe import Recipe, as_recipe, unchecked_evaluation
from workbench.augment.steps.apply import Apply
from workbench.augment.steps.color import Clip, Cutout, Standardize
from workbench.augment.steps.geometry import CenterCrop, RandomCrop, RandomResizedCrop, Shift, Zoom
from workbench.augment.steps.mixing import CutMix, Mix
from workbench.augment.steps.step import GeometricStep, Step, enabled_steps, varies
from workbench.augment.traits import (
    differ,
    run_steps,
)
from workbench.data.dataset import Dataset
from workbench.data.example import with_catalog
from workbench.data.subsets import training_part
from workbench.errors import WorkbenchError, check_number, check_seed, warn
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image import deep
from workbench.image.pixels import Image, Shape, brightest, with_channels
from workbench.image.warp import combined
from workbench.viz.findings import Finding, Findings

_COUNT = 48  # images
_FEW = 12  # images for the slower checks. A smaller dataset is repeated over several epochs to reach this
_INVISIBLE = 1e-3  # a quarter of one 8-bit level
_OUTSIDE = 0.01  # the share of values outside 0 to 1 that is worth a finding
_FLATTENED = 0.25  # an image left with this share of its contrast is washed out
_SATURATED = 0.5  # an image with this share of its values newly clipped to 0 or 1 is washed out too
_OFTEN = 0.1  # the share of the images, or of the boxes, that must show a fault for a finding
_ZOOM_GAP = 1.25  # the factor by which objects may differ in size between training and evaluation
_VISIBLE = 0.03  # a pixel that is brighter than this can be told from black
_CRUSHED = 0.2  # the share of an image that was visible and is now black
_OFTEN_CRUSHED = 1 / 9  # of the images. Brightness() crushes 3% of flower photos, and 18% of photos of candled eggs


def lint(
    records: DatasetLike | Iterable[Any],
    recipe: Recipe | None = None,
    *,
    count: int | None = None,
    seed: int = 0,
    value_range: Sequence[float] | None = None,
) -> Findings:
    """Check a recipe on your own images, or check a finished pipeline, for common mistakes.

    In a recipe it finds steps with no effect, values that are out of range, scaled twice, crushed or wrapped around,
    crops that cannot move, and differences between training and evaluation. In a pipeline it finds wrong scaling, poor
    shuffling, labels that no longer match their images, and augmentation that repeats.

    Args:
        records: A dataset or its path. With no recipe: a tf.data dataset, a DataLoader or any iterable of batches.
        recipe: The recipe to check. Leave it out for a finished pipeline.
        count: How many images to check, at least 1. By default 48, or 2,048 in each of two passes over a pipeline.
        seed: The same seed picks the same images and parameters. From 0 to 2**32 - 1.
        value_range: For a pipeline: the values that its model takes for black and white, such as (0, 1).

    Returns:
        The findings, each with a `kind` and a `message`. The list is empty if nothing was found.

    Example:
        >>> recipe = wb.Recipe([aug.Resize(32), aug.RandomCrop(32)])
        >>> [finding.kind for finding in wb.lint(records, recipe)]
        ['crop-cannot-move']
    """
    if count is not None:
        check_number("count", count, 1, whole=True)
    if recipe is None:
        if isinstance(records, Dataset | Recipe) or files.is_path(records):
            raise WorkbenchError(
                "lint needs a dataset and a recipe, or a finished pipeline. Give both the dataset and the recipe."
            )
        expected = None if value_range is None else deep.check_range(value_range)
        return Findings(pipeline_lint.findings(records, count or pipeline_lint.COUNT, expected))
    if value_range is not None:
        raise WorkbenchError("value_range is for a finished pipeline. For a recipe, give it to wb.Recipe.of.")
    recipe = as_recipe(recipe)
    check_seed(seed)
    data, notes = training_part(open_dataset(records))  # type: ignore[arg-type]
    for note in notes:
        warn(note)
    all_findings = findings(data, Loader(data), recipe, count=count or _COUNT, seed=seed)
    return Findings(replace(finding, records=with_catalog(data._catalog, finding.records)) for finding in all_findings)


def findings(
    data: Dataset, loader: Loader, recipe: Recipe, *, count: int = _COUNT, seed: int = 0, progress: Watcher = False
) -> Iterator[Finding]:
    """Run all checks of a recipe on `count` random examples."""
    indices = data.indices[epoch_order(len(data), seed, 0)[:count]].tolist()
    epochs = math.ceil(min(count, _FEW) / len(indices))
    keys = [Key(seed, epoch, index) for epoch in range(epochs) for index in indices]
    linter = _Linter(loader, recipe)
    with stage(progress, "Checking the recipe", len(keys)) as advance:
        for key in keys:
            linter.results[key] = linter.run(linter.unscaled, key)
            advance()
        mismatch = range_mismatch(recipe, data, loader)
        root_cause = linter.wrong_range() or linter.wraps_around()
        checks: list[Callable[[], Iterator[Finding]]] = [linter.no_effect, linter.frozen_random]
        if root_cause:  # its symptoms are left out, since their advice would mislead
            yield root_cause
        else:
            checks += [linter.out_of_range, linter.lost_detail]
            if not mismatch:
                checks.append(linter.missing_in_evaluation)
        checks += [linter.crop_too_large, linter.zoom_mismatch, linter.crop_cannot_move, linter.no_fixed_size]
        checks += [linter.label_share, linter.boxes_cut, linter.boxes_not_moved]
        for check in checks:
            advance(0)  # which lets a panel cancel the job
            yield from check()
        if mismatch:
            yield Finding("range-mismatch", mismatch)


class _Linter:
    """The checks. Most are named for the kind of finding that they yield. A step is known by its position."""

    def __init__(self, loader: Loader, recipe: Recipe) -> None:
        self.loader = loader
        self.recipe = recipe
        # Values are judged before any rescaling. Standardizing hides a washed-out image, but brings no detail back.
        self.unscaled = Recipe(takewhile(lambda step: not (step.enabled and step.rescales), recipe))
        self.rescales = len(self.unscaled) < len(recipe)
        self.results: dict[Key, Result] = {}  # of the unscaled steps
        self._inputs: dict[int, list[Image]] = {}
        # These may change values, and can be tried on one image.
        self._value_steps = {
            position: step
            for position, step in enumerate(recipe)
            if step.enabled and step.p and not isinstance(step, GeometricStep) and not _has([step], Mix)
        }

    def run(self, recipe: Recipe, key: Key, forced: Forced | None = None) -> Result:
        return self.loader.run(recipe._chain, key, forced)

    def inputs(self, position: int) -> list[Image]:
        """Return a few of the images that a step gets. Past the last step, they are the recipe's output."""
        if position not in self._inputs:
            keys = list(self.results)[:_FEW]
            earlier = self.recipe[:position]
            if all(isinstance(step, GeometricStep) for step in earlier):
                results = [self.run(earlier, key) for key in keys]
            else:  # another library's steps are slow, so each runs once, on the outputs of the one before
                results = list(map(earlier[-1:]._chain.on_array, self.inputs(position - 1), keys))
            self._inputs[position] = [result.image for result in results]
        return self._inputs[position]

    def wrong_range(self) -> Finding | None:
        for position, step in self._value_steps.items():
            before = self.inputs(position)
            after = [run_steps([step], image, seed) for seed, image in enumerate(before)]
            fault = step_faults.unsuited_range(step, before, after, is_rescaled=position > len(self.unscaled))
            if fault:
                kind = "washed-out" if step_faults.clips(before, after) else "out-of-range"
                return Finding(kind, f"{self._title(position)} {fault}")
            if step_faults.flattens(before, after) and step_faults.flattens(before, self.inputs(len(self.recipe))):
                message = (
                    f"{self._title(position)} leaves the images nearly flat, with values from {after[0].min():.3g} to "
                    f"{after[0].max():.3g}. If they are scaled twice, as by / 255 and then preprocess_input or "
                    "Normalize, remove one of the two."
                )
                return Finding("out-of-range", message)
        return None

    def wraps_around(self) -> Finding | None:
        for position, step in self._value_steps.items():
            if not any(part._is_opaque for part in enabled_steps([step])):
                continue
            wrapped = self._examples_with_fault(position, partial(step_faults.wraps_around, step))
            if len(wrapped) > 1:
                message = (
                    f"{self._title(position)} makes values wrap around: values above white become black, or the "
                    "reverse, as when bytes overflow. Compute in floats, and clip to 0 to 255 before casting to uint8."
                )
                return Finding("wraps-around", message, wrapped)
        return None

    def frozen_random(self) -> Iterator[Finding]:
        for position, step in self._value_steps.items():
            if isinstance(step, Imported) and step._is_frozen_by_tracing():
                message = (
                    f"{self._title(position)} takes random numbers from Python or NumPy. They vary here. But "
                    "Dataset.map runs that code only once, so there all images get the same numbers. Use tf.random "
                    "instead."
                )
                yield Finding("frozen-random", message)

    def missing_in_evaluation(self) -> Iterator[Finding]:
        fixed = unchecked_evaluation(self.recipe)
        for position, step in self._value_steps.items():
            if step.p < 1 or step in fixed.steps or not step_faults.changes_all_alike(step, self.inputs(position)):
                continue
            if self.recipe.evaluation is None or self._evaluation_lacks(position, fixed):
                message = (
                    f"{self._title(position)} changes every training image in about the same way, but evaluation does "
                    "not apply it. If it is preprocessing, give it fixed settings, or add a matching step to "
                    "evaluation=. If it is augmentation, give it a p below 1."
                )
                yield Finding("missing-in-evaluation", message)

    def no_effect(self) -> Iterator[Finding]:
        for position, step in enumerate(self.recipe):
            # A step that only sets the size or the range is a safeguard, even when it has nothing to do.
            if not step.enabled or step.is_certain or _is_safeguard(step):
                continue
            later = self.recipe[position + 1 :]
            if not step.p or not self._changes_its_input(position):
                reason = "with these settings and images it changes nothing. Make its settings stronger, or remove it"
            elif self._changes_the_output(position, later):
                continue
            elif _has(later, Standardize):
                reason = "Standardize cancels it. Put a Clip between them, or remove it"
            else:
                reason = "a later step undoes it. Reorder or remove it"
            yield Finding("no-effect", f"{self._title(position)} has no effect: {reason}.")

    def out_of_range(self) -> Iterator[Finding]:
        images = {key: result.image for key, result in self.results.items()}
        broken = [key.example for key, image in images.items() if not np.isfinite(image).all()]
        outside = [key.example for key, image in images.items() if _share_outside(image) > _OUTSIDE]
        if broken:
            yield Finding("out-of-range", "The recipe gives NaN or infinite values. Look at it step by step.", broken)
        elif outside and not self.rescales:
            low, high = step_faults.extent(images.values())
            message = (
                f"Values run from {low:z.2f} to {high:z.2f}, and are outside 0 to 1 in "
                f"{self._count_in_words(outside)}. You cannot see that on a screen, and real photos never have such "
                "values. End the recipe with a Clip."
            )
            yield Finding("out-of-range", message, outside)

    def lost_detail(self) -> Iterator[Finding]:
        finding = self._washed_out() or self._crushed()
        if finding:
            yield finding

    def _washed_out(self) -> Finding | None:
        without_colors = {position: None for position, step in enumerate(self.unscaled) if not _shapes_the_image(step)}
        # Values out of range lose nothing if they are rescaled unclipped.
        is_clipped = not self.rescales or _has(self.unscaled, Clip)
        washed = []
        for key, result in self.results.items():
            before = self.run(self.unscaled, key, without_colors).image[::2, ::2]
            after = result.image[::2, ::2]
            newly_stuck = np.mean((after <= 0) | (after >= 1)) - np.mean((before <= 0.1) | (before >= 0.9))
            if (is_clipped and newly_stuck > _SATURATED) or _contrast(after) < _FLATTENED * _contrast(before):
                washed.append(key.example)
        if len(washed) < _OFTEN * len(self.results):
            return None
        message = (
            f"{self._count_in_words(washed)} lose most of their contrast, or become mostly black and white. Use less "
            "brightness, contrast or blur."
        )
        return Finding("washed-out", message, washed)

    def _crushed(self) -> Finding | None:
        suspects = [
            position
            for position, step in self._value_steps.items()
            if position < len(self.unscaled) and not step.is_certain
        ]
        is_unclipped = any(result.image.min() < -_INVISIBLE for result in self.results.values())
        if is_unclipped or not suspects:
            return None
        keys = list(self.results)
        mostly_black = [key for key in keys if np.mean(self.results[key].image < _INVISIBLE) > _CRUSHED]
        crushed = list(filter(self._is_crushed, mostly_black))
        if len(crushed) > _OFTEN_CRUSHED * len(keys) / 3:  # one epoch is too few to tell, so try three more
            more_keys = [key._replace(epoch=key.epoch + number * _FEW) for number in (1, 2, 3) for key in keys]
            crushed += filter(self._is_crushed, more_keys)
            keys += more_keys
        if len(crushed) <= _OFTEN_CRUSHED * len(keys):
            return None

        def still_crushed_without(position: int) -> int:
            return sum(self._is_crushed(key, skipped=position) for key in crushed[:_FEW])

        culprit = min(suspects, key=still_crushed_without)
        message = (
            f"{self._title(culprit)} makes much of the image black, in {len(crushed)} of {len(keys)} tries. These "
            "images have dark detail: use aug.Exposure or aug.Gamma, which keep it, or make the step weaker."
        )
        return Finding("crushed", message, list(dict.fromkeys(key.example for key in crushed)))

    def _is_crushed(self, key: Key, skipped: int | None = None) -> bool:
        """Tell whether much of an image's visible detail becomes black. The step at `skipped`, if any, is left out."""
        start = min(self._value_steps)
        chain = self.unscaled[start:]._chain
        forced = None if skipped is None else {skipped - start: None}
        image = self.run(self.recipe[:start], key).image
        gray = brightest(image)
        is_detail = (gray > _VISIBLE) & (gray != np.median(gray))  # a plain background has none to lose
        # A white stencil of the detail gets the same moves and holes, and so shows where the detail went.
        stencil = with_channels(is_detail[..., None].astype(np.float32), image.shape[2])
        is_black = brightest(chain.on_array(image, key, forced).image) < _INVISIBLE
        was_detail = brightest(chain.on_array(stencil, key, forced).image) > 0.4
        return is_black.shape == was_detail.shape and bool(np.mean(is_black & was_detail) > _CRUSHED)

    def crop_too_large(self) -> Iterator[Finding]:
        for position, step in enumerate(self.unscaled):
            if not (step.enabled and isinstance(step, CenterCrop)):
                continue
            small = [key.example for key in self.results if not step._fits(self._input_shape(position, key))]
            if small:
                message = (
                    f"{self._title(position)} is larger than {self._count_in_words(small)}, which are enlarged first. "
                    "Use a smaller crop, or put a Resize before it."
                )
                yield Finding("crop-too-large", message, small)

    def zoom_mismatch(self) -> Iterator[Finding]:
        if _has(self.recipe, Imported):
            return  # its scale is unknown
        fixed = unchecked_evaluation(self.recipe)
        zooms = {}  # as logarithms
        for key in self.results:
            in_training = _scale(self.run(self.recipe, key).applied)
            in_evaluation = _scale(self.run(fixed, key).applied)
            zooms[key] = np.log(in_training / in_evaluation)
        typical = np.exp(np.mean(list(zooms.values())))
        if not 1 / _ZOOM_GAP <= typical <= _ZOOM_GAP:
            how = f"{typical:.1f} times larger" if typical > 1 else f"{1 / typical:.1f} times smaller"
            message = (
                f"Objects appear {how} in training than in evaluation. Resize the images first, and use zooms both "
                "below and above 1."
            )
            furthest = sorted(zooms, key=lambda key: -abs(zooms[key]))[:8]
            yield Finding("zoom-mismatch", message, [key.example for key in furthest])

    def crop_cannot_move(self) -> Iterator[Finding]:
        for position, step in enumerate(self.unscaled):
            if not (step.enabled and _crops_at_random(step)):
                continue
            stuck = [key.example for key in self.results if self._is_stuck(position, key)]
            if len(stuck) > len(self.results) / 2:
                message = (
                    f"{self._title(position)} has no room to move in {self._count_in_words(stuck)}, so it crops the "
                    "same part each time. Pad first, or resize to more than the crop in both height and width."
                )
                yield Finding("crop-cannot-move", message, stuck)

    def no_fixed_size(self) -> Iterator[Finding]:
        try:
            shape = self.loader.output_shape(self.recipe._chain)
        except WorkbenchError as error:
            yield Finding("no-fixed-size", str(error))
            return
        odd = [key.example for key in self.results if self.run(self.recipe, key).image.shape != shape]
        if odd:
            message = (
                f"{self._count_in_words(odd)} get a different size, and cannot be batched. End with a resize or a crop."
            )
            yield Finding("no-fixed-size", message, odd)

    def label_share(self) -> Iterator[Finding]:
        for position, step in enumerate(self.recipe):
            if _has(self.recipe[:position], CutMix) and _has([step], CenterCrop | RandomResizedCrop | Zoom | Shift):
                message = (
                    f"{step_name(step)} comes after CutMix, so the label's shares no longer match the image. Swap the "
                    "two steps."
                )
                yield Finding("label-share", message)
                return

    def boxes_cut(self) -> Iterator[Finding]:
        if not self.loader.catalog.schema.box_keys:
            return
        total = 0
        cut = []  # an example's index for each of its boxes
        for key in self.results:
            count = len(self.loader.targets(key.example, []).names)  # a partner's boxes come after these
            visible = self.loader.targets(key.example, self.run(self.recipe, key).applied).visible[:count]
            total += count
            cut += [key.example for share in visible if share < 0.5]
        if len(cut) > _OFTEN * total:
            message = (
                f"{len(cut)} of {total} sampled boxes are left less than half visible, so an image may no longer show "
                "what it is labelled with. Crop, zoom and shift less."
            )
            yield Finding("boxes-cut", message, list(dict.fromkeys(cut)))

    def boxes_not_moved(self) -> Iterator[Finding]:
        schema = self.loader.catalog.schema
        if not (schema.box_keys or schema.mask_key):
            return
        for position, step in self._value_steps.items():
            for part in enabled_steps([step]):
                if part._tells_moves:
                    continue
                moved = self._examples_with_fault(position, partial(step_faults.moves_pixels, part))
                if len(moved) > 1:
                    message = (
                        f"{self._title(position)} seems to move the pixels, but the boxes and masks do not move. Use "
                        "a step that tells where pixels go, such as a GeometricStep."
                    )
                    yield Finding("boxes-not-moved", message, moved)

    def _examples_with_fault(self, position: int, has_fault: Callable[[Image, int], bool]) -> list[int]:
        """List the examples among a step's inputs that show a fault, with either of two seeds."""
        examples = zip(self.results, self.inputs(position), strict=False)
        return [
            key.example
            for seed, (key, image) in enumerate(examples)
            if has_fault(image, seed) or has_fault(image, seed + _FEW)
        ]

    def _is_stuck(self, position: int, key: Key) -> bool:
        """Tell whether a random crop takes the same part of an example with every seed."""
        step = self.recipe[position]
        if isinstance(step, RandomCrop):  # one that is larger than its input has a finding of its own
            return step.sides == self._input_shape(position, key)[:2]
        image = self.run(self.recipe[:position], key).image
        first = run_steps([step], image)
        return all(np.array_equal(run_steps([step], image, seed), first) for seed in range(1, 6))

    def _evaluation_lacks(self, position: int, fixed: Recipe) -> bool:
        """Tell whether the user's `evaluation=` lacks this step: its contrast is nearer to the recipe's without it."""
        ahead = unchecked_evaluation(self.recipe[:position])
        behind = unchecked_evaluation(self.recipe[position + 1 :])
        key = next(iter(self.results))
        in_evaluation = self.run(fixed, key).image.std()
        with_step = self.run(Recipe([*ahead, self.recipe[position], *behind]), key).image.std()
        without_step = self.run(Recipe([*ahead, *behind]), key).image.std()
        return abs(without_step - in_evaluation) < abs(with_step - in_evaluation)

    def _changes_its_input(self, position: int) -> bool:
        """Tell whether a step by itself changes any of a few images, by more than passing through bytes does."""
        step = self.recipe[position]
        if not isinstance(step, Apply):
            return self._changes_the_output(position, ())
        # A function may change only a few images, so it gets more tries.
        return any(
            differ(run_steps([step], image, seed), image, step_faults.ROUNDING)
            for seed, image in enumerate(self.inputs(position) * 4)
        )

    def _changes_the_output(self, position: int, later: Iterable[Step]) -> bool:
        """Tell whether skipping a step changes any of a few images, when the `later` steps follow it."""
        recipe = Recipe([*self.recipe[:position], replace(self.recipe[position], p=1), *later])
        return any(
            differ(self.run(recipe, key).image, self.run(recipe, key, {position: None}).image, _INVISIBLE)
            for key in list(self.results)[:_FEW]
        )

    def _input_shape(self, position: int, key: Key) -> Shape:
        return self.results[key].applied[position].shape

    def _title(self, position: int) -> str:
        return f"{step_name(self.recipe[position])} (step {position + 1})"

    def _count_in_words(self, indices: list[int]) -> str:
        return f"{len(indices)} of {len(self.results)} sampled images"


def _has(steps: Iterable[Step], kind: Any) -> bool:
    return any(isinstance(step, kind) for step in enabled_steps(steps))


def _share_outside(image: Image) -> float:
    return float(np.mean((image < -_INVISIBLE) | (image > 1 + _INVISIBLE)))


def _is_kept_import(step: Step) -> bool:
    """Tell whether this is another library's step that is kept in evaluation, such as a resize."""
    return isinstance(step, Imported) and bool(step.for_evaluation())


def _crops_at_random(step: Step) -> bool:
    """Tell whether a step is meant as a random crop, by its name or by the names that its function uses."""
    code = getattr(python_function(getattr(step, "function", None)), "__code__", None)
    calls_one = any("random_crop" in name for name in getattr(code, "co_names", ()))
    return calls_one or ("crop" in step_name(step).lower() and varies(step))


def _is_safeguard(step: Step) -> bool:
    """Tell whether this is another library's fixed step that would change an image of another size, range or type."""
    return isinstance(step, Imported) and _is_kept_import(step) and not step_faults.is_idle(step)


def _shapes_the_image(step: Step) -> bool:
    """Tell whether a step decides what is where in the image, and not how bright or colorful it is."""
    return (_is_kept_import(step) and step._tells_moves) or _has([step], GeometricStep | Cutout | Mix)


def _contrast(image: Image) -> float:
    return with_channels(np.ascontiguousarray(image), 1).std()


def _scale(applied: list[Applied]) -> float:
    """Return how many times larger these steps made things appear."""
    moves = [
        part._placement(params, action.shape)
        for action in applied
        for part, params in action.parts
        if isinstance(part, GeometricStep)
    ]
    a, b, _, d, e, _ = combined(moves)
    return math.sqrt(abs(a * e - b * d))
