"""TrainingPanel: start, watch, stop, resume and compare runs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import ipywidgets as w

from workbench._util import files
from workbench._util.progress import Progress
from workbench.augment.recipe import PRESETS, Recipe, as_recipe
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError, check_choice, counted
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.models.weights import PRESET
from workbench.panels.base.controller import Cancelled
from workbench.panels.base.controls import (
    Meter,
    Saver,
    as_choices,
    checkbox,
    dropdown,
    free_name,
    hint,
    labelled,
    pane,
    row,
    set_choices,
    show_if,
    text_box,
)
from workbench.panels.base.panel import Panel, Snapshot, changed_from
from workbench.panels.browse.browser import BrowserPanel
from workbench.panels.train.results import ResultPages
from workbench.panels.train.training_state import (
    MILD,
    NUMBERS,
    History,
    Mode,
    Outcome,
    TrainingJob,
    TrainingState,
    TrainRequest,
    holds_run,
    plain_folder,
)
from workbench.training.comparison import compare
from workbench.training.evaluation import Evaluation
from workbench.training.options import DEFAULTS
from workbench.training.run import Run, open_run
from workbench.training.state import RECIPE, STATE
from workbench.viz import markup, plots

_REDRAW_AFTER = 1  # seconds; drawing curves takes time from training
_INPUT_BOUND = 0.2  # the share of time spent waiting for batches
_HEIGHT = 390  # pixels, of the results, so that the panel fits a laptop's window
_PICK = ("choose one…", None)


class TrainingPanel(Panel[TrainingState]):
    """Train a classifier in the background, watch its curves, look at its mistakes and export it.

    The results are `.run` and `.evaluation`. If an earlier panel is still training the same run, this one follows it.

    Args:
        records: Any dataset, or its path.
        out: The run's folder. By default "runs/run", or "runs/run-2" and so on if that exists.
        recipe: The augmentation. By default a mild one without flips, which suits the data and the model.
        model: "small", "resnet" or "pretrained".
        epochs: How many passes over the training images, such as 10. By default more for a small dataset.

    Example:
        >>> panel = wb.TrainingPanel(records, "runs/first", epochs=1)
        >>> print(panel.code)
        import workbench as wb
        ...
        run = wb.train(records, 'runs/first', epochs=1)
        ...
    """

    _LABELS: ClassVar[Mapping[str, str]] = {
        "resume": "the Resume button",
        "devices": "“Use only the CPU” under More settings",
        "xla": "“Turn XLA off” under More settings",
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
        check_choice("model", model, DEFAULTS)
        super().__init__(TrainingState(out=str(out or free_name("runs/run")), model=model, epochs=str(epochs or "")))
        ui = self._ui
        self._job: TrainingJob | None = None
        self._pace = ""  # HTML
        self._curves_plot: plots.Plot | None = None
        self._curves_subject: tuple[Mapping[str, History], tuple[str, ...]] = ({}, ())  # histories and overlay
        self._curves = w.Image(format="png", layout={"max_width": "900px", "width": "100%", "display": "none"})
        self._summary = w.HTML()
        self._status = w.HTML()
        self._meter = Meter()
        self._below = w.VBox()
        self._saver = Saver(ui)
        self._training = ui.runner(self._report)
        self._drawing = ui.runner()
        self._start = ui.button("Start", self._train, button_style="primary")
        self._stop = ui.button("Stop", self.stop)
        self._resume = ui.button("Resume", self._resume_run)
        self._both = ui.button("Train with and without augmentation", self._compare)
        self._earlier = dropdown("Open an earlier run", 340, _PICK)
        self._results = ResultPages(ui, self._review_mistakes, self._on_model_used)

        main_settings = row(
            *self._bind(self._on_new_folder, out=text_box("Run folder", 260)),
            *self._bind(self._on_new_model, model=dropdown("Model", 160, *DEFAULTS)),
            *self._bind(recipe_name=dropdown("Recipe", 210, MILD, *PRESETS)),
            *self._bind(self._check_numbers, epochs=text_box("Epochs", 130, "auto")),
        )
        numbers = self._bind(
            self._check_numbers,
            batch_size=text_box("Batch size", 150, "auto"),
            learning_rate=text_box("Learning rate", 180, "auto"),
            patience=text_box("Stop after epochs without gain", 270, "never"),
            seed=text_box("Seed", 110, "0"),
        )
        *switches, preset, self._overlay = self._bind(
            balance_classes=checkbox("Balance the classes"),
            fine_tune=checkbox("Fine-tune pretrained weights"),
            tensorboard=checkbox("TensorBoard logs"),
            cpu_only=checkbox("Use only the CPU"),
            xla_off=checkbox("Turn XLA off"),
            preset=text_box("Pretrained weights", 480, PRESET),
            overlay=labelled(w.SelectMultiple, "Overlay their curves", 340, rows=8),
        )
        [overwrite] = self._bind(self._saver.clear, overwrite=checkbox("Replace an older run"))
        pages = {
            "Curves": [self._curves],
            **self._results.pages,
            "Earlier runs": [self._earlier, self._overlay],
            "More settings": [row(*numbers), row(*switches), preset],
        }
        self._pane = pane(pages, _HEIGHT)
        self._arrange(
            self._summary,
            main_settings,
            row(self._start, self._stop, self._resume, self._both, overwrite),
            self._saver,
            self._meter,
            ui.errors,
            self._status,
            self._pane,
            self._code_fold,
            self._below,
        )
        ui.on_change(self._open_earlier, self._earlier)
        ui.act(lambda: self._use(None if records is None else open_dataset(records)))
        if recipe is not None:
            self.recipe = recipe
        ui.guard(lambda: self._follow_running_job(in_any_folder=out is None))

    @property
    def run(self) -> Run | None:
        """The run that the panel trained, stopped or opened last. None before that, and while it trains.

        Example:
            >>> wb.TrainingPanel(records).run is None
            True
        """
        return self._state.run

    @property
    def evaluation(self) -> Evaluation | None:
        """The finished run's scores and mistakes on the validation split, as `run.evaluate` returns them, or None.

        Example:
            >>> wb.TrainingPanel(records).evaluation is None
            True
        """
        return self._state.outcome.evaluation if self._state.outcome else None

    @property
    def recipe(self) -> Recipe | None:
        """The chosen recipe, or None if the choice is left to `wb.train`. Assign one to use it for the next run.

        Example:
            >>> panel = wb.TrainingPanel(records)
            >>> panel.recipe = wb.Recipe.light(32)
            >>> "recipe=recipe" in panel.code
            True
        """
        return self._state.recipe

    @recipe.setter
    def recipe(self, recipe: Recipe) -> None:
        recipe = as_recipe(recipe)
        self._ui.act(self._choose_recipe, "your own", recipe)

    def start(self) -> None:
        """Train in the background, as the Start button does. `wait()` blocks until the run has been scored.

        Example:
            >>> panel = wb.TrainingPanel(records, recipe=wb.Recipe.light(16), epochs=1)
            >>> panel.start()
            >>> panel.wait()
            >>> len(panel.run.history["loss"])
            1
        """
        self._ui.act(self._train)

    def stop(self) -> None:
        """Stop training within a batch, as the Stop button does. Complete epochs are kept, and Resume continues.

        Example:
            >>> panel = wb.TrainingPanel(records, epochs=100)
            >>> panel.start()
            >>> panel.stop()
            >>> panel.wait()
        """
        if self._job:
            self._job.stop.set()

    def close(self) -> None:
        """Stop training, remove the panel from the page and free its widgets. Complete epochs are kept.

        Example:
            >>> wb.TrainingPanel(records).close()
        """
        if hasattr(self, "_job"):  # ipywidgets also closes a panel whose constructor failed
            self.stop()
        super().close()

    # Settings

    def _use(self, records: Dataset | None) -> None:
        self._set(records=records)
        self._list_runs()

    def _choose_recipe(self, name: str, recipe: Recipe) -> None:
        self._set(recipes={**self._state.recipes, name: recipe}, recipe_name=name)

    def _check_numbers(self) -> None:
        self._state.options()  # raises if one does not parse

    def _on_new_folder(self) -> None:
        self._saver.clear()
        self._list_runs()

    def _on_new_model(self) -> None:
        """Tell the Workbench that another model was chosen."""

    def _list_runs(self) -> None:
        parent = Path(self._state.folder).parent
        names = [path.parent.name for path in parent.expanduser().glob(f"*/{STATE}")]
        earlier = tuple(str(parent / name) for name in sorted(names, key=files.natural))
        self._set(earlier=earlier, overlay=tuple(folder for folder in self._state.overlay if folder in earlier))

    # Jobs

    def _train(self, mode: Mode = "train", *, resume: bool = False) -> None:
        if not self._training.is_busy:
            self._follow(TrainingJob(self._state.request(mode, resume=resume)))

    def _compare(self) -> None:
        """Train with and without augmentation. "Replace" covers only the first run's folder, so ask about the other."""
        start = partial(self._train, "compare")
        if self._state.overwrite:
            self._saver.ask("the run without augmentation", plain_folder(self._state.folder), start)
        else:
            start()

    def _resume_run(self) -> None:
        ran = self._state.ran
        is_comparison = ran is not None and ran.mode == "compare" and ran.out == self._state.folder
        self._fill_in_from(open_run(self._state.folder))
        self._train("compare" if is_comparison else "train", resume=True)

    def _fill_in_from(self, run: Run) -> None:
        """Put a run's stored settings into the controls that are at their defaults, so that the code has them too."""
        if not (run.path / RECIPE).is_file():  # it stopped before it began, and starts anew
            return
        self._take_settings(self._state.out, run.settings | self._state.options())
        if self._has_default_recipe():
            self._take_recipe(run.recipe)

    def _has_default_recipe(self) -> bool:
        return self._state.recipe is None

    def _follow_running_job(self, *, in_any_folder: bool) -> None:
        """Follow an earlier panel's job that trains into this folder or, with `in_any_folder`, on this dataset."""
        state = self._state
        for job in TrainingJob.running[::-1]:
            request = job.request
            is_same_data = state.records is None or repr(state.records._origin) == repr(request.records._origin)
            if job.folder == files.absolute(state.folder) or (in_any_folder and is_same_data):
                if is_same_data:
                    self._set(records=request.records)
                self._take_settings(request.out, request.options)
                self._take_recipe(request.recipe)
                # What this cell asks for stays in the controls, for the next start.
                self._set(
                    **changed_from(TrainingState, model=state.model, epochs=state.epochs, recipe_name=state.recipe_name)
                )
                self._follow(job)
                return

    def _open_earlier(self) -> None:
        folder = self._earlier.value
        self._earlier.index = 0
        if folder is None or self._state.records is None or self._training.is_busy:
            return
        run = open_run(folder)
        recipe = run.recipe  # if it does not load, the controls stay as they are
        self._take_settings(folder, run.settings)
        self._take_recipe(recipe)
        if run.best_epoch:
            self._follow(TrainingJob(replace(self._state.request("open"), options=self._state.options())))
        self._pane.selected_index = 0

    def _take_settings(self, out: str, settings: Mapping[str, object]) -> None:
        numbers = {name: "" if settings.get(name) is None else str(settings[name]) for name in NUMBERS}
        switches = {name: bool(settings.get(name)) for name in ("balance_classes", "fine_tune", "tensorboard")}
        model = settings.get("model") if settings.get("model") in DEFAULTS else "small"
        self._set(out=out, model=model, preset=settings.get("preset") or "", **numbers, **switches)
        self._saver.clear()

    def _take_recipe(self, recipe: Recipe | None) -> None:
        if recipe is None:
            self._set(recipe_name=MILD)
        elif recipe != self._state.recipe:
            self._choose_recipe("the earlier run's", recipe)

    def _follow(self, job: TrainingJob) -> None:
        request = job.request
        older_run = _run_in(request.out) if request.options.get("overwrite") else None
        on_failure = partial(self._on_failure, request, self._state, older_run)
        self._job = job
        self._set(ran=request, histories={}, status="", run=None, outcome=None, uses={}, overwrite=False)
        self._saver.clear()
        self._meter.begin("Starting Keras…")
        self._pane.selected_index = 0
        self._training.submit(job.follow, partial(self._finish, request), on_failure=on_failure)

    def _on_failure(
        self, request: TrainRequest, before: TrainingState, older_run: Run | None, error: Exception
    ) -> None:
        self._set(status="", overwrite=False)
        if isinstance(error, Cancelled):
            self._show_stopped(request, older_run)
        elif not self._state.histories:  # it was refused, so the results from before are still the latest
            self._set(
                ran=before.ran, histories=before.histories, run=before.run, outcome=before.outcome, uses=before.uses
            )
            if not before.histories and self._state.folder == request.out:
                self._set(overwrite=before.overwrite)
        self._list_runs()

    def _show_stopped(self, request: TrainRequest, older_run: Run | None) -> None:
        run = _run_in(request.out)
        if run is None:
            message = "Stopped in the first epoch."
        elif older_run is not None and run.history == older_run.history:
            message = "Stopped in the first epoch. The older run is kept."
        else:
            plain = _run_in(request.plain) if len(self._state.histories) > 1 else None
            runs = [run, plain] if plain else [run]
            epochs = counted(len(runs[-1].history["loss"]), "whole epoch")
            message = f"Stopped after {epochs} of {runs[-1].path.name}. Resume goes on from there."
            self._set(run=run, histories=_histories(request, runs))
        self._set(status=markup.notice(message, "info"))

    def _report(self, progress: Progress) -> None:
        self._meter.report(progress)
        detail = progress.detail
        ran = self._state.ran
        if "loss" not in detail or ran is None:
            return
        share = detail["input_share"]
        status = markup.paragraph(
            f"{detail['run']}: {detail['text']}, training loss {detail['loss']:.3f}, "
            f"training accuracy {detail['accuracy']:.3f}"
        )
        bottleneck = "the input pipeline" if share > _INPUT_BOUND else "the model"
        self._pace = hint(
            f"{detail['images_per_second']:,.0f} images a second on {detail['device']}. "
            f"The bottleneck is {bottleneck}: {share:.0%} of the time goes on waiting for batches."
        )
        # The trainer adds to its lists one after the other, so some may be an epoch ahead.
        epochs = min(map(len, detail["history"].values()))
        history = {name: values[:epochs] for name, values in detail["history"].items()}
        self._set(status=status + self._pace)
        folder = str(Path(ran.out).with_name(detail["run"]))
        self._set(histories={**self._state.histories, folder: history})

    def _finish(self, request: TrainRequest, outcome: Outcome) -> None:
        runs = outcome.runs
        verdict = [f"Did the augmentation help? {compare(runs).verdict}"] if len(runs) > 1 else []
        status = markup.notices((*runs, *verdict), "success") + markup.notices(outcome.notes, "info")
        pace = self._pace if self._state.histories else ""
        self._set(ran=replace(request, split=outcome.split))
        self._set(run=runs[0], outcome=outcome, histories=_histories(request, runs), status=status + pace)
        self._list_runs()

    # Results

    def _review_mistakes(self) -> None:
        assert self._state.ran is not None and self.evaluation is not None
        self._browse_mistakes(self._state.ran.records, self.evaluation.worst)

    def _browse_mistakes(self, records: Dataset, mistakes: Dataset) -> None:
        older_browsers = self._below.children
        self._below.children = [BrowserPanel(records, mistakes=mistakes)]
        for browser in older_browsers:
            browser.close()

    def _on_model_used(self, outcome: Outcome, name: str, line: str) -> None:
        if outcome is self._state.outcome:
            self._set(uses={**self._state.uses, name: line})

    # Redrawing

    def _show(self, state: TrainingState) -> None:
        is_busy = self._training.is_busy
        has_data = state.records is not None
        summary = "Convert or open a dataset first." if state.records is None else state.records._summary()
        self._summary.value = markup.paragraph(summary, bold=has_data, muted=True)
        self._status.value = _other_data_notice(state) + state.status
        self._start.disabled = self._both.disabled = self._earlier.disabled = is_busy or not has_data
        self._stop.disabled = not is_busy
        self._resume.disabled = self._start.disabled or not holds_run(state.folder)
        self._bound["fine_tune"].disabled = self._bound["preset"].disabled = state.model != "pretrained"
        show_if(is_busy, self._meter)
        set_choices(self._bound["recipe_name"], MILD, *PRESETS, *state.recipes)
        set_choices(self._earlier, _PICK, *as_choices(state.earlier))
        if self._overlay.options != state.earlier:
            self._overlay.options = state.earlier
            self._overlay.value = state.overlay
        self._results.show(state.outcome)
        self._show_curves(state, delay=_REDRAW_AFTER if is_busy else 0)

    def _show_curves(self, state: TrainingState, delay: float) -> None:
        def draw(_: object) -> plots.Plot | None:
            histories = {folder: open_run(folder).history for folder in state.overlay} | dict(state.histories)
            groups = {name: [history] for name, history in histories.items() if history["loss"]}
            plot = plots.curves(groups)
            return plot if groups and plot.png else None  # which draws it here, in the background

        def show(plot: plots.Plot | None) -> None:
            self._curves_plot = plot
            self._curves.value = plot.png if plot else b""
            show_if(plot, self._curves)

        subject = (state.histories, state.overlay)
        if subject == self._curves_subject:
            return
        if not state.histories or self._curves_subject[0].keys() - state.histories.keys():
            self._drawing.cancel()  # remove an earlier run's curves at once
            show(None)
        self._curves_subject = subject
        if any(subject):
            self._drawing.submit(draw, show, delay=delay)

    def _snapshot(self) -> Snapshot | None:
        return Snapshot(self._curves_plot, lambda plot: plot) if self._curves_plot else None


def _other_data_notice(state: TrainingState) -> str:
    if state.ran is None or state.ran.records is state.records:
        return ""
    return markup.notice(f"All below is of {state.ran.out} on {state.ran.records.path}, not on the dataset above.")


def _run_in(folder: str) -> Run | None:
    with suppress(WorkbenchError):
        return open_run(folder)
    return None


def _histories(request: TrainRequest, runs: list[Run]) -> dict[str, dict[str, list[float]]]:
    return {str(Path(folder)): run.history for folder, run in zip((request.out, request.plain), runs, strict=False)}
