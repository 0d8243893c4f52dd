"""`preview`: exactly the images that training gets, as a labelled grid."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from statistics import median
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import Watcher, stage
from workbench._util.threads import map_all
from workbench.augment.annotations import BOX_METHODS
from workbench.augment.chain import Applied, Forced, Key, Result, step_name
from workbench.augment.libraries.imported import Imported
from workbench.augment.loader import Loader, epoch_order
from workbench.augment.range_mismatch import range_mismatch
from workbench.augment.recipe import Recipe, as_recipe, unchecked_evaluation
from workbench.augment.steps.color import Clip, Normalize, Standardize, normalized
from workbench.augment.steps.mixing import Mix
from workbench.augment.steps.step import Params, Step, enabled_steps, in_words, varies
from workbench.augment.traits import (
    run_steps,
)
from workbench.data.catalog import Catalog
from workbench.data.dataset import Dataset
from workbench.data.example import Example, labels_in_words
from workbench.data.schema import Box
from workbench.data.subsets import training_part
from workbench.errors import WorkbenchError, check_choice, check_flags, check_number, check_seed, counted
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image.pixels import Image, Pixels, Shape, with_channels
from workbench.viz import markup
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Grid, overlaid, scaled

VIEWS = ("batch", "draws", "steps", "extremes", "evaluation")

_COLUMNS = 5  # how many tiles fit side by side in a notebook
_SHARP = 160  # pixels. A smaller tile is enlarged before boxes are drawn on it
_DEVIATIONS = 2.5  # from gray to white, in a standardized tile
_MAGENTA = (255, 0, 255)
_CYAN = (0, 255, 255)


@dataclass(frozen=True, repr=False, eq=False)
class Preview(Displayed):
    """What `wb.preview` returns. A notebook shows it as a grid. All fields but `notes` have an entry for each tile.

    Attributes:
        images: The float32 arrays that a model would get. They are a list only if their sizes differ.
        labels: Class indices, or a row of probabilities each if the recipe mixes examples.
        indices: The examples' indices in their dataset.
        filenames: Their file names, where they have any.
        params: For each tile, each step's sampled parameters, or None if it was skipped.
        captions: The text under each tile.
        notes: What was guessed or left out.
        boxes: The boxes that are still in view, clipped to the tile.
        masks: The masks, with 255 where a step added area, or None.

    Example:
        >>> wb.preview(records, wb.Recipe([aug.Zoom(2, 2)]), count=1).params
        [[{'factor': 2.0}]]
    """

    images: NDArray[np.float32] | list[Image]
    labels: NDArray[Any]
    indices: NDArray[np.int64]
    filenames: list[str | None]
    params: list[list[Params | None]]
    captions: list[str]
    notes: list[str]
    boxes: list[list[Box]]
    masks: list[NDArray | None]
    _grid: Grid
    _applied: list[list[Applied]]

    def __repr__(self) -> str:
        return "\n".join([f"Preview of {counted(len(self.images), 'image')}", *self.notes])

    def _blocks(self) -> list[Block]:
        return [markup.notices(self.notes), *self._grid.blocks()]


def preview(
    records: DatasetLike | Example,
    recipe: Recipe | Mapping[str, Recipe] | None = None,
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
    """Show what a recipe does to your images. Each tile is the image that training gets with the same seed.

    Args:
        records: Any dataset or its path, even one photo or one example. Its training split is shown.
        recipe: The steps to apply. A dict of names and recipes shows the same images under each, side by side.
            With no recipe, the images are shown as they are.
        count: How many tiles to show, at least 1. With several recipes, each gets that many.
        seed: The seed of the order and of the parameters, as in `train_batches`. From 0 to 2**32 - 1.
        epoch: How many epochs come before the one to show. 0 shows the first, which captions and training call epoch 1.
        view: "batch" shows the first examples of that pass, and "evaluation" shows each beside its evaluation image.
            The others show one example: its "draws" epoch after epoch, its "steps" from the original on, or the
            "extremes" of each setting.
        position: The position in that pass of the first or only example, from 0.
        mark_range: Color values above 1 magenta, and those below 0 cyan.
        draw_boxes: Draw the boxes, if there are any.
        draw_masks: Draw the masks, if there are any.
        box_method: A rotated box becomes the box around its "corners", or around the "ellipse" inside it, which is
            tighter.

    Returns:
        A grid that a notebook shows, with `.images`, `.labels`, `.params` and more.

    Example:
        >>> wb.preview(records, wb.Recipe.light(32), count=4).images.shape
        (4, 32, 32, 3)
        >>> both = wb.preview(records, {"light": wb.Recipe.light(32), "strong": wb.Recipe.strong(32)}, count=3)
        >>> len(both.images)
        6
    """
    check_flags(mark_range=mark_range, draw_boxes=draw_boxes, draw_masks=draw_masks)
    style = Style(mark_range, draw_boxes, draw_masks, box_method)
    if isinstance(records, Example):
        records = Dataset(records._catalog).select([records.index])
    previewer = Previewer(open_dataset(records))
    return previewer.show(recipe, style, count=count, seed=seed, epoch=epoch, view=view, position=position)


class Style(NamedTuple):
    mark_range: bool = False
    draw_boxes: bool = True
    draw_masks: bool = True
    box_method: str = "corners"


class _TileRequest(NamedTuple):
    recipe: Recipe
    key: Key
    title: str = ""  # by default the class
    forced: Forced | None = None
    about: int | None = None  # the position of the one step that its caption describes. By default it describes all
    has_words: bool = True  # False shows only the title
    prefix: str = ""  # of the title: the recipe's name, if there are several

    def words_for(self, applied: list[Applied]) -> str:
        """Describe what the steps did."""
        if not self.has_words:
            return ""
        if self.about is None:
            return ", ".join(filter(None, map(str, applied)))
        action = applied[self.about]
        if action.params is None:
            return "skipped"
        return str(action).removeprefix(step_name(action.step)).strip()  # the title has the name


class _PreviewTile(NamedTuple):
    result: Result
    pixels: Pixels
    caption: str
    value_range: tuple[float, float]
    boxes: list[Box]
    mask: NDArray | None


class Previewer:
    """Previews of one dataset's training part, which share their decoded pixels."""

    def __init__(self, data: Dataset, *, cache_bytes: int | None = None) -> None:
        self.data, left_out = training_part(data)
        self.loader = Loader(self.data, cache_bytes=cache_bytes)
        self.has_boxes = bool(self.loader.catalog.schema.box_keys)
        self.has_masks = self.loader.catalog.schema.mask_key is not None
        self._data_notes = [*left_out, *(f"Guess: {guess}" for guess in data.guesses)]
        self._class_and_filename = lru_cache(256)(partial(_class_and_filename, self.loader.catalog))

    def show(
        self,
        recipe: Recipe | Mapping[str, Recipe] | None,
        style: Style = Style(),  # noqa: B008
        *,
        count: int = 16,
        seed: int = 0,
        epoch: int = 0,
        view: str = "batch",
        position: int = 0,
    ) -> Preview:
        """Do as `wb.preview` does."""
        recipes = _by_prefix(recipe)
        check_seed(seed)
        check_choice("view", view, VIEWS)
        check_choice("box_method", style.box_method, BOX_METHODS)
        check_number("count", count, 1, whole=True)
        check_number("epoch", epoch, 0, 2**31, whole=True)
        check_number("position", position, 0, len(self.data) - 1, whole=True)
        order = self.data.indices[epoch_order(len(self.data), seed, epoch)[position : position + count]]
        keys = [Key(seed, epoch, index) for index in order.tolist()]
        columns = [
            [request._replace(prefix=prefix) for request in self._requests(view, recipe, keys, count)]
            for prefix, recipe in recipes.items()
        ]
        # Interleave the recipes' tiles, except in the two views where their numbers of tiles may differ.
        groups = columns if view in ("steps", "extremes") else zip(*columns, strict=True)
        requests = [request for group in groups for request in group]
        tiles = map_all(partial(self._tile, style), requests)
        indices = [request.key.example for request in requests]
        results = [tile.result for tile in tiles]
        images = [result.image for result in results]

        grid = Grid([(tile.pixels, tile.caption) for tile in tiles], _legend(tiles, style.mark_range))
        if len(recipes) > 1:  # so that no row ends between the tiles of one image
            grid = grid._replace(columns=len(recipes) * max(1, _COLUMNS // len(recipes)))
        if any(recipe._chain.mixes for recipe in recipes.values()):
            labels = np.stack(list(map(self.loader.probabilities, indices, results)))
        else:
            labels = np.array(list(map(self.loader.label, indices)), np.int32)
        notes = [prefix + note for prefix, recipe in recipes.items() for note in self._notes(recipe, view)]
        return Preview(
            images=np.stack(images) if len(set(map(np.shape, images))) == 1 else images,
            labels=labels,
            indices=np.array(indices),
            filenames=[self._class_and_filename(index)[1] for index in indices],
            params=[[action.params for action in result.applied] for result in results],
            captions=[tile.caption for tile in tiles],
            notes=self._data_notes + notes,
            boxes=[tile.boxes for tile in tiles],
            masks=[tile.mask for tile in tiles],
            _grid=grid,
            _applied=[result.applied for result in results],
        )

    def original(self, index: int, style: Style) -> Pixels:
        return self._tile(style, _TileRequest(Recipe(), Key(example=index))).pixels

    def costs(self, recipe: Recipe, progress: Watcher) -> list[float | None]:
        """Return the milliseconds that each step takes by itself when it is applied, or None if it is switched off."""
        costs: list[Any] = []
        with stage(progress, "Timing the steps", len(recipe)) as advance:
            for position, step in enumerate(recipe):
                seconds = (self._seconds(step, recipe[:position], index) for index in self.data._spread(4))
                costs.append(1000 * median(seconds) if step.enabled else None)
                advance()
        return costs

    def _seconds(self, step: Step, earlier: Recipe, index: int) -> float:
        start = time.perf_counter()
        image = self.loader.run(earlier._chain, Key(example=index)).image
        parts = step._parts(step.draw(index, image.shape))
        # A step that mixes takes a partner through the earlier steps, so their time counts too.
        if not any(isinstance(part, Mix) for part, _ in parts):
            start = time.perf_counter()
        for part, params in parts:
            if isinstance(part, Mix):
                part._mix(image, image, params)
            else:
                part.apply(image, params)
        return time.perf_counter() - start

    def _tile(self, style: Style, request: _TileRequest) -> _PreviewTile:
        index = request.key.example
        result = self.loader.run(request.recipe._chain, request.key, request.forced)
        pixels = as_pixels(result, style.mark_range)
        title = request.title or self._class_and_filename(index)[0]
        caption = f"{request.prefix}{title}\n{request.words_for(result.applied)}".strip()
        boxes = []
        mask = None
        if self.has_boxes or self.has_masks:
            targets = self.loader.targets(index, result.applied, style.box_method)
            corners = targets.corners.tolist()
            boxes = [Box._make([*corners[row], targets.names[row]]) for row in targets.in_view]
            mask = targets.mask_for(pixels.shape)
            drawn_boxes = boxes if style.draw_boxes else []
            if drawn_boxes and max(pixels.shape) < _SHARP:
                pixels = scaled(pixels, 2 * _SHARP)
            with_names = len(set(targets.names)) > 1
            drawn_mask = mask if style.draw_masks else None
            pixels = overlaid(pixels, drawn_boxes, drawn_mask, self.data.class_names, with_names=with_names)
        return _PreviewTile(result, pixels, caption, (result.image.min(), result.image.max()), boxes, mask)

    def _notes(self, recipe: Recipe, view: str) -> list[str]:
        notes = []
        mismatch = range_mismatch(recipe, self.data, self.loader) if view == "evaluation" else None
        if mismatch:
            notes.append(mismatch)
        for step in enabled_steps(recipe):
            if (self.has_boxes or self.has_masks) and not step._tells_moves:
                notes.append(f"{step_name(step)} does not say where it moves pixels, so boxes and masks are not moved.")
        return notes

    def _requests(self, view: str, recipe: Recipe, keys: list[Key], count: int) -> list[_TileRequest]:
        first = keys[0]
        if view == "batch":
            return [_TileRequest(recipe, key) for key in keys]
        if view == "draws":
            epochs = range(first.epoch, first.epoch + count)
            return [_TileRequest(recipe, first._replace(epoch=epoch), f"epoch {epoch + 1}") for epoch in epochs]
        if view == "evaluation":
            fixed = unchecked_evaluation(recipe)
            requests = []
            for key in keys[: max(1, count // 2)]:
                requests += [_TileRequest(recipe, key, "training"), _TileRequest(fixed, key, "evaluation")]
            return requests
        if view == "extremes":
            return self._extremes(recipe, first)
        requests = [_TileRequest(Recipe(), first, "original")]
        for number, step in enumerate(recipe, 1):
            if step.enabled:
                title = f"{number}. {step_name(step)}"
                requests.append(_TileRequest(recipe[:number], first, title, about=number - 1))
        return requests

    def _extremes(self, recipe: Recipe, key: Key) -> list[_TileRequest]:
        """Request each random step at its limits. The others are skipped, unless they set the size."""
        self.loader.run(recipe._chain, key)  # so that steps are tried on this image's shapes
        skipped = {position: None for position, step in enumerate(recipe) if not step.for_evaluation()}
        requests = [_TileRequest(recipe, key, "no random change", skipped, has_words=False)]
        for position, action in enumerate(self.loader.run(recipe._chain, key, skipped).applied):
            if varies(action.step):
                for params in action.step.extremes(action.shape):
                    forced = {**skipped, position: params}
                    requests.append(_TileRequest(recipe, key, step_name(action.step), forced, about=position))
        return requests


def _by_prefix(recipes: Recipe | Mapping[str, Recipe] | None) -> dict[str, Recipe]:
    """Return each recipe by the words that its tiles' titles begin with."""
    if not isinstance(recipes, Mapping):
        return {"": _recipe_or_empty(recipes)}
    if not recipes:
        raise WorkbenchError('The dict of recipes is empty. Give names and recipes: {"light": wb.Recipe.light(224)}.')
    return {f"{name}: ": _recipe_or_empty(recipe) for name, recipe in recipes.items()}


def _recipe_or_empty(recipe: Recipe | None) -> Recipe:
    return Recipe() if recipe is None else as_recipe(recipe)


def parameter_rows(shown: Preview, position: int) -> list[tuple[str, str]]:
    """Return each step's name, and its parameters for one tile in words."""
    rows = []
    for action in shown._applied[position]:
        words = "skipped" if action.params is None else in_words(action.params)
        rows.append((step_name(action.step), words or "applied"))
    return rows


def as_pixels(result: Result, mark_range: bool = False) -> Pixels:
    """Turn a recipe's output into pixels for a screen. All tiles share one scale, or that would hide what steps did."""
    image = result.image
    bounds = _black_and_white(result.applied, image.shape[2])
    if bounds is not None:
        black, white = bounds
        image = normalized(image, black, white - black)
    rows = image.reshape(len(image), -1)
    # One pass scales, rounds and clips.
    pixels = np.asarray(cv2.addWeighted(rows, 255, rows, 0, 0, dtype=cv2.CV_8U), np.uint8).reshape(image.shape)
    if mark_range and bounds is None:
        pixels = with_channels(pixels, 3)
        pixels[(image > 1 + 1e-4).any(axis=2)] = _MAGENTA
        pixels[(image < -1e-4).any(axis=2)] = _CYAN
    return pixels


def _black_and_white(applied: Sequence[Applied], channels: int) -> NDArray | None:
    """Return a row of each channel's value for black and one for white, or None if they are still 0 and 1."""
    bounds = None
    for step, params, shape, _ in applied:
        if params is None:
            continue
        if isinstance(step, Normalize):
            means, stds = step.for_channels(channels)
            before = np.array([[0], [1]]) if bounds is None else bounds
            bounds = (before - means) / stds
        elif isinstance(step, Standardize | Imported) and step.rescales:
            bounds = _tried_bounds(step, shape, channels)
        elif isinstance(step, Clip):
            bounds = None
    return bounds


def _tried_bounds(step: Step, shape: Shape, channels: int) -> NDArray:
    """Find what a step makes of black and of white. If it makes the same of both, it standardizes each image."""
    if isinstance(step, Imported):
        with suppress(WorkbenchError):
            outputs = [run_steps([step], np.full(shape, value, np.float32))[::8, ::8] for value in (0, 1)]
            bounds = np.median(outputs, axis=(1, 2))
            if bounds.shape[1] == channels and (bounds[1] - bounds[0] > 0.5).all():
                return bounds
    return np.outer((-_DEVIATIONS, _DEVIATIONS), np.ones(channels))


def _legend(tiles: list[_PreviewTile], mark_range: bool) -> str:
    value_ranges = [tile.value_range for tile in tiles]
    legend = f"Values run from {np.min(value_ranges):z.2f} to {np.max(value_ranges):z.2f}."
    if any(action.params is not None and action.step.rescales for tile in tiles for action in tile.result.applied):
        legend += " Rescaled images share one scale: Normalize is undone, and Standardize is shown from -2.5 to 2.5."
    if mark_range:
        legend += " Magenta marks values above 1, and cyan those below 0."
    return legend


def _class_and_filename(catalog: Catalog, index: int) -> tuple[str, str | None]:
    example = Example(catalog, index)
    return labels_in_words(example), example.filename
