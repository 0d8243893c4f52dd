"""`lint`: run a recipe on the user's own images, and say where it does not do what it seems to.

Training and evaluation batches run one of its checks too, `range_mismatch`, and refuse a recipe that fails it.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher, stage
from workbench.augment.chain import Applied, Chain, Forced, Key, Result, step_name
from workbench.augment.libraries import pipeline_lint
from workbench.augment.libraries.imported import Imported
from workbench.augment.loader import Loader, epoch_order
from workbench.augment.recipe import Recipe, check_recipe, evaluation_mismatch, unchecked_evaluation
from workbench.augment.steps.choice import Policy
from workbench.augment.steps.color import Clip, Cutout, Standardize
from workbench.augment.steps.geometry import CenterCrop, RandomCrop, RandomResizedCrop, Shift, Zoom
from workbench.augment.steps.mixing import CutMix, Mix
from workbench.augment.steps.step import GeometricStep, Step, enabled_steps
from workbench.data.dataset import Dataset
from workbench.data.subsets import training_part
from workbench.errors import CorruptImage, WorkbenchError, check_number, check_seed, warn
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image import deep
from workbench.image.pixels import Image, Shape, with_channels
from workbench.image.warp import combined
from workbench.viz.findings import Finding, Findings

_COUNT = 48  # images
_FEW = 12  # images, for the slower checks. A smaller dataset is used again, in later epochs
_INVISIBLE = 1e-3  # a quarter of one 8-bit level
_OUTSIDE = 0.01  # the share of values outside 0 to 1 that is worth a finding
_FLATTENED = 0.25  # an image left with this share of its contrast is washed out
_SATURATED = 0.5  # and so is one with this share of its values newly stuck at 0 or 1
_OFTEN = 0.1  # of the images, or of the boxes
_ZOOM_GAP = 1.25  # times
_RANGE_GAP = 0.45  # of the narrower range: 0 to 1 against -0.5 to 0.5 is 0.5
_SAME_EDGES = 0.7  # the correlation of two images' edges, above which nothing has moved


def lint(
    records: DatasetLike | Iterable[Any],
    recipe: Recipe | None = None,
    *,
    count: int | None = None,
    seed: int = 0,
    value_range: Sequence[float] | None = None,
) -> Findings:
    """Check a recipe on your own images, or check a finished pipeline, for common slips.

    In a recipe it finds steps with no effect, values out of range, crops that cannot move, and differences between
    training and evaluation. In a pipeline it finds wrong scaling, poor shuffling, and augmentation that repeats.

    Args:
        records: A dataset or its path. With no recipe: a tf.data dataset, a DataLoader or any iterable of batches.
        recipe: The recipe to check. Leave it out for a finished pipeline.
        count: How many images to check, at least 1. By default 48, or 2,048 in each of two passes over a pipeline.
        seed: The same seed picks the same images and parameters. From 0 to 2**32 - 1.
        value_range: For a pipeline: the values that its model takes for black and white, such as (0, 1).

    Returns:
        The findings, each with a `kind` and a `message`. There are none if all is well.

    Example:
        >>> recipe = wb.Recipe([aug.Resize(32), aug.RandomCrop(32)])
        >>> [finding.kind for finding in wb.lint(records, recipe)]
        ['crop-cannot-move']
    """
    if count is not None:
        check_number("count", count, 1, whole=True)
    if recipe is None:
        if isinstance(records, Dataset | Recipe) or files.is_path(records):
            raise WorkbenchError("lint takes a dataset with its recipe, or else a finished pipeline. Give both.")
        expected = None if value_range is None else deep.check_range(value_range)
        return Findings(pipeline_lint.findings(records, count or pipeline_lint.COUNT, expected))
    if value_range is not None:
        raise WorkbenchError("value_range is for a finished pipeline. For a recipe, give it to wb.Recipe.of.")
    check_recipe(recipe)
    check_seed(seed)
    data, notes = training_part(open_dataset(records))  # type: ignore[arg-type]
    for note in notes:
        warn(note)
    return Findings(findings(data, Loader(data), recipe, count=count or _COUNT, seed=seed))


def findings(
    data: Dataset, loader: Loader, recipe: Recipe, *, count: int = _COUNT, seed: int = 0, progress: Watcher = False
) -> Iterator[Finding]:
    indices = data.indices[epoch_order(len(data), seed, 0)[:count]].tolist()
    epochs = math.ceil(min(count, _FEW) / len(indices))
    keys = [Key(seed, epoch, index) for epoch in range(epochs) for index in indices]
    # Standardizing hides a washed-out image's numbers, but does not bring its detail back.
    unscaled = recipe[: _first_rescaling(recipe.steps)]
    with stage(progress, "Checking the recipe", len(keys)) as advance:
        linter = _Linter(loader, recipe, unscaled, {})
        for key in keys:
            linter.results[key] = linter.run(unscaled, key)
            advance()
        for check in (
            linter.no_effect,
            linter.out_of_range,
            linter.washed_out,
            linter.crop_too_large,
            linter.zoom_mismatch,
            linter.crop_cannot_move,
            linter.no_fixed_size,
            linter.label_share,
            linter.boxes_cut,
            linter.boxes_not_moved,
        ):
            advance(0)  # which lets a panel cancel the job
            yield from check()
        mismatch = range_mismatch(recipe, data, loader)
        if mismatch:
            yield Finding("range-mismatch", mismatch)


def costs(loader: Loader, recipe: Recipe, indices: list[int], progress: Watcher) -> list[float | None]:
    """Return the milliseconds that each step takes by itself when it acts, or None if it is switched off."""

    def seconds(position: int, index: int) -> float:
        start = time.perf_counter()
        image = loader.run(Chain(recipe[:position]), Key(example=index)).image
        step = recipe[position]
        parts = step._parts(step.draw(index, image.shape))
        if not any(isinstance(part, Mix) for part, _ in parts):  # or the time for its partner counts too
            start = time.perf_counter()
        for part, params in parts:
            if isinstance(part, Mix):
                part._mix(image, image, params)
            else:
                part.apply(image, params)
        return time.perf_counter() - start

    medians: list[Any] = []
    with stage(progress, "Timing the steps", len(recipe)) as advance:
        for position, step in enumerate(recipe):
            medians.append(1000 * np.median([seconds(position, index) for index in indices]) if step.enabled else None)
            advance()
    return medians


@dataclass
class _Linter:
    """The checks, each named for the kind of finding that it yields."""

    loader: Loader
    recipe: Recipe
    unscaled: Recipe  # the steps ahead of the first that rescales
    results: dict[Key, Result]  # of those steps

    def run(self, recipe: Recipe, key: Key, forced: Forced | None = None) -> Result:
        return self.loader.run(recipe._chain, key, forced)

    def no_effect(self) -> Iterator[Finding]:
        for position, step in enumerate(self.recipe):
            # A step that only sets the size or the range is a safeguard, even when it has nothing to do.
            if not step.enabled or step.is_certain or _is_kept_import(step):
                continue
            later = self.recipe[position + 1 :]
            always = [*self.recipe[:position], replace(step, p=1)]
            if step.p and self._changes(Recipe([*always, *later]), position):
                continue
            if not (step.p and self._changes(Recipe(always), position)):
                reason = "with these settings and images it changes nothing. Widen its settings, or remove it"
            elif _has(later, Standardize):
                reason = "Standardize cancels it. Put a Clip between them, or remove it"
            else:
                reason = "a later step undoes it. Reorder or remove it"
            yield Finding("no-effect", f"{self._title(position)} has no effect: {reason}.")

    def out_of_range(self) -> Iterator[Finding]:
        images = {key: result.image for key, result in self.results.items()}
        broken = [key.example for key, image in images.items() if not np.isfinite(image).all()]
        outside = [
            key.example for key, image in images.items() if np.mean(abs(image - 0.5) > 0.5 + _INVISIBLE) > _OUTSIDE
        ]
        if broken:
            yield Finding("out-of-range", "The recipe gives NaN or infinite values. Look at it step by step.", broken)
        elif outside and len(self.unscaled) == len(self.recipe):
            low = min(map(np.min, images.values()))
            high = max(map(np.max, images.values()))
            message = (
                f"Values run from {low:.2f} to {high:.2f}, and leave 0 to 1 in {self._some(outside)}. "
                "A screen hides that, and real photos never do it. End with a Clip."
            )
            yield Finding("out-of-range", message, outside)

    def washed_out(self) -> Iterator[Finding]:
        rescaled = self.recipe[len(self.unscaled) :]
        if _has(rescaled, Clip):
            name = step_name(rescaled[0])
            message = f"A Clip after {name} turns all below the mean to black. Move it ahead of {name}."
            yield Finding("washed-out", message)
        no_color_steps = {position: None for position, step in enumerate(self.unscaled) if not _shapes_the_image(step)}
        # Values out of range lose nothing if they are rescaled unclipped.
        is_clipped = not rescaled or _has(self.unscaled, Clip)
        washed = []
        for key, result in self.results.items():
            before = self.run(self.unscaled, key, no_color_steps).image[::2, ::2]
            after = result.image[::2, ::2]
            newly_stuck = np.mean((after <= 0) | (after >= 1)) - np.mean((before <= 0.1) | (before >= 0.9))
            if (is_clipped and newly_stuck > _SATURATED) or _contrast(after) < _FLATTENED * _contrast(before):
                washed.append(key.example)
        if len(washed) >= _OFTEN * len(self.results):
            message = (
                f"{self._some(washed)} lose most of their contrast, or are pushed to black and white. "
                "Narrow the brightness, contrast or blur."
            )
            yield Finding("washed-out", message, washed)

    def crop_too_large(self) -> Iterator[Finding]:
        for position, step in enumerate(self.unscaled):
            if not (step.enabled and isinstance(step, CenterCrop)):
                continue
            small = [
                key.example for key in self.results if step._crop_size(self._input_shape(position, key)) != step.sides
            ]
            if small:
                message = (
                    f"{self._title(position)} is larger than {self._some(small)}, which are "
                    "enlarged first. Crop less, or put a Resize ahead of it."
                )
                yield Finding("crop-too-large", message, small)

    def zoom_mismatch(self) -> Iterator[Finding]:
        if _has(self.recipe, Imported):
            return  # its scale is unknown
        fixed = unchecked_evaluation(self.recipe)
        zooms = {}  # as logarithms
        for key in self.results:
            zooms[key] = np.log(_scale(self.run(self.recipe, key).applied) / _scale(self.run(fixed, key).applied))
        typical = np.exp(np.mean(list(zooms.values())))
        if not 1 / _ZOOM_GAP <= typical <= _ZOOM_GAP:
            how = f"{typical:.1f} times larger" if typical > 1 else f"{1 / typical:.1f} times smaller"
            message = (
                f"Things appear {how} in training than in evaluation. "
                "Resize the images first, and let zooms lie on both sides of 1."
            )
            furthest = sorted(zooms, key=lambda key: -abs(zooms[key]))[:8]
            yield Finding("zoom-mismatch", message, [key.example for key in furthest])

    def crop_cannot_move(self) -> Iterator[Finding]:
        for position, step in enumerate(self.unscaled):
            if not (step.enabled and step_name(step) == "RandomCrop"):  # ours, or another library's
                continue
            stuck = [key.example for key in self.results if not self._can_move(position, key)]
            if len(stuck) > len(self.results) / 2:
                message = (
                    f"{self._title(position)} has no room to move in {self._some(stuck)}, so it cuts the same part "
                    "each time. Pad first, or resize to more than the crop."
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
            message = f"{self._some(odd)} come out in another size, and cannot be batched. End with a resize or a crop."
            yield Finding("no-fixed-size", message, odd)

    def label_share(self) -> Iterator[Finding]:
        for position, step in enumerate(self.recipe):
            if _has(self.recipe[:position], CutMix) and _has([step], CenterCrop | RandomResizedCrop | Zoom | Shift):
                message = f"{step_name(step)} comes after CutMix, so the label's shares are not the image's. Swap them."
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
                f"{len(cut)} of {total} boxes are left less than half visible, so an image may no longer show what it "
                "is labelled with. Crop, zoom and shift less."
            )
            yield Finding("boxes-cut", message, list(dict.fromkeys(cut)))

    def boxes_not_moved(self) -> Iterator[Finding]:
        schema = self.loader.catalog.schema
        if not (schema.box_keys or schema.mask_key):
            return
        keys = list(self.results)[:16]
        for position, step in enumerate(self.recipe):
            if all(inner._tells_moves for inner in enabled_steps([step])):
                continue
            moved = [key.example for key in keys if self._moves_unseen(position, key)]
            if len(moved) > len(keys) / 8:
                message = (
                    f"{self._title(position)} seems to move the pixels of {len(moved)} of {len(keys)} images, and "
                    "their boxes and masks stay behind. Use a step that tells where pixels go, such as a GeometricStep."
                )
                yield Finding("boxes-not-moved", message, moved)

    def _moves_unseen(self, position: int, key: Key) -> bool:
        """Tell whether a step moved the edges in an image, without saying where to."""
        before = self.run(self.recipe[:position], key)
        after = self.run(self.recipe[: position + 1], key)
        if all(part._tells_moves for part, _ in after.applied[position].parts):
            return False
        return np.corrcoef(_edges(before.image), _edges(after.image))[0, 1] < _SAME_EDGES

    def _can_move(self, position: int, key: Key) -> bool:
        step = self.recipe[position]
        shape = self._input_shape(position, key)
        if isinstance(step, RandomCrop):  # one that is larger than its input has a finding of its own
            return step.sides != shape[:2]
        return self.run(self.recipe[: position + 1], key).image.shape != shape

    def _changes(self, recipe: Recipe, position: int) -> bool:
        """Tell whether skipping a step changes any of a few images."""
        for key in list(self.results)[:_FEW]:
            with_step = self.run(recipe, key).image
            without = self.run(recipe, key, {position: None}).image
            if with_step.shape != without.shape or not np.abs(with_step - without).max() < _INVISIBLE:
                return True
        return False

    def _input_shape(self, position: int, key: Key) -> Shape:
        return self.results[key].applied[position].shape

    def _title(self, position: int) -> str:
        return f"{step_name(self.recipe[position])} (step {position + 1})"

    def _some(self, indices: list[int]) -> str:
        return f"{len(indices)} of {len(self.results)} images"


def _has(steps: Iterable[Step], kind: Any) -> bool:
    return any(isinstance(step, kind) for step in enabled_steps(steps))


def _first_rescaling(steps: Sequence[Step]) -> int:
    return next((position for position, step in enumerate(steps) if step.enabled and step.rescales), len(steps))


def _is_kept_import(step: Step) -> bool:
    """Tell whether this is another library's step that evaluation needs too, as it does one that sets the size."""
    return isinstance(step, Imported) and bool(step.for_evaluation())


def _shapes_the_image(step: Step) -> bool:
    return (_is_kept_import(step) and step._tells_moves) or _has([step], GeometricStep | Cutout | Mix)


def _contrast(image: Image) -> float:
    return with_channels(np.ascontiguousarray(image), 1).std()


def _scale(applied: list[Applied]) -> float:
    """Return how many times larger these steps made things appear."""
    moves = [
        part.place(params, action.shape)
        for action in applied
        for part, params in action.parts
        if isinstance(part, GeometricStep)
    ]
    a, b, _, d, e, _ = combined(moves)
    return math.sqrt(abs(a * e - b * d))


def _edges(image: Image) -> NDArray:
    """Return where the edges are, which a change of color keeps and a move does not."""
    small = cv2.resize(np.nan_to_num(image), (32, 32), interpolation=cv2.INTER_AREA).reshape(32, 32, -1)
    edges = np.hypot(*np.gradient(small, axis=(0, 1))).sum(axis=2).ravel()
    return edges + np.linspace(0, 1e-6, edges.size)  # so that a blank image correlates with itself


def evaluation_recipe(recipe: Recipe, data: Dataset, loader: Loader) -> Recipe:
    """Return the recipe for evaluation, or refuse if a model would meet other images there than in training."""
    mismatch = range_mismatch(recipe, data, loader)
    if mismatch:
        raise WorkbenchError(mismatch)
    return unchecked_evaluation(recipe)


def range_mismatch(recipe: Recipe, data: Dataset, loader: Loader) -> str | None:
    """Say how training and evaluation differ on this dataset, if they do, and how to fix that."""
    steps = list(enabled_steps(recipe))
    rescaled = steps[_first_rescaling(steps) :]
    for step in rescaled:
        if isinstance(step, Policy):
            first = step_name(rescaled[0])
            return f"{step_name(step)} clips values to 0 to 1, in training only. Move it ahead of {first}."
    if recipe.evaluation is None and all(step.is_random is not None and not step._is_opaque for step in steps):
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
        if np.mean([_ranges_differ(_range_of_grays(recipe, shape, seed), expected) for seed in range(24)]) < 0.9:
            return None
    return (
        "The recipe gives values from about {:.3g} to {:.3g} in training, but from {:.3g} to {:.3g} in evaluation. "
        "Scale in a step of its own that is not random and comes last, or give evaluation= steps that scale alike."
    ).format(*training, *evaluation)


def _some_results(recipe: Recipe, data: Dataset, loader: Loader) -> list[Result]:
    results = []
    for index in data._spread(_FEW):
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
    return np.abs(first - second).max() > _RANGE_GAP * max(1, min(np.ptp(first), np.ptp(second)))
