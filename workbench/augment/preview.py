"""`preview`: the very tensors that training gets, as a labelled grid."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.threads import ordered_map
from workbench.augment import display
from workbench.augment.annotations import BOX_METHODS
from workbench.augment.chain import Chain, Forced, Key, Result, step_name
from workbench.augment.following import is_followed
from workbench.augment.loader import Loader, epoch_order
from workbench.augment.ranges import range_mismatch
from workbench.augment.recipe import Recipe, chain_of, check_recipe, unchecked_evaluation
from workbench.augment.steps.choice import enabled_steps
from workbench.augment.steps.step import Params, varies
from workbench.data.catalog import Catalog
from workbench.data.dataset import Dataset
from workbench.data.example import Example, labels_in_words
from workbench.data.parts import training_part
from workbench.data.schema import Box
from workbench.errors import check_choice, check_flags, check_number, check_seed, counted
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image.pixels import Image, Pixels
from workbench.viz import markup
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Grid, overlaid, scaled

VIEWS = ("batch", "draws", "steps", "extremes", "evaluation")
_SHARP = 160  # pixels. A smaller tile is enlarged before boxes are drawn on it


@dataclass(frozen=True, repr=False, eq=False)
class Preview(Displayed):
    """Each list and array but `notes` has an entry for each tile."""

    images: NDArray[np.float32] | list[Image]  # a list only if their sizes differ
    labels: NDArray[Any]  # class indices, or probabilities if the recipe mixes examples
    indices: NDArray[np.int64]
    filenames: list[str | None]
    params: list[list[Params | None]]  # for each step; None if it did not act
    captions: list[str]
    notes: list[str]  # what was guessed or left out
    boxes: list[list[Box]]  # those still in view, cut to the tile
    masks: list[NDArray | None]
    _grid: Grid
    _steps: list[list[str]]  # the names that go with `params`

    def save(self, path: files.PathLike) -> None:
        """Write the grid, in the format that the name says."""
        self._grid.plot().save(path)

    def __repr__(self) -> str:
        return "\n".join([f"Preview of {counted(len(self.images), 'image')}", *self.notes])

    def _blocks(self) -> list[Block]:
        return [markup.notices(self.notes), *self._grid.blocks()]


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
    draw_boxes: bool = True,
    draw_masks: bool = True,
    box_method: str = "corners",
) -> Preview:
    """The first `count` examples that `train_batches(records, recipe, seed=seed)` yields on pass `epoch`.

    `records` is any dataset or its path, even one photo. Other views show the example at `position`
    in that pass: its "draws" in the next epochs, its "steps" from the original on, and the "extremes"
    of each setting. "evaluation" sets examples beside what the evaluation recipe makes of them.
    `mark_range` colors values outside 0 to 1. A turned box is the one around its "corners", or around the
    "ellipse" inside it, which is tighter.
    """
    check_flags(mark_range=mark_range, draw_boxes=draw_boxes, draw_masks=draw_masks)
    style = Style(mark_range, draw_boxes, draw_masks, box_method)
    previewer = Previewer(open_dataset(records))
    return previewer.show(recipe, style, count=count, seed=seed, epoch=epoch, view=view, position=position)[0]


class Style(NamedTuple):
    mark_range: bool = False
    draw_boxes: bool = True
    draw_masks: bool = True
    box_method: str = "corners"


class _Made(NamedTuple):
    result: Result
    boxes: list[Box]
    mask: NDArray | None
    pixels: Pixels
    ends: tuple[float, float]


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
        schema = self.loader.source.schema
        self.has_boxes, self.has_masks = bool(schema.box_keys), schema.mask_key is not None
        self._about = lru_cache(256)(partial(_about, self.loader.source))

    def show(
        self,
        recipe: Recipe,
        style: Style = Style(),  # noqa: B008
        *,
        count: int = 16,
        seed: int = 0,
        epoch: int = 0,
        view: str = "batch",
        position: int = 0,
    ) -> tuple[Preview, Grid]:
        check_recipe(recipe)
        check_seed(seed)
        check_choice("view", view, VIEWS)
        check_choice("box_method", style.box_method, BOX_METHODS)
        check_number("count", count, 1, whole=True)
        check_number("epoch", epoch, 0, 2**31, whole=True)
        check_number("position", position, 0, len(self.data) - 1, whole=True)
        order = self.data.indices[epoch_order(len(self.data), seed, epoch)[position : position + count]]
        requests = self._requests(view, recipe, [Key(seed, epoch, index) for index in order.tolist()], count)
        with ordered_map(partial(self._make, style), requests) as each:
            made = list(each)

        indices, results = [request.key.example for request in requests], [one.result for one in made]
        images = [result.image for result in results]
        captions = [
            f"{request.title or self._about(request.key.example)[0]}\n{_words(request, result, view)}".strip()
            for request, result in zip(requests, results, strict=True)
        ]
        tiles = [(one.pixels, caption) for one, caption in zip(made, captions, strict=True)]
        grid = Grid(tiles, display.legend(results, [one.ends for one in made], style.mark_range))
        if chain_of(recipe).mixes:
            labels = np.stack(list(map(self.loader.probabilities, indices, results)))
        else:
            labels = np.array(list(map(self.loader.label, indices)), np.int32)
        shown = Preview(
            images=np.stack(images) if len({image.shape for image in images}) == 1 else images,
            labels=labels,
            indices=np.array(indices),
            filenames=[self._about(index)[1] for index in indices],
            params=[[one.params for one in result.applied] for result in results],
            captions=captions,
            notes=self._notes(recipe, view),
            boxes=[one.boxes for one in made],
            masks=[one.mask for one in made],
            _grid=grid,
            _steps=[[step_name(one.step) for one in result.applied] for result in results],
        )
        return shown, grid

    def original(self, index: int, style: Style) -> Pixels:
        return self._make(style, _Request(Recipe(), Key(example=index))).pixels

    def _make(self, style: Style, request: _Request) -> _Made:
        result = self.loader.run(chain_of(request.recipe), request.key, request.forced)
        pixels, ends = display.as_pixels(result, style.mark_range), (result.image.min(), result.image.max())
        if not (self.has_boxes or self.has_masks):
            return _Made(result, [], None, pixels, ends)
        moved = self.loader.annotations(request.key.example, result.applied, style.box_method)
        corners, mask = moved.corners.tolist(), moved.mask_for(pixels.shape)
        boxes = [Box._make([*corners[row], moved.names[row]]) for row in moved.in_view]
        if (drawn := boxes if style.draw_boxes else []) and max(pixels.shape) < _SHARP:
            pixels = scaled(pixels, 2 * _SHARP)
        pixels = overlaid(pixels, drawn, mask if style.draw_masks else None, with_names=len(set(moved.names)) > 1)
        return _Made(result, boxes, mask, pixels, ends)

    def _notes(self, recipe: Recipe, view: str) -> list[str]:
        notes = list(self.notes)
        if view == "evaluation" and (mismatch := range_mismatch(recipe, self.data, self.loader)):
            notes.append(mismatch)
        if self.has_boxes or self.has_masks:
            unknown = (step_name(step) for step in enabled_steps(recipe) if not is_followed(step))
            notes += (
                f"{name} does not tell where it takes pixels, so boxes and masks stay in place." for name in unknown
            )
        return notes

    def _requests(self, view: str, recipe: Recipe, keys: list[Key], count: int) -> list[_Request]:
        first = keys[0]
        if view == "batch":
            return [_Request(recipe, key) for key in keys]
        if view == "draws":
            epochs = range(first.epoch, first.epoch + count)
            return [_Request(recipe, first._replace(epoch=epoch), f"epoch {epoch}") for epoch in epochs]
        if view == "evaluation":
            pair = ((recipe, "training"), (unchecked_evaluation(recipe), "evaluation"))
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
        resting: Forced = {n: None for n, step in enumerate(recipe) if varies(step) and not step.for_evaluation()}
        requests = [_Request(recipe, key, "at rest", resting, told=slice(0))]
        for n, (step, _, shape, _) in enumerate(self.loader.run(Chain(recipe), key, resting).applied):
            for params in step.extremes(shape) if varies(step) else []:
                requests.append(_Request(recipe, key, step_name(step), {**resting, n: params}, told=slice(n, n + 1)))
        return requests


def parameter_rows(shown: Preview, position: int) -> list[tuple[str, str]]:
    def words(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{name} {words(one)}" for name, one in value.items())
        if isinstance(value, list | tuple):
            return f"({', '.join(map(words, value))})"
        return f"{value:.4g}" if isinstance(value, float) else f"{value!s:.60}"

    steps = zip(shown._steps[position], shown.params[position], strict=True)
    return [(name, "did not act" if params is None else words(params) or "acted") for name, params in steps]


def _about(source: Catalog, index: int) -> tuple[str, str | None]:
    """An example's labels in words, and its file name."""
    example = Example(source, index)
    return labels_in_words(source, example), example.filename


def _words(request: _Request, result: Result, view: str) -> str:
    told = result.applied[request.told]
    if view == "steps" and told and told[0].params is None:
        return "not this time"
    return ", ".join(filter(None, map(str, told)))
