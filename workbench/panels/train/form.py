"""TrainForm: what the training panel's controls ask for."""

from typing import Any

from workbench._util import files
from workbench.augment.recipe import PRESETS, Recipe
from workbench.errors import WorkbenchError
from workbench.panels.base.session import Session
from workbench.panels.base.settings import AUTO, Setting, changed_from, free_name, settings_of
from workbench.panels.train import stored
from workbench.panels.train.request import DEVICE_OPTIONS, TrainRequest
from workbench.training.options import TrainOptions, default_size

MILD = "mild"  # the recipe that `train` chooses
OWN = "your own"  # the session's recipe
STORED = "as in the run"  # the recipe of the run that was opened or resumed
[EPOCHS] = settings_of(TrainOptions, "epochs")
SETTINGS = [
    *settings_of(TrainOptions, "batch_size", "learning_rate", "patience", "seed", "balance_classes", "tensorboard"),
    Setting("devices", "Device", choices={AUTO: None, "only the CPU": "CPU:0"}),
    *settings_of(TrainOptions, "xla"),
]
PRETRAINED_SETTINGS = settings_of(TrainOptions, "fine_tune", "preset")


class TrainForm:
    def __init__(self, session: Session, out: files.PathLike | None) -> None:
        self.session = session
        self.out = str(out or free_name("runs/run"))
        self.is_out_chosen = out is not None
        self.options: dict[str, Any] = {}
        self.recipe_name = MILD
        self.stored_recipe: Recipe | None = None
        self._inherited: set[str] = set()  # the options that came with a stored run

    @property
    def folder(self) -> str:
        return self.out.rstrip("/\\")

    @property
    def model_name(self) -> str:
        return self.options.get("model", TrainOptions.model)

    @property
    def device_options(self) -> dict[str, Any]:
        return {name: self.options[name] for name in DEVICE_OPTIONS if name in self.options}

    @property
    def recipe(self) -> Recipe | None:
        data = self.session.data
        if self.recipe_name not in PRESETS or data is None:
            return {OWN: self.session.recipe, STORED: self.stored_recipe}.get(self.recipe_name)
        make_recipe = PRESETS[self.recipe_name]
        # Asking other weights for their size may take a download. Most have the recipes' default size.
        return make_recipe() if "preset" in self.options else make_recipe(default_size(data, self.model_name))

    def set_option(self, name: str, value: Any) -> None:
        self._inherited.discard(name)
        self.options = changed_from(TrainOptions, self.options | {name: value})
        TrainOptions(**self.options)  # refuses a wrong value at once

    def choose_model(self, name: str) -> None:
        self.drop_inherited()
        if name != "pretrained":
            for setting in PRETRAINED_SETTINGS:
                self.options.pop(setting.name, None)
        recipe_name = self.recipe_name
        self.session.share("model", name)
        self.recipe_name = recipe_name  # the Workbench may have adapted its recipe, but the user has not chosen that
        self.set_option("model", name)

    def request(self, **more_options: Any) -> TrainRequest:
        if self.session.data is None:
            raise WorkbenchError("There is no dataset to train on. Convert or open one first.")
        if not self.folder:
            raise WorkbenchError("Type a name beside “Run folder”, under More.")
        options = self.options | more_options
        has_older_run = stored.holds_run(self.folder)
        return TrainRequest(self.session.data, self.folder, self.recipe, options, has_older_run=has_older_run)

    def take_over(self, request: TrainRequest, *, keeps_recipe: bool = False) -> None:
        """Put another request's data and settings into the controls."""
        if request.records is not self.session.data:
            self.session.share("data", request.records)
        self.out = request.out
        self.is_out_chosen = True
        self.options = request.settings
        self._inherited = request.settings.keys() - {"model", *DEVICE_OPTIONS} if request.only_opens else set()
        if not keeps_recipe:
            self.stored_recipe = request.recipe
            self.recipe_name = MILD if request.recipe is None else STORED

    def drop_inherited(self) -> None:
        """Forget a stored run's settings. They include defaults that suit only its model and its data."""
        self.options = {name: value for name, value in self.options.items() if name not in self._inherited}
        self._inherited = set()
        if self.recipe_name == STORED:
            self.recipe_name = MILD if self.session.recipe is None else OWN
