"""AugmentPanel: edit a recipe, and watch what the model would get."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import ipywidgets as w
import numpy as np

from workbench._util.progress import Progress
from workbench.analysis import lint
from workbench.analysis.preview import Preview, Previewer
from workbench.augment.geometry import Resize, Sized
from workbench.augment.recipe import PRESETS, Recipe, check_recipe
from workbench.augment.recipe_file import BUILT_IN, is_custom
from workbench.augment.step import Step
from workbench.data.dataset import Dataset, origin_of
from workbench.errors import WorkbenchError
from workbench.sources.detect import DatasetLike, open_dataset
from workbench.training.options import typical_side
from workbench.viz import markup, plots
from workbench.viz.findings import Findings
from workbench.widgets import controls, tiles
from workbench.widgets.controls import field, row
from workbench.widgets.editor import RecipeEditor
from workbench.widgets.panel import Panel, call, changed_from
from workbench.widgets.trainer import TrainingPanel

_VIEWS = {
    "An augmented batch": "batch",
    "One image, epoch by epoch": "draws",
    "Step by step": "steps",
    "The extremes of each setting": "extremes",
    "Training beside evaluation": "evaluation",
}
_COUNT = 16
_CACHE_BYTES = 512 << 20
_SETTLE = 0.3  # seconds that the sliders must rest before the slower checks start


class AugmentPanel(Panel):
    """`records` is any dataset, or its path. `recipe` is the one to start from.

    `custom` adds your own step classes to the menu. The edited recipe is `.recipe`, and `.shown` is
    the preview on the screen.
    """

    def __init__(
        self, records: DatasetLike | None = None, recipe: Recipe | None = None, *, custom: Iterable[type[Step]] = ()
    ) -> None:
        super().__init__()
        check_recipe(Recipe() if recipe is None else recipe)
        self.shown: Preview | None = None
        self._records: Dataset | None = None
        self._trainer: TrainingPanel | None = None
        kinds = [*BUILT_IN.values(), *custom, *(type(step) for step in recipe or () if is_custom(step))]
        self._kinds = {kind.__name__: kind for kind in kinds}

        self._editor = RecipeEditor(self._ui, self._redraw)
        self._preset = field(w.Dropdown, "", 165, options=["Load a preset…", *PRESETS])
        self._add = field(w.Dropdown, "", 165, options=["Add a step…", *self._kinds])
        self._view = field(w.Dropdown, "View", 250, options=list(_VIEWS.items()))
        self._seed = field(w.BoundedIntText, "Seed", 110, max=2**32 - 1)
        self._epoch = field(w.BoundedIntText, "Epoch", 115, max=2**31)
        self._position = field(w.BoundedIntText, "Image", 125)
        self._marks = controls.tick("Mark values out of range")
        self._grid = tiles.TileGrid(4)
        self._legend, self._findings, self._histogram, self._saved = (w.HTML() for _ in range(4))
        self._recipe_path, self._grid_path = controls.text("", 160, "recipe.json"), controls.text("", 160, "grid.png")
        self._below = w.VBox()
        self._drawing, self._checking = self._ui.lane(), self._ui.lane()
        reroll = self._ui.button("Re-roll", self._reroll, button_style="primary", icon="random")
        left = w.VBox(
            [row(self._preset, self._add), self._editor, self._findings],
            layout={"flex": "0 0 350px", "grid_gap": "4px"},
        )
        right = w.VBox(
            [self._grid, self._legend, self._marks, self._histogram], layout={"flex": "1 1 380px", "min_width": "0"}
        )
        self._body = w.VBox(
            [
                row(self._view, reroll, self._seed, self._epoch, self._position),
                row(left, right, align_items="flex-start"),
                row(
                    self._recipe_path,
                    self._ui.button("Save recipe", self._save_recipe),
                    self._grid_path,
                    self._ui.button("Save grid", self._save_grid),
                    self._ui.button("Train with this recipe", lambda: self._train_with(self.recipe)),
                ),
            ],
            layout={"grid_gap": "6px"},
        )
        self._arrange(self._ui.error_area, self._body, self._saved, self._code_fold, self._below)
        self._ui.on_change(self._redraw, self._view, self._seed, self._epoch, self._position, self._marks)
        self._ui.on_change(self._load_preset, self._preset)
        self._ui.on_change(self._add_step, self._add)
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
        self._saved.value = markup.paragraph("Convert or open a dataset first.", muted=True) if records is None else ""
        if records is not None:
            self._previewer = Previewer(records, cache_bytes=_CACHE_BYTES)
            self._records = records
            self._position.max = len(self._previewer.data) - 1
            controls.show(self._body, True)
            self._editor.load(Recipe.light(min(224, typical_side(self._previewer.data))) if recipe is None else recipe)

    def _size(self) -> int:
        return next((step.sides[0] for step in self.recipe[::-1] if isinstance(step, Sized)), 224)

    def _load_preset(self) -> None:
        name, self._preset.index = self._preset.value, 0
        self._editor.load(PRESETS[name](self._size()))

    def _add_step(self) -> None:
        kind, self._add.index = self._kinds[self._add.value], 0
        self._editor.add(kind(size=self._size()) if issubclass(kind, Sized) else kind())

    def _reroll(self) -> None:
        self._seed.value += 1
        self._redraw()

    def _options(self) -> dict[str, Any]:
        names = ("seed", "epoch", "view", "position", "marks")
        inputs = (self._seed, self._epoch, self._view, self._position, self._marks)
        return {name: control.value for name, control in zip(names, inputs, strict=True)}

    def _redraw(self) -> None:
        if self._records is None:
            return
        previewer, recipe, options = self._previewer, self.recipe, self._options()

        def draw(_: object) -> tuple[Preview, list[tiles.Tile], str]:
            shown, grid = previewer.show(recipe, count=_COUNT, **options)
            return (
                shown,
                tiles.encoded(grid.tiles),
                markup.paragraph(grid.legend, muted=True) + markup.notices(shown.notes),
            )

        def show(drawn: tuple[Preview, list[tiles.Tile], str]) -> None:
            self.shown, encoded, self._legend.value = drawn
            self._grid.show(encoded)
            work = partial(_examined, previewer, recipe, options["seed"], options["epoch"])
            self._checking.submit(work, self._show_checks, interrupt=True, delay=_SETTLE)

        self._checking.cancel()
        self._drawing.submit(draw, show)

    def _show_checks(self, checks: tuple[Findings, list[float | None], plots.Plot]) -> None:
        findings, costs, histograms = checks
        self._findings.value = (
            findings._repr_html_() if findings else markup.notice("No warnings for this recipe.", "success")
        )
        self._editor.show_costs(costs)
        self._histogram.value = histograms._repr_html_()

    def _save_recipe(self) -> None:
        self.recipe.save(self._recipe_path.value)
        self._saved.value = markup.notice(f"Saved the recipe to {self._recipe_path.value}.", "success")

    def _save_grid(self) -> None:
        if self.shown is None:
            raise WorkbenchError("There is no grid yet. Wait for the images, then save again.")
        self.shown.save(self._grid_path.value)
        self._saved.value = markup.notice(f"Saved the grid to {self._grid_path.value}.", "success")

    def _train_with(self, recipe: Recipe) -> None:
        if self._trainer is None:
            self._trainer = TrainingPanel(self._records)
            self._below.children = [self._trainer]
        self._trainer.recipe = recipe

    def _lines(self) -> list[str]:
        if self._records is None:
            return ["# Choose a dataset first."]
        options = changed_from({"seed": 0, "epoch": 0, "view": "batch", "position": 0, "marks": False}, self._options())
        if options.pop("marks", False):
            options["mark_range"] = True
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
