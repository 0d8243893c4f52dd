"""Build the model, write it, try it in its own runtime, and only then put it in place."""

import logging
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from workbench._util import files
from workbench.augment.steps.geometry import Sized
from workbench.errors import WorkbenchError, check_size, warn
from workbench.image.preparation import sizings
from workbench.models.device import BACKEND
from workbench.training.classifier import Classifier
from workbench.training.export.destination import Destination
from workbench.training.export.formats import FORMATS
from workbench.training.export.graph import with_preprocessing
from workbench.training.export.job import Failed, Job
from workbench.training.export.trial import Trial


def export(classifier: Classifier, path: files.PathLike, size: int | tuple[int, int] | None = None) -> Path:
    """Write a model that takes RGB or gray images, of `size` or else of any size, and gives `probabilities`.

    It takes values from 0 to 255, or after training on deep images, values as those had them.
    """
    destination, sides = Destination(path), None if size is None else check_size(size)
    _check_installed(destination)
    try:
        if sides is None:
            _write_for_any_size(classifier, destination)
        else:
            _write(classifier, destination, sides)
    except Failed as error:
        raise WorkbenchError(
            f"Could not export {destination.path} as {FORMATS[destination.suffix].name}: {error}. "
            f"Nothing was written. {_way_out(destination)}"
        ) from error
    return destination.path


def _write_for_any_size(classifier: Classifier, destination: Destination) -> None:
    """Or else for the size that the model takes. Some Keras layers convert only when they know the size."""
    try:
        _write(classifier, destination, None)
    except Failed as error:
        if not _leaves_resizing_to_keras(classifier):
            raise
        height, width = classifier.model.input_shape[1:3]
        _write(classifier, destination, (height, width))
        warn(
            f"{destination.path} takes images of {height} × {width} only: the recipe's Keras layers do not export for "
            f"any size ({error}). Give size= for another, or begin the recipe with aug.Resize."
        )


def _leaves_resizing_to_keras(classifier: Classifier) -> bool:
    steps = [step for step in classifier.recipe if step.enabled]
    return not sizings(classifier.preparations) and not (steps and isinstance(steps[0], Sized))


def _write(classifier: Classifier, destination: Destination, size: tuple[int, int] | None) -> None:
    with _quietly(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        job = Job(Path(folder), destination.suffix, classifier.classes.names)
        with classifier.runner.device.scope():  # float32, whatever precision the user has set for new layers
            model = with_preprocessing(classifier, size)
        if destination.suffix == ".keras" and BACKEND == "tensorflow":
            job.run(model, [])  # nothing is converted, and layers of the user's own would not load
        else:
            trial = Trial(classifier, size)
            if difference := trial.difference(job.run(model, trial.batches)):
                raise Failed(f"the converted model is wrong, since on a test image {difference}")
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


@contextmanager
def _quietly() -> Iterator[None]:
    """In a notebook, TensorFlow reports each folder that it writes. Other threads may still speak."""
    thread = threading.get_ident()

    def is_news(record: logging.LogRecord) -> bool:
        return record.thread != thread or record.levelno >= logging.ERROR

    loggers = [logging.getLogger(name) for name in ("tensorflow", "absl")]
    for logger in loggers:
        logger.addFilter(is_news)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_news)
