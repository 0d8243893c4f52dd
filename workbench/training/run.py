"""A training run: a folder with its settings, recipe, history and models."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench._util import documents, files
from workbench._util.progress import Watcher
from workbench.augment.chain import Chain
from workbench.augment.recipe import Recipe, unchecked_evaluation
from workbench.data.class_files import ClassNames
from workbench.data.matching import renamed
from workbench.errors import WorkbenchError, counted
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.formats.unlabelled import open_images
from workbench.training import halves, unseen
from workbench.training.classifier import Classifier
from workbench.training.evaluation import Evaluation, evaluate
from workbench.training.prediction import Predictions, predict
from workbench.training.state import FORMAT, RECIPE, STATE, State, checkpoint_path, current_folder, is_whole, seen_in
from workbench.viz import markup, plots
from workbench.viz.display import Block, Displayed

if TYPE_CHECKING:  # these start Keras
    from workbench.models.device import Device
    from workbench.training.explanation import Explanation


class Run(Displayed):
    """What `train` and `open_run` return. It evaluates, predicts and exports with its best model."""

    def __init__(self, path: Path, recipe: Recipe | None = None, custom: Iterable[Any] = ()) -> None:
        self.path, self._folder = path, path.absolute()
        self._custom = list(custom) if isinstance(custom, Iterable) else [custom]
        self._devices: Sequence[str] | None = None
        self._xla: bool | None = None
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
        """The accuracy to expect on new images, which is often below the best `val_accuracy` in the history.

        The best of many epochs is partly luck. So each half of the validation images is scored by the epoch that
        did best on the other half.
        """
        self._finished_best()
        return halves.accuracy(self._state.halves, self.history["val_accuracy"])

    @cached_property
    def model(self) -> Any:
        """The best epoch's Keras model, in float32 and calibrated. It takes what `recipe` gives."""
        return self._load(self._device(), self._finished_best())

    def evaluate(
        self,
        records: DatasetLike,
        *,
        split: str | None = None,
        class_names: ClassNames | None = None,
        tta: int = 0,
        devices: Sequence[str] | None = None,
        xla: bool | None = None,
        progress: Watcher = None,
    ) -> Evaluation:
        """Score the model on those images of a dataset that it did not train on. Classes are matched by name.

        Validation images are scored as for `accuracy`, by an epoch that they did not choose.

        Args:
            split: A split's name. By default the validation split, else the test split, else the whole dataset.
                "all" and "train" score the best epoch on images that it trained on too.
            class_names: The dataset's name for each of the model's classes, in their order, if the names differ.
            tta: Test-time augmentation: average over the image and this many views from the training recipe.
            devices: Such as "CPU:0". By default the first GPU, or what `train` was told.
            xla: Compile the model, as for `train`.
        """
        data = open_dataset(records, progress=progress)
        self._finished_best()
        classes = self._state.classes if class_names is None else renamed(self._state.classes, class_names)
        choice = unseen.choose(data, split, self._state, seen_in(self._files()), progress)
        return evaluate(partial(self._classifier, devices, xla), classes, choice, tta, progress)

    def predict(
        self,
        paths: DatasetLike | Iterable[Any],
        *,
        skip_bad: bool = False,
        tta: int = 0,
        devices: Sequence[str] | None = None,
        xla: bool | None = None,
        progress: Watcher = None,
    ) -> Predictions:
        """Label image files, all images under folders, a whole dataset or arrays. The options are `evaluate`'s.

        Args:
            skip_bad: List corrupt images with their `problem` instead of stopping.
        """
        data = open_images(paths, self._state.channels, progress)
        return predict(self._classifier(devices, xla), data, tta, skip_bad, progress)

    def explain(
        self,
        data: DatasetLike | Iterable[Any],
        *,
        count: int = 16,
        class_name: str | None = None,
        progress: Watcher = None,
    ) -> "Explanation":
        """Heat maps of the first `count` images: where the model finds the class that it answers, or `class_name`."""
        from workbench.training.explanation import explain

        opened = open_images(data, self._state.channels, progress)
        is_pretrained = self._state.options.model == "pretrained"
        return explain(self._classifier(), opened, count, class_name, progress, is_pretrained=is_pretrained)

    def export(self, path: files.PathLike, *, size: int | tuple[int, int] | None = None) -> Path:
        """Write the model with its preprocessing and class names, as .keras, .tflite, .onnx or a SavedModel folder.

        Args:
            size: Fix the input's side, or its (height, width).
        """
        from workbench.training.export import export

        if files.local_path(path).resolve() in self._folder.resolve().glob("epoch-*.keras"):
            raise WorkbenchError(f"{path} is one of this run's checkpoints. Export under another name.")
        return export(self._classifier(), path, size)

    def curves(self) -> plots.Plot:
        return plots.curves({self.path.name: self.history})

    def __repr__(self) -> str:
        options, done = self._state.options, self._state.epochs_done
        length = counted(done, "epoch") if done >= options.epochs else f"{done} of {options.epochs} epochs"
        best = f", validation accuracy {self.accuracy:.3f} (best epoch: {self.best_epoch})" if done else ""
        return f"{self.path.name}: {options.model} model, {length} on {self.device}{best}"

    def _blocks(self) -> list[Block]:
        return [markup.paragraph(self, bold=True), markup.notices(self.notes, "info"), self.curves()]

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

    def _device(self, devices: Sequence[str] | None = None, xla: bool | None = None) -> "Device":
        """One device answers, however many trained."""
        from workbench.models.device import Device

        first = Device(devices or self._devices).names[0]
        return Device([first], mixed_precision=False, xla=self._xla if xla is None else xla)

    def _load(self, device: "Device", epoch: int) -> Any:
        from workbench.models import calibration, checkpoints

        state, path = self._state, checkpoint_path(self._files(), epoch)
        if not is_whole(path):
            raise WorkbenchError(
                f"{path} is cut short or gone. If the run has been trained on since, open it again.",
                advice="Otherwise restore it from a copy, or go on from an earlier checkpoint with {resume=True}.",
            )
        with device.scope():
            model = checkpoints.load(path, device.policy, self._custom)
        if model.output_shape[-1] != len(state.labels):
            raise documents.invalid(self.path / STATE, f"its model has {model.output_shape[-1]} classes")
        calibration.set_temperature(model, state.temperatures[epoch - 1])
        return model

    def _classifier(
        self, devices: Sequence[str] | None = None, xla: bool | None = None, epoch: int | None = None
    ) -> Classifier:
        state, device = self._state, self._device(devices, xla)
        epoch = epoch or self._finished_best()
        is_loaded = epoch == self.best_epoch and device.names == self._device().names
        model = self.model if is_loaded else self._load(device, epoch)
        # This also has steps of the user's own tried on images with the run's channels.
        shape = Chain(self.recipe).output_shape(state.channels)
        if shape != tuple(model.input_shape[1:]):
            cause = f"its model takes {model.input_shape[1:]}, and its recipe and channels give {shape}"
            raise documents.invalid(self.path / STATE, cause)
        fixed = unchecked_evaluation(self.recipe)
        return Classifier(model, fixed, state.classes, state.channels, state.preparations, self.recipe, device)


def kept_on(run: Run, devices: Sequence[str] | None = None, xla: bool | None = None) -> Run:
    """Whoever had to train without the GPU or without XLA has to evaluate so too."""
    run._devices, run._xla = devices, xla
    return run


def state_of(run: Run) -> State:
    return run._state


def open_run(path: files.PathLike, *, custom: Iterable[Any] = ()) -> Run:
    """Open a run's folder. `custom` supplies steps, functions and Keras layers of your own."""
    folder = files.existing_path(path)
    if not os.path.isfile(folder / STATE):
        raise WorkbenchError(f"{folder} is not a training run: it has no {STATE}. Give the folder that wb.train wrote.")
    return Run(folder, custom=custom)
