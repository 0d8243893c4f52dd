"""TrainingPanel: start, watch, stop, resume and compare runs."""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import ipywidgets as w

from workbench._util import files
from workbench._util.progress import Progress, Watcher
from workbench.augment.recipe import PRESETS, Recipe, check_recipe
from workbench.data.dataset import Dataset, origin_of, summary
from workbench.data.learning import training_data
from workbench.errors import WorkbenchError, check_choice, counted
from workbench.sources.detect import DatasetLike, open_dataset
from workbench.training import options as defaults
from workbench.training.comparison import compare
from workbench.training.evaluation import Evaluation
from workbench.training.run import Run, open_run
from workbench.training.state import STATE
from workbench.viz import markup, plots
from workbench.widgets import controls
from workbench.widgets.controls import field, number_in, row
from workbench.widgets.panel import Panel, call
from workbench.widgets.results import Results

_MILD, _YOURS = "mild, without flips", "your own"
_REDRAW_EVERY = 2  # seconds; drawing curves takes time from training
_INPUT_BOUND = 0.2  # the share of time spent waiting for batches


class TrainingPanel(Panel):
    """Trains on any dataset into the folder `out`. The results are `.run` and `.evaluation`."""

    _CONTROLS: ClassVar[Mapping[str, str]] = {
        "resume": "the Resume button",
        "overwrite": "the box “Replace an older run”",
        "learning_rate": "“Learning rate”",
        "batch_size": "a smaller “Batch size”",
    }

    def __init__(
        self,
        records: DatasetLike | None = None,
        out: files.PathLike | None = None,
        *,
        recipe: Recipe | None = None,
        model: str = "small",
        epochs: int | None = None,
    ) -> None:
        super().__init__()
        check_choice("model", model, defaults.DEFAULTS)
        self.run: Run | None = None
        self.evaluation: Evaluation | None = None
        self._records: Dataset | None = None
        self._own_recipe: Recipe | None = None
        self._replaced: dict[str, list[float]] | None = None  # the history of the run that is being replaced
        self._mode, self._history, self._drawn_at = "start", dict[str, list[float]](), 0.0

        self._out = controls.text("Run folder", 260, out or controls.free_name("runs/run"))
        self._model = field(w.Dropdown, "Model", 160, options=list(defaults.DEFAULTS), value=model)
        self._recipe = field(w.Dropdown, "Recipe", 210, options=[_MILD, *PRESETS])
        self._numbers = {
            "epochs": controls.text("Epochs", 130, epochs or "", "auto"),
            "batch_size": controls.text("Batch size", 150, placeholder="auto"),
            "learning_rate": controls.text("Learning rate", 180, placeholder="auto"),
            "patience": controls.text("Stop after epochs without gain", 270, placeholder="never"),
            "seed": controls.text("Seed", 110, placeholder="0"),
        }
        self._ticks = {
            "balance_classes": controls.tick("Balance the classes"),
            "fine_tune": controls.tick("Fine-tune pretrained weights"),
            "tensorboard": controls.tick("TensorBoard logs"),
            "overwrite": controls.tick("Replace an older run"),
        }
        self._start = self._ui.button("Start", partial(self._train, "start"), button_style="primary")
        self._stop, self._resume = (
            self._ui.button("Stop", self.stop),
            self._ui.button("Resume", partial(self._train, "resume")),
        )
        self._both = self._ui.button("Train with and without augmentation", partial(self._train, "compare"))
        self._summary, self._live, self._pace, self._outcome = w.HTML(), w.HTML(), w.HTML(), w.HTML()
        self._curves = w.Image(format="png", layout={"display": "none", "max_width": "900px", "width": "100%"})
        self._overlay = w.SelectMultiple(rows=4, layout={"width": "330px"})
        self._meter, self._results = controls.Meter(), Results(self._ui)
        self._training, self._drawing = self._ui.lane(self._report, self._show_state), self._ui.lane()
        epochs_field, *other_numbers = self._numbers.values()
        *other_ticks, overwrite = self._ticks.values()
        self._arrange(
            self._summary,
            row(self._out, self._model, self._recipe, epochs_field),
            row(self._start, self._stop, self._resume, self._both, overwrite),
            self._meter,
            self._ui.error_area,
            self._live,
            self._pace,
            self._outcome,
            self._curves,
            self._results,
            controls.fold("Overlay earlier runs", self._overlay),
            controls.fold("More settings", row(*other_numbers), row(*other_ticks)),
            self._code_fold,
        )
        self._ui.on_change(
            self._show_state, self._out, self._model, self._recipe, *self._numbers.values(), *self._ticks.values()
        )
        self._ui.on_change(self._draw, self._overlay)
        self._ui.act(lambda: self._use(None if records is None else open_dataset(records)))
        if recipe is not None:
            self.recipe = recipe

    @property
    def recipe(self) -> Recipe | None:
        """The chosen recipe. None leaves the choice to `wb.train`."""
        if self._recipe.value in PRESETS and self._records is not None:
            return PRESETS[self._recipe.value](defaults.default_size(self._records, self._model.value))
        return self._own_recipe if self._recipe.value == _YOURS else None

    @recipe.setter
    def recipe(self, recipe: Recipe) -> None:
        def choose() -> None:
            self._own_recipe, self._recipe.options = recipe, [_MILD, *PRESETS, _YOURS]
            self._recipe.value = _YOURS

        check_recipe(recipe)
        self._ui.act(choose)

    def start(self) -> None:
        """Train, as the button does."""
        self._ui.act(partial(self._train, "start"))

    def stop(self) -> None:
        """Stop within a batch. Whole epochs are kept."""
        self._training.cancel()

    def _use(self, records: Dataset | None) -> None:
        self._records = records
        self._summary.value = markup.paragraph(
            "Convert or open a dataset first." if records is None else summary(records), bold=bool(records), muted=True
        )
        self._show_state()

    def _options(self) -> dict[str, Any]:
        numbers = {
            name: number_in(control, float if name == "learning_rate" else int)
            for name, control in self._numbers.items()
        }
        options = {name: value for name, value in numbers.items() if value is not None}
        options |= {name: True for name, tick in self._ticks.items() if tick.value and not tick.disabled}
        if self._mode == "resume":
            options = {name: value for name, value in options.items() if name != "overwrite"} | {"resume": True}
        return options if self._model.value == "small" else {"model": self._model.value} | options

    def _train(self, mode: str) -> None:
        if self._training.is_busy:
            return
        if (records := self._records) is None:
            raise WorkbenchError("There is no dataset to train on. Convert or open one first.")
        self._mode = mode
        out, recipe, options = self._out.value.rstrip("/\\"), self.recipe, self._options()

        def work(progress: Watcher) -> tuple[list[Run], Evaluation, str]:
            from workbench.training.train import train  # Keras starts here, in the background

            runs = [train(records, out, recipe=recipe, progress=progress, **options)]
            if mode == "compare":
                runs.append(
                    train(records, f"{out}-plain", recipe=runs[0].recipe.for_evaluation(), progress=progress, **options)
                )
            validation = training_data(records, runs[0].settings["seed"]).validation
            evaluation = runs[0].evaluate(validation, progress=progress)
            return runs, evaluation, evaluation._repr_html_()

        self._results.clear()
        self._replaced = None
        with suppress(WorkbenchError):
            self._replaced = open_run(out).history if options.get("overwrite") else None
        self.run = self.evaluation = None
        self._live.value = self._pace.value = self._outcome.value = ""
        self._history = {}
        self._meter.begin("Starting Keras and building the model…")
        self._training.submit(work, lambda result: self._show_result(*result))
        self._show_state()

    def _report(self, progress: Progress) -> None:
        self._meter.report(progress)
        detail = progress.detail
        if "loss" not in detail:
            return
        share = detail["input_share"]
        limit = "the input pipeline" if share > _INPUT_BOUND else "the model"
        self._live.value = markup.paragraph(
            f"{detail['run']}: {detail['text']}, training loss {detail['loss']:.3f}, "
            f"training accuracy {detail['accuracy']:.3f}"
        )
        self._pace.value = markup.paragraph(
            f"{detail['images_per_second']:,.0f} images a second on {detail['device']}. "
            f"The bottleneck is {limit}: {share:.0%} of the time goes on waiting for batches."
        )
        history = {name: list(values) for name, values in detail["history"].items()}
        if history != self._history and time.monotonic() - self._drawn_at > _REDRAW_EVERY:
            self._history = history
            self._draw(detail["run"])

    def _draw(self, name: str | None = None) -> None:
        self._drawn_at = time.monotonic()
        own = {name or Path(self._out.value).name: self._history} if self._history.get("loss") else {}
        earlier = self._overlay.value

        def draw(_: object) -> bytes:
            histories = own | {path.name: open_run(path).history for path in earlier if path.name not in own}
            return plots.curves(histories).png if histories else b""

        def show(png: bytes) -> None:
            self._curves.value = png
            controls.show(self._curves, png)

        self._drawing.submit(draw, show)

    def _show_result(self, runs: list[Run], evaluation: Evaluation, html: str) -> None:
        self.run, self.evaluation, self._history = runs[0], evaluation, runs[0].history
        self._live.value = ""
        verdict = [f"Did the augmentation help? {compare(runs).verdict}"] if len(runs) > 1 else []
        self._outcome.value = markup.notices((*runs, *verdict), "success")
        self._outcome.value += markup.notices(runs[0].notes, "info")
        self._list_runs()
        self._overlay.value = (
            *self._overlay.value,
            *(run.path for run in runs[1:] if run.path not in self._overlay.value),
        )
        self._results.show(runs[0], evaluation, html)
        self._draw()

    def _list_runs(self) -> None:
        found = sorted(
            (path.parent for path in Path(self._out.value).expanduser().parent.glob(f"*/{STATE}")),
            key=lambda p: files.natural(p.name),
        )
        chosen, self._overlay.options = self._overlay.value, [(path.name, path) for path in found]
        self._overlay.value = [path for path in chosen if path in found]

    def _show_state(self) -> None:
        is_busy, has_run = self._training.is_busy, (Path(self._out.value).expanduser() / STATE).is_file()
        self._start.disabled = self._both.disabled = is_busy or self._records is None
        self._stop.disabled, self._resume.disabled = not is_busy, self._start.disabled or not has_run
        self._ticks["fine_tune"].disabled = self._model.value != "pretrained"
        if is_busy:
            return
        self._meter.end()
        self._list_runs()
        if self._training.was_cancelled:
            self._training.was_cancelled = False
            self.run = open_run(self._out.value) if has_run else None
            if self.run and self.run.history == self._replaced:
                self.run, self._outcome.value = (
                    None,
                    markup.notice("Stopped in the first epoch. The older run is kept.", "info"),
                )
                return
            self._history = self.run.history if self.run else {}
            kept = counted(len(self._history.get("loss", ())), "whole epoch")
            said = f"Stopped after {kept}. Resume goes on from there." if has_run else "Stopped before the first epoch."
            self._outcome.value = markup.notice(said, "info")
            self._draw()

    def _lines(self) -> list[str]:
        if self._records is None:
            return ["# Choose a dataset first."]
        return [f"records = {origin_of(self._records)!r}", *self._training_lines()]

    def _training_lines(self) -> list[str]:
        out, recipe, options = self._out.value.rstrip("/\\"), self.recipe, self._options()
        lines, arguments = [], ["records", repr(out)]
        if recipe is not None:
            lines.append(f"recipe = {recipe!r}")
            arguments.append("recipe=recipe")
        lines.append("run = " + call("wb.train", *arguments, **options))
        if self._mode == "compare":
            lines.append(
                "plain = "
                + call("wb.train", "records", repr(f"{out}-plain"), "recipe=run.recipe.for_evaluation()", **options)
            )
            lines.append("print(wb.compare([run, plain]))")
        if self._records is not None and {"train", "validation"} <= self._records.splits.keys():
            lines.append("evaluation = run.evaluate(records)")
        return [*lines, *self._results.lines.values()]
