"""`preview`: the very tensors that training gets, as a labelled grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench import augment as aug
from workbench._util import files
from workbench._util.threads import ordered_map
from workbench.augment.chain import Applied, Chain, Forced, Key, Result, step_name
from workbench.augment.recipe import Recipe, check_recipe
from workbench.augment.step import Params, varies
from workbench.data.dataset import Dataset
from workbench.data.example import Example, labels_in_words
from workbench.data.parts import training_part
from workbench.errors import check_choice, check_number, check_seed, counted
from workbench.image.pixels import Image, Pixels, with_channels
from workbench.pipeline.loader import Loader, epoch_order
from workbench.pipeline.ranges import range_mismatch
from workbench.sources.detect import DatasetLike, open_dataset
from workbench.viz import markup
from workbench.viz.grid import Grid

VIEWS = ("batch", "draws", "steps", "extremes", "evaluation")
_ABOVE, _BELOW = (255, 0, 255), (0, 255, 255)  # marks for values out of range


@dataclass(frozen=True, repr=False, eq=False)
class Preview:
    """A tile at each position of `images`, `labels`, `indices`, `filenames`, `params` and `captions`."""

    images: NDArray[np.float32] | list[Image]  # a list only if their sizes differ
    labels: NDArray[np.int32]  # class indices
    indices: NDArray[np.int64]
    filenames: list[str | None]
    params: list[list[Params | None]]  # for each step; None if it did not act
    captions: list[str]
    notes: list[str]  # what was guessed or left out
    _grid: Grid

    def save(self, path: files.PathLike) -> None:
        """Write the grid as a PNG."""
        self._grid.plot().save(path)

    def __repr__(self) -> str:
        return "\n".join([f"Preview of {counted(len(self.images), 'image')}", *self.notes])

    def _repr_html_(self) -> str:
        return markup.notices(self.notes) + self._grid.html()


def preview(
    records: DatasetLike,
    recipe: Recipe,
    *,
    count: int = 16,
    seed: int = 0,
    epoch: int = 0,
    view: str = "batch",
    position: int = 0,
    mark_range: bool = False,
) -> Preview:
    """The first `count` examples that `train_batches(records, recipe, seed=seed)` yields on pass `epoch`.

    `records` is any dataset or its path, even one photo. Other views show the example at `position`
    in that pass: its "draws" in the next epochs, its "steps" from the original on, and the "extremes"
    of each setting. "evaluation" sets examples beside what the evaluation recipe makes of them.
    `mark_range` colors values outside 0 to 1.
    """
    previewer = Previewer(open_dataset(records))
    return previewer.show(recipe, count=count, seed=seed, epoch=epoch, view=view, position=position, marks=mark_range)[
        0
    ]


class _Request(NamedTuple):
    """One tile to make."""

    recipe: Recipe
    key: Key
    title: str | None = None  # by default the class
    forced: Forced | None = None
    told: slice = slice(None)  # the steps that its caption speaks of


class Previewer:
    """Previews of one dataset's training part, which share their decoded pixels."""

    def __init__(self, data: Dataset, *, cache_bytes: int | None = None) -> None:
        self.data, left_out = training_part(data)
        self.notes = [*left_out, *(f"Guess: {guess}" for guess in data.guesses)]
        self.loader = Loader(self.data, cache_bytes=cache_bytes)

    def show(
        self,
        recipe: Recipe,
        *,
        count: int = 16,
        seed: int = 0,
        epoch: int = 0,
        view: str = "batch",
        position: int = 0,
        marks: bool = False,
    ) -> tuple[Preview, Grid]:
        check_recipe(recipe)
        check_seed(seed)
        check_choice("view", view, VIEWS)
        check_number("count", count, 1, whole=True)
        check_number("epoch", epoch, 0, 2**31, whole=True)
        check_number("position", position, 0, len(self.data) - 1, whole=True)
        order = self.data.indices[epoch_order(len(self.data), seed, epoch)[position : position + count]]
        mismatch = range_mismatch(recipe, self.data, self.loader) if view == "evaluation" else None
        requests = self._requests(view, recipe, [Key(seed, epoch, index) for index in order.tolist()], count)
        with ordered_map(lambda request: self._make(request, marks), requests) as made:
            results, pixels = zip(*made, strict=True)

        images, source = [result.image for result in results], self.loader.source
        examples = [Example(source, request.key.example) for request in requests]
        captions = [
            f"{request.title or labels_in_words(source, example)}\n{_words(request, result, view)}".strip()
            for request, example, result in zip(requests, examples, results, strict=True)
        ]
        grid = Grid(list(zip(pixels, captions, strict=True)), _legend(results, marks))
        shown = Preview(
            images=np.stack(images) if len({image.shape for image in images}) == 1 else images,
            labels=np.array([-1 if one.class_index is None else one.class_index for one in examples], np.int32),
            indices=np.array([example.index for example in examples]),
            filenames=[example.filename for example in examples],
            params=[[one.params for one in result.applied] for result in results],
            captions=captions,
            notes=[*self.notes, mismatch] if mismatch else list(self.notes),
            _grid=grid,
        )
        return shown, grid

    def _make(self, request: _Request, marks: bool) -> tuple[Result, Pixels]:
        result = self.loader.run(Chain(request.recipe), request.key, request.forced)
        return result, _as_shown(result, marks)

    def _requests(self, view: str, recipe: Recipe, keys: list[Key], count: int) -> list[_Request]:
        first = keys[0]
        if view == "batch":
            return [_Request(recipe, key) for key in keys]
        if view == "draws":
            epochs = range(first.epoch, first.epoch + count)
            return [_Request(recipe, first._replace(epoch=epoch), f"epoch {epoch}") for epoch in epochs]
        if view == "evaluation":
            pair = ((recipe, "training"), (recipe.for_evaluation(), "evaluation"))
            return [_Request(one, key, title) for key in keys[: max(1, count // 2)] for one, title in pair]
        if view == "steps":
            stages = [
                _Request(recipe[: n + 1], first, f"{n + 1}. {step_name(step)}", told=slice(n, None))
                for n, step in enumerate(recipe)
                if step.enabled
            ]
            return [_Request(Recipe(), first, "original"), *stages]
        return self._extremes(recipe, first)

    def _extremes(self, recipe: Recipe, key: Key) -> list[_Request]:
        """Each random step at its limits, while the others rest or keep their parameters."""
        self.loader.run(Chain(recipe), key)  # so that steps are tried on this image's shapes
        resting: Forced = {n: None for n, step in enumerate(recipe) if varies(step) and not step.is_certain}
        requests = [_Request(recipe, key, "at rest", resting, told=slice(0))]
        for n, (step, _, shape) in enumerate(self.loader.run(Chain(recipe), key, resting).applied):
            for params in step.extremes(shape) if varies(step) else []:
                requests.append(_Request(recipe, key, step_name(step), {**resting, n: params}, told=slice(n, n + 1)))
        return requests


def _words(request: _Request, result: Result, view: str) -> str:
    told = result.applied[request.told]
    if view == "steps" and told and told[0].params is None:
        return "not this time"
    return ", ".join(filter(None, map(str, told)))


def _legend(results: Sequence[Result], marks: bool) -> str:
    low, high = min(result.image.min() for result in results), max(result.image.max() for result in results)
    legend = f"Values run from {low:.2f} to {high:.2f}."
    if any(_shown_range(result.applied, result.image.shape[2]) for result in results):
        legend += " Rescaled images share one scale: Normalize is undone, and Standardize is shown from -2.5 to 2.5."
    return f"{legend} Magenta marks values above 1, and cyan those below 0." if marks else legend


def _as_shown(result: Result, marks: bool) -> Pixels:
    image = result.image
    if bounds := _shown_range(result.applied, image.shape[2]):
        black, white = bounds
        matrix = np.column_stack([np.diag(1 / (white - black)), -black / (white - black)])
        image = np.asarray(cv2.transform(image, matrix), np.float32).reshape(image.shape)
    pixels = np.asarray(cv2.convertScaleAbs(np.maximum(image, 0), alpha=255), np.uint8).reshape(image.shape)
    if marks and not bounds:
        pixels = with_channels(pixels, 3)
        pixels[(image > 1 + 1e-4).any(axis=2)], pixels[(image < -1e-4).any(axis=2)] = _ABOVE, _BELOW
    return pixels


def _shown_range(applied: Sequence[Applied], channels: int) -> tuple[NDArray, NDArray] | None:
    """One scale for all tiles. Stretching each to its own range would hide what the steps did."""
    bounds = None
    for step, params, _ in applied:
        if params is not None and isinstance(step, aug.Standardize):
            bounds = np.full(channels, -2.5), np.full(channels, 2.5)
        elif params is not None and isinstance(step, aug.Normalize):
            (mean, std), (black, white) = map(np.array, step.for_channels(channels)), bounds or (0, 1)
            bounds = (black - mean) / std, (white - mean) / std
        elif params is not None and isinstance(step, aug.Clip):
            bounds = None
    return bounds
