"""The training panel's pages for a finished run: its scores, its mistakes, export, and labels for new photos."""

from collections.abc import Callable, Sequence

import ipywidgets as w

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.panels.base import controls
from workbench.panels.base.controller import Controller
from workbench.panels.base.controls import row
from workbench.panels.base.grid import NOTHING, Content, TileGrid, encoded
from workbench.panels.base.python import call
from workbench.panels.base.saver import Saver
from workbench.panels.browse import examples
from workbench.panels.browse.browser_state import BrowserState, Shown
from workbench.panels.train.training_job import Outcome
from workbench.viz import markup
from workbench.viz.grid import Tile

_NOT_YET = markup.paragraph("This is here once a run has finished.", muted=True)
_FORMATS = "End it in .keras, .tflite or .onnx, or in / for a SavedModel."
_HEAT = "Bright is what speaks for the best epoch's answer. It may be right, if another epoch made the mistake."


class Results:
    """`on_use` hears of each thing that was done with an outcome's model: a name for it, and its Python."""

    def __init__(self, ui: Controller, review: Callable[[], None], on_use: Callable[[Outcome, str, str], None]) -> None:
        self._on_use = on_use
        self._outcome: Outcome | None = None
        self._scores, self._made = w.HTML(_NOT_YET), w.HTML()
        self._meter, self._saver = controls.Meter(), Saver(ui)
        self._lane = ui.lane(self._meter.report, at=self._saver.error_area)
        self._grid = TileGrid(ui, label="Mistakes, the worst first", height=300, columns=6)
        self._review = ui.button("Review the mistakes", review)
        self._heat, self._legend = controls.tick("Heat maps"), w.HTML()
        self._model_path = self._saver.name_field("Model file", 300, "model.keras")
        self._all_classes = controls.tick("A column for each class")
        self._csv_path = self._saver.name_field("Labels file", 300, "labels.csv")
        self._photos = controls.PathPicker("New photos", "a folder of images to label", lambda path: False)
        self._export = ui.button("Export", self._export_model, at=self._saver.error_area)
        self._label = ui.button("Label the photos", self._label_photos, at=self._saver.error_area)
        exporting = row(self._model_path, self._export, w.HTML(markup.paragraph(_FORMATS, muted=True)))
        use = [exporting, self._photos, row(self._csv_path, self._label, self._all_classes)]
        ui.on_change(self._switch_heat, self._heat)
        ui.on_change(self._saver.clear, self._photos.path, self._all_classes)
        self.pages: dict[str, list[w.Widget]] = {
            "Scores": [self._scores],
            "Mistakes": [row(self._review, self._heat, self._legend), self._grid],
            "Use the model": [*use, self._meter, self._saver, self._made],
        }

    def show(self, outcome: Outcome | None) -> None:
        self._export.disabled = self._label.disabled = outcome is None or self._lane.is_busy
        self._review.disabled = self._heat.disabled = outcome is None or not outcome.evaluation.mistakes
        controls.show(self._meter, self._lane.is_busy)
        if outcome is self._outcome:
            return
        self._outcome, self._made.value = outcome, ""
        self._lane.cancel()
        self._saver.clear()
        self._scores.value = _NOT_YET if outcome is None else outcome.scores
        self._show_mistakes()

    def _switch_heat(self) -> None:
        self._show_mistakes()
        if self._outcome and self._heat.value:
            self._on_use(self._outcome, "the heat maps", "heat_maps = run.explain(evaluation.worst)")

    def _show_mistakes(self) -> None:
        outcome = self._outcome
        self._legend.value = markup.paragraph(_HEAT, muted=True) if outcome and self._heat.value else ""
        if outcome is None:
            self._grid.show(NOTHING)
        elif self._heat.value:
            self._grid.show(_heat_maps(outcome))
        else:
            worst = outcome.evaluation.worst
            state = BrowserState(worst, shown=Shown(worst, "", worst._remarks), columns=6)
            self._grid.show(examples.content(state, {}))

    def _export_model(self) -> None:
        assert self._outcome is not None
        run, path = self._outcome.runs[0], self._model_path.value

        def export(_: Watcher) -> str:
            return markup.notice(f"Exported {run.export(path)}, with its preprocessing and class names.", "success")

        self._write("the model", path, f"run.export({path!r})", export)

    def _label_photos(self) -> None:
        assert self._outcome is not None
        run, folder, path = self._outcome.runs[0], self._photos.path.value.strip(), self._csv_path.value
        options = {"all_classes": True} if self._all_classes.value else {}

        def label(progress: Watcher) -> str:
            predictions = run.predict(folder, skip_bad=True, progress=progress)
            predictions.save(path, **options)
            return markup.notice(f"Wrote {path}.", "success") + predictions._repr_html_()

        line = call(f"run.predict({files.absolute(folder)!r}, skip_bad=True).save", repr(path), **options)
        self._write("the labels", path, line, label)

    def _write(self, what: str, path: str, line: str, work: Callable[[Watcher], str]) -> None:
        outcome = self._outcome
        assert outcome is not None

        def show(html: str) -> None:
            self._made.value = html
            self._on_use(outcome, what, line)

        def start() -> None:
            self._meter.begin("Working…")
            self._lane.submit(work, show)

        self._made.value = ""
        self._saver.ask(what, path, start)


def _heat_maps(outcome: Outcome) -> Content:
    """Each is made when it comes into view."""
    run, worst = outcome.runs[0], outcome.evaluation.worst

    def tiles(positions: list[int]) -> Sequence[Tile]:
        from workbench.training.explanation import grid_of

        chosen = worst.select(worst.indices[positions])
        return grid_of(run.explain(chosen, count=len(chosen), progress=False)).tiles

    return Content(
        len(worst), lambda positions: encoded(tiles(positions)), lambda at: markup.large_image(*tiles([at])[0], 240)
    )
