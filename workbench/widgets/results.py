"""The training panel's pages for a finished run: its scores, its mistakes, export, and labels for new photos."""

from collections.abc import Callable

import ipywidgets as w

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.data.dataset import remarks_of
from workbench.viz import markup
from workbench.widgets import controls, examples
from workbench.widgets.browser_state import BrowserState, Shown
from workbench.widgets.controller import Controller
from workbench.widgets.controls import row
from workbench.widgets.grid import NOTHING, TileGrid
from workbench.widgets.saver import Saver
from workbench.widgets.training_job import Outcome

_NOT_YET = markup.paragraph("This is here once a run has finished.", muted=True)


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
        self._model_path = controls.text("Model file", 300, "model.keras")
        self._csv_path = controls.text("Labels file", 300, "labels.csv")
        self._photos = controls.PathPicker("New photos", "a folder of images to label", lambda path: False)
        self._export = ui.button("Export", self._export_model, at=self._saver.error_area)
        self._label = ui.button("Label the photos", self._label_photos, at=self._saver.error_area)
        use = [row(self._model_path, self._export), self._photos, row(self._csv_path, self._label)]
        self.pages: dict[str, list[w.Widget]] = {
            "Scores": [self._scores],
            "Mistakes": [row(self._review), self._grid],
            "Use the model": [*use, self._meter, self._saver, self._made],
        }

    def show(self, outcome: Outcome | None) -> None:
        self._export.disabled = self._label.disabled = outcome is None or self._lane.is_busy
        self._review.disabled = outcome is None or not outcome.evaluation.mistakes
        controls.show(self._meter, self._lane.is_busy)
        if outcome is self._outcome:
            return
        self._outcome, self._made.value = outcome, ""
        self._lane.cancel()
        self._saver.clear()
        if outcome is None:
            self._scores.value = _NOT_YET
            self._grid.show(NOTHING)
        else:
            worst, self._scores.value = outcome.evaluation.worst, outcome.scores
            self._grid.show(
                examples.content(BrowserState(worst, shown=Shown(worst, "", remarks_of(worst)), columns=6), {})
            )

    def _export_model(self) -> None:
        assert self._outcome is not None
        run, path = self._outcome.runs[0], self._model_path.value

        def export(_: Watcher) -> str:
            return markup.notice(f"Exported {run.export(path)}. It loads with Keras alone.", "success")

        self._write("the model", path, f"run.export({path!r})", export)

    def _label_photos(self) -> None:
        assert self._outcome is not None
        run, folder, path = self._outcome.runs[0], self._photos.path.value.strip(), self._csv_path.value

        def label(progress: Watcher) -> str:
            predictions = run.predict(folder, skip_bad=True, progress=progress)
            predictions.save(path)
            return markup.notice(f"Wrote {path}.", "success") + predictions._repr_html_()

        self._write("the labels", path, f"run.predict({files.absolute(folder)!r}, skip_bad=True).save({path!r})", label)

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
