"""Find a Keras model's input range and kind of output by running it, and copy its weights to other classes."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.backend import keras
from workbench.errors import WorkbenchError, cause_of
from workbench.image.pixels import Shape

OutputKind = Literal["logits", "softmax", "sigmoid"]

_WHITES = (1, 255, 65_535)
# If images are in the range that a model expects, black and white differ by at least this at its first kernel.
# Values from 0 to 1 that are wrongly divided by 255 differ by under 0.02.
_LEAST_SPAN = 0.1
# Black is then at most this many spans from zero. Wrongly subtracting a mean near 128 from 0 to 1 gives over 100.
_MOST_OFFSET = 10
_LARGE_LOGIT = 20
# A layer of each family in `keras.applications` that leaves scaling to `preprocess_input`: ResNet and DenseNet, VGG
# and Xception, two of MobileNet, NASNet, and two of Inception. These names stay however a model is cut or nested.
_APPLICATION_LAYERS = {
    "conv2_block1_1_conv",
    "block1_conv1",
    "conv_dw_1",
    "expanded_conv_depthwise",
    "stem_conv1",
    "mixed0",
    "mixed_5b",
}


class LayerCall(NamedTuple):
    layer: Any
    inputs: Any


def all_layers(model: keras.Model) -> list[Any]:
    """List a model's layers at any depth. Keras has no public way to list those inside another layer."""
    return list(model._flatten_layers())


def custom_objects(model: keras.Model) -> list[Any]:
    """List the user's own classes and functions, which are needed to load the model."""
    parts = []
    for layer in all_layers(model):
        parts += [type(layer), getattr(layer, "function", None), getattr(layer, "activation", None)]
    return [part for part in parts if hasattr(part, "__name__") and not part.__module__.startswith("keras")]


def shapes_of(weights: Iterable[Any]) -> list[tuple[int, ...]]:
    return [tuple(values.shape) for values in weights]


def white_of(model: keras.Model, shape: Shape) -> int:
    """Return the value that a model takes for white: 255 if it scales bytes by itself, in whichever way, or else 1."""
    images = np.stack([np.zeros(shape), np.random.default_rng(0).random(shape)]).astype(np.float32)
    for white in _WHITES:
        black, noise = _at_first_kernel(model, white * images)
        span = np.abs(noise - black).max()
        if span >= _LEAST_SPAN and np.abs(black).max() <= _MOST_OFFSET * span:
            return white
    return 1


def lacks_preprocessing(model: keras.Model, shape: Shape) -> bool:
    """Tell whether a model has a trained network of `keras.applications`, and passes its input on to that unscaled."""
    if not any(layer.name in _APPLICATION_LAYERS for layer in all_layers(model)):
        return False
    # Until a network has learned, each bias and each batch statistic holds one value.
    is_trained = any(values.ndim == 1 and np.ptp(values) > 0 for values in model.get_weights())
    gray = np.full((1, *shape), 0.75, np.float32)
    return is_trained and bool(np.isclose(_at_first_kernel(model, gray).max(), 0.75, atol=0.001))


def output_kind(model: keras.Model, shape: Shape) -> OutputKind:
    """Tell what a model ends in, by what it makes of very large and very small logits."""
    layer = head_of(model, shape)[0]
    weights = layer.get_weights()
    outputs = []
    for logit in (_LARGE_LOGIT, -_LARGE_LOGIT):
        # Each output's weights add up to the logit, and its bias is the logit too.
        layer.set_weights([np.full(values.shape, logit * values.shape[-1] / values.size) for values in weights])
        outputs.append(_as_array(model(np.ones((1, *shape), np.float32)))[0])
    layer.set_weights(weights)
    if np.min(outputs) < 0 or np.max(outputs) > 1:
        return "logits"
    if np.allclose(np.sum(outputs, axis=1), 1, atol=0.01):
        return "softmax"
    return "sigmoid" if np.max(outputs) >= 0.5 else "logits"


def head_of(model: keras.Model, shape: Shape) -> list[Any]:
    """List the last layer that has a kernel, and the layers that run after it."""
    layers = [call.layer for call in _calls(model, np.zeros((1, *shape), np.float32))]
    start = max(position for position, layer in enumerate(layers) if _has_kernel(layer))
    return layers[start:]


def keep_head_in_float32(model: keras.Model) -> None:
    """Exempt a model's head from mixed precision, in which a softmax rounds small probabilities to zero."""
    for layer in head_of(model, model.input_shape[1:]):
        layer.dtype_policy = "float32"


def has_kernels(model: keras.Model) -> bool:
    return any(map(_has_kernel, all_layers(model)))


def resized(model: keras.Model, shape: Shape, classes: int) -> keras.Model:
    """Build a model like this one, with new weights, for images of that shape and for that many classes."""
    head = head_of(model, model.input_shape[1:])[0]

    def clone(layer: Any) -> Any:
        config = layer.get_config()
        if layer is head and classes != model.output_shape[-1]:
            config["units" if "units" in config else "filters"] = classes
        return type(layer).from_config(config)

    try:
        with keras.saving.custom_object_scope({part.__name__: part for part in custom_objects(model)}):
            other = keras.models.clone_model(model, keras.Input(shape, name="images"), clone, recursive=True)
    except (TypeError, ValueError) as error:
        raise _cannot_continue(cause_of(error)) from error
    if other.output_shape[-1] != classes:
        raise _cannot_continue(f"Its last layer cannot be changed to {classes} classes from outside.")
    return other


def copy_weights(source: keras.Model, target: keras.Model, columns: Sequence[int]) -> None:
    """Copy all weights. `columns` has the source's index for each of the target's classes, or -1 for a new class."""
    head = {id(variable) for layer in head_of(source, source.input_shape[1:]) for variable in layer.weights}
    is_unchanged = list(columns) == list(range(source.output_shape[-1]))
    weights = source.get_weights()
    for position, variable in enumerate(source.weights):
        if id(variable) in head and not is_unchanged:
            if variable.shape[-1] != source.output_shape[-1]:
                raise _cannot_continue("Its last layer does not have a separate output for each class.")
            # A new class starts as the mean of the others, so it changes no answer until it has been learned.
            values = weights[position]
            with_mean_last = np.concatenate([values, values.mean(axis=-1, keepdims=True)], axis=-1)
            weights[position] = with_mean_last[..., columns]
    if shapes_of(weights) != shapes_of(target.weights):
        raise _cannot_continue("Its weights have other shapes.")
    target.set_weights(weights)


def _cannot_continue(cause: str) -> WorkbenchError:
    return WorkbenchError(
        f"The model of start_from does not fit these images and classes. {cause}",
        advice="Keep its recipe's size, and give the function that built it as {model=}.",
    )


def _calls(model: keras.Model, images: NDArray[np.float32]) -> list[LayerCall]:
    """Run a model, and list the calls of its innermost layers. A subclass has no graph that could be read instead."""
    calls = []

    def record(layer: Any, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        calls.append(LayerCall(layer, args or kwargs))
        return call(*args, **kwargs)

    leaves = list(filter(_is_leaf, all_layers(model)))
    try:
        for layer in leaves:
            vars(layer)["call"] = partial(record, layer, layer.call)
        model(images)
    finally:
        for layer in leaves:
            vars(layer).pop("call", None)
    return calls


def _at_first_kernel(model: keras.Model, images: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return what has become of some images when they reach the first layer that has a kernel."""
    first = next(call for call in _calls(model, images) if _has_kernel(call.layer))
    return _as_array(keras.tree.flatten(first.inputs)[0])


def _is_leaf(layer: Any) -> bool:
    return len(all_layers(layer)) == 1


def _has_kernel(layer: Any) -> bool:
    return _is_leaf(layer) and any(len(variable.shape) > 1 for variable in layer.weights)


def _as_array(tensor: Any) -> NDArray[np.float32]:
    return keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32"))
