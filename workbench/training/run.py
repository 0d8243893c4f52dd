"""A training run: a folder with its settings, recipe, history and models."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from workbench._util import documents, files
from workbench._util.progress import Watcher
from workbench.augment.chain import Chain
from workbench.augment.recipe import Recipe, unchecked_evaluation
from workbench.data.class_names import ClassNames
from workbench.data.model_input import renamed
from workbench.errors import WorkbenchError, counted
from workbench.formats.detect import DatasetLike, open_dataset, open_images
from workbench.models.head import set_temperature
from workbench.training.evaluation import Evaluation, evaluate, unseen_images
from workbench.training.prediction import Classifier, Predictions, predict
from workbench.training.state import (
    FORMAT,
    RECIPE,
    STATE,
    checkpoint_path,
    current_folder,
    is_complete,
    seen_in,
    unbiased_accuracy,
)
from workbench.viz import markup, plots
from workbench.viz.display import Block, Displayed

if TYPE_CHECKING:  # these start Keras
    from workbench.models.device import Device
    from workbench.training.explanation import Explanation


class Run(Displayed):
    """A trained classifier with its history, as `wb.train` and `wb.open_run` return it.

    It evaluates, predicts, explains and exports with the model of its best epoch.

    Args:
        path: The run's folder, which is also `.path`.
        recipe: The recipe that it trained with. By default it is read from the folder.
        custom: Your own steps, functions and Keras layer classes, if the run uses any.

    Example:
        >>> run.predict("photos/roses")[0].class_name in run.class_names
        True
    """

    _devices: Sequence[str] | None = None
    _xla: bool | None = None

    def __init__(self, path: Path, recipe: Recipe | None = None, custom: Iterable[Any] = ()) -> None:
        self.path = path
        self._folder = path.absolute()
        self._custom = list(custom) if isinstance(custom, Iterable) else [custom]
        self._state = FORMAT.load(current_folder(path) / STATE)
        if recipe is not None:
            self.recipe = recipe

    @cached_property
    def recipe(self) -> Recipe:
        """The recipe that the run trained with.

        Example:
            >>> run.recipe.for_evaluation()(records[0].image).shape
            (32, 32, 3)
        """
        return Recipe.load(self._checked_folder() / RECIPE, custom=self._custom)

    @property
    def history(self) -> dict[str, list[float]]:
        """The loss and the accuracy of each complete epoch, in training and in validation.

        It also has the metrics that your own model was compiled with. After `epochs=0` it has one row.

        Example:
            >>> list(run.history)
            ['loss', 'accuracy', 'val_loss', 'val_accuracy']
        """
        return self._state.history

    @property
    def settings(self) -> dict[str, Any]:
        """The options that decided the result, defaults included, by their names in `wb.train`.

        Example:
            >>> run.settings["model"], run.settings["batch_size"]
            ('small', 8)
        """
        return asdict(self._state.options)

    @property
    def class_names(self) -> list[str]:
        """The names of the classes, in the order of the model's outputs.

        Example:
            >>> run.class_names
            ['daisy', 'dandelion', 'roses', 'sunflowers', 'tulips']
        """
        return self._state.class_names

    @property
    def device(self) -> str:
        """Where the run last trained, in words.

        Example:
            >>> run.device
            'the ...PU (...'
        """
        return self._state.device

    @property
    def notes(self) -> list[str]:
        """Sentences on what training held out, left out or guessed, and on any early stop.

        Example:
            >>> run.notes
            []
        """
        return self._state.notes

    @property
    def finished(self) -> bool:
        """Whether all epochs are done, or `patience` stopped the run. If not, `wb.train(..., resume=True)` continues.

        Example:
            >>> run.finished
            True
        """
        return self._state.is_finished

    @property
    def best_epoch(self) -> int:
        """The epoch with the highest validation accuracy, counted from 1. It is 0 until an epoch is complete.

        Example:
            >>> scores = run.history["val_accuracy"]
            >>> scores[run.best_epoch - 1] == max(scores)
            True
        """
        return self._state.best_epoch

    @property
    def accuracy(self) -> float:
        """The accuracy to expect on new images, from 0 to 1. It is often below the best `val_accuracy`.

        The best of many epochs is partly luck. So each half of the validation images is scored by the epoch that
        did best on the other half.

        Example:
            >>> 0 <= run.accuracy <= 1
            True
        """
        self._require_model()
        return unbiased_accuracy(self._state.halves, self.history["val_accuracy"])

    @cached_property
    def model(self) -> Any:
        """The best epoch's Keras model, in float32 and calibrated. It takes what `recipe` gives.

        Example:
            >>> run.model.input_shape, run.model.output_shape
            ((None, 32, 32, 3), (None, 5))
        """
        self._require_model()
        return self._load(self._device(), self.best_epoch)

    def evaluate(
        self,
        records: DatasetLike,
        *,
        split: str | None = None,
        class_names: ClassNames | Mapping[str, str] | None = None,
        tta: int = 0,
        devices: Sequence[str] | None = None,
        xla: bool | None = None,
        progress: Watcher = None,
    ) -> Evaluation:
        """Score the model on those images of a dataset that it did not train on. Classes are matched by name.

        As for `accuracy`, each half of the validation images is scored by the epoch that did best on the other half.

        Args:
            records: Any dataset with labels, or its path.
            split: A split's name. By default the validation split, else the test split, else the whole dataset.
                "all" and "train" score the best epoch on images that it trained on too.
            class_names: The dataset's names for the model's classes, if they differ: a list in the model's order,
                or a mapping such as {"cat": "Katze"}.
            tta: Test-time augmentation: average over the image and this many views from the training recipe.
                From 0 to 1,000; 4 is usual.
            devices: Such as "CPU:0". By default the first GPU, or as given to `wb.train`.
            xla: Compile the model. By default on where that is faster, or as given to `wb.train`.
            progress: A function that gets each `Progress`, None for a bar, or False for silence.

        Returns:
            An `Evaluation`, with the accuracy, the confusion matrix and the worst mistakes.

        Example:
            >>> run.evaluate(records).count
            10
        """
        data = open_dataset(records, progress=progress)
        self._require_model()
        classes = self._state.classes if class_names is None else renamed(self._state.classes, class_names)
        scored = unseen_images(data, split, classes, self._state, seen_in(self._checked_folder()), progress)
        return evaluate(partial(self._classifier, devices, xla), classes, scored, tta, progress)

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
        """Label new images, after preparing them as the training images were prepared.

        Args:
            paths: Image files, folders of images, arrays, or any dataset.
            skip_bad: List corrupt images with their `problem` instead of stopping.
            tta: Test-time augmentation: average over the image and this many views from the training recipe.
                From 0 to 1,000; 4 is usual.
            devices: Such as "CPU:0". By default the first GPU, or as given to `wb.train`.
            xla: Compile the model. By default on where that is faster, or as given to `wb.train`.
            progress: A function that gets each `Progress`, None for a bar, or False for silence.

        Returns:
            A list with a `Prediction` for each image, which can be saved as CSV. Its `.notes` say if the images are
            far brighter or darker than the training images.

        Example:
            >>> len(run.predict("photos/roses"))
            12
        """
        data = open_images(paths, self._state.channels, progress)
        return predict(self._classifier(devices, xla), data, self._state.brightness, tta, skip_bad, progress)

    def explain(
        self,
        data: DatasetLike | Iterable[Any],
        *,
        count: int = 16,
        class_name: str | None = None,
        progress: Watcher = None,
    ) -> "Explanation":
        """Draw heat maps of where in each image the model finds its evidence for a class.

        Args:
            data: Image files, folders of images, arrays, or any dataset.
            count: How many of the first images to explain, from 1 to 1,000.
            class_name: The class to look for. By default the one that the model answers for each image.
            progress: A function that gets each `Progress`, None for a bar, or False for silence.

        Returns:
            An `Explanation`, which a notebook shows as a grid.

        Example:
            >>> run.explain(records, count=2, class_name="roses").class_names
            ['roses', 'roses']
        """
        from workbench.training.explanation import explain

        images = open_images(data, self._state.channels, progress)
        is_pretrained = self._state.options.model == "pretrained"
        return explain(self._classifier(), images, count, class_name, progress, is_pretrained=is_pretrained)

    def export(self, path: files.PathLike, *, size: int | tuple[int, int] | None = None) -> Path:
        """Write the model with its preprocessing and class names, for use without the workbench.

        It takes float32 images with values from 0 to 255. After training on 16-bit or float images, it takes values on
        their scale.

        Args:
            path: A file that ends in .keras, .tflite or .onnx, or a folder for a SavedModel.
            size: Fix the input's side in pixels, or its (height, width). By default it takes any size.

        Returns:
            The path of the export.

        Example:
            >>> run.export("flowers.keras").name
            'flowers.keras'
        """
        from workbench.training.export.exporter import export

        if files.local_path(path).resolve() in self._folder.resolve().glob("epoch-*.keras"):
            raise WorkbenchError(f"{path} is one of this run's checkpoints. Export under another name.")
        return export(self._classifier(), path, size)

    def curves(self) -> plots.Plot:
        """Plot the loss and the accuracy of each epoch.

        Returns:
            An image, which a notebook shows and `.save(path)` writes.

        Example:
            >>> run.curves().save("curves.png")
        """
        return plots.curves({self.path.name: [self.history]})

    def __repr__(self) -> str:
        options = self._state.options
        done = self._state.epochs_done
        model = f"{self.path.name}: {options.model} model"
        if done and not options.epochs:
            return f"{model}, no epochs, scored on {self.device}, validation accuracy {self.accuracy:.3f}"
        length = counted(done, "epoch") if done >= options.epochs else f"{done} of {options.epochs} epochs"
        score = f", validation accuracy {self.accuracy:.3f} (best epoch: {self.best_epoch})" if done else ""
        return f"{model}, {length} on {self.device}{score}"

    def _blocks(self) -> list[Block]:
        return [markup.paragraph(self, bold=True), markup.notices(self.notes, "info"), self.curves()]

    def _running_on(self, devices: Sequence[str] | None = None, xla: bool | None = None) -> Self:
        """Set where the model answers by default. If the GPU failed in training, it would fail in evaluation too."""
        self._devices = devices
        self._xla = xla
        return self

    def _require_model(self) -> None:
        if not self.best_epoch:
            raise WorkbenchError(
                f"{self.path} has not finished an epoch yet.", advice="Continue it with {resume=True}."
            )

    def _checked_folder(self) -> Path:
        """Return the folder of the run's files, unless another run has replaced this one since it was opened."""
        folder = current_folder(self._folder)
        stored = FORMAT.load(folder / STATE).after(self._state.epochs_done)
        if stored.data_checksum != self._state.data_checksum or stored.history != self.history:
            raise WorkbenchError(
                f"{self.path} has been replaced since it was opened, so this run is stale. Open it again."
            )
        return folder

    def _device(self, devices: Sequence[str] | None = None, xla: bool | None = None) -> "Device":
        """Choose the one device that answers, however many trained."""
        from workbench.models.device import Device

        first = Device(devices or self._devices).names[0]
        return Device(first, mixed_precision=False, xla=self._xla if xla is None else xla)

    def _load(self, device: "Device", epoch: int, *, calibrated: bool = True) -> Any:
        from workbench.models.architectures import load_checkpoint

        path = checkpoint_path(self._checked_folder(), epoch)
        if not is_complete(path):
            raise WorkbenchError(
                f"{path} is cut short or missing. If the run has trained further since you opened it, open it again.",
                advice="Otherwise restore it from a copy, or continue from an earlier checkpoint with {resume=True}.",
            )
        with device.scope():
            model = load_checkpoint(path, device.policy, self._custom)
        if model.output_shape[-1] != len(self.class_names):
            raise documents.invalid(self.path / STATE, f"its model has {model.output_shape[-1]} classes")
        if calibrated:
            set_temperature(model, self._state.temperatures[epoch - 1])
        return model

    def _classifier(self, devices: Sequence[str] | None = None, xla: bool | None = None, epoch: int = 0) -> Classifier:
        """Load the model of an epoch, by default the best one, with all that is needed to prepare its input."""
        from workbench.models.device import Runner

        self._require_model()
        state = self._state
        device = self._device(devices, xla)
        epoch = epoch or self.best_epoch
        is_loaded = epoch == self.best_epoch and device.names == self._device().names
        model = self.model if is_loaded else self._load(device, epoch)
        # This also tries the user's own steps on images with the run's channels.
        shape = Chain(self.recipe).output_shape(state.channels)
        if shape != tuple(model.input_shape[1:]):
            cause = f"its model takes {model.input_shape[1:]}, and its recipe and channels give {shape}"
            raise documents.invalid(self.path / STATE, cause)
        runner = Runner(model, device)
        for_evaluation = unchecked_evaluation(self.recipe)
        return Classifier(runner, for_evaluation, self.recipe, state.classes, state.channels, state.preparations)


def open_run(path: files.PathLike, *, custom: Iterable[Any] = ()) -> Run:
    """Open a run that `wb.train` saved, finished or not.

    Args:
        path: The run's folder.
        custom: Your own steps, functions and Keras layer classes, if the run uses any.

    Returns:
        The `Run`. Its model is loaded when it is first used.

    Example:
        >>> wb.open_run(run.path).history == run.history
        True
    """
    folder = files.existing_path(path)
    if not os.path.isfile(folder / STATE):
        raise WorkbenchError(f"{folder} is not a training run: it has no {STATE}. Give the folder that wb.train wrote.")
    return Run(folder, custom=custom)


def as_run(run: Run | files.PathLike) -> Run:
    return run if isinstance(run, Run) else open_run(run)
