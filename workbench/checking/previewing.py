"""`preview`: the very tensors that training gets, as a labelled grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench import augment as aug
from workbench import files, markup, pictures, plots
from workbench.augment.recipe import Drawn, Recipe, check_recipe
from workbench.augment.step import Image, Params
from workbench.errors import check_choice, check_number, check_seed, counted
from workbench.loading import Loader, epoch_order
from workbench.parallel import ordered_map
from workbench.pictures import Pixels
from workbench.records.example import Example
from workbench.records.opening import RecordsLike, as_records
from workbench.records.reader import Records

VIEWS = ("batch", "draws", "steps", "extremes", "evaluation")
_ABOVE, _BELOW = (255, 0, 255), (0, 255, 255)  # marks for values out of range


@dataclass(frozen=True)
class _Request:
    """One tile to make."""

    recipe: Recipe
    index: int
    epoch: int
    title: str | None = None  # by default the class
    forced: dict[int, Params | None] | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Preview:
    """A tile at each position of `images`, `labels`, `indices`, `filenames`, `params` and `captions`."""

    images: NDArray[np.float32] | list[Image]  # a list only if their sizes differ
    labels: NDArray[np.int32]  # class indices
    indices: NDArray[np.int64]
    filenames: list[str | None]
    params: list[list[Params | None]]  # for each step; None if it did not act
    captions: list[str]
    _ranges: list[tuple[NDArray, NDArray] | None]  # the values shown as black and white; None for 0 and 1
    _marks: bool

    def save(self, path: files.PathLike) -> None:
        """Write the grid as a PNG."""
        plots.grid(self._tiles(), self._legend()).save(path)

    def __repr__(self) -> str:
        return f"Preview of {counted(len(self.images), 'image')}"

    def _repr_html_(self) -> str:
        return markup.tiles(self._tiles(), 160) + markup.paragraph(self._legend(), muted=True)

    def _legend(self) -> str:
        low, high = min(image.min() for image in self.images), max(image.max() for image in self.images)
        legend = f"Values run from {low:.2f} to {high:.2f}."
        if any(self._ranges):
            legend += (
                " Rescaled images share one scale: Normalize is undone, and Standardize is shown from -2.5 to 2.5."
            )
        return legend + " Magenta marks values above 1, and cyan those below 0." * self._marks

    def _tiles(self) -> list[tuple[Pixels, str]]:
        return list(zip(map(self._pixels, range(len(self.images))), self.captions, strict=True))

    def _pixels(self, position: int) -> Pixels:
        image = self.images[position]
        if bounds := self._ranges[position]:
            black, white = bounds
            matrix = np.column_stack([np.diag(1 / (white - black)), -black / (white - black)])
            image = cv2.transform(image, matrix).reshape(image.shape)
        pixels = cv2.convertScaleAbs(np.maximum(image, 0), alpha=255).reshape(image.shape)
        if self._marks and not bounds:
            pixels = pictures.with_channels(pixels, 3)
            pixels[(image > 1 + 1e-4).any(axis=2)], pixels[(image < -1e-4).any(axis=2)] = _ABOVE, _BELOW
        return pixels


def preview(
    records: RecordsLike,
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

    Other views show the example at `position` in that pass: its "draws" in the next epochs, its
    "steps" from the original on, and the "extremes" of each setting. "evaluation" sets examples
    beside their evaluation recipes. `mark_range` colours values outside 0 to 1.
    """
    part = as_records(records)._for_training()
    return make_preview(part, Loader(part), recipe, count, seed, epoch, view, position, mark_range)


def make_preview(
    part: Records,
    loader: Loader,
    recipe: Recipe,
    count: int,
    seed: int,
    epoch: int,
    view: str,
    position: int,
    mark_range: bool,
) -> Preview:
    check_recipe(recipe)
    check_seed(seed)
    check_choice("view", view, VIEWS)
    check_number("count", count, 1, whole=True)
    check_number("epoch", epoch, 0, 2**31, whole=True)
    check_number("position", position, 0, len(part) - 1, whole=True)
    order = part.indices[epoch_order(len(part), seed, epoch)[position : position + count]].tolist()
    if view == "batch":
        requests = [_Request(recipe, index, epoch) for index in order]
    elif view == "draws":
        requests = [_Request(recipe, order[0], later, f"epoch {later}") for later in range(epoch, epoch + count)]
    elif view == "evaluation":
        pair = ((recipe, "training"), (recipe.for_evaluation(), "evaluation"))
        requests = [_Request(one, index, epoch, title) for index in order[: max(1, count // 2)] for one, title in pair]
    elif view == "steps":
        requests = [_Request(Recipe(), order[0], epoch, "original")]
        requests += [
            _Request(recipe[: n + 1], order[0], epoch, f"{n + 1}. {type(step).__name__}")
            for n, step in enumerate(recipe)
            if step.enabled
        ]
    else:
        requests = _extremes(loader, recipe, order[0], seed, epoch)

    with ordered_map(lambda one: loader.run(one.recipe, one.index, seed, one.epoch, one.forced), requests) as results:
        images, draws = zip(*results, strict=True)
    examples = [Example(part._store, request.index) for request in requests]
    captions = []
    for request, example, drawn in zip(requests, examples, draws, strict=True):
        told = drawn
        if view == "steps":
            told = drawn[-1:]
        elif request.forced:
            told = [drawn[list(request.forced)[-1]]]
        words = ", ".join(filter(None, map(str, told)))
        if view == "steps" and told and told[0].params is None:
            words = "not this time"
        captions.append(f"{request.title or example.class_name or 'no label'}\n{words}".strip())
    return Preview(
        np.stack(images) if len({image.shape for image in images}) == 1 else list(images),
        np.array([-1 if example.class_index is None else example.class_index for example in examples], np.int32),
        np.array([request.index for request in requests]),
        [example.filename for example in examples],
        [[one.params for one in drawn] for drawn in draws],
        captions,
        [_shown_range(drawn, image.shape[2]) for image, drawn in zip(images, draws, strict=True)],
        mark_range,
    )


def _extremes(loader: Loader, recipe: Recipe, index: int, seed: int, epoch: int) -> list[_Request]:
    """Each random step at its limits, while the others rest or keep their draw."""
    is_random = [step.enabled and step.for_evaluation() != (step,) for step in recipe]
    resting: dict[int, Params | None] = {
        n: None for n, step in enumerate(recipe) if is_random[n] and not step.is_certain
    }
    requests = [_Request(recipe, index, epoch, "at rest", resting)]
    for n, (step, _, shape) in enumerate(loader.run(recipe, index, seed, epoch, resting)[1]):
        others = {m: None for m in resting if m != n}
        for params in step.extremes(shape) if is_random[n] else []:
            requests.append(_Request(recipe, index, epoch, type(step).__name__, {**others, n: params}))
    return requests


def _shown_range(drawn: Sequence[Drawn], channels: int) -> tuple[NDArray, NDArray] | None:
    """One scale for all tiles. Stretching each to its own range would hide what the steps did."""
    bounds = None
    for step, params, _ in drawn:
        if params is not None and isinstance(step, aug.Standardize):
            bounds = np.full(channels, -2.5), np.full(channels, 2.5)
        elif params is not None and isinstance(step, aug.Normalize):
            (mean, std), (black, white) = map(np.array, step.for_channels(channels)), bounds or (0, 1)
            bounds = (black - mean) / std, (white - mean) / std
        elif params is not None and isinstance(step, aug.Clip):
            bounds = None
    return bounds
