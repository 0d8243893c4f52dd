"""The training panel's pages for a finished run: its scores, its mistakes, export, and labels for new photos."""

from collections.abc import Callable, Sequence
from functools import partial

import ipywidgets as w

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.data.dataset import Dataset
from workbench.panels.base.controller import Action, Controller
from workbench.panels.base.controls import Meter, PathPicker, Saver, checkbox, hint, row, show_if
from workbench.panels.base.grid import NOTHING, GridContent, TileGrid, encode_tiles
from workbench.panels.base.panel import call
from workbench.panels.browse.browser_state import BrowserState, Shown
from workbench.panels.browse.views import grid_content
from workbench.panels.train.training_state import Outcome
from workbench.training.run import Run
from workbench.viz import markup
from workbench.viz.grid import Tile

_NOT_YET = hint("This is here once a run has finished.")
_FORMATS = hint("End it in .keras, .tflite or .onnx, or in / for a SavedModel.")
_HEAT_LEGEND = hint(
    "Bright is what speaks for the best epoch's answer. It may be right, if another epoch made the mistake."
)


class ResultPages:
    """The pages for one outcome. `on_use` gets the outcome, a name and the Python of each use of its model."""

    def __init__(self, ui: Controller, on_review: Action, on_use: Callable[[Outcome, str, str], None]) -> None:
        self._on_use = on_use
        self._outcome: Outcome | None = None
        self._scores = w.HTML(_NOT_YET)
        self._review = ui.button("Review the mistakes", on_review)
        self._heat = checkbox("Heat maps")
        self._legend = w.HTML()
        self._grid = TileGrid(ui, label="Mistakes, the worst first", height=300, columns=6)
        saver = self._saver = Saver(ui)
        self._model_path = saver.name_box("Model file", 300, "model.keras")
        self._export = saver.button("Export", self._export_model)
        self._photos = PathPicker("New photos", "a folder of images to label", lambda path: False)
        self._csv_path = saver.name_box("Labels file", 300, "labels.csv")
        self._label = saver.button("Label the photos", self._label_photos)
        self._all_classes = checkbox("A column for each class")
        self._written = w.HTML()
        self._meter = Meter()
        self._writing = ui.runner(self._meter.report, errors=saver.errors)
        ui.on_change(self._switch_heat, self._heat)
        ui.on_change(saver.clear, self._photos.path, self._all_classes)
        self.pages: dict[str, list[w.Widget]] = {
            "Scores": [self._scores],
            "Mistakes": [row(self._review, self._heat, self._legend), self._grid],
            "Use the model": [
                row(self._model_path, self._export, w.HTML(_FORMATS)),
                self._photos,
                row(self._csv_path, self._label, self._all_classes),
                self._meter,
                saver,
                self._written,
            ],
        }

    def show(self, outcome: Outcome | None) -> None:
        self._export.disabled = self._label.disabled = outcome is None or self._writing.is_busy
        self._review.disabled = self._heat.disabled = outcome is None or not outcome.evaluation.mistakes
        show_if(self._writing.is_busy, self._meter)
        if outcome is self._outcome:
            return
        self._outcome = outcome
        self._written.value = ""
        self._writing.cancel()
        self._saver.clear()
        self._scores.value = outcome.scores if outcome else _NOT_YET
        self._show_mistakes()

    def _switch_heat(self) -> None:
        self._show_mistakes()
        if self._outcome and self._heat.value:
            self._on_use(self._outcome, "the heat maps", "heat_maps = run.explain(evaluation.worst)")

    def _show_mistakes(self) -> None:
        self._legend.value = ""
        if self._outcome is None:
            self._grid.show(NOTHING)
            return
        worst = self._outcome.evaluation.worst
        if self._heat.value:
            self._legend.value = _HEAT_LEGEND
            self._grid.show(_heat_maps(self._outcome.runs[0], worst))
        else:
            state = BrowserState(worst, shown=Shown(worst, "", worst._remarks), columns=6)
            self._grid.show(grid_content(state, {}))

    def _export_model(self) -> None:
        path = self._model_path.value

        def export(run: Run, _: Watcher) -> str:
            return markup.notice(f"Exported {run.export(path)}, with its preprocessing and class names.", "success")

        self._write("the model", path, f"run.export({path!r})", export)

    def _label_photos(self) -> None:
        folder = self._photos.path.value.strip()
        path = self._csv_path.value
        options = {"all_classes": True} if self._all_classes.value else {}

        def label(run: Run, progress: Watcher) -> str:
            predictions = run.predict(folder, skip_bad=True, progress=progress)
            predictions.save(path, **options)
            return markup.notice(f"Wrote {path}.", "success") + predictions._repr_html_()

        line = call(f"run.predict({files.absolute(folder)!r}, skip_bad=True).save", repr(path), **options)
        self._write("the labels", path, line, label)

    def _write(self, what: str, path: str, line: str, work: Callable[[Run, Watcher], str]) -> None:
        """Run `work`, which writes `path` and returns HTML, once that path may be written."""
        outcome = self._outcome
        assert outcome is not None

        def show(html: str) -> None:
            self._written.value = html
            self._on_use(outcome, what, line)

        def start() -> None:
            self._meter.begin("Working…")
            self._writing.submit(partial(work, outcome.runs[0]), show)

        self._written.value = ""
        self._saver.ask(what, path, start)


def _heat_maps(run: Run, mistakes: Dataset) -> GridContent:
    """Describe tiles with heat maps, each of which is computed when it comes into view."""

    def tiles(*positions: int) -> Sequence[Tile]:
        chosen = mistakes.select(mistakes.indices.take(positions))
        return run.explain(chosen, count=len(chosen), progress=False)._grid.tiles

    return GridContent(
        len(mistakes),
        lambda positions: encode_tiles(tiles(*positions)),
        lambda position: markup.large_image(*tiles(position)[0], 240),
    )
