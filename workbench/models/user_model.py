"""The user's own model: fed the range that it expects, ended in probabilities, and fitted as it was compiled."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.backend import keras
from workbench.errors import WorkbenchError, brief, cause_of
from workbench.image.deep import OVERSHOOT
from workbench.image.pixels import Shape
from workbench.models import anatomy, architectures
from workbench.models.architectures import root_cause

layers = keras.layers
UserModel = Callable[..., Any]  # a Keras model, or a function of the input shape and the number of classes

OPTIMIZER_NAME = "own_optimizer"  # marks a checkpoint that was trained with the user's own optimizer
_OUTPUTS = "own_outputs"  # the layer that holds the user's outputs, before they are turned into probabilities
_LEAST_CHANCE = 1e-5  # closer to 1 than this, a sigmoid is mostly rounding
_BYTES_FROM = 20  # if a recipe gives larger values, they run to 255. Standardized values stay far below this


def input_of(model: UserModel | None) -> tuple[int | None, ...]:
    """Return the height, width and channels that a built model is bound to, with None for each that is free."""
    shape = getattr(model, "input_shape", ())
    return shape[1:] if isinstance(shape, tuple) and len(shape) == 4 else (None, None, None)


def built(model: UserModel, shape: Shape, classes: int) -> keras.Model:
    """Call the user's function if that is what was given, and check that the model suits the images and classes."""
    way_out = (
        f"Give a Keras model from {shape} to {classes} logits or probabilities, or a "
        "function(input_shape, num_classes) that returns one."
    )
    if not isinstance(model, keras.Model):
        try:
            model = model(shape, classes)
        except (TypeError, ValueError) as error:
            raise WorkbenchError(f"Your model function failed ({root_cause(error)}). {way_out}") from error
    if not isinstance(model, keras.Model):
        raise WorkbenchError(f"Your model function returned {brief(model)}. {way_out}")
    try:
        outputs = model(keras.Input(shape))
    except ValueError as error:
        raise WorkbenchError(
            f"Your model does not take the recipe's images ({root_cause(error)}). {way_out}"
        ) from error
    allowed_shapes = [(classes,), (1,)] if classes == 2 else [(classes,)]
    if getattr(outputs, "shape", ())[1:] not in allowed_shapes:
        raise WorkbenchError(f"Your model gives {getattr(outputs, 'shape', brief(outputs))}. {way_out}")
    if not anatomy.has_kernels(model):
        raise WorkbenchError("Your model has no layer such as Dense or Conv2D, so it has nothing to learn. Add one.")
    if type(model).train_step is not keras.Model.train_step:
        raise WorkbenchError(
            "Your model has a train_step of its own, which wb.train cannot use. Fit it on wb.train_batches.",
            advice="Then give it here with {epochs=0}, as keras.Model(inputs, model(inputs)).",
        )
    return model


def input_scale(model: keras.Model, images: NDArray[np.float32]) -> int:
    """Return the factor that takes a recipe's `images` to the range that the model expects."""
    white = anatomy.white_of(model, images.shape[1:])
    if white == 1 or images.max() > _BYTES_FROM:
        return 1
    if not _is_0_to_1(images):
        raise WorkbenchError(
            f"Your model scales its input by itself, from 0 to {white:,}, and the recipe gives values from "
            f"{images.min():.2f} to {images.max():.2f}. Remove the step that normalizes from the recipe."
        )
    return white


def check_preprocessing(model: keras.Model, images: NDArray[np.float32]) -> None:
    """Refuse a trained network of `keras.applications` if neither the model nor the recipe scales its input."""
    if _is_0_to_1(images) and anatomy.lacks_preprocessing(model, images.shape[1:]):
        raise WorkbenchError(
            "Your model has a trained network of keras.applications, which needs its preprocess_input, and would get "
            "values from 0 to 1. Apply that first in your model, as in "
            "x = keras.applications.resnet.preprocess_input(inputs). If the weights did learn on 0 to 1, begin the "
            "model with keras.layers.Rescaling(1 / 255) instead."
        )


def _is_0_to_1(images: NDArray[np.float32]) -> bool:
    return images.min() >= -OVERSHOOT and images.max() <= 1 + OVERSHOOT


def classifier(model: keras.Model, shape: Shape, scale: int) -> keras.Model:
    """Wrap a model so that it takes a recipe's images, and gives a float32 probability for each class."""
    kind = anatomy.output_kind(model, shape)
    images = keras.Input(shape, name="images")
    x = model(images if scale == 1 else layers.Rescaling(scale, dtype="float32")(images))
    x = layers.Activation("linear", dtype="float32", name=_OUTPUTS)(x)
    if x.shape[-1] == 1:  # a single value is for the second of two classes
        if kind == "softmax":
            raise WorkbenchError("Your model ends in a softmax of one value, which is always 1. Use a sigmoid.")
        x = keras.ops.sigmoid(x) if kind == "logits" else x
        x = keras.ops.concatenate([1 - x, x], axis=-1)
    elif kind == "sigmoid":
        # If exactly one class is right, the probability of each is in proportion to its odds.
        x = (x + _LEAST_CHANCE) / (1 - x + _LEAST_CHANCE)
        x = x / keras.ops.sum(x, axis=-1, keepdims=True)
    elif kind == "logits":
        return keras.Model(images, architectures.softmax(x))
    return keras.Model(images, layers.Identity(dtype="float32", name="probabilities")(x))


def reloaded(model: keras.Model, images: NDArray[np.float32]) -> keras.Model:
    """Save and load a model as a run will, and return the copy. Refuse one that does not come back the same."""
    for layer in anatomy.all_layers(model):
        if isinstance(layer, layers.Lambda) and getattr(layer.function, "__name__", "") == "<lambda>":
            raise WorkbenchError(
                f"Your model's Lambda layer {layer.name!r} holds a Python lambda, which Keras cannot load safely. "
                "Give it a function that is made with def, or use a stock layer such as Rescaling."
            )
    way_out = (
        "A class of your own needs a get_config that returns all its arguments, and an __init__ that passes **kwargs "
        "on. Register anything else of your own with keras.saving.register_keras_serializable."
    )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.keras")
        try:
            architectures.save(model, path)
            copy = architectures.load(path, anatomy.custom_objects(model))
            answers = [keras.ops.convert_to_numpy(network(images)) for network in (model, copy)]
        except Exception as error:  # the user's own code runs here
            raise WorkbenchError(f"Your model cannot be saved and loaded ({root_cause(error)}). {way_out}") from error
    if not np.allclose(answers[0], answers[1], atol=1e-3, equal_nan=True):
        raise WorkbenchError(f"Your model gives different answers after it has been saved and loaded. {way_out}")
    return copy


def bare_optimizer(model: keras.Model) -> Any:
    """Return a compiled model's optimizer, without any loss scaling around it."""
    return getattr(model.optimizer, "inner_optimizer", model.optimizer)


class Compilation:
    """The optimizer, the loss and the metrics that a user's model was compiled with."""

    def __init__(self, model: keras.Model, shape: Shape) -> None:
        self._model = model
        self._optimizer = bare_optimizer(model)
        self._output_count = model(keras.Input(shape)).shape[-1]
        usual_loss = "binary_crossentropy" if self._output_count == 1 else "categorical_crossentropy"
        self._loss = keras.losses.get(keras.tree.flatten(model.loss)[0] or usual_loss)
        self._gives_logits = anatomy.output_kind(model, shape) == "logits"
        name = getattr(self._loss, "__name__", type(self._loss).__name__).lower()
        if self._output_count == 1 and "categorical" in name:
            raise WorkbenchError(
                f"Your model gives one value, and its loss needs one for each class. Use {usual_loss}."
            )
        # Keras's cross-entropies take probabilities unless told otherwise, and would learn nothing from logits.
        is_stock_entropy = "crossentropy" in name and self._loss.__module__.startswith("keras")
        self._needs_probabilities = is_stock_entropy and not getattr(self._loss, "from_logits", False)
        self.takes_indices = self._output_count > 1 and not self._takes_one_hot()
        self.has_schedule = not isinstance(self._optimizer._learning_rate, keras.Variable)
        self.rate = float(keras.ops.convert_to_numpy(self._optimizer.learning_rate))

    def optimizer(self, rate: float) -> Any:
        """Make an optimizer like the user's, which has not taken a step. A schedule keeps its own rates."""
        old = self._optimizer
        try:
            config = old.get_config() | {"name": OPTIMIZER_NAME}
        except NotImplementedError as error:
            raise WorkbenchError(f"Your optimizer cannot be saved: {cause_of(error)} Give it a get_config.") from error
        optimizer = type(old).from_config(config | {"learning_rate": old._learning_rate if self.has_schedule else rate})
        for name, value in vars(old).items():
            if name.startswith("_exclude_from"):  # what is exempt from weight decay, which the config lacks
                vars(optimizer)[name] = value
        return optimizer

    def fitted(self, classifier: keras.Model) -> keras.Model:
        """Return a model with a compiled classifier's weights and optimizer, and with the user's loss and metrics."""
        outputs = classifier.get_layer(_OUTPUTS).output
        gives_logits = self._gives_logits
        if gives_logits and self._needs_probabilities:
            outputs = classifier.output[:, -self._output_count :]  # a single value is the second class's probability
            gives_logits = False
        accuracy: Any = "accuracy"
        if self._output_count == 1:
            accuracy = keras.metrics.BinaryAccuracy(name="accuracy", threshold=1e-9 if gives_logits else 0.5)
        model = keras.Model(classifier.input, outputs)
        model.compile(
            classifier.optimizer,
            self._loss,
            metrics=[accuracy, *self._metrics("_user_metrics")],
            weighted_metrics=self._metrics("_user_weighted_metrics"),
            jit_compile=classifier.jit_compile,
            auto_scale_loss=False,
        )
        return model

    def targets(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Turn class indices, or rows of probabilities, into what the loss takes."""
        if self.takes_indices:
            return labels
        if labels.ndim == 1:
            labels = (labels[:, None] == np.arange(max(2, self._output_count))).astype(np.float32)
        return labels[:, -self._output_count :]

    def _takes_one_hot(self) -> bool:
        """Try the loss on one-hot labels, since a function of the user's does not say which kind it takes."""
        rows = keras.ops.one_hot(np.arange(self._output_count + 1) % self._output_count, self._output_count)
        with suppress(Exception):  # each backend has its own errors for a wrong shape
            self._loss(rows, rows)
            return True
        return False

    def _metrics(self, attribute: str) -> list[Any]:
        """Return new metrics like the user's. The run always has an accuracy, so theirs is not added twice."""
        metrics = []
        for metric in keras.tree.flatten(getattr(self._model._compile_metrics, attribute, None)):
            if isinstance(metric, keras.Metric):
                metric = type(metric).from_config(metric.get_config())
            if getattr(metric, "name", metric) not in (None, "accuracy"):
                metrics.append(metric)
        return metrics
