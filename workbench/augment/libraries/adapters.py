"""How to run, seed and follow each kind of foreign code: functions, map functions, Keras layers and Albumentations.

A foreign step holds one adapter, and knows nothing else about any library.
"""

import copy
import importlib
import inspect
import itertools
import math
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from unittest import mock
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.augment.annotations import Targets, outlines_of
from workbench.augment.steps.step import Params
from workbench.errors import WorkbenchError, brief
from workbench.image.pixels import Shape
from workbench.image.warp import UNLABELLED

FORMS = ("image", "pair", "dict")  # what a map function's first argument may be

_GEOMETRIC_LAYERS = (
    "CenterCrop", "Cropping2D", "RandomCrop", "RandomElasticTransform", "RandomFlip", "RandomPerspective",
    "RandomRotation", "RandomShear", "RandomTranslation", "RandomZoom", "Resizing", "ZeroPadding2D",
)  # fmt: skip
_COMPOSITE_LAYERS = ("AugMix", "Pipeline", "RandAugment", "RandomApply", "RandomChoice")  # which may move pixels
_OPAQUE_LAYERS = ("Functional", "Lambda", "Normalization")  # they hold code or weights
# What the libraries report beside the parameters that they sampled.
_KERAS_SETTINGS = ("input_shape", "image_height", "image_width", "batch_size")
_ALBUMENTATIONS_SETTINGS = ("shape", "interpolation", "fill", "fill_mask", "seed", "x_min", "x_max", "y_min", "y_max")

_KERAS_LOCK = threading.RLock()  # a layer's random state is shared between threads
_PATCH_LOCK = threading.RLock()
_THREAD = threading.local()


@dataclass(frozen=True)
class Inference:
    """Code that could be random, marked for evaluation: a layer gets `training=False`, and a function seed 0."""

    function: Callable[..., Any]


@dataclass
class Adapter:
    """The adapter for a function of `image` or of `image, seed`, and the base of the others."""

    code: Any
    training: bool = True

    library = ""  # the module whose version the code's definition depends on, if not Python's
    has_inference_mode = False
    is_opaque = True  # it runs the user's own code, which may do anything
    tells_moves = False  # `moved` knows where it takes pixels
    wants_label = False  # the chain adds the example's "label" to the parameters
    wants_targets = False  # the chain adds its boxes and mask, as "targets"
    chance = 1.0  # the code's own, which becomes the step's `p`
    forms = ("image",)  # those of FORMS that are worth trying

    def feeds(self, is_byte_range: bool, gets_bytes: bool) -> list[str]:
        """List the types of image to try it on, the likeliest first.

        `is_byte_range` tells whether values run from 0 to 255, and `gets_bytes` whether the step before gives uint8.
        """
        return ["float32"]

    @cached_property
    def takes_seed(self) -> bool:
        """Tell whether it is called with a seed. Only a trial can show whether it uses that."""
        try:
            arguments = _positional(self.code)
        except ValueError:  # a built-in function has no signature
            return False
        has_second_argument = len(arguments) > 1 and _is_passed(arguments[1])
        return self.training and (has_second_argument or self._takes_seed_by_name())

    def run(self, image: NDArray, params: Params) -> NDArray:
        seed = params.get("seed") if self.training else 0
        if seed is None:
            result = self.code(image.copy())
        elif self._takes_seed_by_name():
            result = self.code(image.copy(), seed=seed)
        else:
            result = self.code(image.copy(), seed)
        if result is None or isinstance(result, dict):
            raise WorkbenchError(f"{name_of(self.code)} returned {brief(result)}. It must return the image.")
        return np.asarray(result, np.float32)

    def sampled(self, image: NDArray, params: Params) -> Params:
        """Return what the library samples for this image, if `run` does not add that to `params` itself."""
        return {}

    def moved(self, targets: Targets, params: Params, shape: Shape) -> Targets:
        """Take the boxes and the mask to where `run` takes the pixels."""
        return targets

    def traced(self, image: NDArray) -> str:
        """Describe the graph that TensorFlow would make of the code, if the code is meant to be traced."""
        return ""

    def _takes_seed_by_name(self) -> bool:
        seed = inspect.signature(self.code).parameters.get("seed")
        return seed is not None and seed.kind == seed.KEYWORD_ONLY


def adapter_for(code: Any, for_functions: Adapter | None = None) -> Adapter:
    if isinstance(code, Inference):
        return replace(adapter_for(code.function), training=False)
    if is_layer(code):
        return KerasAdapter(code)
    if is_transform(code):
        return AlbumentationsAdapter(code)
    return for_functions or Adapter(code)


def is_layer(code: object) -> bool:
    return hasattr(sys.modules.get("keras"), "Layer") and isinstance(code, _keras().Layer)


def is_transform(code: object) -> bool:
    library = sys.modules.get("albumentations")
    return library is not None and isinstance(code, library.BasicTransform | library.BaseCompose)


def name_of(code: object) -> str:
    if isinstance(code, Inference):
        return f"inference({name_of(code.function)})"
    return getattr(code, "__name__", type(code).__name__)


def transforms_of(pipeline: Any) -> list[Any]:
    """Take a pipeline apart into its layers, transforms and functions.

    A Keras Sequential would insist on the first image size that it meets. Albumentations' OneOf stays whole, and so
    does a Compose with a chance of its own.
    """
    kind = type(pipeline).__name__
    if isinstance(pipeline, list | tuple):
        parts = pipeline
    elif is_layer(pipeline) and type(pipeline) in (_keras().Sequential, _keras().layers.Pipeline):
        parts = pipeline.layers
    elif is_transform(pipeline) and kind in ("Compose", "ReplayCompose", "Sequential") and pipeline.p == 1:
        parts = pipeline.transforms
    elif kind == "ToTensorV2":  # making a tensor is no augmentation
        return []
    else:
        return [pipeline]
    return [transform for part in parts for transform in transforms_of(part)]


def python_function(function: Any) -> Any:
    """Take off `tf.function`, whose graph would keep random numbers of its own."""
    return getattr(function, "python_function", function)


def _positional(function: Any) -> list[inspect.Parameter]:
    arguments = inspect.signature(function).parameters.values()
    return [argument for argument in arguments if argument.kind <= argument.POSITIONAL_OR_KEYWORD]


def _is_passed(argument: inspect.Parameter) -> bool:
    """Tell whether an argument gets a value from us. One with a default keeps that, unless it is the seed."""
    return argument.default is argument.empty or argument.name == "seed"


def _keras() -> Any:
    return sys.modules["keras"]


@dataclass
class MapAdapter(Adapter):
    """A function that was written for `tf.data.Dataset.map`, run eagerly on one image."""

    form: str = "image"
    as_tensor: bool = False

    takes_seed = True  # at least for TensorFlow's random operations

    @property
    def forms(self) -> tuple[str, ...]:  # type: ignore[override]
        """List what its first argument may be, with the likeliest by its name first."""
        first, *others = self._argument_names()
        if any("mask" in name for name in others):
            raise WorkbenchError(
                "A map function cannot get a mask. Give a function of the image alone, or give the finished dataset "
                "to wb.show_batch."
            )
        is_named_like_a_pair = re.search("label|pair", first) and len(others) < 2
        return ("pair", "image", "dict") if is_named_like_a_pair else FORMS

    @property
    def wants_label(self) -> bool:  # type: ignore[override]
        return self.form != "image" or "label" in self._further_roles()

    def feeds(self, is_byte_range: bool, gets_bytes: bool) -> list[str]:
        arrays = ["uint8", "float32"] if is_byte_range and gets_bytes else ["float32"]
        if "tensorflow" not in sys.modules:
            return arrays
        return [f"{dtype} tensor" for dtype in arrays] + arrays

    def run(self, image: NDArray, params: Params) -> NDArray:
        tf: Any = sys.modules.get("tensorflow")
        seed = params["seed"]
        label = np.int64(params.get("label", 0))
        with _tensorflow_seeded(tf, seed) if tf else nullcontext():
            if self.as_tensor:
                image, label, seed = map(tf.constant, (image, label, np.array([seed, 0], np.int32)))
            result = self._call(image, label, seed)
        while isinstance(result, tuple | list | Mapping):  # the image comes first, or has its name
            result = result.get("image", result.get("images")) if isinstance(result, Mapping) else result[0]
        if result is None:
            raise ValueError("it returned no image")
        return np.asarray(result)

    def traced(self, image: NDArray) -> str:
        return _graph_of(self._call, image, np.int64(0), np.zeros(2, np.int32)) if self.as_tensor else ""

    def _call(self, image: Any, label: Any, seed: Any) -> Any:
        example = {"image": image, "label": label}
        by_role = {**example, "seed": seed, "pair": (image, label), "dict": example}
        arguments = [by_role[role] for role in (self.form, *self._further_roles())]
        return python_function(self.code)(*arguments)

    def _argument_names(self) -> list[str]:
        arguments = filter(_is_passed, _positional(python_function(self.code)))
        return [argument.name.lower() for argument in arguments] or [""]

    def _further_roles(self) -> list[str]:
        """Guess from their names what the arguments after the first one take."""
        return ["seed" if re.search("seed|rng|key", name) else "label" for name in self._argument_names()[1:]]


def _graph_of(function: Callable[..., Any], *arguments: Any) -> str:
    """Trace a function as `Dataset.map` does, and return its graph's operations and constants."""
    tf: Any = sys.modules["tensorflow"]
    with mock.patch.object(tf.get_logger(), "disabled", True):  # AutoGraph warns of source that it cannot find
        graph = tf.function(function).get_concrete_function(*map(tf.constant, arguments)).graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return repr(sorted((node.op, node.attr["value"].SerializeToString()) for node in nodes))


@contextmanager
def _tensorflow_seeded(tf: Any, seed: int) -> Iterator[None]:
    """Make TensorFlow's and Keras's random operations take their numbers from `seed`, in this thread only.

    That takes patching. `tf.random.set_seed` holds for the whole process, and empties the cache of a model in training.
    """
    thread = threading.get_ident()
    counter = itertools.count(1)

    def next_seed(*_: Any, **__: Any) -> Any:
        return tf.constant([seed, next(counter)], tf.int32)

    def stateless(operation: Any, *names: str) -> Callable[..., Any]:
        """Make a stand-in that calls a stateless operation, which takes its first arguments by these names."""

        def call(*arguments: Any, seed: Any = None, seed2: Any = None, **options: Any) -> Any:
            return operation(**dict(zip(names, arguments, strict=False)), **options, seed=next_seed())

        return call

    def patch(owner: Any, name: str, stand_in: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        def call(*arguments: Any, **options: Any) -> Any:
            is_this_call = threading.get_ident() == thread and tf.executing_eagerly()
            return (stand_in if is_this_call else original)(*arguments, **options)

        patches.enter_context(mock.patch.object(owner, name, call))

    raw = tf.raw_ops
    random_ops = importlib.import_module("tensorflow.python.ops.gen_random_ops")
    image_ops = importlib.import_module("tensorflow.python.ops.gen_image_ops")
    with _PATCH_LOCK, tf.device("/CPU:0"), ExitStack() as patches:
        patch(random_ops, "random_uniform", stateless(raw.StatelessRandomUniform, "shape", "dtype"))
        patch(random_ops, "random_uniform_int", stateless(raw.StatelessRandomUniformInt, "shape", "minval", "maxval"))
        patch(random_ops, "random_standard_normal", stateless(raw.StatelessRandomNormal, "shape", "dtype"))
        patch(random_ops, "truncated_normal", stateless(raw.StatelessTruncatedNormal, "shape", "dtype"))
        patch(random_ops, "random_shuffle", stateless(tf.random.experimental.stateless_shuffle, "tensor"))
        sample_box = stateless(raw.StatelessSampleDistortedBoundingBox, "image_size", "bounding_boxes")
        patch(image_ops, "sample_distorted_bounding_box_v2", sample_box)
        if "keras" in sys.modules:
            patch(_keras().random.SeedGenerator, "next", next_seed)
            patch(_keras().Sequential, "__call__", _layer_by_layer)
        yield


def _layer_by_layer(layers: Any, inputs: Any, **options: Any) -> Any:
    for layer in transforms_of(layers):
        inputs = layer(inputs, **options)
    return inputs


class KerasAdapter(Adapter):
    """A Keras layer or Sequential, run on one image at a time."""

    library = "keras"
    has_inference_mode = True

    @property
    def is_opaque(self) -> bool:  # type: ignore[override]
        return any(not _is_stock(layer) or name_of(layer) in _OPAQUE_LAYERS for layer in transforms_of(self.code))

    @property
    def tells_moves(self) -> bool:  # type: ignore[override]
        if self._is_geometric:
            return True
        # Keras's other layers for preprocessing move nothing, unless they are made of several.
        is_preprocessing = re.match(r"keras\..*(preprocessing|regularization)", type(self.code).__module__)
        return bool(is_preprocessing) and name_of(self.code) not in _COMPOSITE_LAYERS

    @property
    def _is_geometric(self) -> bool:
        return any(isinstance(self.code, getattr(_keras().layers, name)) for name in _GEOMETRIC_LAYERS)

    @cached_property
    def takes_seed(self) -> bool:
        return self.training and bool(self._random_states())

    def run(self, image: NDArray, params: Params) -> NDArray:
        with self._seeded(params):
            batch = _layer_by_layer(self.code, image[None], training=self.training)
            return np.asarray(_keras().ops.convert_to_numpy(batch), np.float32)[0]

    def sampled(self, image: NDArray, params: Params) -> Params:
        if not (self.takes_seed and _is_stock(self.code) and hasattr(self.code, "get_random_transformation")):
            return {}
        ops = _keras().ops
        with self._seeded(params):
            reported = self.code.get_random_transformation(ops.convert_to_tensor(image[None]), training=True)
            if name_of(self.code) == "RandomCrop":
                reported = dict(zip(("top", "left"), reported, strict=False))
            if not isinstance(reported, dict):
                return {}
            arrays = {name: ops.convert_to_numpy(value) for name, value in reported.items() if ops.is_tensor(value)}
        if "angle" in arrays and "rotation_matrix" in arrays:
            matrix = arrays["rotation_matrix"][0]  # its rows follow each other
            return {"degrees": math.degrees(math.atan2(matrix[3], matrix[0]))}
        names = [name for name in arrays if arrays[name].size <= 2 and name not in _KERAS_SETTINGS]
        return {name: arrays[name].squeeze().tolist() for name in names}

    def moved(self, targets: Targets, params: Params, shape: Shape) -> Targets:
        """Run the layer on an image of coordinates, so that its output shows where each pixel comes from.

        Keras has code of its own for this, but that misplaces boxes under RandomCrop and RandomShear, and blends masks.
        """
        if not self._is_geometric:
            return targets
        # The channels are x, y and a weight of 1, which drops where the layer fills in new area.
        coordinates = np.dstack([_pixel_centers(shape), np.ones(shape[:2])]).astype(np.float32)
        mask = targets.mask_for(shape)
        if mask is not None:
            targets = replace(targets, mask=_mask_at(self.run(coordinates, params), mask))
        if not targets.names:
            return targets
        with self._black_fill():
            origins = self.run(coordinates, params)
        matrix = _matrix_from(origins)
        if matrix is None:  # nothing of the image is left in view
            return replace(targets, visible=np.zeros_like(targets.visible))
        outlines = cv2.perspectiveTransform(targets.outlines * shape[1::-1], matrix)
        return targets.moved_to(outlines / origins.shape[1::-1])

    def traced(self, image: NDArray) -> str:
        return _graph_of(lambda batch: _layer_by_layer(self.code, batch, training=True), image[None])

    def _random_states(self) -> list[Any]:
        return [variable for variable in self.code.variables if "seed_generator" in variable.path]

    @contextmanager
    def _seeded(self, params: Params) -> Iterator[None]:
        # PyTorch would find the layer's variables on one device and the image on another.
        device = nullcontext() if _keras().backend.backend() == "torch" else _keras().device("cpu:0")
        with _KERAS_LOCK, device:
            if "seed" in params:
                for number, state in enumerate(self._random_states()):
                    state.assign([params["seed"], number << 16])
            yield

    @contextmanager
    def _black_fill(self) -> Iterator[None]:
        """Keep the layer from filling new area with mirrored copies of the image."""
        attributes = vars(self.code)
        black = {"fill_mode": "constant", "fill_value": 0.0}
        with _KERAS_LOCK:
            usual = {name: attributes[name] for name in black if name in attributes}
            attributes.update({name: black[name] for name in usual})
            try:
                yield
            finally:
                attributes.update(usual)


def _is_stock(layer: Any) -> bool:
    return type(layer).__module__.startswith("keras.")


def _mask_at(origins: NDArray, mask: NDArray) -> NDArray:
    """Look up a mask at the point that each pixel comes from. `origins` is height × width × (x, y, weight)."""
    x, y, weight = np.moveaxis(origins, 2, 0)
    is_inside = np.abs(weight - 1) < 0.5
    weight = np.where(is_inside, weight, 1)
    rows = np.clip(y / weight, 0, mask.shape[0] - 1).astype(int)
    columns = np.clip(x / weight, 0, mask.shape[1] - 1).astype(int)
    return np.where(is_inside, mask[rows, columns], np.uint8(UNLABELLED))


def _matrix_from(origins: NDArray) -> NDArray | None:
    """Fit the 3 × 3 matrix that takes each pixel from its origin to where it is now, on some of the pixels."""
    inside = np.flatnonzero(np.abs(origins[..., 2] - 1) < 1e-4)
    chosen = np.random.default_rng(0).permutation(inside)[:500]
    before = origins.reshape(-1, 3)[chosen, :2]
    after = _pixel_centers(origins.shape).reshape(-1, 2)[chosen]
    return cv2.findHomography(before, after, cv2.LMEDS)[0] if len(chosen) >= 4 else None


def _pixel_centers(shape: Shape) -> NDArray:
    """Return height × width × (x, y)."""
    return np.dstack(np.meshgrid(np.arange(shape[1]), np.arange(shape[0]))) + 0.5


class AlbumentationsAdapter(Adapter):
    """One of Albumentations' transforms, which may be a OneOf of others."""

    library = "albumentations"
    takes_seed = True

    def __init__(self, code: Any, training: bool = True) -> None:
        super().__init__(code, training)
        self.chance = code.p
        leaves = list(_leaves(code))
        names = [type(leaf).__name__ for leaf in leaves]
        is_library_code = all(type(leaf).__module__.startswith("albumentations.") for leaf in leaves)
        self.is_opaque = not is_library_code or "Lambda" in names
        self.tells_moves = not any(map(_moves_only_the_image, leaves))
        self.wants_targets = any("BBox" in name or "Mask" in name for name in names)  # crops that keep them in view

    def feeds(self, is_byte_range: bool, gets_bytes: bool) -> list[str]:
        return ["uint8", "float32"] if is_byte_range else ["float32"]

    def run(self, image: NDArray, params: Params) -> NDArray:
        """Run the transform, and add what it sampled to `params`."""
        targets = params.pop("targets", Targets.of([], None)) if self.wants_targets else None
        transform = self._seeded_copy(params["seed"])
        result = transform(**_arguments(image, targets))
        acted = [leaf for leaf in _leaves(transform) if leaf.params]
        for leaf in acted:
            params |= _numbers_in(leaf.params)
        if hasattr(transform, "transforms"):
            params["chose"] = " and ".join(map(name_of, acted)) or "nothing"
        return np.asarray(result["image"])

    def moved(self, targets: Targets, params: Params, shape: Shape) -> Targets:
        result = self._seeded_copy(params["seed"])(**_arguments(np.zeros(shape, np.uint8), targets))
        if targets.mask is not None:
            targets = replace(targets, mask=np.asarray(result["mask"], targets.mask.dtype))
        rows = np.reshape(result["bboxes"], (-1, 5))
        corners = np.zeros((len(targets.names), 4))
        # A mirrored border repeats a box. The one nearest to the middle is the original, and so it is set last.
        distances = np.abs(rows[:, :4] - 0.5).sum(axis=1)
        rows = rows[np.argsort(-distances)]
        corners[rows[:, 4].astype(int)] = rows[:, :4]
        if np.allclose(corners, targets.corners, atol=1e-6):
            return targets  # nothing moved, so keep the outlines, which are tighter than the corners
        return targets.moved_to(outlines_of(corners))

    def _seeded_copy(self, seed: int) -> Any:
        """Return this thread's copy of the transform, since one holds its random state and its last parameters."""
        if not hasattr(_THREAD, "copies"):
            _THREAD.copies = WeakKeyDictionary()
        copies = _THREAD.copies
        if self.code not in copies:
            transform = copy.deepcopy(self.code)
            transform.p = 1.0  # the step decides whether it is applied
            for leaf in _leaves(transform):
                _leave_new_area_unlabelled(leaf)
            copies[self.code] = transform
        transform = copies[self.code]
        transform.set_random_seed(seed)
        for leaf in _leaves(transform):
            leaf.params = {}
        return transform


def _leaves(transform: Any) -> Iterator[Any]:
    """Yield the simple transforms in a transform, at any depth."""
    if hasattr(transform, "transforms"):
        for part in transform.transforms:
            yield from _leaves(part)
    else:
        yield transform


def _moves_only_the_image(transform: Any) -> bool:
    """Tell whether this is a Lambda with a function for the image alone, which may do anything to it."""
    functions = getattr(transform, "custom_apply_fns", None)
    if not functions:
        return False
    leaves_targets_alone = functions["bboxes"] is functions["mask"]  # both are the library's no-op
    return leaves_targets_alone and functions["image"] is not functions["mask"]


def _leave_new_area_unlabelled(transform: Any) -> None:
    """Fill a mask's new area with UNLABELLED, and not with class 0. Crops must not mistake that for an object."""
    if getattr(transform, "fill_mask", None) == 0:
        transform.fill_mask = UNLABELLED
    if hasattr(transform, "ignore_values"):
        transform.ignore_values = [*(transform.ignore_values or ()), UNLABELLED]


def _arguments(image: NDArray, targets: Targets | None) -> dict[str, NDArray]:
    """Return a transform's arguments. Each box carries its own position as a fifth number."""
    if targets is None:
        return {"image": image}
    boxes = np.column_stack([targets.corners[targets.in_view], targets.in_view]).astype(np.float32)
    mask = targets.mask_for(image.shape)
    if mask is None:
        mask = np.zeros(image.shape[:2], np.uint8)
    elif mask.dtype == np.int64:  # which OpenCV does not take
        mask = mask.astype(np.int32)
    return {"image": image, "bboxes": boxes, "mask": mask}


def _numbers_in(reported: dict[str, Any]) -> Params:
    """Pick the numbers among a transform's parameters. Rotate reports only its matrix."""
    numbers: Params = {}
    matrix = reported.get("matrix", ())
    if np.shape(matrix) == (3, 3) and "x_min" in reported:
        numbers["degrees"] = math.degrees(math.atan2(matrix[0][1], matrix[0][0]))
    for name, value in reported.items():
        if isinstance(value, dict):
            value = tuple(value.values())
        values = value if isinstance(value, tuple) else [value]
        are_numbers = all(isinstance(number, int | float | np.number) for number in values)
        if name not in _ALBUMENTATIONS_SETTINGS and 0 < len(values) <= 4 and are_numbers:
            numbers[name] = np.squeeze(values).tolist()
    return numbers
