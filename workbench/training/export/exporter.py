"""An export: put the preprocessing ahead of the model, write it, try it in its own runtime, and put it in place."""

import logging
import os
import re
import shutil
import tempfile
import threading
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench import augment as aug
from workbench._util import files, folders
from workbench.augment.libraries.adapters import is_layer, transforms_of
from workbench.augment.libraries.imported import Imported
from workbench.augment.recipe import Recipe
from workbench.augment.steps.geometry import Filled, Sized
from workbench.backend import keras
from workbench.errors import WorkbenchError, check_size, warn
from workbench.image import deep, warp
from workbench.image.deep import UNIT
from workbench.image.pixels import LUMA
from workbench.image.preparation import range_in, sizings
from workbench.models.device import BACKEND, filtered_log
from workbench.models.resizer import resampled
from workbench.training.export.formats import FORMATS, ExportFailed, ExportJob
from workbench.training.prediction import Classifier

layers = keras.layers

_FILE_SUFFIXES = (".keras", ".tflite", ".onnx")
# What TensorFlow writes, what a file browser leaves behind, and hidden files at the top, which are kept.
_REPLACEABLE = re.compile(
    r"(saved_model|fingerprint|keras_metadata)\.pb|assets|variables|variables/variables\.(index|data-\d+-of-\d+)"
    r"|(.*/)?(\.DS_Store|Thumbs\.db|desktop\.ini)|\..*"
)
# Probabilities are compared as logarithms, or a model that is sure of itself would hide any fault.
# The tolerances leave room for a GPU, which multiplies with 10 bits.
_ABSOLUTE_TOLERANCE = 0.05
_RELATIVE_TOLERANCE = 0.02
_SMALLEST_PROBABILITY = 1e-12  # under this, runtimes may round to 0


class Destination:
    """The path of an export, checked before any work. `suffix` is in lower case, and empty for a SavedModel."""

    def __init__(self, target: files.PathLike) -> None:
        path = files.local_path(target)
        self.path = path
        self.suffix = path.suffix.lower()
        has_slash = str(target).endswith(("/", os.sep))
        if path.name.lower() in _FILE_SUFFIXES:
            raise WorkbenchError(f"{path} is a suffix with no name. Export to model{path.name.lower()}.")
        if self.suffix not in _FILE_SUFFIXES:
            if self.suffix and not has_slash and not files.is_folder(path):
                raise WorkbenchError(
                    f"{path} ends in {path.suffix}, which is not an export format. End it in .keras, .tflite or "
                    ".onnx, or in a slash for a SavedModel folder."
                )
            self.suffix = ""
            self._check_replaceable()
        elif has_slash or files.is_folder(path):
            raise WorkbenchError(
                f"{path} names a folder, and a {self.suffix} model is one file. "
                f"Give a file's name, or leave out {path.suffix} for a SavedModel."
            )
        elif self.suffix == ".keras" and path.suffix != ".keras":
            raise WorkbenchError(f"Keras loads only files that end in .keras. Export to {path.stem}.keras instead.")

    def receive(self, finished: Path) -> None:
        """Copy a finished export here. Any older one stays until the copy is complete."""
        with files.explained(f"write {self.path}"):
            if self.suffix:
                with files.replacing(self.path, durable=True) as draft:
                    shutil.copyfile(finished, draft)
            else:
                with folders.atomic_folder(self.path, lambda _: self._check_replaceable()) as draft:
                    shutil.copytree(finished, draft, dirs_exist_ok=True)

    def _check_replaceable(self) -> None:
        path = self.path
        if files.is_file(path):
            raise WorkbenchError(f"{path} is a file, and a SavedModel is a folder. Choose a new folder.")
        if not files.is_folder(path):
            return
        if Path.cwd().is_relative_to(path.resolve()):
            raise WorkbenchError(f"{path} is or holds the working folder. Choose a new folder for the SavedModel.")
        with files.explained(f"read {path}"):
            names = (inside.relative_to(path).as_posix() for inside in path.rglob("*"))
            foreign = next((name for name in names if not _REPLACEABLE.fullmatch(name)), None)
            if foreign is None and not files.is_file(path / "saved_model.pb"):
                foreign = next((child.name for child in files.children(path)), None)
        if foreign is not None:
            raise WorkbenchError(
                f"{path} holds {foreign}, which a SavedModel would replace. Choose a new folder, or move that out."
            )
        folders.check_writable(path)


def export(classifier: Classifier, path: files.PathLike, size: int | tuple[int, int] | None = None) -> Path:
    """Write a model that takes RGB or gray images, of `size` or else of any size, and gives `probabilities`.

    It takes values from 0 to 255, or after training on deep images, values on those images' scale.
    """
    destination = Destination(path)
    _check_installed(destination)
    try:
        if size is None:
            _write_for_any_size(classifier, destination)
        else:
            _write(classifier, destination, check_size(size))
    except ExportFailed as error:
        raise WorkbenchError(
            f"Could not export {destination.path} as {FORMATS[destination.suffix].name}: {error}. "
            f"Nothing was written. {_way_out(destination)}"
        ) from error
    return destination.path


def _write_for_any_size(classifier: Classifier, destination: Destination) -> None:
    """Export for any input size. Some Keras layers need a fixed size, and then the model's own is used."""
    try:
        _write(classifier, destination, None)
    except ExportFailed as error:
        if not _leaves_resizing_to_keras(classifier):
            raise
        height, width = classifier.runner.network.input_shape[1:3]
        _write(classifier, destination, (height, width))
        warn(
            f"{destination.path} takes images of {height} × {width} only: the recipe's Keras layers do not export for "
            f"any size ({error}). Give size= for another, or begin the recipe with aug.Resize."
        )


def _leaves_resizing_to_keras(classifier: Classifier) -> bool:
    """Tell whether images reach the recipe at their own size, and its first step is no built-in resize or crop."""
    first_step = next((step for step in classifier.recipe if step.enabled), None)
    return not sizings(classifier.preparations) and not isinstance(first_step, Sized)


def _write(classifier: Classifier, destination: Destination, size: tuple[int, int] | None) -> None:
    thread = threading.get_ident()

    def should_log(record: logging.LogRecord) -> bool:
        """Keep errors, and other threads' messages. TensorFlow would log each folder that it writes."""
        return record.thread != thread or record.levelno >= logging.ERROR

    with (
        filtered_log("tensorflow", should_log),
        filtered_log("absl", should_log),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        job = ExportJob(Path(folder), destination.suffix, classifier.classes.names)
        with classifier.runner.device.scope():  # float32, whatever precision the user has set for new layers
            model = _with_preprocessing(classifier, size)
        if destination.suffix == ".keras" and BACKEND == "tensorflow":
            job.run(model, [])  # with no test: nothing is converted, and the user's own layers would not load
        else:
            _write_and_compare(job, model, classifier, size)
        destination.receive(job.result)


def _way_out(destination: Destination) -> str:
    if FORMATS[destination.suffix].convert:
        way = "Export to a SavedModel folder or a .keras file, or train without the layer or step that causes this."
    else:
        way = "Save run.model instead, and apply run.recipe.for_evaluation() yourself."
    if BACKEND != "tensorflow":
        way += " A model with layers of your own exports only when the run is opened with KERAS_BACKEND=tensorflow."
    return way


def _check_installed(destination: Destination) -> None:
    if not find_spec("tensorflow"):
        raise WorkbenchError(
            "Exporting needs TensorFlow, whichever backend trained the model, and it is missing. "
            "Run pip install . in the workbench folder, or copy the run to a machine that has TensorFlow."
        )
    missing = [name for name in ("onnx", "onnxruntime", "tf2onnx") if not find_spec(name)]
    if missing and destination.suffix == ".onnx":
        raise WorkbenchError(
            f"Exporting to ONNX needs the onnx extra, and {missing[0]} is missing. "
            'Run pip install ".[onnx]" in the workbench folder.'
        )


# The preprocessing, in stock Keras layers and operations


def _with_preprocessing(classifier: Classifier, size: tuple[int, int] | None) -> Any:
    """Build a Keras model from images as stored, of that size or of any, to their probabilities."""
    images = keras.Input((*(size or (None, None)), classifier.channels), name="images")
    x = _from_0_to_1(images, range_in(classifier.preparations))
    for preparation in classifier.preparations:
        if preparation.size is not None and preparation.size != tuple(x.shape[1:3]):
            x = resampled(x, [aug.Resize(preparation.size, preparation.fit)], antialias=preparation.antialias)
    steps = [step for step in classifier.recipe if step.enabled]
    for is_geometry, group in groupby(steps, lambda step: type(step) in (aug.Resize, aug.CenterCrop, aug.Pad)):
        if is_geometry:
            x = resampled(x, _without_fill(list(group)))
        else:
            for step in group:
                x = _applied(step, x)
    # Keras's image layers default to training=True, and that would spread to BatchNormalization and Dropout.
    return keras.Model(images, classifier.runner.network(x, training=False), name="classifier")


def _without_fill(steps: list[aug.Step]) -> list[aug.Step]:
    """Return these steps with black padding, the only kind that is exported. Refuse them if that would show."""
    black = [replace(step, fill=0) if isinstance(step, Filled) else step for step in steps]
    for white in (np.ones((24, 40)), np.ones((600, 400))):
        if not np.allclose(Recipe(steps)(white), Recipe(black)(white), atol=0.01):
            raise WorkbenchError(
                "An exported model pads with black only, and the evaluation recipe has another fill. "
                "Save run.model instead, and apply the preprocess function of run.recipe.tensorflow_code()."
            )
    return black


def _from_0_to_1(images: Any, value_range: deep.Range | None) -> Any:
    """Scale values to 0..1. Deep values become 256 gray levels first, as they did for training."""
    if value_range is not None:
        levels = _rescaled(images, value_range, deep.BYTES)
        levels = keras.ops.where(keras.ops.greater(levels, 0.0), levels, 0.0)  # which makes NaN black too
        images = keras.ops.round(keras.ops.minimum(levels, 255.0))
    return layers.Rescaling(1 / 255)(images)


def _applied(step: aug.Step, x: Any) -> Any:
    """Apply a step that changes only the values, or refuse one that Keras has no layers for."""
    kind = type(step)  # a subclass may do anything
    if kind is aug.Clip:
        return layers.ReLU(max_value=1)(x)
    if kind is aug.Standardize:
        centered = x - keras.ops.mean(x, axis=(1, 2, 3), keepdims=True)
        size = keras.ops.sum(keras.ops.ones_like(x), axis=(1, 2, 3), keepdims=True)
        norm = keras.ops.sqrt(keras.ops.sum(keras.ops.square(centered), axis=(1, 2, 3), keepdims=True))
        return centered * keras.ops.sqrt(size) / keras.ops.maximum(norm, 1.0)
    if kind is aug.Normalize and isinstance(step, aug.Normalize):
        mean, std = step.for_channels(x.shape[-1])
        return layers.Rescaling((1 / std).tolist(), (-mean / std).tolist())(x)
    if kind is aug.Greyscale:
        return _gray(x)
    if isinstance(step, aug.Apply):
        code = step._adapter.code
        if is_layer(code):
            if isinstance(step, Imported):
                x = _rescaled(x, UNIT, step.takes)
            for layer in transforms_of(code):
                x = layer(x, training=False)
            return _rescaled(x, step.gives or UNIT, UNIT) if isinstance(step, Imported) else x
    raise WorkbenchError(
        f"Keras has no built-in layer for {step!r:.200}, which is in the evaluation recipe. Save run.model instead, "
        "and apply run.recipe.for_evaluation() yourself."
    )


def _rescaled(x: Any, old: tuple[float, float], new: tuple[float, float]) -> Any:
    scale = (new[1] - new[0]) / (old[1] - old[0])
    return x if old == new else layers.Rescaling(scale, new[0] - old[0] * scale)(x)


def _gray(x: Any) -> Any:
    if x.shape[-1] == 1:
        return x
    mixer = layers.Dense(3, use_bias=False)
    gray = mixer(x)
    mixer.set_weights([np.outer(LUMA, np.ones(3))])
    return gray


# Checking an export. A converter can be wrong without saying so.


def _write_and_compare(job: ExportJob, model: Any, classifier: Classifier, size: tuple[int, int] | None) -> None:
    """Run the job, and refuse its result unless it answers four test images as the run does."""
    height, width = classifier.runner.network.input_shape[1:3]
    # The model has to shrink the first batch and to enlarge the second, each by an uneven factor.
    batches = [
        _test_images(3, size or (2 * height + 19, 3 * width + 31), classifier.channels),
        _test_images(1, size or (height // 2 + 7, width // 3 + 4), classifier.channels),
    ]
    low, high = range_in(classifier.preparations) or deep.BYTES
    on_own_scale = [low + batch * np.float32((high - low) / 255) for batch in batches]
    actual = np.concatenate(job.run(model, on_own_scale))
    prepared = [_prepared(classifier, image) for batch in batches for image in batch]
    expected = classifier.runner(np.stack(prepared))
    wrong = "the converted model is wrong, since on a test image it gives"
    if actual.shape != expected.shape:
        raise ExportFailed(f"{wrong} probabilities of shape {actual.shape} instead of {expected.shape}")
    logs = np.log(np.maximum([actual, expected], _SMALLEST_PROBABILITY))
    is_close = np.isclose(logs[0], logs[1], _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE, equal_nan=True)
    if not is_close.all():
        worst = np.argmax(np.where(is_close, -1, np.abs(actual - expected)))
        raise ExportFailed(
            f"{wrong} a probability of {actual.flat[worst]:.3g} where the run gives {expected.flat[worst]:.3g}"
        )


def _prepared(classifier: Classifier, image: NDArray[np.float32]) -> NDArray[np.float32]:
    """Prepare an image as `predict` does, but without the rounding to bytes and the JPEG compression."""
    image = image / np.float32(255)
    for preparation in classifier.preparations:
        image = warp.warp(partial(warp.reduce, image), image.shape, [preparation.placement(image.shape)])
    return classifier.recipe(image)


def _test_images(count: int, size: tuple[int, int], channels: int) -> NDArray[np.float32]:
    """Draw patches of color with some grain. Plain noise would shrink to the same gray, however it was resized."""
    random = np.random.default_rng(count)
    small_images = random.integers(0, 216, (count, 5, 7, channels), np.uint8)
    images = np.stack([warp.nearest(small, size) for small in small_images])
    return (images + random.integers(0, 40, images.shape, np.uint8)).astype(np.float32)
