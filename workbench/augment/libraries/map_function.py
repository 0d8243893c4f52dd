"""A function that was written for `tf.data.Dataset.map`, run eagerly on one image."""

import importlib
import inspect
import itertools
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from workbench.augment.libraries import keras_layers
from workbench.augment.steps.step import Params
from workbench.errors import WorkbenchError

FORMS = ("image", "pair", "dict")
_LOCK = threading.RLock()


def plain(function: Any) -> Any:
    """Without `tf.function`, whose graph would keep random numbers of its own."""
    return getattr(function, "python_function", function)


def forms(function: Any) -> list[str]:
    """What its first argument may be, with the likeliest by its name first."""
    first, *others = _names(function)
    if any("mask" in name for name in others):
        raise WorkbenchError(
            "A map function gets no mask. Give one of the image alone, or the finished dataset to wb.show_batch."
        )
    return ["pair", "image", "dict"] if re.search("label|pair", first) and not others[1:] else list(FORMS)


def takes_label(function: Any, form: str) -> bool:
    return form != "image" or "label" in _further(function)


def run(function: Any, image: NDArray, params: Params, form: str, *, as_tensor: bool) -> NDArray:
    values: dict[str, Any] = {
        "image": image,
        "label": np.int64(params.get("label", 0)),
        "seed": np.array([params["seed"], 0], np.int32),
    }
    with ExitStack() as stack:
        if "tensorflow" in sys.modules:
            stack.enter_context(_seeded(params["seed"]))
        if as_tensor:
            values = {role: sys.modules["tensorflow"].constant(value) for role, value in values.items()}
        else:
            values["seed"] = params["seed"]
        values |= {"pair": (values["image"], values["label"]), "dict": {key: values[key] for key in ("image", "label")}}
        result = plain(function)(*(values[role] for role in (form, *_further(function))))
    while isinstance(result, tuple | list | Mapping):
        result = result.get("image", result.get("images")) if isinstance(result, Mapping) else result[0]
    if result is None:
        raise ValueError("it returned no image")
    return np.asarray(result)


def _names(function: Any) -> list[str]:
    parameters = inspect.signature(plain(function)).parameters.values()
    positional = [one for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    return [one.name.lower() for one in positional if one.default is one.empty or one.name == "seed"] or [""]


def _further(function: Any) -> list[str]:
    return ["seed" if re.search("seed|rng|key", name) else "label" for name in _names(function)[1:]]


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """For this thread, TensorFlow's and Keras's random operations take their numbers from `seed`.

    `tf.random.set_seed` would do that for the whole process, and empty the cache of a model that is training.
    """
    tf, thread, counter = sys.modules["tensorflow"], threading.get_ident(), itertools.count(1)
    randoms, images = (importlib.import_module(f"tensorflow.python.ops.gen_{kind}_ops") for kind in ("random", "image"))

    def fresh() -> Any:
        return tf.constant([seed, next(counter)], tf.int32)

    def stateless(operation: Any, *names: str) -> Callable[..., Any]:
        def call(*arguments: Any, seed: Any = None, seed2: Any = None, **options: Any) -> Any:
            return operation(**dict(zip(names, arguments, strict=False)), **options, seed=fresh())

        return call

    raw = tf.raw_ops
    sample_box = stateless(raw.StatelessSampleDistortedBoundingBox, "image_size", "bounding_boxes")
    stand_ins = [
        (randoms, "random_uniform", stateless(raw.StatelessRandomUniform, "shape", "dtype")),
        (randoms, "random_uniform_int", stateless(raw.StatelessRandomUniformInt, "shape", "minval", "maxval")),
        (randoms, "random_standard_normal", stateless(raw.StatelessRandomNormal, "shape", "dtype")),
        (randoms, "truncated_normal", stateless(raw.StatelessTruncatedNormal, "shape", "dtype")),
        (randoms, "random_shuffle", stateless(tf.random.experimental.stateless_shuffle, "tensor")),
        (images, "sample_distorted_bounding_box_v2", sample_box),
    ]
    if keras := sys.modules.get("keras"):

        def layer_by_layer(sequential: Any, inputs: Any, **options: Any) -> Any:
            for layer in keras_layers.layers_of(sequential):
                inputs = layer(inputs, **options)
            return inputs

        stand_ins += [
            (keras.random.SeedGenerator, "next", lambda *_, **__: fresh()),
            (keras.Sequential, "__call__", layer_by_layer),
        ]

    def either(own: Callable[..., Any], usual: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            is_own = threading.get_ident() == thread and tf.executing_eagerly()
            return (own if is_own else usual)(*arguments, **options)

        return call

    with _LOCK, tf.device("/CPU:0"), ExitStack() as stack:
        for owner, name, own in stand_ins:
            stack.enter_context(mock.patch.object(owner, name, either(own, getattr(owner, name))))
        yield
