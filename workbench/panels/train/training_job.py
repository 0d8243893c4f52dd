"""What a press of the training panel's buttons asks for, and the thread that does it, which outlives the panel."""

import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

from workbench._util import files
from workbench._util.progress import Progress, Watcher
from workbench.augment.recipe import Recipe
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError
from workbench.panels.base.lane import REPORT_EVERY, Cancelled
from workbench.panels.base.python import call
from workbench.training.evaluation import Evaluation, scores_html
from workbench.training.run import Run, kept_on, open_run, state_of
from workbench.training.state import STATE

Mode = Literal["train", "compare", "open"]


class Outcome(NamedTuple):
    runs: list[Run]  # that with augmentation first
    evaluation: Evaluation
    scores: str  # as HTML
    notes: list[str]
    split: str | None  # that was scored


@dataclass(frozen=True)
class Request:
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
            runs = [kept_on(open_run(self.out), **self._device)]
        else:
            runs = [train(self.records, self.out, recipe=self.recipe, progress=progress, **self.options)]
        if self.mode == "compare":
            settings: dict[str, Any] = runs[0].settings | self._going_on()
            runs.append(
                train(self.records, self.plain, recipe=runs[0].recipe.for_evaluation(), progress=progress, **settings)
            )
            if runs[0].settings != runs[1].settings:
                raise WorkbenchError(
                    f"{self.plain} holds an older run with other settings.",
                    advice="Replace both with {overwrite=True}.",
                )
        split = self.split
        try:
            evaluation = runs[0].evaluate(self.records, split=split, progress=progress)
        except WorkbenchError:
            if self.mode != "open":
                raise
            split = None  # another dataset may have none of the run's validation images
            evaluation = runs[0].evaluate(self.records, progress=progress)
        notes = [*runs[0].notes, *self._about_the_data(runs[0])]
        return Outcome(runs, evaluation, scores_html(evaluation), notes, split)

    def _about_the_data(self, run: Run) -> list[str]:
        trained_on = state_of(run).trained_on
        if self.mode != "open" or trained_on is None or trained_on.checksum == self.records._catalog.checksum():
            return []
        return [
            f"It was trained and scored on another dataset. The scores and mistakes below are on {self.records.path}."
        ]

    @property
    def plain(self) -> str:
        return plain_folder(self.out)

    def repeatable(self) -> "Request":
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
        """They take the dataset from a variable `records`."""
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
            lines += ["plain = " + call("wb.train", *arguments, **self._going_on()), "print(wb.compare([run, plain]))"]
        scoring = {} if self.split is None else {"split": self.split}
        return [*lines, "evaluation = " + call("run.evaluate", "records", **scoring), "print(evaluation)"]

    @property
    def _device(self) -> dict[str, Any]:
        return {name: self.options[name] for name in ("devices", "xla") if name in self.options}

    def _going_on(self) -> dict[str, Any]:
        return {"overwrite" if self.options.get("overwrite") else "resume": True, **self._device}


def plain_folder(out: str) -> str:
    """Name the folder of a comparison's run without augmentation."""
    return f"{out}-plain"


def holds_run(folder: str) -> bool:
    return os.path.isfile(os.path.expanduser(f"{folder}/{STATE}"))


class Job:
    """Running a cell again makes a new panel, which finds the job in `running` and follows it."""

    running: ClassVar[list["Job"]] = []

    def __init__(self, request: Request) -> None:
        self.request, self.folder = request, files.absolute(request.out)
        self._result, self._stop, self._latest = Future[Outcome](), threading.Event(), Progress("Starting", 0, 1)
        self.running.append(self)
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def follow(self, progress: Callable[[Progress], None]) -> Outcome:
        """Raises Cancelled if the job was stopped."""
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
        if self._stop.is_set():
            raise Cancelled
        self._latest = progress
