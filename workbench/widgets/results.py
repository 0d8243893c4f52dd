"""What the training panel offers once a run has a model: its scores, export, and labels for new photos."""

from collections.abc import Callable

import ipywidgets as w

from workbench._util.progress import Watcher
from workbench.data.dataset import Dataset
from workbench.training.evaluation import Evaluation
from workbench.training.run import Run
from workbench.viz import markup
from workbench.widgets import controls
from workbench.widgets.browser import BrowserPanel
from workbench.widgets.controller import Controller
from workbench.widgets.controls import row


class Results(w.VBox):
    def __init__(self, ui: Controller) -> None:
        self.on_mistakes: Callable[[Dataset], None] = self._browse_below
        self.lines: dict[str, str] = {}  # the Python for what was done here
        self._run: Run | None = None
        self._scores, self._made, self._below, meter = w.HTML(), w.HTML(), w.VBox(), controls.Meter()
        self._lane = ui.lane(meter.report, meter.end)
        self.review = ui.button("Review the mistakes", lambda: self.on_mistakes(self._worst))
        self.model_path, self.export = (
            controls.text("Model file", 300, "model.keras"),
            ui.button("Export", self._export),
        )
        self.photos = controls.PathPicker("New photos", "a folder of images to label", lambda path: False)
        self.csv_path, self.label = (
            controls.text("Labels file", 300, "labels.csv"),
            ui.button("Label the photos", self._label),
        )
        use = controls.fold(
            "Use the model",
            row(self.model_path, self.export),
            self.photos,
            row(self.csv_path, self.label),
            meter,
            self._made,
        )
        super().__init__([self._scores, row(self.review), self._below, use], layout={"grid_gap": "6px"})
        self.clear()

    def clear(self) -> None:
        self._run, self._made.value = None, ""
        self.lines.clear()
        controls.show(self, False)

    def show(self, run: Run, evaluation: Evaluation, html: str) -> None:
        self._run, self._worst, self._scores.value = run, evaluation.worst, html
        self.review.disabled = not evaluation.mistakes
        controls.show(self, True)

    def _browse_below(self, mistakes: Dataset) -> None:
        earlier, self._below.children = self._below.children, [BrowserPanel(mistakes)]
        for browser in earlier:
            browser.close()

    def _export(self) -> None:
        run, path = self._run, self.model_path.value
        assert run is not None

        def export(_: Watcher) -> str:
            return markup.notice(f"Exported {run.export(path)}. It loads with Keras alone.", "success")

        self._submit("export", f"run.export({path!r})", export)

    def _label(self) -> None:
        run, folder, path = self._run, self.photos.path.value, self.csv_path.value
        assert run is not None

        def label(progress: Watcher) -> str:
            predictions = run.predict(folder, skip_bad=True, progress=progress)
            predictions.save(path)
            return markup.notice(f"Wrote {path}.", "success") + predictions._repr_html_()

        self._submit("label", f"run.predict({folder!r}, skip_bad=True).save({path!r})", label)

    def _submit(self, name: str, line: str, work: Callable[[Watcher], str]) -> None:
        def show(html: str) -> None:
            self._made.value, self.lines[name] = html, line

        self._made.value = markup.paragraph("Working…", muted=True)
        self._lane.submit(work, show)
