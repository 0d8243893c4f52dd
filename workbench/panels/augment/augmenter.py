"""AugmentPanel: edit a recipe, and watch what the model would get."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import ipywidgets as w
import numpy as np

from workbench._util.progress import Progress
from workbench.augment import lint
from workbench.augment.annotations import BOX_METHODS
from workbench.augment.preview import Preview, Previewer, Style, parameter_rows
from workbench.augment.recipe import PRESETS, Recipe, check_recipe
from workbench.augment.recipe_file import code_in
from workbench.augment.steps.geometry import Resize, Sized
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.panels.augment import menu
from workbench.panels.augment.editor import RecipeEditor
from workbench.panels.base import controls
from workbench.panels.base.controls import row
from workbench.panels.base.grid import NOTHING, Content, TileGrid, encoded
from workbench.panels.base.panel import Panel
from workbench.panels.base.python import call, changed_from
from workbench.panels.base.saver import Saver
from workbench.panels.base.still import Sketch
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
_SETTLE = 0.3  # seconds that the sliders must rest before the slower checks start


class Checks(NamedTuple):
    recipe: Recipe
    findings: str  # HTML, as the next
    histograms: str
    costs: list[float | None]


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
    tiles: Content = NOTHING
    legend: str = ""  # HTML
    checks: Checks | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("seed", "epoch", "view", "position")}

    @property
    def style(self) -> Style:
        return Style(*(getattr(self, name) for name in Style._fields))

    def lines(self) -> list[str]:
        if self.records is None:
            return ["# Choose a dataset first."]
        options = changed_from(vars(AugmentState()), self.options | self.style._asdict())
        return [
            f"records = {self.records._origin!r}",
            f"recipe = {self.recipe!r}",
            "shown = " + call("wb.preview", "records", "recipe", **options),
        ]


class AugmentPanel(Panel[AugmentState]):
    """`records` is any dataset, or its path. `recipe` is the one to start from.

    `custom` adds your own code to the menu, and lets a file that uses it load: step classes, steps, functions and
    layers. The edited recipe is `.recipe`, and `.shown` is the preview on the screen.
    """

    def __init__(
        self, records: DatasetLike | None = None, recipe: Recipe | None = None, *, custom: Iterable[Any] = ()
    ) -> None:
        check_recipe(Recipe() if recipe is None else recipe)
        super().__init__(AugmentState())
        ui = self._ui
        self._trainer: TrainingPanel | None = None
        self._custom = [*(custom if isinstance(custom, Iterable) else [custom]), *(recipe or ())]
        self._editor = RecipeEditor(ui, menu.of(self._custom, self._size), self._edited)
        self._preset, self._add = (
            controls.field(w.Dropdown, "", 165, options=["Load a preset…", *PRESETS]),
            self._editor.adder,
        )
        view, *numbers, marks, boxes, masks, box_method = (
            self._bind(name, control, self._draw)
            for name, control in (
                ("view", controls.field(w.Dropdown, "View", 250, options=list(_VIEWS.items()))),
                ("seed", controls.field(w.BoundedIntText, "Seed", 110, max=2**32 - 1)),
                ("epoch", controls.field(w.BoundedIntText, "Epoch", 115, max=2**31)),
                ("position", controls.field(w.BoundedIntText, "Image", 125)),
                ("mark_range", controls.tick("Mark values out of range")),
                ("draw_boxes", controls.tick("Boxes")),
                ("draw_masks", controls.tick("Masks")),
                ("box_method", controls.field(w.Dropdown, "A turned box follows its", 250, options=BOX_METHODS)),
            )
        )
        self._grid, self._saver, self._below = TileGrid(ui, label="Augmented images"), Saver(ui), w.VBox()
        self._legend, self._findings, self._histogram, self._hint = (w.HTML() for _ in range(4))
        self._recipe_path = self._saver.name_field("", 160, "recipe.json")
        self._grid_path = self._saver.name_field("", 160, "grid.png")
        self._drawing, self._checking = ui.lane(), ui.lane()
        looks = row(self._bind("columns", controls.tile_size()), marks, boxes, masks, box_method)
        self._body = controls.column(
            row(view, ui.button("Re-roll", self._reroll, button_style="primary", icon="random"), *numbers),
            row(
                controls.column(row(self._preset, self._add), self._editor, self._findings, flex="0 0 350px"),
                controls.column(looks, self._grid, self._legend, self._histogram, flex="1 1 380px", min_width="0"),
                align_items="flex-start",
            ),
            row(
                self._recipe_path,
                ui.button("Load recipe", self._load_recipe, at=self._saver.error_area),
                ui.button("Save recipe", self._save_recipe, at=self._saver.error_area),
                self._grid_path,
                ui.button("Save grid", self._save_grid, at=self._saver.error_area),
                ui.button("Train with this recipe", lambda: self._train_with(self.recipe), at=self._saver.error_area),
            ),
        )
        self._arrange(ui.error_area, self._body, self._hint, self._saver, self._code_fold, self._below)
        ui.on_change(self._load_preset, self._preset)
        ui.act(lambda: None if records is None else self._use(open_dataset(records), recipe))

    @property
    def recipe(self) -> Recipe:
        return self._state.recipe

    @recipe.setter
    def recipe(self, recipe: Recipe) -> None:
        check_recipe(recipe)
        self._ui.act(lambda: self._editor.load(recipe))

    @property
    def shown(self) -> Preview | None:
        return self._state.shown

    def _use(self, records: Dataset, recipe: Recipe | None = None) -> None:
        self._drawing.cancel()
        self._set(records=None, position=0, checks=None)
        self._blank()
        self._previewer = Previewer(records, cache_bytes=_CACHE_BYTES)
        self._set(records=records)
        self._editor.load(Recipe.light(min(224, self._previewer.data._typical_side())) if recipe is None else recipe)

    def _size(self) -> int:
        return next((step.sides[0] for step in self._editor.steps[::-1] if isinstance(step, Sized)), 224)

    def _load_preset(self) -> None:
        name, self._preset.index = self._preset.value, 0
        self._editor.load(PRESETS[name](self._size()))

    def _reroll(self) -> None:
        self._set(seed=(self._state.seed + 1) % 2**32)
        self._draw()

    def _edited(self) -> None:
        self._set(recipe=self._editor.recipe)
        self._draw()
        self._on_recipe(self.recipe)

    def _draw(self) -> None:
        if (state := self._state).records is None:
            return
        previewer = self._previewer

        def draw(_: object) -> dict[str, Any]:
            shown, grid = previewer.show(state.recipe, state.style, count=_COUNT, **state.options)
            enlarge = partial(_enlarged, previewer, state.style, shown, grid)
            legend = markup.paragraph(grid.legend, muted=True) + markup.notices(shown.notes)
            return {
                "shown": shown,
                "tiles": Content.of(encoded(grid.tiles, in_a_hurry=True), enlarge),
                "legend": legend,
            }

        def show(drawn: dict[str, Any]) -> None:
            self._set(**drawn)
            work = partial(_examined, previewer, state.recipe, state.seed, state.epoch)
            self._checking.submit(work, lambda checks: self._set(checks=checks), interrupt=True, delay=_SETTLE)

        self._checking.cancel()
        self._saver.clear()
        self._drawing.submit(draw, show, otherwise=lambda _: self._blank())

    def _blank(self) -> None:
        self._checking.cancel()
        self._set(shown=None, tiles=NOTHING, legend="", checks=None)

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

    def _train_with(self, recipe: Recipe) -> None:
        if self._trainer is None:
            self._trainer = TrainingPanel(self._state.records)
            self._below.children = [self._trainer]
        self._on_recipe(recipe)

    def _on_recipe(self, recipe: Recipe) -> None:
        if self._trainer:
            self._trainer.recipe = recipe

    def _show(self, state: AugmentState) -> None:
        has_data, checks = state.records is not None, state.checks
        self._hint.value = "" if has_data else markup.paragraph("Convert or open a dataset first.", muted=True)
        controls.show(self._body, has_data)
        if has_data:
            self._bound["position"].max = len(self._previewer.data) - 1
            controls.show(self._bound["draw_masks"], self._previewer.has_masks)
            for name in ("draw_boxes", "box_method"):
                controls.show(self._bound[name], self._previewer.has_boxes)
        self._grid.columns, self._legend.value = state.columns, state.legend
        self._grid.show(state.tiles, same_examples=True)
        self._findings.value, self._histogram.value = (checks.findings, checks.histograms) if checks else ("", "")
        # The checks of an earlier recipe fade, and do not vanish, so that the page does not jump under a slider.
        is_current = checks is not None and checks.recipe is state.recipe
        for area in (self._findings, self._histogram):
            (area.remove_class if is_current else area.add_class)("wb-stale")
        if checks and is_current:
            self._editor.show_costs(checks.costs)

    def _sketch(self) -> Sketch | None:
        return self._grid.sketch()


def _enlarged(previewer: Previewer, style: Style, shown: Preview, grid: Grid, position: int) -> str:
    """A tile beside its original, above its parameters."""
    index = int(shown.indices[position])
    original = previewer.original(index, style), f"Example {index}\n{shown.filenames[position] or ''}".strip()
    pair = [(scaled(pixels, _LARGE), words) for pixels, words in (original, grid.tiles[position])]
    return markup.tiles(pair, _LARGE) + markup.table(("Step", "Parameters"), parameter_rows(shown, position))


def _examined(
    previewer: Previewer, recipe: Recipe, seed: int, epoch: int, progress: Callable[[Progress], None]
) -> Checks:
    """Lint's findings, each step's cost, and the histograms. `progress` lets a newer edit cut in."""
    findings = Findings(lint.findings(previewer.data, previewer.loader, recipe, progress=progress))
    # One batch, whatever the view: its tiles may be stages or extremes, which the model never gets.
    before, after = (
        previewer.show(steps, count=_COUNT, seed=seed, epoch=epoch)[0] for steps in (Recipe([Resize(128)]), recipe)
    )
    costs = lint.costs(previewer.loader, recipe, after.indices[:4].tolist(), progress)
    values = {
        title: np.concatenate([image[::2, ::2].reshape(-1, image.shape[2]) for image in batch.images])
        for title, batch in (("Before", before), ("After", after))
    }
    verdict = findings._repr_html_() if findings else markup.notice("No warnings for this recipe.", "success")
    return Checks(recipe, verdict, plots.histograms(values)._repr_html_(), costs)
