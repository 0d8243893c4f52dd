"""AugmentPanel: edit a recipe, and watch what the model would get."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import ipywidgets as w
import numpy as np

from workbench._util.progress import Progress
from workbench.analysis import lint
from workbench.analysis.preview import Preview, Previewer, Style, parameter_rows
from workbench.augment.annotations import BOX_METHODS
from workbench.augment.geometry import Resize, Sized
from workbench.augment.recipe import PRESETS, Recipe, check_recipe
from workbench.augment.recipe_file import code_in
from workbench.data.dataset import Dataset, origin_of
from workbench.errors import WorkbenchError
from workbench.sources.detect import DatasetLike, open_dataset
from workbench.training.options import typical_side
from workbench.viz import markup, plots
from workbench.viz.findings import Findings
from workbench.viz.grid import Grid, Tile, scaled
from workbench.widgets import controls, menu, tiles
from workbench.widgets.controls import field, row
from workbench.widgets.editor import RecipeEditor
from workbench.widgets.panel import Panel, call, changed_from
from workbench.widgets.saver import Saver
from workbench.widgets.trainer import TrainingPanel

_VIEWS = {
    "An augmented batch": "batch",
    "One image, epoch by epoch": "draws",
    "Step by step": "steps",
    "The extremes of each setting": "extremes",
    "Training beside evaluation": "evaluation",
}
_COUNT = 16
_LARGE = 232  # pixels
_CACHE_BYTES = 512 << 20
_SETTLE = 0.3  # seconds that the sliders must rest before the slower checks start


class AugmentPanel(Panel):
    """`records` is any dataset, or its path. `recipe` is the one to start from.

    `custom` adds your own code to the menu, and lets a file that uses it load: step classes, steps, functions and
    layers. The edited recipe is `.recipe`, and `.shown` is the preview on the screen.
    """

    def __init__(
        self, records: DatasetLike | None = None, recipe: Recipe | None = None, *, custom: Iterable[Any] = ()
    ) -> None:
        super().__init__()
        check_recipe(Recipe() if recipe is None else recipe)
        self.shown: Preview | None = None
        self._records: Dataset | None = None
        self._trainer: TrainingPanel | None = None
        self._custom = [*(custom if isinstance(custom, Iterable) else [custom]), *(recipe or ())]
        self._tiles: Sequence[Tile] = ()
        self._chosen: int | None = None  # the tile that is shown large

        self._editor = RecipeEditor(self._ui, menu.of(self._custom, self._size), self._redraw)
        self._preset = field(w.Dropdown, "", 165, options=["Load a preset…", *PRESETS])
        self._add = self._editor.adder
        self._view = field(w.Dropdown, "View", 250, options=list(_VIEWS.items()))
        self._seed = field(w.BoundedIntText, "Seed", 110, max=2**32 - 1)
        self._epoch = field(w.BoundedIntText, "Epoch", 115, max=2**31)
        self._position = field(w.BoundedIntText, "Image", 125)
        self._marks = controls.tick("Mark values out of range")
        self._boxes, self._masks = controls.tick("Boxes", True), controls.tick("Masks", True)
        self._box_method = field(w.Dropdown, "A turned box follows its", 250, options=BOX_METHODS)
        self._styling = (self._marks, self._boxes, self._masks, self._box_method)
        self._large = w.HTML()
        close = self._ui.button("Close", partial(self._choose, None), icon="times")
        detail = w.VBox([self._large, row(close)], layout={"display": "none"})
        self._grid = tiles.TileGrid(4, lambda position: self._ui.act(partial(self._choose, position)), detail)
        self._saver = Saver(self._ui)
        self._legend, self._findings, self._histogram, self._hint = (w.HTML() for _ in range(4))
        self._recipe_path, self._grid_path = controls.text("", 160, "recipe.json"), controls.text("", 160, "grid.png")
        self._below = w.VBox()
        self._drawing, self._checking = self._ui.lane(), self._ui.lane()
        reroll = self._ui.button("Re-roll", self._reroll, button_style="primary", icon="random")
        left = w.VBox(
            [row(self._preset, self._add), self._editor, self._findings],
            layout={"flex": "0 0 350px", "grid_gap": "4px"},
        )
        right = w.VBox(
            [row(*self._styling), self._grid, self._legend, self._histogram],
            layout={"flex": "1 1 380px", "min_width": "0"},
        )
        self._body = w.VBox(
            [
                row(self._view, reroll, self._seed, self._epoch, self._position),
                row(left, right, align_items="flex-start"),
                row(
                    self._recipe_path,
                    self._ui.button("Load recipe", self._load_recipe),
                    self._ui.button("Save recipe", self._save_recipe),
                    self._grid_path,
                    self._ui.button("Save grid", self._save_grid),
                    self._ui.button("Train with this recipe", lambda: self._train_with(self.recipe)),
                ),
            ],
            layout={"grid_gap": "6px"},
        )
        self._arrange(self._ui.error_area, self._body, self._hint, self._saver, self._code_fold, self._below)
        self._ui.on_change(self._redraw, self._view, self._seed, self._epoch, self._position, *self._styling)
        self._ui.on_change(self._load_preset, self._preset)
        self._ui.act(lambda: self._use(None if records is None else open_dataset(records), recipe))

    @property
    def recipe(self) -> Recipe:
        return self._editor.recipe

    @recipe.setter
    def recipe(self, recipe: Recipe) -> None:
        check_recipe(recipe)
        self._ui.act(lambda: self._editor.load(recipe))

    def _use(self, records: Dataset | None, recipe: Recipe | None = None) -> None:
        self._records = None
        controls.show(self._body, False)
        self._hint.value = markup.paragraph("Convert or open a dataset first.", muted=True) if records is None else ""
        if records is not None:
            self._previewer = Previewer(records, cache_bytes=_CACHE_BYTES)
            self._records = records
            self._position.max = len(self._previewer.data) - 1
            self._choose(None)
            for control in (self._boxes, self._box_method):
                controls.show(control, self._previewer.has_boxes)
            controls.show(self._masks, self._previewer.has_masks)
            controls.show(self._body, True)
            self._editor.load(Recipe.light(min(224, typical_side(self._previewer.data))) if recipe is None else recipe)

    def _size(self) -> int:
        return next((step.sides[0] for step in self._editor.steps[::-1] if isinstance(step, Sized)), 224)

    def _load_preset(self) -> None:
        name, self._preset.index = self._preset.value, 0
        self._editor.load(PRESETS[name](self._size()))

    def _reroll(self) -> None:
        self._seed.value += 1
        self._redraw()

    def _options(self) -> dict[str, Any]:
        inputs = {"seed": self._seed, "epoch": self._epoch, "view": self._view, "position": self._position}
        return {name: control.value for name, control in inputs.items()}

    def _style(self) -> Style:
        return Style(*(control.value for control in self._styling))

    def _redraw(self) -> None:
        if self._records is None:
            return
        previewer, recipe, style, options = self._previewer, self.recipe, self._style(), self._options()

        def draw(_: object) -> tuple[Preview, Grid, list[tiles.Tile]]:
            shown, grid = previewer.show(recipe, style, count=_COUNT, **options)
            return shown, grid, tiles.encoded(grid.tiles, in_a_hurry=True)

        def show(drawn: tuple[Preview, Grid, list[tiles.Tile]]) -> None:
            self.shown, grid, encoded = drawn
            self._tiles = grid.tiles
            self._legend.value = markup.paragraph(grid.legend, muted=True) + markup.notices(self.shown.notes)
            self._grid.show(encoded)
            self._choose(self._chosen)
            work = partial(_examined, previewer, recipe, options["seed"], options["epoch"])
            self._checking.submit(work, self._show_checks, interrupt=True, delay=_SETTLE)

        self._checking.cancel()
        self._saver.clear()
        self._drawing.submit(draw, show)

    def _choose(self, position: int | None) -> None:
        """Show a tile large, beside its original. It follows the sliders until it is closed."""
        self._chosen = position if position is not None and position < len(self._tiles) else None
        self._grid.choose(self._chosen)
        if self._chosen is None or self.shown is None:
            self._large.value = ""
            return
        index, (pixels, caption) = int(self.shown.indices[self._chosen]), self._tiles[self._chosen]
        title = f"Example {index}\n{self.shown.filenames[self._chosen] or ''}".strip()
        pair = [(self._previewer.original(index, self._style()), title), (pixels, caption)]
        self._large.value = markup.tiles([(scaled(one, _LARGE), words) for one, words in pair], _LARGE)
        self._large.value += markup.table(("Step", "Parameters"), parameter_rows(self.shown, self._chosen))

    def _show_checks(self, checks: tuple[Findings, list[float | None], plots.Plot]) -> None:
        findings, costs, histograms = checks
        self._findings.value = (
            findings._repr_html_() if findings else markup.notice("No warnings for this recipe.", "success")
        )
        self._editor.show_costs(costs)
        self._histogram.value = histograms._repr_html_()

    def _load_recipe(self) -> None:
        known = {id(code): code for code in code_in([self._custom, self.recipe])}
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
            self._trainer = TrainingPanel(self._records)
            self._below.children = [self._trainer]
        self._trainer.recipe = recipe

    def _lines(self) -> list[str]:
        if self._records is None:
            return ["# Choose a dataset first."]
        defaults = {"seed": 0, "epoch": 0, "view": "batch", "position": 0} | Style()._asdict()
        options = changed_from(defaults, self._options() | self._style()._asdict())
        return [
            f"records = {origin_of(self._records)!r}",
            f"recipe = {self.recipe!r}",
            "shown = " + call("wb.preview", "records", "recipe", **options),
        ]


def _examined(
    previewer: Previewer, recipe: Recipe, seed: int, epoch: int, progress: Callable[[Progress], None]
) -> tuple[Findings, list[float | None], plots.Plot]:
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
    return findings, costs, plots.histograms(values)
