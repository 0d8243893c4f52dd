"""A training run: a folder with its settings, recipe, history and models."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench import backend
from workbench._util import documents, files
from workbench._util.progress import Watcher
from workbench.augment.chain import Chain
from workbench.augment.recipe import Recipe
from workbench.errors import WorkbenchError, counted
from workbench.sources.detect import DatasetLike, open_dataset
from workbench.training import evaluation, prediction
from workbench.training.classifier import Classifier
from workbench.training.state import FORMAT, RECIPE, STATE, State, checkpoint_path, current_folder, is_whole
from workbench.viz import markup, plots


class Run:
    """What `train` and `open_run` return. It evaluates, predicts and exports with its best model."""

    def __init__(self, path: Path, recipe: Recipe | None = None, custom: Iterable[Any] = ()) -> None:
        self.path, self._folder, self._custom = (
            path,
            path.absolute(),
            list(custom) if isinstance(custom, Iterable) else [custom],
        )
        self._state = FORMAT.load(current_folder(path) / STATE)
        if recipe is not None:
            self.recipe = recipe

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe.load(self._files() / RECIPE, custom=self._custom)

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
        return self.history["val_accuracy"][self._finished_best() - 1]

    @cached_property
    def model(self) -> Any:
        """The best epoch's Keras model. It takes what `recipe` gives."""
        state, path = self._state, checkpoint_path(self._files(), self._finished_best())
        if not is_whole(path):
            raise WorkbenchError(
                f"{path} is cut short or gone. If the run has been trained on since, open it again.",
                advice="Otherwise restore it from a copy, or go on from an earlier checkpoint with {resume=True}.",
            )
        keras = backend.keras
        if state.options.model == "pretrained":
            with suppress(ImportError):
                import keras_hub  # noqa: F401  (registers its layers)
        try:
            own = {getattr(one, "__name__", ""): one for one in self._custom}
            model = keras.saving.load_model(path, custom_objects=own, compile=False)
        except (TypeError, ValueError, OSError, KeyError) as error:
            raise WorkbenchError(
                f"Could not load {path}: {str(error)[-300:]}\nIf the model has layers of your own, "
                "pass their classes along: wb.open_run(path, custom=[MyLayer])."
            ) from error
        if model.output_shape[-1] != len(state.labels):
            raise documents.invalid(self.path / STATE, f"its model has {model.output_shape[-1]} classes")
        return model

    def evaluate(self, records: DatasetLike, *, progress: Watcher = None) -> evaluation.Evaluation:
        """Score any dataset's validation split, else its test split, else all. Classes are matched by name."""
        data = open_dataset(records, progress=progress)
        return evaluation.evaluate(self._classifier(), data, self._state.trained_on, progress)

    def predict(
        self, paths: files.PathLike | Iterable[files.PathLike], *, skip_bad: bool = False, progress: Watcher = None
    ) -> prediction.Predictions:
        """Label image files, or all images under a folder."""
        return prediction.predict(self._classifier(), paths, skip_bad, progress)

    def export(self, path: files.PathLike) -> Path:
        """Write a .keras model, with its preprocessing and class names, that needs only Keras."""
        from workbench.training.export import export

        return export(self._classifier(), files.local_path(path))

    def curves(self) -> plots.Plot:
        return plots.curves({self.path.name: self.history})

    def __repr__(self) -> str:
        options, done = self._state.options, self._state.epochs_done
        length = counted(done, "epoch") if done >= options.epochs else f"{done} of {options.epochs} epochs"
        best = f", validation accuracy {self.accuracy:.3f} (epoch {self.best_epoch})" if done else ""
        return f"{self.path.name}: {options.model} model, {length} on {self.device}{best}"

    def _repr_html_(self) -> str:
        notes = markup.notices(self.notes, "info")
        return markup.paragraph(self, bold=True) + notes + self.curves()._repr_html_()

    def _finished_best(self) -> int:
        if not self.best_epoch:
            raise WorkbenchError(f"{self.path} has not finished an epoch yet.", advice="Train on with {resume=True}.")
        return self.best_epoch

    def _files(self) -> Path:
        """The folder, unless another run has taken this one's place there."""
        folder, own = current_folder(self._folder), self._state
        now = FORMAT.load(folder / STATE)
        if (now.data_checksum, now.after(own.epochs_done).history) != (own.data_checksum, own.history):
            raise WorkbenchError(
                f"{self.path} has been replaced since it was opened, so this run is stale. Open it again."
            )
        return folder

    def _classifier(self) -> Classifier:
        state, model = self._state, self.model
        # This also has steps of the user's own tried on images with the run's channels.
        shape = Chain(self.recipe).output_shape(state.channels)
        if shape != tuple(model.input_shape[1:]):
            cause = f"its model takes {model.input_shape[1:]}, and its recipe and channels give {shape}"
            raise documents.invalid(self.path / STATE, cause)
        return Classifier(model, self.recipe.for_evaluation(), state.classes, state.channels, state.preparations)


def state_of(run: Run) -> State:
    return run._state  # noqa: SLF001


def open_run(path: files.PathLike, *, custom: Iterable[Any] = ()) -> Run:
    """Open a run's folder. `custom` supplies steps, functions and Keras layers of your own."""
    folder = files.existing_path(path)
    if not os.path.isfile(folder / STATE):
        raise WorkbenchError(f"{folder} is not a training run: it has no {STATE}. Give the folder that wb.train wrote.")
    return Run(folder, custom=custom)
