"""A training run: a folder with its settings, recipe, history and models."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

from workbench import files, markup, plots
from workbench.augment.recipe import Recipe
from workbench.conversion.storage import Storage
from workbench.errors import WorkbenchError, counted
from workbench.progress import Watcher
from workbench.records.layouts import Label
from workbench.records.opening import RecordsLike, as_records
from workbench.training import evaluation, prediction
from workbench.training.options import Options

VERSION = 1
STATE, RECIPE, LOGS = "run.json", "recipe.json", "tensorboard"
METRICS = ("loss", "accuracy", "val_loss", "val_accuracy")
MODEL_FILE = re.compile(r"epoch-\d+\.keras|\.\w+\.draft\.\w+")


@dataclass
class State:
    """run.json. Replacing it is what makes an epoch count, so it never names a model that is not whole."""

    options: Options
    class_names: list[str]
    labels: list[Label]  # as stored in the records, for each class
    has_names: bool
    channels: int
    storage: Storage  # how the conversion treated images, and so how new photos are treated
    data_checksum: str
    validation_count: int
    device: str
    notes: list[str]
    history: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in METRICS})

    def save(self, folder: Path) -> None:
        files.write_document(folder / STATE, "run", VERSION, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with files.read_document(folder / STATE, "run", VERSION) as body:
            size = body["storage"]["size"]
            body["storage"] = Storage(**body["storage"] | {"size": size and tuple(size)})
            body["options"] = Options(**body["options"])
            return cls(**body)

    @property
    def epochs_done(self) -> int:
        return len(self.history["loss"])

    @property
    def best_epoch(self) -> int:
        """Counted from 1: the highest validation accuracy, and among equals the lowest loss."""
        scores = list(zip(self.history["val_accuracy"], (-loss for loss in self.history["val_loss"]), strict=True))
        return scores.index(max(scores)) + 1 if scores else 0

    @property
    def is_finished(self) -> bool:
        options = self.options
        # Fine-tuning gets its turn, and its own patience, however the frozen epochs went.
        since = max(self.best_epoch, options.thaw_epoch if options.fine_tune else 0)
        return self.epochs_done >= min(options.epochs, since + (options.patience or options.epochs))


def model_path(folder: Path, epoch: int) -> Path:
    return folder / f"epoch-{epoch:03d}.keras"


class Run:
    """What `train` and `open_run` return. It evaluates, predicts and exports with its best model."""

    def __init__(self, path: Path, recipe: Recipe | None = None, custom: Iterable[Any] = ()) -> None:
        self.path, self._state, self._custom = path, State.load(path), list(custom)
        self._folder = path.absolute()
        if recipe is not None:
            self.recipe = recipe

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe.load(self._folder / RECIPE, custom=self._custom)

    @property
    def history(self) -> dict[str, list[float]]:
        """`loss`, `accuracy`, `val_loss` and `val_accuracy`, with a value for each whole epoch."""
        return self._state.history

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self._state.options)

    @property
    def class_names(self) -> list[str]:
        return self._state.class_names

    @property
    def device(self) -> str:
        return self._state.device

    @property
    def notes(self) -> list[str]:
        return self._state.notes

    @property
    def finished(self) -> bool:
        return self._state.is_finished

    @property
    def best_epoch(self) -> int:
        return self._state.best_epoch

    @property
    def accuracy(self) -> float:
        """The best epoch's validation accuracy."""
        if not self.best_epoch:
            raise WorkbenchError(f"{self.path} has not finished an epoch yet. Train on with resume=True.")
        return self.history["val_accuracy"][self.best_epoch - 1]

    @cached_property
    def model(self) -> Any:
        """The best epoch's Keras model. It takes what `recipe` gives."""
        from workbench.backend import keras

        _ = self.accuracy
        path = model_path(self._folder, self.best_epoch)
        if not path.is_file():
            raise WorkbenchError(f"{path} is gone. If the run has been trained on since, open it again.")
        if self._state.options.model == "pretrained":
            with suppress(ImportError):
                import keras_hub  # noqa: F401  (registers its layers)
        try:
            own = {getattr(one, "__name__", ""): one for one in self._custom}
            return keras.saving.load_model(path, custom_objects=own, compile=False)
        except (TypeError, ValueError, OSError, KeyError, BadZipFile) as error:
            raise WorkbenchError(
                f"Could not load {path}: {str(error)[-300:]}\nIf the model has layers of your own, "
                "pass their classes along: wb.open_run(path, custom=[MyLayer])."
            ) from error

    def evaluate(self, records: RecordsLike, *, progress: Watcher = None) -> evaluation.Evaluation:
        """Score the validation split, else the test split, else all. Classes are matched by name."""
        return evaluation.evaluate(self._classifier(), as_records(records, progress), progress)

    def predict(
        self, paths: files.PathLike | Iterable[files.PathLike], *, skip_bad: bool = False, progress: Watcher = None
    ) -> prediction.Predictions:
        """Label image files, or all images under a folder."""
        return prediction.predict(self._classifier(), paths, skip_bad, progress)

    def export(self, path: files.PathLike) -> Path:
        """Write a .keras model, with its preprocessing and class names, that needs only Keras."""
        from workbench.training.exporting import export

        return export(self._classifier(), files.local_path(path))

    def curves(self) -> plots.Plot:
        return plots.curves({self.path.name: self.history})

    def __repr__(self) -> str:
        options, done = self._state.options, self._state.epochs_done
        length = counted(done, "epoch") if done >= options.epochs else f"{done} of {options.epochs} epochs"
        best = f", validation accuracy {self.accuracy:.3f} (epoch {self.best_epoch})" if done else ""
        return f"{self.path.name}: {options.model} model, {length} on {self.device}{best}"

    def _repr_html_(self) -> str:
        notes = "".join(markup.notice(note, "info") for note in self.notes)
        return markup.paragraph(self, bold=True) + notes + self.curves()._repr_html_()

    def _classifier(self) -> prediction.Classifier:
        state = self._state
        classes = dict(zip(state.labels, state.class_names, strict=True))
        return prediction.Classifier(
            self.model, self.recipe.for_evaluation(), classes, state.has_names, state.channels, state.storage
        )


def open_run(path: files.PathLike, *, custom: Iterable[Any] = ()) -> Run:
    """Open a run's folder. `custom` supplies steps, functions and Keras layers of your own."""
    folder = files.existing_path(path)
    if not os.path.isfile(folder / STATE):
        raise WorkbenchError(f"{folder} is not a training run: it has no {STATE}. Give the folder that wb.train wrote.")
    return Run(folder, custom=custom)
