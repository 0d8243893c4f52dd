"""TrainModel: starts, resumes and opens runs, and holds the results of the one that is shown."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from workbench._util import files
from workbench._util.progress import Progress, Watcher
from workbench.data.decisions import Decision
from workbench.errors import WorkbenchError, counted
from workbench.panels.base.jobs import Action, Cancelled
from workbench.panels.base.model import Fix, Model, Notice
from workbench.panels.base.session import Session
from workbench.panels.base.settings import cleaned, free_name, not_yet_run
from workbench.panels.train import stored
from workbench.panels.train.form import EPOCHS, OWN, PRETRAINED_SETTINGS, SETTINGS, TrainForm
from workbench.panels.train.request import DEVICE_OPTIONS, PLAIN, Outcome, TrainingJob, TrainRequest, running_jobs
from workbench.training.comparison import compare
from workbench.training.prediction import Predictions
from workbench.training.run import Run, open_run
from workbench.viz.plots import History


class TrainModel(Model):
    def __init__(
        self, out: files.PathLike | None = None, custom: Iterable[Any] = (), session: Session | None = None
    ) -> None:
        super().__init__(session)
        self.form = TrainForm(self.session, out)
        self.earlier: list[str] = []  # the folders of the runs beside the form's folder
        self.stopped: Run | None = None  # an unfinished run, which the panel offers to resume
        self.model_path = "model.keras"
        self.photos_path = ""
        self.predictions: Predictions | None = None
        self.labels_path = "labels.csv"
        self.labels |= {setting.name: setting.label for setting in (EPOCHS, *SETTINGS, *PRETRAINED_SETTINGS)}
        self._custom = list(custom)
        self._ignored: set[Decision] = set()  # decisions that the user chose not to apply before training
        self._job: TrainingJob | None = None
        self.training = self.long_runner(self._on_progress)
        self._using = self.long_runner()
        self._forget_results()

    @property
    def is_data_replaced(self) -> bool:
        """Whether the shown run's dataset has been written again, so that its images are gone."""
        return self.ran is not None and self.session.has_replaced(self.ran.records)

    def open(self) -> None:
        """Follow a job that an earlier panel left running, or else look for a run that was stopped."""
        form = self.form
        data = self.session.data
        for job in reversed(running_jobs()):
            is_same_data = data is None or repr(data._origin) == repr(job.request.records._origin)
            if job.folder == files.absolute(form.folder) or (is_same_data and not form.is_out_chosen):
                asked = form.options  # what this cell asks for stays in the controls, for the next start
                form.take_over(job.request, keeps_recipe=form.recipe_name == OWN)
                form.options |= asked
                self._follow(job)
                return
        self._list_runs()

    def on_session_change(self, name: str) -> None:
        if name == "recipe":
            self.form.recipe_name = OWN
        elif name == "data":
            self.form.drop_inherited()
            self._list_runs()

    def set_out(self, typed: str) -> None:
        self.form.out = cleaned(typed)
        self.form.is_out_chosen = True
        self._list_runs()

    # Training

    def train(self, **remedies: Any) -> None:
        if self.is_busy:
            return
        self.form.options |= {name: remedies[name] for name in DEVICE_OPTIONS if name in remedies}
        request = self.form.request(**remedies)
        unapplied = self.session.unapplied
        if unapplied - self._ignored:
            self.refuse(
                f"The Browse tab has {counted(len(unapplied), 'decision')} that this dataset lacks.",
                Fix("Apply them first", partial(self.session.share, "wants_applying", True)),
                Fix("Train without them", partial(self._train_ignoring, unapplied)),
            )
        older = stored.trained_run(request.out)
        if older and not remedies.get("overwrite"):
            new_folder = free_name(request.out.rstrip("0123456789").removesuffix("-") or request.out)
            fixes = [
                Fix(f"Train as {new_folder}", partial(self._train_as, new_folder)),
                Fix("Replace it", partial(self.train, overwrite=True)),
            ]
            if not older.finished or self._asks_to_extend(older):
                fixes.append(Fix("Resume", partial(self.resume, request.out)))
            self.refuse(f"{request.out} already holds a run.", *fixes)
        self._follow(TrainingJob(request))

    def stop(self) -> None:
        self._using.cancel()
        if self._job:
            self._job.should_stop = True  # the panel follows it until the run is safely on disk

    def resume(self, folder: str) -> None:
        """Continue a stopped run, with its own data and settings.

        If it is another run's twin, trained without augmentation, the two are then compared.
        """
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
            problems.append(Notice(text, "info", [Fix("Resume", partial(self.resume, str(self.stopped.path)))]))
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

        self._use_model(path, f"run.predict({photos!r}, skip_bad=True).save({path!r})", work)

    def review_mistakes(self) -> None:
        assert self.outcome is not None
        self.session.share("mistakes", self.outcome.evaluation.worst)

    def lines(self) -> list[str]:
        if self.session.data is None:
            return ["# Choose a dataset first."]
        planned = self.form.request()
        ran = self.ran or planned
        lines = [*_with_data(ran), *self.uses.values()]
        has_same_run = planned.records is ran.records and Path(planned.out) == Path(ran.out)
        has_same_settings = ran.only_opens or (planned.settings, planned.recipe) == (ran.settings, ran.recipe)
        return lines if has_same_run and has_same_settings else lines + not_yet_run(*_with_data(planned))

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
        folder = self.form.folder
        self.earlier = stored.runs_beside(folder)
        busy = [job.folder + suffix for job in running_jobs() for suffix in ("", PLAIN)]
        candidates = [folder, folder + PLAIN] if self.form.is_out_chosen else self.earlier
        runs = [stored.trained_run(path) for path in candidates if files.absolute(path) not in busy]
        self.stopped = next((run for run in runs if run and stored.can_resume(run, self.session.data)), None)

    def _train_as(self, folder: str) -> None:
        self.set_out(folder)
        self.train()

    def _train_ignoring(self, decisions: set[Decision]) -> None:
        self._ignored = decisions
        self.train()

    def _asks_to_extend(self, run: Run) -> bool:
        """Tell whether the controls name this run, with more epochs than it has."""
        epochs = self.form.options.get("epochs")
        return Path(self.form.folder) == run.path and isinstance(epochs, int) and epochs > run.settings["epochs"]

    def _with_run(self, folder: str, action: Action, *, needs_own_data: bool) -> None:
        """Put a stored run's data and settings into the controls, and call `action` with a request that opens it."""
        custom = [*self._custom, *(self.session.recipe or ())]
        data = self.session.data

        def work(progress: Watcher) -> TrainRequest:
            run = open_run(folder, custom=custom)
            changes = self.form.device_options
            if self._asks_to_extend(run):
                changes["epochs"] = self.form.options["epochs"]
            records = stored.data_of(run, data, progress) if needs_own_data or data is None else data
            return stored.request_to_open(run, folder, records, changes, custom)

        def start(request: TrainRequest) -> None:
            self.form.take_over(request)
            action(request)

        if not self.is_busy:
            self.begin(f"Opening {folder}…")
            self._using.submit(work, start)

    def _resume(self, request: TrainRequest) -> None:
        self._follow(TrainingJob(replace(request, only_opens=False, options={**request.options, "resume": True})))

    def _train_plain(self, request: TrainRequest, **remedies: Any) -> None:
        older = stored.trained_run(request.out + PLAIN)
        run = open_run(request.out)
        if older and not remedies and not stored.is_twin(older, run):
            fix = Fix("Replace it", partial(self._train_plain, request, overwrite=True))
            self.refuse(f"{older.path} already holds a run, with other data or settings.", fix)
        options = self.form.device_options | (remedies or {"resume": True})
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
