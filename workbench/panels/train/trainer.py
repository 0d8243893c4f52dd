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
from workbench.augment.recipe import PRESETS, Recipe, check_recipe
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError, check_choice, counted
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.models.weights import PRESET
from workbench.panels.base import controls
from workbench.panels.base.controls import field, row
from workbench.panels.base.lane import Cancelled
from workbench.panels.base.panel import Panel
from workbench.panels.base.saver import Saver
from workbench.panels.base.still import Sketch
from workbench.panels.browse.browser import BrowserPanel
from workbench.panels.train.results import Results
from workbench.panels.train.training_job import Job, Mode, Outcome, Request, holds_run, plain_folder
from workbench.panels.train.training_state import EARLIER, MILD, NUMBERS, YOURS, History, TrainingState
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
    """Trains on any dataset into the folder `out`. The results are `.run` and `.evaluation`.

    If an earlier panel is still training that run, this one follows it.
    """

    _NAMES: ClassVar[Mapping[str, str]] = {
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
        super().__init__(
            TrainingState(out=str(out or controls.free_name("runs/run")), model=model, epochs=str(epochs or ""))
        )
        ui, self._png, self._pace = self._ui, b"", ""
        self._job: Job | None = None
        self._drawn: tuple[Mapping[str, History], tuple[str, ...]] | None = None  # what the curves are of
        self._summary, self._status, self._meter, self._below = w.HTML(), w.HTML(), controls.Meter(), w.VBox()
        self._training, self._drawing = ui.lane(self._report), ui.lane()
        self._saver = Saver(ui)
        main = [
            self._bind("out", controls.text("Run folder", 260), self._aim),
            self._bind("model", field(w.Dropdown, "Model", 160, options=list(DEFAULTS)), self._on_model),
            self._bind("recipe_name", field(w.Dropdown, "Recipe", 210, options=[MILD, *PRESETS])),
        ]
        epochs_field, *numbers = (
            self._bind(name, controls.text(description, width, placeholder=placeholder), self._check)
            for name, description, width, placeholder in (
                ("epochs", "Epochs", 130, "auto"),
                ("batch_size", "Batch size", 150, "auto"),
                ("learning_rate", "Learning rate", 180, "auto"),
                ("patience", "Stop after epochs without gain", 270, "never"),
                ("seed", "Seed", 110, "0"),
            )
        )
        overwrite = self._bind("overwrite", controls.tick("Replace an older run"), self._saver.clear)
        ticks = (
            self._bind(name, controls.tick(description))
            for name, description in (
                ("balance_classes", "Balance the classes"),
                ("fine_tune", "Fine-tune pretrained weights"),
                ("tensorboard", "TensorBoard logs"),
                ("cpu_only", "Use only the CPU"),
                ("xla_off", "Turn XLA off"),
            )
        )
        preset = self._bind("preset", controls.text("Pretrained weights", 480, placeholder=PRESET))
        self._start = ui.button("Start", partial(self._train, "train"), button_style="primary")
        self._stop, self._resume = ui.button("Stop", self.stop), ui.button("Resume", self._go_on)
        self._both = ui.button("Train with and without augmentation", self._compare)
        self._earlier = field(w.Dropdown, "Open an earlier run", 340, options=[_PICK])
        self._overlay = self._bind("overlay", field(w.SelectMultiple, "Overlay their curves", 340, rows=8))
        self._curves = w.Image(format="png", layout={"max_width": "900px", "width": "100%"})
        self._results = Results(ui, lambda: self._review(self._state), self._used)
        pages = {
            "Curves": [self._curves],
            **self._results.pages,
            "Earlier runs": [self._earlier, self._overlay],
            "More settings": [row(*numbers), row(*ticks), preset],
        }
        self._pane = controls.pane(pages, _HEIGHT)
        self._arrange(
            self._summary,
            row(*main, epochs_field),
            row(self._start, self._stop, self._resume, self._both, overwrite),
            self._saver,
            self._meter,
            ui.error_area,
            self._status,
            self._pane,
            self._code_fold,
            self._below,
        )
        ui.on_change(self._open_earlier, self._earlier)
        ui.act(lambda: self._use(None if records is None else open_dataset(records)))
        if recipe is not None:
            self.recipe = recipe
        ui.guard(lambda: self._adopt(is_any_folder=out is None))

    @property
    def run(self) -> Run | None:
        return self._state.run

    @property
    def evaluation(self) -> Evaluation | None:
        return self._state.outcome.evaluation if self._state.outcome else None

    @property
    def recipe(self) -> Recipe | None:
        """The chosen recipe. None leaves the choice to `wb.train`."""
        return self._state.recipe

    @recipe.setter
    def recipe(self, recipe: Recipe) -> None:
        check_recipe(recipe)
        self._ui.act(lambda: self._choose_recipe(YOURS, recipe))

    def start(self) -> None:
        """Train, as the button does."""
        self._ui.act(partial(self._train, "train"))

    def stop(self) -> None:
        """Stop within a batch. Whole epochs are kept."""
        if self._job:
            self._job.stop()

    def close(self) -> None:
        if hasattr(self, "_job"):
            self.stop()
        super().close()

    # Settings

    def _use(self, records: Dataset | None) -> None:
        self._set(records=records)
        self._list_runs()

    def _choose_recipe(self, name: str, recipe: Recipe) -> None:
        self._set(recipes={**self._state.recipes, name: recipe}, recipe_name=name)

    def _check(self) -> None:
        self._state.options()

    def _aim(self) -> None:
        self._saver.clear()
        self._list_runs()

    def _on_model(self) -> None:
        """For the Workbench."""

    def _list_runs(self) -> None:
        beside = Path(self._state.folder).parent
        names = [path.parent.name for path in beside.expanduser().glob(f"*/{STATE}")]
        earlier = tuple(str(beside / name) for name in sorted(names, key=files.natural))
        self._set(earlier=earlier, overlay=tuple(one for one in self._state.overlay if one in earlier))

    # Jobs

    def _train(self, mode: Mode, *, resume: bool = False) -> None:
        if not self._training.is_busy:
            self._follow(Job(self._state.request(mode, resume=resume)))

    def _compare(self) -> None:
        """The tick confirms the name in the field. The second run has another name, so it is confirmed by itself."""
        start = partial(self._train, "compare")
        if self._state.overwrite:
            self._saver.ask("the run without augmentation", plain_folder(self._state.folder), start)
        else:
            start()

    def _go_on(self) -> None:
        ran = self._state.ran
        is_comparison = ran is not None and ran.mode == "compare" and ran.out == self._state.folder
        self._fill_in_from(open_run(self._state.folder))
        self._train("compare" if is_comparison else "train", resume=True)

    def _fill_in_from(self, run: Run) -> None:
        """Put a run's stored settings into the controls that are at their defaults, so that the code has them too."""
        if not (run.path / RECIPE).is_file():  # it stopped before it began, and starts anew
            return
        chosen = {name: value for name, value in self._state.options().items() if value}
        self._take_settings(self._state.out, run.settings | chosen)
        if self._has_default_recipe():
            self._take_recipe(run.recipe)

    def _has_default_recipe(self) -> bool:
        return self._state.recipe is None

    def _adopt(self, *, is_any_folder: bool) -> None:
        data, folder = self._state.records, files.absolute(self._state.folder)
        for job in Job.running[::-1]:
            is_same_data = data is None or repr(data._origin) == repr(job.request.records._origin)
            if job.folder == folder or (is_any_folder and is_same_data):
                self._set(records=job.request.records if data is None or is_same_data else data)
                asked, blank = self._state, TrainingState()
                self._take_settings(job.request.out, job.request.options)
                self._take_recipe(job.request.recipe)
                for name in ("model", "epochs", "recipe_name"):  # what this cell asks for waits for the next start
                    if getattr(asked, name) != getattr(blank, name):
                        self._set(**{name: getattr(asked, name)})
                self._follow(job)
                return

    def _open_earlier(self) -> None:
        folder, self._earlier.index = self._earlier.value, 0
        if folder is None or self._state.records is None or self._training.is_busy:
            return
        run = open_run(folder)
        recipe = run.recipe  # if it does not load, the controls stay as they are
        self._take_settings(folder, run.settings)
        self._take_recipe(recipe)
        if run.best_epoch:
            self._follow(Job(replace(self._state.request("open"), options=self._state.options())))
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
            self._choose_recipe(EARLIER, recipe)

    def _follow(self, job: Job) -> None:
        request, before = job.request, self._state
        older = _run_in(request.out) if request.options.get("overwrite") else None

        def stopped(error: Exception) -> None:
            run = _run_in(request.out)
            is_older_kept = run is not None and older is not None and run.history == older.history
            if not isinstance(error, Cancelled):
                if not self._state.histories:  # it was refused, so what ran before is still the latest
                    self._set(
                        ran=before.ran,
                        histories=before.histories,
                        run=before.run,
                        outcome=before.outcome,
                        uses=before.uses,
                    )
                self._set(status="")
            elif run is None or is_older_kept:
                kept = " The older run is kept." if is_older_kept else ""
                self._set(status=markup.notice(f"Stopped in the first epoch.{kept}", "info"))
            else:
                runs = [run, *filter(None, [_run_in(request.plain)] if len(self._state.histories) > 1 else [])]
                kept = counted(len(runs[-1].history["loss"]), "whole epoch")
                said = f"Stopped after {kept} of {runs[-1].path.name}. Resume goes on from there."
                self._set(run=run, histories=_histories(request, runs), status=markup.notice(said, "info"))
            was_refused = not self._state.histories and not isinstance(error, Cancelled)
            is_same_name = self._state.folder == request.out
            self._set(overwrite=before.overwrite and was_refused and is_same_name)
            self._list_runs()

        self._job, self._state = job, replace(before.cleared(), ran=request, overwrite=False)
        self._saver.clear()
        self._meter.begin("Starting Keras…")
        self._pane.selected_index = 0
        self._training.submit(job.follow, partial(self._finish, request), otherwise=stopped)

    def _report(self, progress: Progress) -> None:
        self._meter.report(progress)
        detail, ran = progress.detail, self._state.ran
        if "loss" not in detail or ran is None:
            return
        share = detail["input_share"]
        status = markup.paragraph(
            f"{detail['run']}: {detail['text']}, training loss {detail['loss']:.3f}, "
            f"training accuracy {detail['accuracy']:.3f}"
        )
        self._pace = markup.paragraph(
            f"{detail['images_per_second']:,.0f} images a second on {detail['device']}. The bottleneck is "
            f"{'the input pipeline' if share > _INPUT_BOUND else 'the model'}: {share:.0%} of the time goes on waiting "
            "for batches.",
            muted=True,
        )
        # The trainer adds to its lists one after the other.
        epochs = min(map(len, detail["history"].values()))
        history = {name: values[:epochs] for name, values in detail["history"].items()}
        self._set(status=status + self._pace)
        if self._state.histories.get(folder := str(Path(ran.out).with_name(detail["run"]))) != history:
            self._set(histories={**self._state.histories, folder: history})

    def _finish(self, request: Request, outcome: Outcome) -> None:
        runs = outcome.runs
        verdict = [f"Did the augmentation help? {compare(runs).verdict}"] if len(runs) > 1 else []
        status = markup.notices((*runs, *verdict), "success") + markup.notices(outcome.notes, "info")
        pace = self._pace if self._state.histories else ""
        self._set(ran=replace(request, split=outcome.split))
        self._set(run=runs[0], outcome=outcome, histories=_histories(request, runs), status=status + pace)
        self._list_runs()

    # Results

    def _review(self, state: TrainingState) -> None:
        assert state.ran is not None and state.outcome is not None
        browser = BrowserPanel(state.ran.records, mistakes=state.outcome.evaluation.worst)
        earlier, self._below.children = self._below.children, [browser]
        for one in earlier:
            one.close()

    def _used(self, outcome: Outcome, name: str, line: str) -> None:
        if outcome is self._state.outcome:
            self._set(uses={**self._state.uses, name: line})

    # The view

    def _show(self, state: TrainingState) -> None:
        is_busy, has_data = self._training.is_busy, state.records is not None
        words = "Convert or open a dataset first." if state.records is None else state.records._summary()
        self._summary.value = markup.paragraph(words, bold=has_data, muted=True)
        self._status.value = _if_of_other_data(state) + state.status
        self._start.disabled = self._both.disabled = self._earlier.disabled = is_busy or not has_data
        self._stop.disabled = not is_busy
        self._resume.disabled = self._start.disabled or not holds_run(state.folder)
        self._bound["fine_tune"].disabled = self._bound["preset"].disabled = state.model != "pretrained"
        controls.show(self._meter, is_busy)
        controls.set_options(self._bound["recipe_name"], [MILD, *PRESETS, *state.recipes])
        controls.set_options(self._earlier, [_PICK, *((one, one) for one in state.earlier)])
        if self._overlay.options != state.earlier:
            self._overlay.options, self._overlay.value = state.earlier, state.overlay
        self._results.show(state.outcome)
        self._show_curves(state, delay=_REDRAW_AFTER if is_busy else 0)

    def _show_curves(self, state: TrainingState, delay: float) -> None:
        def draw(_: object) -> bytes:
            histories = {**{one: open_run(one).history for one in state.overlay}, **state.histories}
            histories = {name: history for name, history in histories.items() if history["loss"]}
            return plots.curves(histories).png if histories else b""

        def show(png: bytes) -> None:
            self._curves.value = self._png = png
            controls.show(self._curves, png)

        if (subject := (state.histories, state.overlay)) == self._drawn:
            return
        if self._drawn is None or not state.histories or self._drawn[0].keys() - state.histories.keys():
            self._drawing.cancel()  # an earlier run's curves go at once
            show(b"")
        self._drawn = subject
        if state.histories or state.overlay:
            self._drawing.submit(draw, show, delay=delay)

    def _sketch(self) -> Sketch | None:
        return Sketch(self._png, plots.Plot) if self._png else None


def _if_of_other_data(state: TrainingState) -> str:
    if state.ran is None or state.ran.records is state.records:
        return ""
    return markup.notice(f"All below is of {state.ran.out} on {state.ran.records.path}, not on the dataset above.")


def _run_in(folder: str) -> Run | None:
    with suppress(WorkbenchError):
        return open_run(folder)
    return None


def _histories(request: Request, runs: list[Run]) -> dict[str, dict[str, list[float]]]:
    return {str(Path(folder)): run.history for folder, run in zip((request.out, request.plain), runs, strict=False)}
