"""`lint`: run a recipe on the user's own images, and say where it does not do what it seems to."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench import augment as aug
from workbench._util import files
from workbench._util.progress import Watcher, stage
from workbench.augment import annotation_lint, pipeline_lint
from workbench.augment.chain import Applied, Chain, Forced, Key, Result, step_name
from workbench.augment.following import is_followed
from workbench.augment.libraries.imported import Imported
from workbench.augment.loader import Loader, epoch_order
from workbench.augment.ranges import range_mismatch
from workbench.augment.recipe import Recipe, check_recipe, unchecked_evaluation
from workbench.augment.steps.choice import acting, enabled_steps
from workbench.augment.steps.mixing import Mix
from workbench.data.dataset import Dataset
from workbench.data.parts import training_part
from workbench.errors import WorkbenchError, check_number, check_seed, warn
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image import deep
from workbench.image.pixels import Image, with_channels
from workbench.image.warp import combined, scale_of
from workbench.viz.findings import Finding, Findings

COUNT = 48  # images
FEW = 12  # trials, at the least
INVISIBLE = 1e-3  # a quarter of one 8-bit level
OUTSIDE = 0.01  # the share of values outside 0 to 1 that is worth a word
FLATTENED = 0.25  # an image left with this share of its contrast is washed out
SATURATED = 0.5  # and so is one with this share of its values newly stuck at 0 or 1
OFTEN = 0.1  # of the images
ZOOM_GAP = 1.25  # times


@dataclass(frozen=True)
class _Trial:
    key: Key
    image: Image
    applied: list[Applied]

    @property
    def index(self) -> int:
        return self.key.example


def lint(
    records: DatasetLike | Iterable[Any],
    recipe: Recipe | None = None,
    *,
    count: int | None = None,
    seed: int = 0,
    value_range: Sequence[float] | None = None,
) -> Findings:
    """Check a recipe on 48 images of a dataset. Or, with no recipe, two passes of a finished pipeline.

    That may be a tf.data dataset, a DataLoader or any iterable of batches, of which up to 2,048 images are read.
    `value_range` is what its model takes for black and white.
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
    data, notes = training_part(open_dataset(records))  # type: ignore[arg-type]
    for note in notes:
        warn(note)
    return Findings(findings(data, Loader(data), recipe, count=count or COUNT, seed=seed))


def findings(
    data: Dataset, loader: Loader, recipe: Recipe, *, count: int = COUNT, seed: int = 0, progress: Watcher = False
) -> Iterator[Finding]:
    check_recipe(recipe)
    check_seed(seed)
    check_number("count", count, 1, whole=True)
    # A few images are each used again, in later epochs, since one sample of the parameters tells little.
    order = data.indices[epoch_order(len(data), seed, 0)[:count]].tolist()
    keys = [Key(seed, turn, index) for turn in range(-(-min(count, FEW) // len(order))) for index in order]
    # Standardizing hides a washed-out image's numbers, but does not bring its detail back.
    end = next(
        (n for n, step in enumerate(recipe) if step.enabled and step.rescales),
        len(recipe),
    )
    with stage(progress, "Checking the recipe", len(keys)) as advance:
        linter = _Linter(loader, recipe, [])
        for key in keys:
            linter.trials.append(_Trial(key, *linter.run(recipe[:end], key)))
            advance()
        checks = [
            linter.no_effect(),
            linter.out_of_range(end),
            linter.washed_out(end),
            linter.crop_too_large(),
            linter.zoom_mismatch(),
            linter.crop_cannot_move(),
            linter.no_fixed_size(),
            linter.label_share(),
            annotation_lint.findings(loader, recipe, keys),
        ]
        for check in checks:
            advance(0)
            yield from check
        if message := range_mismatch(recipe, data, loader):
            yield Finding("range-mismatch", message)


def costs(loader: Loader, recipe: Recipe, indices: list[int], progress: Watcher) -> list[float | None]:
    """Milliseconds that each step takes by itself, when it acts. Geometric neighbours share theirs."""
    found: list[float | None] = []
    with stage(progress, "Timing the steps", len(recipe)) as advance:
        for n, step in enumerate(recipe):
            times = []
            for index in indices if step.enabled else []:
                made = time.perf_counter()
                image = loader.run(Chain(recipe[:n]), Key(example=index)).image
                params, began = step.draw(index, image.shape), time.perf_counter()
                for part, own in acting(step, params):
                    if isinstance(part, Mix):
                        part.mixed(image, image, own)
                        began -= time.perf_counter() - made  # its partner is made too
                    else:
                        part.apply(image, own)
                times.append(1000 * (time.perf_counter() - began))
            found.append(float(np.median(times)) if times else None)
            advance()
    return found


@dataclass
class _Linter:
    loader: Loader
    recipe: Recipe
    trials: list[_Trial]  # as far as the first step that rescales

    def run(self, recipe: Recipe, key: Key, forced: Forced | None = None) -> Result:
        return self.loader.run(Chain(recipe), key, forced)

    def no_effect(self) -> Iterator[Finding]:
        for n, step in enumerate(self.recipe):
            # A step that only sets the size or the range is a safeguard, even when it has nothing to do.
            is_safeguard = step.is_certain or (isinstance(step, Imported) and step.for_evaluation())
            if not step.enabled or is_safeguard:
                continue
            always = Recipe([*self.recipe[:n], replace(step, p=1), *self.recipe[n + 1 :]])
            if step.p and any(self._changes(always, n, trial.key) for trial in self.trials[:FEW]):
                continue
            later = [one for one in self.recipe[n + 1 :] if one.enabled]
            if step.p and any(self._changes(always[: n + 1], n, trial.key) for trial in self.trials[:FEW]):
                cancels = any(isinstance(one, aug.Standardize) for one in later)
                why = (
                    "Standardize cancels it. Put a Clip between them, or remove it"
                    if cancels
                    else "a later step undoes it. Reorder or remove it"
                )
            else:
                why = "with these settings and images it changes nothing. Widen its settings, or remove it"
            yield Finding("no-effect", f"{step_name(step)} (step {n + 1}) has no effect: {why}.")

    def out_of_range(self, end: int) -> Iterator[Finding]:
        outside = [np.mean((trial.image < -INVISIBLE) | (trial.image > 1 + INVISIBLE)) for trial in self.trials]
        worst = [trial.index for trial, share in zip(self.trials, outside, strict=True) if share > OUTSIDE]
        if broken := [trial.index for trial in self.trials if not np.isfinite(trial.image).all()]:
            yield Finding("out-of-range", "The recipe gives NaN or infinite values. Look at it step by step.", broken)
        elif end == len(self.recipe) and worst:
            low, high = min(t.image.min() for t in self.trials), max(t.image.max() for t in self.trials)
            message = (
                f"Values run from {low:.2f} to {high:.2f}, and leave 0 to 1 in {self._some(worst)}. "
                "A screen hides that, and real photos never do it. End with a Clip."
            )
            yield Finding("out-of-range", message, worst)

    def washed_out(self, end: int) -> Iterator[Finding]:
        if any(step.enabled and isinstance(step, aug.Clip) for step in self.recipe[end:]):
            name = step_name(self.recipe[end])
            yield Finding(
                "washed-out", f"A Clip after {name} turns all below the mean to black. Move it ahead of {name}."
            )
        recipe = self.recipe[:end]
        plain = {n: None for n, step in enumerate(recipe) if not self._shapes_the_image(n)}
        # Values out of range lose nothing if they are rescaled unclipped.
        is_clipped = end == len(self.recipe) or any(step.enabled and isinstance(step, aug.Clip) for step in recipe)
        washed = []
        for trial in self.trials:
            before, after = self.run(recipe, trial.key, plain).image[::2, ::2], trial.image[::2, ::2]
            stuck = np.mean((after <= 0) | (after >= 1)) - np.mean((before <= 0.1) | (before >= 0.9))
            if (is_clipped and stuck > SATURATED) or _contrast(after) < FLATTENED * _contrast(before):
                washed.append(trial.index)
        if len(washed) >= OFTEN * len(self.trials):
            message = (
                f"{self._some(washed)} lose most of their contrast, or are pushed to black and white. "
                "Narrow the brightness, contrast or blur."
            )
            yield Finding("washed-out", message, washed)

    def crop_too_large(self) -> Iterator[Finding]:
        for n, step in enumerate(self.recipe[: len(self.trials[0].applied)]):
            if not (step.enabled and isinstance(step, aug.CenterCrop)):
                continue
            if small := [trial.index for trial in self.trials if step.enlargement(trial.applied[n].shape) > 1]:
                message = (
                    f"{type(step).__name__} (step {n + 1}) is larger than {self._some(small)}, which are "
                    "enlarged first. Crop less, or put a Resize ahead of it."
                )
                yield Finding("crop-too-large", message, small)

    def zoom_mismatch(self) -> Iterator[Finding]:
        if any(isinstance(step, Imported) for step in self.recipe):
            return  # their scale is unknown
        fixed, ratios = unchecked_evaluation(self.recipe), []
        for trial in self.trials:
            training, evaluation = (self.run(one, trial.key).applied for one in (self.recipe, fixed))
            ratios.append(np.log(_scale(training) / _scale(evaluation)))
        typical = float(np.exp(np.mean(ratios)))
        if not 1 / ZOOM_GAP <= typical <= ZOOM_GAP:
            how = f"{typical:.1f} times larger" if typical > 1 else f"{1 / typical:.1f} times smaller"
            message = (
                f"Things appear {how} in training than in evaluation. "
                "Resize the images first, and let zooms lie on both sides of 1."
            )
            furthest = np.argsort(-np.abs(ratios), kind="stable")[:8]
            yield Finding("zoom-mismatch", message, [self.trials[place].index for place in furthest])

    def crop_cannot_move(self) -> Iterator[Finding]:
        for n, step in enumerate(self.recipe[: len(self.trials[0].applied)]):
            if not (step.enabled and step_name(step) == "RandomCrop"):
                continue
            stuck = [trial.index for trial in self.trials if not self._can_move(n, trial)]
            if len(stuck) > len(self.trials) / 2:
                message = (
                    f"RandomCrop (step {n + 1}) has no room to move in {self._some(stuck)}, so it cuts the same part "
                    "each time. Pad first, or resize to more than the crop."
                )
                yield Finding("crop-cannot-move", message, stuck)

    def no_fixed_size(self) -> Iterator[Finding]:
        chain = Chain(self.recipe)
        try:
            shape = self.loader.output_shape(chain)
        except WorkbenchError as error:
            yield Finding("no-fixed-size", str(error))
            return
        if odd := [one.index for one in self.trials if self.run(self.recipe, one.key).image.shape != shape]:
            message = f"{self._some(odd)} come out in another size, and cannot be batched. End with a resize or a crop."
            yield Finding("no-fixed-size", message, odd)

    def label_share(self) -> Iterator[Finding]:
        first = next((n for n, step in enumerate(self.recipe) if _has(step, aug.CutMix)), len(self.recipe))
        cutting = aug.CenterCrop | aug.RandomResizedCrop | aug.Zoom | aug.Shift
        if later := [step for step in self.recipe[first + 1 :] if _has(step, cutting)]:
            message = f"{step_name(later[0])} comes after CutMix, so the label's shares are not the image's. Swap them."
            yield Finding("label-share", message)

    def _can_move(self, n: int, trial: _Trial) -> bool:
        step, shape = self.recipe[n], trial.applied[n].shape
        if isinstance(step, aug.RandomCrop):
            is_too_large = step.enlargement(shape) > 1  # which has its own finding
            return is_too_large or len({repr(params) for params in step.extremes(shape)}) > 1
        return self.run(self.recipe[: n + 1], trial.key).image.shape != shape

    def _shapes_the_image(self, n: int) -> bool:
        step = self.recipe[n]
        resizes = isinstance(step, Imported) and bool(step.for_evaluation()) and is_followed(step)
        return resizes or _has(step, aug.GeometricStep | aug.Cutout | Mix)

    def _changes(self, recipe: Recipe, n: int, key: Key) -> bool:
        with_it, without = self.run(recipe, key).image, self.run(recipe, key, {n: None}).image
        return with_it.shape != without.shape or not np.abs(with_it - without).max() < INVISIBLE

    def _some(self, indices: list[int]) -> str:
        return f"{len(indices)} of {len(self.trials)} images"


def _has(step: aug.Step, kind: Any) -> bool:
    return any(isinstance(one, kind) for one in enabled_steps([step]))


def _contrast(image: Image) -> float:
    return float(with_channels(np.ascontiguousarray(image), 1).std())


def _scale(applied: list[Applied]) -> float:
    moves = [(*part, one.shape) for one in applied for part in one.parts]
    return scale_of(
        combined([step.place(params, shape) for step, params, shape in moves if isinstance(step, aug.GeometricStep)])
    )
