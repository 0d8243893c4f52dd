"""What the training panel's controls say, and what it ran last."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from workbench.augment.recipe import PRESETS, Recipe
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError
from workbench.panels.base.controls import number_in
from workbench.panels.base.python import not_yet_run
from workbench.panels.train.training_job import Mode, Outcome, Request, holds_run, plain_folder
from workbench.training.options import default_size
from workbench.training.run import Run

MILD, YOURS, EARLIER = "mild, without flips", "your own", "the earlier run's"
NUMBERS = {"epochs": int, "batch_size": int, "learning_rate": float, "patience": int, "seed": int}
SWITCHES = ("balance_classes", "fine_tune", "tensorboard")

History = Mapping[str, list[float]]


@dataclass(frozen=True)
class TrainingState:
    records: Dataset | None = None
    out: str = ""
    model: str = "small"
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

    ran: Request | None = None  # all below is about this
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
        numbers = {name: number_in(getattr(self, name), name, kind) for name, kind in NUMBERS.items()}
        options = {name: value for name, value in numbers.items() if value is not None}
        options |= {name: True for name in SWITCHES if getattr(self, name)}
        if self.model != "pretrained":
            options.pop("fine_tune", None)
        elif preset := self.preset.strip():
            options["preset"] = preset
        if self.cpu_only:
            options["devices"] = "CPU:0"
        if self.xla_off:
            options["xla"] = False
        return options if self.model == "small" else {"model": self.model} | options

    def request(self, mode: Mode, *, resume: bool = False) -> Request:
        if self.records is None:
            raise WorkbenchError("There is no dataset to train on. Convert or open one first.")
        if not self.folder:
            raise WorkbenchError("Type a name beside “Run folder”.")
        options = self.options()
        if self.overwrite and not resume:
            options["overwrite"] = True
        elif resume or mode == "compare":  # a comparison goes on with whichever run it had reached
            options["resume"] = True
        has_older_run = holds_run(self.folder) or (mode == "compare" and holds_run(plain_folder(self.folder)))
        return Request(self.records, self.folder, self.recipe, options, mode, has_older_run)

    def cleared(self) -> "TrainingState":
        return replace(self, ran=None, histories={}, status="", run=None, outcome=None, uses={})

    def is_about_to_repeat(self) -> bool:
        """Whether the controls still ask for what ran."""
        if self.ran is None or self.ran.records is not self.records or Path(self.ran.out) != Path(self.folder):
            return False
        return self.ran.mode == "open" or (self.ran.settings, self.ran.recipe) == (self.options(), self.recipe)

    def lines(self) -> list[str]:
        if self.ran is None:
            return ["# Choose a dataset first."] if self.records is None else _with_data(self.request("train"))
        lines = [*_with_data(self.ran), *self.uses.values()]
        if self.records is None or self.is_about_to_repeat():
            return lines
        return lines + not_yet_run(_with_data(self.request("train")))


def _with_data(request: Request) -> list[str]:
    return [f"records = {request.records._origin!r}", *request.lines()]
