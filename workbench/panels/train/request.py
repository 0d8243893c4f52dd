"""What the training panel asks for, and the thread that does it, which outlives the panel."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from workbench._util import files
from workbench._util.progress import Progress, Watcher
from workbench.augment.recipe import Recipe
from workbench.data.dataset import Dataset
from workbench.errors import WARNING_LISTENER, WorkbenchError, keywords, warn
from workbench.panels.base.jobs import REPORT_EVERY, Cancelled, OnProgress
from workbench.training.evaluation import Evaluation
from workbench.training.run import Run, open_run

PLAIN = "-plain"  # ends the name of a run's twin without augmentation
DEVICE_OPTIONS = ("devices", "xla")


class Outcome(NamedTuple):
    """What a finished request gives."""

    run: Run
    evaluation: Evaluation
    split: str | None  # the split that was scored
    plain: Run | None


@dataclass(frozen=True)
class TrainRequest:
    """A request to train or open a run, and perhaps to train its twin without augmentation. It ends by scoring."""

    records: Dataset
    out: str
    recipe: Recipe | None
    options: Mapping[str, Any]  # of `train`
    only_opens: bool = False
    plain_options: Mapping[str, Any] | None = None  # of the run without augmentation, beside the first run's settings
    has_older_run: bool = False  # whether its folder held a run when it was made
    split: str | None = "validation"  # to score: the dataset's own, or else the images that the run held out
    custom: Sequence[Any] = ()

    @property
    def settings(self) -> dict[str, Any]:
        """The options, without those that say what becomes of an older run."""
        return {name: value for name, value in self.options.items() if name not in ("resume", "overwrite")}

    def perform(self, progress: Watcher) -> Outcome:
        from workbench.training.train import train  # Keras starts here, in the background

        if self.only_opens:
            run = open_run(self.out, custom=self.custom)._running_on(*map(self.options.get, DEVICE_OPTIONS))
        else:
            run = train(self.records, self.out, recipe=self.recipe, progress=progress, **self.options)
        plain = None
        if self.plain_options is not None:
            options = run.settings | dict(self.plain_options)
            plain = train(
                self.records, self.out + PLAIN, recipe=run.recipe.for_evaluation(), progress=progress, **options
            )
        try:
            return Outcome(run, run.evaluate(self.records, split=self.split, progress=progress), self.split, plain)
        except WorkbenchError:
            if not self.only_opens:
                raise
        # Another dataset may have none of the run's validation images.
        return Outcome(run, run.evaluate(self.records, progress=progress), None, plain)

    def repeatable(self) -> "TrainRequest":
        """Adapt the request for a script that runs again and again, in any folder.

        The script replaces only a run that it trains from the start, or one whose replacement the user confirmed.
        It resumes any other, since training that anew could give another model.
        """
        if self.only_opens:
            return replace(self, out=files.absolute(self.out))
        may_replace = self.options.get("overwrite") or not self.has_older_run
        return replace(self, options=self.settings | {"overwrite" if may_replace else "resume": True})

    def lines(self) -> list[str]:
        """Return Python that repeats the first run. It takes the dataset from a variable `records`."""
        if self.only_opens:
            lines = [f"run = wb.open_run({self.out!r})"]
        elif self.recipe is None:
            lines = [f"run = wb.train(records, {self.out!r}{keywords(self.options)})"]
        else:
            training = f"run = wb.train(records, {self.out!r}, recipe=recipe{keywords(self.options)})"
            lines = [f"recipe = {self.recipe!r}", training]
        scoring = f"evaluation = run.evaluate(records{keywords({'split': self.split})})"
        return [*lines, "print(run)", scoring, "print(evaluation)"]

    def plain_line(self) -> str:
        """Return Python that trains the twin of the run in a variable `run`."""
        arguments = f"recipe=run.recipe.for_evaluation(), **run.settings{keywords(self.plain_options or {})}"
        return f"other = wb.train(records, {self.out + PLAIN!r}, {arguments})"


class TrainingJob(threading.Thread):
    """Performs a request. Running a cell again makes a new panel, which finds the job among `running_jobs`."""

    _result: Outcome | Exception

    def __init__(self, request: TrainRequest) -> None:
        super().__init__(daemon=True)
        self.request = request
        self.folder = files.absolute(request.out)
        self.should_stop = False
        self.start_time = time.monotonic()
        self._latest = Progress("Starting Keras", 0, 1)
        self._warnings: list[str] = []
        self.start()

    def follow(self, progress: OnProgress) -> Outcome:
        """Pass on the job's progress and warnings until it ends. Raise Cancelled if it was stopped."""
        warning_count = 0
        while True:
            self.join(REPORT_EVERY / 2)
            is_done = not self.is_alive()
            for message in self._warnings[warning_count:]:
                warn(message)
                warning_count += 1
            if is_done:
                break
            progress(self._latest)
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    def run(self) -> None:
        WARNING_LISTENER.set(self._warnings.append)
        try:
            self._result = self.request.perform(self._watch)
        except Exception as error:
            self._result = error

    def _watch(self, progress: Progress) -> None:
        if self.should_stop:
            raise Cancelled
        self._latest = progress


def running_jobs() -> list[TrainingJob]:
    return [thread for thread in threading.enumerate() if isinstance(thread, TrainingJob)]
