"""The training panel's state, what its buttons ask for, and the thread that does it, which outlives the panel."""

import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from workbench._util import files
from workbench._util.progress import Progress, Watcher
from workbench.augment.recipe import PRESETS, Recipe
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError
from workbench.panels.base.controller import REPORT_EVERY, Cancelled, OnProgress
from workbench.panels.base.controls import parse_number
from workbench.panels.base.panel import call, changed_from, not_yet_run
from workbench.training.evaluation import Evaluation, scores_html
from workbench.training.options import DEFAULTS, TrainOptions, default_size
from workbench.training.run import Run, open_run
from workbench.training.state import STATE

MILD = "mild, without flips"  # the menu's name for the recipe that `train` chooses
NUMBERS = {"epochs": int, "batch_size": int, "learning_rate": float, "patience": int, "seed": int}

History = Mapping[str, list[float]]
Mode = Literal["train", "compare", "open"]


class Outcome(NamedTuple):
    """What a finished request gives."""

    runs: list[Run]  # in a comparison, the run with augmentation is first
    evaluation: Evaluation
    scores: str  # HTML
    notes: list[str]
    split: str | None  # that was scored


@dataclass(frozen=True)
class TrainRequest:
    """A request to train a run, to train it with and without augmentation, or to open it. Each ends by scoring."""

    records: Dataset
    out: str
    recipe: Recipe | None
    options: Mapping[str, Any]  # of `train`
    mode: Mode
    has_older_run: bool = False  # whether one of its folders held a run when it was made
    split: str | None = "validation"  # to score: the dataset's own, or else the images that the run held out

    def perform(self, progress: Watcher) -> Outcome:
        from workbench.training.train import train  # Keras starts here, in the background

        if self.mode == "open":
            return self._open(progress)
        run = train(self.records, self.out, recipe=self.recipe, progress=progress, **self.options)
        runs = [run]
        if self.mode == "compare":
            options: dict[str, Any] = run.settings | self._plain_options()
            plain = train(self.records, self.plain, recipe=run.recipe.for_evaluation(), progress=progress, **options)
            if plain.settings != run.settings:
                raise WorkbenchError(
                    f"{self.plain} holds an older run with other settings.",
                    advice="Replace both with {overwrite=True}.",
                )
            runs.append(plain)
        return self._score(runs, self.split, progress)

    def _open(self, progress: Watcher) -> Outcome:
        run = open_run(self.out)._running_on(**self._device)
        try:
            outcome = self._score([run], self.split, progress)
        except WorkbenchError:  # another dataset may have none of the run's validation images
            outcome = self._score([run], None, progress)
        trained_on = run._state.trained_on
        if trained_on is not None and trained_on.checksum != self.records._catalog.checksum():
            outcome.notes.append(
                "It was trained and scored on another dataset. "
                f"The scores and mistakes below are on {self.records.path}."
            )
        return outcome

    def _score(self, runs: list[Run], split: str | None, progress: Watcher) -> Outcome:
        evaluation = runs[0].evaluate(self.records, split=split, progress=progress)
        return Outcome(runs, evaluation, scores_html(evaluation), list(runs[0].notes), split)

    @property
    def plain(self) -> str:
        return plain_folder(self.out)

    def repeatable(self) -> "TrainRequest":
        """Adapt the request for a script that runs again and again, in any folder.

        The script replaces only a run that it trains from the start, or one whose replacement the user confirmed.
        It resumes any other, since training that anew could give another model.
        """
        if self.mode == "open":
            return replace(self, out=files.absolute(self.out))
        may_replace = self.options.get("overwrite") or not self.has_older_run
        flag = "overwrite" if may_replace else "resume"
        return replace(self, options=self.settings | {flag: True})

    @property
    def settings(self) -> dict[str, Any]:
        """The options, without those that say what becomes of an older run."""
        return {name: value for name, value in self.options.items() if name not in ("resume", "overwrite")}

    def lines(self) -> list[str]:
        """Return Python that repeats the request. It takes the dataset from a variable `records`."""
        if self.mode == "open":
            lines = [f"run = wb.open_run({self.out!r})"]
        elif self.recipe is None:
            lines = ["run = " + call("wb.train", "records", repr(self.out), **self.options)]
        else:
            training = call("wb.train", "records", repr(self.out), "recipe=recipe", **self.options)
            lines = [f"recipe = {self.recipe!r}", f"run = {training}"]
        lines.append("print(run)")
        if self.mode == "compare":
            arguments = "records", repr(self.plain), "recipe=run.recipe.for_evaluation()", "**run.settings"
            lines += [
                "plain = " + call("wb.train", *arguments, **self._plain_options()),
                "print(wb.compare([run, plain]))",
            ]
        scoring = {} if self.split is None else {"split": self.split}
        return [*lines, "evaluation = " + call("run.evaluate", "records", **scoring), "print(evaluation)"]

    @property
    def _device(self) -> dict[str, Any]:
        return {name: self.options[name] for name in ("devices", "xla") if name in self.options}

    def _plain_options(self) -> dict[str, Any]:
        """Return what the run without augmentation needs beside the first run's settings."""
        return {"overwrite" if self.options.get("overwrite") else "resume": True, **self._device}


def plain_folder(out: str) -> str:
    """Name the folder of a comparison's run without augmentation."""
    return f"{out}-plain"


def holds_run(folder: str) -> bool:
    return os.path.isfile(os.path.expanduser(f"{folder}/{STATE}"))


class TrainingJob:
    """Performs a request in a thread. Running a cell again makes a new panel, which finds the job in `running`."""

    running: ClassVar[list["TrainingJob"]] = []

    def __init__(self, request: TrainRequest) -> None:
        self.request = request
        self.folder = files.absolute(request.out)
        self.stop = threading.Event()
        self._result = Future[Outcome]()
        self._latest = Progress("Starting", 0, 1)
        self.running.append(self)
        threading.Thread(target=self._run, daemon=True).start()

    def follow(self, progress: OnProgress) -> Outcome:
        """Report the job's progress until it ends. Raise Cancelled if it was stopped."""
        while not wait([self._result], REPORT_EVERY / 2).done:
            progress(self._latest)
        progress(self._latest)
        return self._result.result()

    def _run(self) -> None:
        try:
            outcome = self.request.perform(self._watch)
        except Exception as error:
            self.running.remove(self)
            self._result.set_exception(error)
        else:
            self.running.remove(self)
            self._result.set_result(outcome)

    def _watch(self, progress: Progress) -> None:
        if self.stop.is_set():
            raise Cancelled
        self._latest = progress


@dataclass(frozen=True)
class TrainingState:
    records: Dataset | None = None
    out: str = ""
    model: str = TrainOptions.model
    preset: str = ""
    recipe_name: str = MILD
    recipes: Mapping[str, Recipe] = field(default_factory=dict)  # beside the mild one and the presets
    epochs: str = ""  # the numbers are as they were typed
    batch_size: str = ""
    learning_rate: str = ""
    patience: str = ""
    seed: str = ""
    balance_classes: bool = False
    fine_tune: bool = False
    tensorboard: bool = False
    cpu_only: bool = False
    xla_off: bool = False
    overwrite: bool = False

    earlier: tuple[str, ...] = ()  # the runs beside `out`
    overlay: tuple[str, ...] = ()

    ran: TrainRequest | None = None  # the fields below are its results
    histories: Mapping[str, History] = field(default_factory=dict)  # by run folder
    status: str = ""  # HTML
    run: Run | None = None
    outcome: Outcome | None = None
    uses: Mapping[str, str] = field(default_factory=dict)  # the Python for what was done with its model

    @property
    def folder(self) -> str:
        return self.out.strip().rstrip("/\\")

    @property
    def recipe(self) -> Recipe | None:
        if self.recipe_name in PRESETS and self.records is not None:
            # Asking a preset for its size may take a download. Most have the recipes' default size.
            has_preset = self.model == "pretrained" and self.preset.strip()
            return PRESETS[self.recipe_name](*([] if has_preset else [default_size(self.records, self.model)]))
        return self.recipes.get(self.recipe_name)

    def options(self) -> dict[str, Any]:
        """Return the options for `train` that differ from its defaults."""
        is_pretrained = self.model == "pretrained"
        return changed_from(
            TrainOptions,
            model=self.model,
            **{name: parse_number(getattr(self, name), name, kind) for name, kind in NUMBERS.items()},
            balance_classes=self.balance_classes,
            fine_tune=is_pretrained and self.fine_tune,
            tensorboard=self.tensorboard,
            preset=(is_pretrained and self.preset.strip()) or None,
            devices="CPU:0" if self.cpu_only else None,
            xla=False if self.xla_off else None,
        )

    def request(self, mode: Mode, *, resume: bool = False) -> TrainRequest:
        if self.records is None:
            raise WorkbenchError("There is no dataset to train on. Convert or open one first.")
        if not self.folder:
            raise WorkbenchError("Type a name beside “Run folder”.")
        options = self.options()
        if mode == "compare" and self.model == "pretrained":  # with no epochs, neither run would be augmented
            options.setdefault("epochs", DEFAULTS[self.model].min_epochs)
        if self.overwrite and not resume:
            options["overwrite"] = True
        elif resume or mode == "compare":  # a comparison continues with whichever run it had reached
            options["resume"] = True
        has_older_run = holds_run(self.folder) or (mode == "compare" and holds_run(plain_folder(self.folder)))
        return TrainRequest(self.records, self.folder, self.recipe, options, mode, has_older_run)

    def is_about_to_repeat(self) -> bool:
        """Tell whether the controls still ask for what ran."""
        if self.ran is None or self.ran.records is not self.records or Path(self.ran.out) != Path(self.folder):
            return False
        return self.ran.mode == "open" or (self.ran.settings, self.ran.recipe) == (self.options(), self.recipe)

    def lines(self) -> list[str]:
        if self.ran is None:
            return ["# Choose a dataset first."] if self.records is None else _with_data(self.request("train"))
        lines = [*_with_data(self.ran), *self.uses.values()]
        if self.records is None or self.is_about_to_repeat():
            return lines
        return lines + not_yet_run(*_with_data(self.request("train")))


def _with_data(request: TrainRequest) -> list[str]:
    return [f"records = {request.records._origin!r}", *request.lines()]
