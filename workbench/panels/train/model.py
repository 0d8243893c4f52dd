"""TrainModel: the settings of the next run, the run that is shown, and what is done with its model."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from workbench._util import files
from workbench._util.progress import Progress, Watcher
from workbench.augment.recipe import PRESETS, Recipe
from workbench.data.decisions import Decision
from workbench.errors import WorkbenchError, counted
from workbench.panels.base.jobs import Action, Cancelled
from workbench.panels.base.model import Fix, Model, Notice
from workbench.panels.base.session import Session
from workbench.panels.base.settings import AUTO, Setting, call, changed_from, free_name, not_yet_run, settings_of
from workbench.panels.train import stored
from workbench.panels.train.request import DEVICE_OPTIONS, PLAIN, Outcome, TrainingJob, TrainRequest
from workbench.training.comparison import compare
from workbench.training.options import TrainOptions, default_size
from workbench.training.prediction import Predictions
from workbench.training.run import Run, open_run
from workbench.viz.plots import History

MILD = "mild"  # the recipe that `train` chooses
OWN = "your own"  # the session's recipe
STORED = "as in the run"  # that of the run that was opened or resumed
[EPOCHS] = settings_of(TrainOptions, "epochs")
SETTINGS = [
    *settings_of(TrainOptions, "batch_size", "learning_rate", "patience", "seed", "balance_classes", "tensorboard"),
    Setting("devices", "Device", choices={AUTO: None, "only the CPU": "CPU:0"}),
    *settings_of(TrainOptions, "xla"),
]
PRETRAINED_SETTINGS = settings_of(TrainOptions, "fine_tune", "preset")


class TrainModel(Model):
    def __init__(
        self, out: files.PathLike | None = None, custom: Iterable[Any] = (), session: Session | None = None
    ) -> None:
        super().__init__(session)
        self.out = str(out or free_name("runs/run"))
        self.options: dict[str, Any] = {}
        self.recipe_name = MILD
        self.stored_recipe: Recipe | None = None
        self._inherited: set[str] = set()  # the options that came with that run
        self.earlier: list[str] = []  # the folders of the runs beside `out`
        self.stopped: Run | None = None  # that is offered for resuming
        self.model_path = "model.keras"
        self.photos_path = ""
        self.predictions: Predictions | None = None
        self.labels_path = "labels.csv"
        self.labels |= {setting.name: setting.label for setting in (EPOCHS, *SETTINGS, *PRETRAINED_SETTINGS)}
        self._custom = list(custom)
        self._is_out_given = out is not None
        self._ignored: set[Decision] = set()
        self._job: TrainingJob | None = None
        self.training = self.runner(is_long=True, on_progress=self._on_progress)
        self._using = self.runner(is_long=True)
        self._forget_results()

    @property
    def folder(self) -> str:
        return self.out.rstrip("/\\")

    @property
    def model_name(self) -> str:
        return self.options.get("model", TrainOptions.model)

    @property
    def recipe(self) -> Recipe | None:
        data = self.session.data
        if self.recipe_name in PRESETS and data is not None:
            # Asking a preset for its size may take a download. Most have the recipes' default size.
            sizes = [] if "preset" in self.options else [default_size(data, self.model_name)]
            return PRESETS[self.recipe_name](*sizes)
        return {OWN: self.session.recipe, STORED: self.stored_recipe}.get(self.recipe_name)

    @property
    def is_data_replaced(self) -> bool:
        """Whether the shown run's dataset has been written again, so that its images are gone."""
        return self.ran is not None and self.session.has_replaced(self.ran.records)

    def open(self) -> None:
        """Follow a job that an earlier panel left running, or else look for a run that was stopped."""
        data = self.session.data
        for job in TrainingJob.running[::-1]:
            request = job.request
            is_same_data = data is None or repr(data._origin) == repr(request.records._origin)
            if job.folder == files.absolute(self.folder) or (is_same_data and not self._is_out_given):
                asked = self.options  # what this cell asks for stays in the controls, for the next start
                self._take_over(request, keeps_recipe=self.recipe_name == OWN)
                self.options |= asked
                self._follow(job)
                return
        self._list_runs()

    def on_session_change(self, name: str) -> None:
        if name == "recipe":
            self.recipe_name = OWN
        elif name == "data":
            self._drop_inherited()
            self._list_runs()

    def set_option(self, name: str, value: Any) -> None:
        self._inherited.discard(name)
        if name == "model":
            self._drop_inherited()
        options = changed_from(TrainOptions, self.options | {name: value})
        if options.get("model") != "pretrained":
            options = {name: value for name, value in options.items() if name not in ("fine_tune", "preset")}
        self.options = options
        self.session.model = self.model_name
        if name == "model" and self.recipe_name == OWN:
            self.session.share("model", self.model_name)
        TrainOptions(**options)  # refuses a wrong value at once

    def set_out(self, out: str) -> None:
        self.out = out
        self._is_out_given = True
        self._list_runs()

    # Training

    def request(self, **more_options: Any) -> TrainRequest:
        """Return what the controls ask for."""
        if self.session.data is None:
            raise WorkbenchError("There is no dataset to train on. Convert or open one first.")
        if not self.folder:
            raise WorkbenchError("Type a name beside “Run folder”, under More.")
        options = self.options | more_options
        has_older_run = stored.holds_run(self.folder)
        return TrainRequest(self.session.data, self.folder, self.recipe, options, has_older_run=has_older_run)

    def train(self, **remedies: Any) -> None:
        if self.is_busy:
            return
        self.options |= {name: remedies[name] for name in DEVICE_OPTIONS if name in remedies}
        request = self.request(**remedies)
        unapplied = self.session.unapplied
        if unapplied - self._ignored:
            self.fixes = [
                Fix("Apply them first", partial(self.session.share, "wants_applying", True)),
                Fix("Train without them", partial(self._train_ignoring, unapplied)),
            ]
            raise WorkbenchError(f"The Browse tab has {counted(len(unapplied), 'decision')} that this dataset lacks.")
        older = stored.trained_run(self.folder)
        if older and not remedies.get("overwrite"):
            new_folder = free_name(self.folder.rstrip("0123456789").removesuffix("-") or self.folder)
            self.fixes = [
                Fix(f"Train as {new_folder}", partial(self._train_as, new_folder)),
                Fix("Replace it", partial(self.train, overwrite=True)),
            ]
            if not older.finished or self._has_more_epochs_than(older):
                self.fixes.append(Fix("Resume", partial(self.resume, self.folder)))
            raise WorkbenchError(f"{self.folder} already holds a run.")
        self._follow(TrainingJob(request))

    def stop(self) -> None:
        self._using.cancel()
        if self._job:  # which then cancels the job that follows it, once the run is safely on disk
            self._job.stop.set()

    def resume(self, folder: str) -> None:
        """Continue a stopped run, with its own data and settings. A stopped twin continues its comparison."""
        first_run = stored.trained_run(folder.removesuffix(PLAIN)) if folder.endswith(PLAIN) else None
        if first_run and first_run.finished:
            self._with_run(folder.removesuffix(PLAIN), self._train_plain, needs_own_data=True)
        else:
            self._with_run(folder, self._resume, needs_own_data=True)

    def open_earlier(self, folder: str) -> None:
        self._with_run(folder, lambda request: self._follow(TrainingJob(request)), needs_own_data=False)

    def train_plain(self) -> None:
        """Train the shown run's twin without augmentation, and compare the two."""
        assert self.ran is not None and self.run is not None
        if not self.run.settings["epochs"]:
            raise WorkbenchError(
                f"{self.ran.out} took no epochs, so it saw no augmented images. Set “Epochs” and train."
            )
        self._train_plain(replace(self.ran, only_opens=True, custom=[self.run.recipe]))

    def compare_with(self, folder: str) -> None:
        self._show_comparison(open_run(folder), f"other = wb.open_run({files.absolute(folder)!r})")

    def problems(self) -> list[Notice]:
        problems = []
        if self.stopped and not self.is_busy and not self.error:
            done = len(self.stopped.history["loss"])
            text = f"{self.stopped.path} stopped after {done} of {counted(self.stopped.settings['epochs'], 'epoch')}."
            problems.append(Notice(text, "info", [Fix("Resume", self._resume_stopped)]))
        if self.ran and self.is_data_replaced:
            text = f"{self.ran.records.path} has been written again since {self.ran.out} was scored. Train a new run."
            problems.append(Notice(text, "info"))
        elif self.ran and self.ran.records is not self.session.data:
            problems.append(Notice(f"The results below are of {self.ran.out} on {self.ran.records.path}.", "info"))
        return problems

    # Using the model

    def export(self) -> None:
        path = self.model_path

        def work(run: Run, progress: Watcher) -> str:
            return f"Exported {run.path} to {run.export(path)}, with its preprocessing and class names."

        self._use_model(path, f"run.export({path!r})", work)

    def label_photos(self) -> None:
        if not self.photos_path:
            raise WorkbenchError("Type the path of a folder of images beside “Photos”.")
        photos = files.absolute(self.photos_path)
        path = self.labels_path

        def work(run: Run, progress: Watcher) -> str:
            self.predictions = run.predict(photos, skip_bad=True, progress=progress)
            self.predictions.save(path)
            return f"{run.path} labelled {counted(len(self.predictions), 'image')} in {path}."

        self._use_model(path, call(f"run.predict({photos!r}, skip_bad=True).save", repr(path)), work)

    def review_mistakes(self) -> None:
        assert self.outcome is not None
        self.session.share("mistakes", self.outcome.evaluation.worst)

    def lines(self) -> list[str]:
        if self.ran is None:
            return ["# Choose a dataset first."] if self.session.data is None else _with_data(self.request())
        lines = [*_with_data(self.ran), *self.uses.values()]
        planned = self.request()
        is_same = (planned.records, Path(planned.out)) == (self.ran.records, Path(self.ran.out))
        is_same &= self.ran.only_opens or (planned.settings, planned.recipe) == (self.ran.settings, self.ran.recipe)
        return lines if is_same else lines + not_yet_run(*_with_data(planned))

    def _forget_results(self) -> None:
        self.ran: TrainRequest | None = None  # the attributes below are its results
        self.run: Run | None = None
        self.outcome: Outcome | None = None
        self.histories: Mapping[str, History] = {}  # by the run's name
        self.pace: Mapping[str, Any] = {}  # the details of the latest progress report
        self.seconds: float | None = None
        self.verdict = ""  # of a comparison
        self.predictions = None
        self.uses: dict[str, str] = {}  # the Python for what was done with the model

    def _list_runs(self) -> None:
        self.earlier = stored.runs_beside(self.folder)
        busy = [job.folder + suffix for job in TrainingJob.running for suffix in ("", PLAIN)]
        candidates = [self.folder, self.folder + PLAIN] if self._is_out_given else self.earlier
        runs = [stored.trained_run(folder) for folder in candidates if files.absolute(folder) not in busy]
        self.stopped = next((run for run in runs if run and stored.can_resume(run, self.session.data)), None)

    def _train_as(self, folder: str) -> None:
        self.set_out(folder)
        self.train()

    def _train_ignoring(self, decisions: set[Decision]) -> None:
        self._ignored = decisions
        self.train()

    def _resume_stopped(self) -> None:
        assert self.stopped is not None
        self.resume(str(self.stopped.path))

    def _device_options(self) -> dict[str, Any]:
        return {name: self.options[name] for name in DEVICE_OPTIONS if name in self.options}

    def _has_more_epochs_than(self, run: Run) -> bool:
        epochs = self.options.get("epochs")
        return Path(self.folder) == run.path and isinstance(epochs, int) and epochs > run.settings["epochs"]

    def _with_run(self, folder: str, action: Action, *, needs_own_data: bool) -> None:
        """Put a stored run's data and settings into the controls, and call `action` with a request that opens it."""
        custom = [*self._custom, *(self.session.recipe or ())]
        data = self.session.data

        def work(progress: Watcher) -> TrainRequest:
            run = open_run(folder, custom=custom)
            changes = self._device_options()
            if self._has_more_epochs_than(run):
                changes["epochs"] = self.options["epochs"]
            records = stored.data_of(run, data, progress) if needs_own_data or data is None else data
            return stored.request_to_open(run, folder, records, changes, custom)

        def start(request: TrainRequest) -> None:
            self._take_over(request)
            action(request)

        if not self.is_busy:
            self.begin(f"Opening {folder}…")
            self._using.submit(work, start)

    def _take_over(self, request: TrainRequest, *, keeps_recipe: bool = False) -> None:
        if request.records is not self.session.data:
            self.session.share("data", request.records)
        self.out = request.out
        self._is_out_given = True
        self.options = request.settings
        self._inherited = request.settings.keys() - {"model", *DEVICE_OPTIONS} if request.only_opens else set()
        if not keeps_recipe:
            self.stored_recipe = request.recipe
            self.recipe_name = MILD if request.recipe is None else STORED

    def _drop_inherited(self) -> None:
        """Forget a stored run's settings. They include defaults that suit only its model and its data."""
        self.options = {name: value for name, value in self.options.items() if name not in self._inherited}
        self._inherited = set()
        if self.recipe_name == STORED:
            self.recipe_name = MILD if self.session.recipe is None else OWN

    def _resume(self, request: TrainRequest) -> None:
        self._follow(TrainingJob(replace(request, only_opens=False, options={**request.options, "resume": True})))

    def _train_plain(self, request: TrainRequest, **remedies: Any) -> None:
        older = stored.trained_run(request.out + PLAIN)
        run = open_run(request.out)
        if older and not remedies and not stored.is_twin(older, run):
            self.fixes = [Fix("Replace it", partial(self._train_plain, request, overwrite=True))]
            raise WorkbenchError(f"{older.path} already holds a run, with other data or settings.")
        options = self._device_options() | (remedies or {"resume": True})
        self._follow(TrainingJob(replace(request, plain_options=options)))

    def _follow(self, job: TrainingJob) -> None:
        request = job.request
        is_twin_only = request.plain_options is not None and self.ran is not None and self.ran.out == request.out
        if not is_twin_only:
            self._forget_results()
            self.ran = request
        if request.plain_options is not None or request.options.get("resume"):
            self.histories = {Path(request.out).name: open_run(request.out).history}
        self._job = job
        self.stopped = None
        self.begin("Starting Keras…")
        self.training.submit(job.follow, partial(self._on_finished, job), on_failure=partial(self._on_failure, request))

    def _on_progress(self, progress: Progress) -> None:
        self.report(progress)
        if "loss" in progress.detail:
            self.pace = progress.detail
            # The trainer adds to its lists one after the other, so some may be an epoch ahead.
            epochs = min(map(len, self.pace["history"].values()))
            history = {name: values[:epochs] for name, values in self.pace["history"].items()}
            self.histories = {**self.histories, self.pace["run"]: history}

    def _on_finished(self, job: TrainingJob, outcome: Outcome) -> None:
        assert self.ran is not None
        self.ran = replace(self.ran, split=outcome.split)
        self.outcome = outcome
        self.run = outcome.run
        self.histories = {outcome.run.path.name: outcome.run.history}
        if not job.request.only_opens:
            self.seconds = time.monotonic() - job.start_time
        for note in outcome.run.notes:
            self.say(note, "info")
        if job.request.only_opens and not stored.was_trained_on(outcome.run, self.ran.records):
            self.say(
                f"{self.ran.out} was trained on another dataset. It is scored here on {self.ran.records.path}.", "info"
            )
        self._list_runs()
        if outcome.plain:
            self._show_comparison(outcome.plain, job.request.plain_line())

    def _on_failure(self, request: TrainRequest, error: Exception) -> None:
        self._list_runs()
        if not isinstance(error, Cancelled):
            self.offer_remedies(self.train, error)
        elif self.stopped is None:
            self.say("Stopped before an epoch was complete, or while scoring. Any older run is kept.", "info")
        if self.outcome:  # only its twin has failed
            return
        run = stored.trained_run(request.out)
        if isinstance(error, Cancelled) and run and not run.finished:
            self.run = run
            self.histories = {run.path.name: run.history}
        elif not self.histories:
            self._forget_results()

    def _show_comparison(self, other: Run, line: str) -> None:
        assert self.run is not None
        self.verdict = compare([self.run, other]).verdict
        self.histories = {run.path.name: run.history for run in (self.run, other)}
        self.uses["comparison"] = f"{line}\nprint(wb.compare([run, other]))"

    def _use_model(self, path: str, line: str, work: Action) -> None:
        """Run `work(run, progress)`, which writes `path` and returns a sentence, once that path may be written."""
        run = self.run

        def show(message: str) -> None:
            self.say(message, "success")
            self.uses[path] = line

        def start() -> None:
            self.begin("Working…")
            self._using.submit(partial(work, run), show, writes=True)

        self.confirm(path, start)


def _with_data(request: TrainRequest) -> list[str]:
    return [f"records = {request.records._origin!r}", *request.lines()]
