"""AugmentPanel: edit a recipe, and watch what the model would get."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ipywidgets as w
import numpy as np

from workbench._util.options import MAX_SEED
from workbench._util.progress import Watcher
from workbench.augment import lint
from workbench.augment.annotations import BOX_METHODS
from workbench.augment.preview import Preview, Previewer, Style, parameter_rows
from workbench.augment.recipe import PRESETS, Recipe, as_recipe
from workbench.augment.recipe_file import code_in
from workbench.augment.steps.geometry import Resize, Sized
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.panels.augment.editor import RecipeEditor, step_menu
from workbench.panels.base.controls import (
    Saver,
    checkbox,
    column,
    dropdown,
    hint,
    labelled,
    row,
    show_if,
    tile_size_slider,
)
from workbench.panels.base.grid import NOTHING, GridContent, TileGrid, encode_tiles
from workbench.panels.base.panel import Panel, Snapshot, call, changed_from
from workbench.panels.train.trainer import TrainingPanel
from workbench.viz import markup, plots
from workbench.viz.findings import Findings
from workbench.viz.grid import Grid, scaled

_VIEWS = {
    "An augmented batch": "batch",
    "One image, epoch by epoch": "draws",
    "Step by step": "steps",
    "The extremes of each setting": "extremes",
    "Training beside evaluation": "evaluation",
}
_COUNT = 16
_LARGE = 220  # pixels
_CACHE_BYTES = 512 << 20
_CHECK_DELAY = 0.3  # seconds that the sliders must rest before the slower checks start


@dataclass(frozen=True)
class AugmentState:
    records: Dataset | None = None
    recipe: Recipe = field(default_factory=Recipe)
    view: str = "batch"
    seed: int = 0
    epoch: int = 0
    position: int = 0
    mark_range: bool = False
    draw_boxes: bool = True
    draw_masks: bool = True
    box_method: str = BOX_METHODS[0]
    columns: int = 4

    shown: Preview | None = None
    tiles: GridContent = NOTHING
    legend: str = ""  # HTML, like `findings` and `histograms`

    checked: Recipe | None = None  # the fields below are the results of the slower checks of this recipe
    findings: str = ""
    histograms: str = ""
    costs: Sequence[float | None] = ()  # milliseconds for each step

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("seed", "epoch", "view", "position")}

    @property
    def style(self) -> Style:
        return Style(*(getattr(self, name) for name in Style._fields))

    def lines(self) -> list[str]:
        if self.records is None:
            return ["# Choose a dataset first."]
        options = changed_from(AugmentState, **self.options, **self.style._asdict())
        return [
            f"records = {self.records._origin!r}",
            f"recipe = {self.recipe!r}",
            "shown = " + call("wb.preview", "records", "recipe", **options),
        ]


class AugmentPanel(Panel[AugmentState]):
    """Edit an augmentation recipe with sliders, and watch the images that a model would get.

    The edited recipe is `.recipe`, and `.shown` is the preview on the screen.

    Args:
        records: Any dataset, or its path.
        recipe: The recipe to start from. By default `wb.Recipe.light`, at the images' size or at most 224 pixels.
        custom: Your own code, as step classes, steps, functions or layers. Each is added to the menu of steps, and a
            recipe file that uses it can then be loaded.

    Example:
        >>> panel = wb.AugmentPanel(records, wb.Recipe([aug.Resize(32), aug.Flip()]))
        >>> panel.wait()
        >>> len(panel.recipe)
        2
    """

    def __init__(
        self, records: DatasetLike | None = None, recipe: Recipe | None = None, *, custom: Iterable[Any] = ()
    ) -> None:
        if recipe is not None:
            recipe = as_recipe(recipe)
        super().__init__(AugmentState())
        ui = self._ui
        self._trainer: TrainingPanel | None = None
        self._custom = [*(custom if isinstance(custom, Iterable) else [custom]), *(recipe or ())]
        self._editor = RecipeEditor(ui, step_menu(self._custom, self._size), self._on_edit)
        self._preset = dropdown("", 165, "Load a preset…", *PRESETS)
        self._grid = TileGrid(ui, label="Augmented images")
        self._prompt = w.HTML()
        self._below = w.VBox()
        saver = self._saver = Saver(ui)
        self._recipe_path = saver.name_box("", 160, "recipe.json")
        self._grid_path = saver.name_box("", 160, "grid.png")
        self._drawing = ui.runner()
        self._checking = ui.runner()

        view, *numbers = self._bind(
            self._draw,
            view=dropdown("View", 250, *_VIEWS.items()),
            seed=labelled(w.BoundedIntText, "Seed", 110, max=MAX_SEED),
            epoch=labelled(w.BoundedIntText, "Epoch", 115, max=2**31),
            position=labelled(w.BoundedIntText, "Image", 125),
        )
        style_controls = self._bind(
            self._draw,
            mark_range=checkbox("Mark values out of range"),
            draw_boxes=checkbox("Boxes"),
            draw_masks=checkbox("Masks"),
            box_method=dropdown("A turned box follows its", 250, *BOX_METHODS),
        )
        looks = row(*self._bind(columns=tile_size_slider()), *style_controls)
        self._body = column(
            row(view, ui.button("Re-roll", self._reroll, button_style="primary", icon="random"), *numbers),
            row(
                column(row(self._preset, self._editor.adder), self._editor, self._html("findings"), flex="0 0 350px"),
                column(
                    looks, self._grid, self._html("legend"), self._html("histograms"), flex="1 1 380px", min_width="0"
                ),
                align_items="flex-start",
            ),
            row(
                self._recipe_path,
                saver.button("Load recipe", self._load_recipe),
                saver.button("Save recipe", self._save_recipe),
                self._grid_path,
                saver.button("Save grid", self._save_grid),
                saver.button("Train with this recipe", self._open_trainer),
            ),
        )
        self._arrange(ui.errors, self._body, self._prompt, saver, self._code_fold, self._below)
        ui.on_change(self._load_preset, self._preset)
        ui.act(lambda: None if records is None else self._use(open_dataset(records), recipe))

    @property
    def recipe(self) -> Recipe:
        """The recipe as it has been edited. Assign another to load it into the panel.

        Example:
            >>> panel = wb.AugmentPanel(records)
            >>> panel.recipe = wb.Recipe.resize_only(32)
            >>> panel.recipe == wb.Recipe.resize_only(32)
            True
        """
        return self._state.recipe

    @recipe.setter
    def recipe(self, recipe: Recipe) -> None:
        recipe = as_recipe(recipe)
        self._ui.act(self._editor.load, recipe)

    @property
    def shown(self) -> Preview | None:
        """The images on the screen, as `wb.preview` returns them. None until they are drawn, or if the recipe fails.

        Example:
            >>> panel = wb.AugmentPanel(records, wb.Recipe.light(32))
            >>> panel.wait()
            >>> panel.shown.images[0].shape
            (32, 32, 3)
        """
        return self._state.shown

    def _use(self, records: Dataset, recipe: Recipe | None = None) -> None:
        self._drawing.cancel()
        self._set(records=None, position=0)
        self._clear_preview()
        self._previewer = Previewer(records, cache_bytes=_CACHE_BYTES)
        self._set(records=records)
        self._editor.load(Recipe.light(min(224, self._previewer.data._typical_side())) if recipe is None else recipe)

    def _size(self) -> int:
        """Return the side in pixels that the recipe ends at."""
        return next((step.sides[0] for step in self._editor.steps[::-1] if isinstance(step, Sized)), 224)

    def _load_preset(self) -> None:
        name = self._preset.value
        self._preset.index = 0
        self._editor.load(PRESETS[name](self._size()))

    def _reroll(self) -> None:
        self._set(seed=(self._state.seed + 1) % 2**32)
        self._draw()

    def _on_edit(self) -> None:
        self._set(recipe=self._editor.recipe)
        self._draw()
        self._pass_recipe_on()

    def _draw(self) -> None:
        state = self._state
        if state.records is None:
            return
        previewer = self._previewer

        def draw(_: object) -> dict[str, Any]:
            shown, grid = previewer.show(state.recipe, state.style, count=_COUNT, **state.options)
            enlarge = partial(_large_view, previewer, state.style, shown, grid)
            return {
                "shown": shown,
                "tiles": GridContent.of(encode_tiles(grid.tiles, fast=True), enlarge),
                "legend": hint(grid.legend) + markup.notices(shown.notes),
            }

        def show(changes: dict[str, Any]) -> None:
            self._set(**changes)
            check = partial(_check, previewer, state)
            self._checking.submit(check, lambda checks: self._set(**checks), interrupt=True, delay=_CHECK_DELAY)

        self._checking.cancel()
        self._saver.clear()
        self._drawing.submit(draw, show, on_failure=lambda _: self._clear_preview())

    def _clear_preview(self) -> None:
        self._checking.cancel()
        self._set(shown=None, tiles=NOTHING, legend="", checked=None, findings="", histograms="")

    def _load_recipe(self) -> None:
        known = {id(code): code for code in code_in([self._custom, self.recipe])}
        self._saver.clear()
        self._editor.load(Recipe.load(self._recipe_path.value, custom=known.values()))
        self._saver.say(f"Loaded {self._recipe_path.value}.")

    def _save_recipe(self) -> None:
        self._saver.save("the recipe", self._recipe_path.value, self.recipe.save)

    def _save_grid(self) -> None:
        if self.shown is None:
            raise WorkbenchError("There is no grid yet. Wait for the images, then save again.")
        self._saver.save("the grid", self._grid_path.value, self.shown.save)

    def _open_trainer(self) -> None:
        if self._trainer is None:
            self._trainer = TrainingPanel(self._state.records)
            self._below.children = [self._trainer]
        self._pass_recipe_on()

    def _pass_recipe_on(self) -> None:
        if self._trainer:
            self._trainer.recipe = self.recipe

    def _show(self, state: AugmentState) -> None:
        bound = self._bound
        has_data = state.records is not None
        show_if(has_data, self._body)
        self._prompt.value = "" if has_data else hint("Convert or open a dataset first.")
        if has_data:
            bound["position"].max = len(self._previewer.data) - 1
            show_if(self._previewer.has_masks, bound["draw_masks"])
            show_if(self._previewer.has_boxes, bound["draw_boxes"], bound["box_method"])
        self._grid.columns = state.columns
        self._grid.show(state.tiles, same_examples=True)
        is_checked = state.checked is state.recipe
        if is_checked:
            self._editor.show_costs(state.costs)
        # An earlier recipe's checks fade instead of vanishing, so that the page does not jump under a slider.
        for area in (bound["findings"], bound["histograms"]):
            set_class = area.remove_class if is_checked else area.add_class
            set_class("wb-stale")

    def _snapshot(self) -> Snapshot | None:
        return self._grid.snapshot()


def _large_view(previewer: Previewer, style: Style, shown: Preview, grid: Grid, position: int) -> str:
    """Show a tile beside its original and above its parameters, as HTML."""
    index = int(shown.indices[position])
    original = (previewer.original(index, style), f"Example {index}\n{shown.filenames[position] or ''}".strip())
    pair = [(scaled(pixels, _LARGE), caption) for pixels, caption in (original, grid.tiles[position])]
    return markup.tiles(pair, _LARGE) + markup.table(("Step", "Parameters"), parameter_rows(shown, position))


def _check(previewer: Previewer, state: AugmentState, progress: Watcher) -> dict[str, Any]:
    """Lint the recipe, time its steps and draw the histograms. A newer edit interrupts this through `progress`."""
    recipe = state.recipe
    findings = Findings(lint.findings(previewer.data, previewer.loader, recipe, progress=progress))
    # Always use the view of a batch. Other views show stages or extremes, which the model never gets.
    show_batch = partial(previewer.show, count=_COUNT, seed=state.seed, epoch=state.epoch)
    before, _ = show_batch(Recipe([Resize(128)]))
    after, _ = show_batch(recipe)
    costs = lint.costs(previewer.loader, recipe, after.indices[:4].tolist(), progress)
    values = {
        title: np.concatenate([image[::2, ::2].reshape(-1, image.shape[2]) for image in batch.images])
        for title, batch in (("Before", before), ("After", after))
    }
    verdict = findings._repr_html_() if findings else markup.notice("No warnings for this recipe.", "success")
    return {
        "checked": recipe,
        "findings": verdict,
        "histograms": plots.histograms(values)._repr_html_(),
        "costs": costs,
    }
