"""Another library's pipeline as steps: one for each transform, between the range of values that it expects and ours."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.augment import probing, trial
from workbench.augment.libraries import albumentations, keras_layers, map_function
from workbench.augment.steps import geometry, mixing
from workbench.augment.steps.apply import Apply, Inference, name_of
from workbench.augment.steps.step import Params, Step
from workbench.errors import WorkbenchError, brief, check_choice
from workbench.image import deep
from workbench.image.deep import BYTES, UNIT
from workbench.image.pixels import Image, Shape

FEEDS = ("uint8", "float32", "uint8 tensor", "float32 tensor")
_LARGE = 8  # values that reach further are not from 0 to 1, nor standardized
_ROUNDING = 2 / 255  # the mean difference that rounding to bytes a few times can make
_SHAPES = [
    (*size, channels) for size in ((300, 400), (1100, 1300), (224, 224), (32, 32), (28, 28)) for channels in (3, 1)
]


@dataclass(frozen=True, repr=False)
class Imported(Apply):
    """`takes` and `gives` are its values for black and white. With `gives=None` it normalizes, and they stay so."""

    takes: tuple[float, float] = field(default=UNIT, kw_only=True)
    gives: tuple[float, float] | None = field(default=UNIT, kw_only=True)
    feed: str = field(default="float32", kw_only=True, metadata={"choices": FEEDS})
    form: str = field(default="image", kw_only=True, metadata={"choices": map_function.FORMS})

    def __post_init__(self) -> None:
        super().__post_init__()
        for value_range in (self.takes, self.gives or UNIT):
            deep.check_range(value_range)

    @property
    def rescales(self) -> bool:  # type: ignore[override]
        return self.gives is None

    def draw(self, seed: int, shape: Shape) -> Params:
        is_fixed = self.is_keras and not self._takes_seed
        return {} if is_fixed else {"seed": seed % 2**31}

    def apply(self, image: Image, params: Params) -> Image:
        """Adds to `params` what the library tells of its draw."""
        try:
            values = self.raw(image, params).astype(np.float32)
        except Exception as error:
            raise WorkbenchError(
                f"{self.name} failed on an image of {' × '.join(map(str, image.shape))}: {error!s:.300} "
                "If that is for its size, put a resize ahead of it."
            ) from error
        black, white = self.gives or UNIT
        return (values - np.float32(black)) / np.float32(white - black)

    def raw(self, image: Image, params: Params) -> NDArray:
        """Its output, in its own values and type."""
        values: NDArray = image * np.float32(self.takes[1] - self.takes[0]) + np.float32(self.takes[0])
        if self.feed.startswith("uint8"):
            values = np.rint(np.clip(values, 0, 255)).astype(np.uint8)
        if albumentations.is_transform(self.function):
            values = albumentations.run(self.function, values, params)
        elif self.is_keras:
            params |= keras_layers.drawn(self.function, values, params["seed"]) if "seed" in params else {}
            values = super().apply(values, {"seed": params["seed"]} if "seed" in params else {})
        else:
            values = map_function.run(self.function, values, params, self.form, as_tensor=self.feed.endswith("tensor"))
        if values.ndim not in (2, 3) or (values.ndim == 3 and values.shape[2] not in (1, 3)):
            raise ValueError(f"it gave the shape {values.shape}, and not height × width × 1 or 3.")
        return np.atleast_3d(values)

    @property
    def is_keras(self) -> bool:
        return keras_layers.is_layer(self.function) or isinstance(self.function, Inference)

    @property
    def is_function(self) -> bool:
        return not self.is_keras and not albumentations.is_transform(self.function)

    @property
    def wants_label(self) -> bool:
        return self.is_function and map_function.takes_label(self.function, self.form)

    @property
    def wants_annotations(self) -> bool:
        return albumentations.is_transform(self.function) and albumentations.wants_annotations(self.function)

    def describe(self, params: Params) -> str:
        def short(value: Any) -> str:
            if isinstance(value, list):
                return f"({','.join(map(short, value))})"
            return f"{value:z.3g}" if isinstance(value, float) else str(value)

        told = (f"{key} {short(value)}" for key, value in params.items() if key not in ("seed", "label", "chose"))
        return " ".join([params.get("chose", self.name), *told])

    def extremes(self, shape: Shape) -> list[Params]:
        """Among many draws, by the first number that the library tells. Else just some."""
        sampled, image = [self.draw(seed, shape) for seed in range(40)], trial.noise(shape)
        for params in sampled:
            self.apply(image, params)
        varied = (key for key in sampled[0] if len({repr(one.get(key)) for one in sampled}) > 1 and key != "seed")
        if (key := next((key for key in varied if all(key in one for one in sampled)), None)) is None:
            return sampled[:2]
        return [pick(sampled, key=lambda one: one[key]) for pick in (min, max)]

    def for_evaluation(self) -> tuple[Step, ...]:
        if self.is_keras and (fixed := super().for_evaluation()):
            return fixed
        traits = trial.traits_of(self)
        if self.p != 1 or not (traits.output_varies or traits.has_state):
            return (self,) if self.p == 1 else ()
        return self._kept_size

    def __repr__(self) -> str:
        return Step.__repr__(self).replace(f"function={self.function!r}", self.name)

    @cached_property
    def _kept_size(self) -> tuple[Step, ...]:
        """If it gives every image one size, steps that do so too, at the same scale."""
        sizes, shape = set(), trial.traits_of(self).shape
        for seed, (taller, wider) in enumerate([(0, 0), (8, 24), (24, 8)] * 2):
            with suppress(WorkbenchError):
                image = trial.noise((shape[0] + taller, shape[1] + wider, shape[2]))
                sizes.add(self.apply(image, self.draw(seed, image.shape)).shape[:2])
        if len(sizes) != 1:
            return ()
        size = sizes.pop()
        sides = probing.as_size(size)
        usual: Step = geometry.Resize(sides)
        if "Crop" in self.name:
            usual = geometry.Resize(sides, "crop") if "sized" in self.name.lower() else geometry.CenterCrop(sides)
            if not self.is_opaque:
                return (usual,)
        with suppress(WorkbenchError):  # it takes no other shape
            return probing.sizing_like(self, size, shape, (usual,))
        return (usual,)


def transforms_of(pipeline: Any) -> list[Any]:
    if isinstance(pipeline, list | tuple):
        return [inner for part in pipeline for inner in transforms_of(part)]
    if keras_layers.is_layer(pipeline):
        return keras_layers.layers_of(pipeline)
    return albumentations.transforms_of(pipeline) if albumentations.is_transform(pipeline) else [pipeline]


def steps_of(pipeline: Any, value_range: Sequence[float], dtype: Any = None) -> list[Step]:
    """Each transform is tried, to see in which values and type it leaves the image for the next."""
    takes: tuple[float, float] | None = deep.check_range(value_range)
    dtype = _checked_dtype(dtype, takes)
    current: str | None = dtype or "uint8"  # as a decoder gives it. None where that is unknown
    steps: list[Step] = []
    for transform in transforms_of(pipeline):
        if isinstance(transform, Step):
            steps.append(transform)
            # It stands for something in the user's own pipeline, which may have made floats.
            current = current if current == "float32" else dtype
        elif keras_layers.is_layer(transform) and name_of(transform) in ("MixUp", "CutMix"):  # they need a batch
            steps.append(mixing.MixUp(transform.alpha) if name_of(transform) == "MixUp" else mixing.CutMix())
        else:
            step, gives = _tried(transform, takes, current != "float32")
            if current is None and step.is_function and step.feed.startswith("uint8"):
                current = _require_same_for_floats(step, gives)
            else:
                current = gives
            takes = takes and step.gives
            steps.append(step)
    return steps


def _checked_dtype(dtype: Any, value_range: tuple[float, float] | None) -> str | None:
    """Return the name of a type of NumPy's or TensorFlow's."""
    if dtype is None:
        return None
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)
    check_choice("dtype", name, ("uint8", "float32"))
    if name == "uint8" and value_range != BYTES:
        raise WorkbenchError("uint8 images run from 0 to 255.", advice="Leave out {dtype=} or {value_range=}.")
    return str(name)


def _require_same_for_floats(step: Imported, gives: str) -> str | None:
    """Ask for the type if it changes the step's result. Return the type of that result, or None if it varies."""
    try:
        for_floats, gives_for_floats = _tried(step.function, step.takes, are_bytes=False)
        image = (np.rint(255 * trial.noise(trial.traits_of(step).shape)) / 255).astype(np.float32)
        from_floats = [_visible(for_floats, image, seed) for seed in range(16)]
    except WorkbenchError:
        return gives  # it takes only uint8
    from_bytes = [_visible(step, image, seed) for seed in range(16)]
    if trial.traits_of(step).is_repeatable:
        pairs = zip(from_bytes, from_floats, strict=True)
        differ = any(
            first.shape != second.shape or np.abs(first - second).mean() > _ROUNDING for first, second in pairs
        )
    else:  # no two calls sample alike, so compare how much the images vary
        spreads = [np.std([output.mean() for output in outputs]) for outputs in (from_bytes, from_floats)]
        differ = max(spreads) > _ROUNDING + 5 * min(spreads)
    if differ:
        raise WorkbenchError(
            f"{step.name} gives other images for uint8 than for float32, and follows a step that could hand it either.",
            advice='Say what it gets in your own pipeline: {dtype="float32"}, as after tf.image.resize, '
            'or {dtype="uint8"}.',
        )
    return gives if gives == gives_for_floats else None


def _visible(step: Imported, image: Image, seed: int) -> Image:
    """Bytes cannot overshoot as floats can, which is no difference in what a function means."""
    output = probing.run([step], image, seed)
    return output / max(1, output.std()) if step.rescales else np.clip(output, 0, 1)


def _tried(transform: Any, takes: tuple[float, float] | None, are_bytes: bool) -> tuple[Imported, str]:
    """Return the step, and the type that it gives. `takes` is None after a step that normalizes."""
    library = type(transform).__module__.partition(".")[0]
    if not callable(transform) or isinstance(transform, type) or library in ("torchvision", "torch"):
        raise WorkbenchError(
            f"Recipe.of takes Keras layers, Albumentations' transforms or a map function, and not {brief(transform)}. "
            "wb.lint and wb.show_batch take a finished dataset or DataLoader."
        )
    is_transform = albumentations.is_transform(transform)
    feeds = [feed for feed in FEEDS if (takes == BYTES and (are_bytes or is_transform)) or "float" in feed]
    forms = ["image"] if is_transform or keras_layers.is_layer(transform) else map_function.forms(transform)
    if keras_layers.is_layer(transform):
        feeds = ["float32"]
    elif is_transform or "tensorflow" not in sys.modules:
        feeds = [feed for feed in feeds if "tensor" not in feed]
    else:
        feeds.sort(key=lambda feed: "tensor" not in feed)
    errors = []
    for shape, form, feed in product(_SHAPES, forms, feeds):
        step = Imported(transform, takes=takes or UNIT, feed=feed, form=form, p=transform.p if is_transform else 1.0)
        try:
            image = trial.noise(shape)
            with trial.seeded(0):
                outputs = [step.raw(image, step.draw(seed, shape)) for seed in range(16)]
        except Exception as error:
            errors.append(error)
            continue
        step = replace(step, gives=_range_of(outputs, takes) if takes else UNIT)
        trial.traits_of(step, shape)
        return step, "uint8" if all(output.dtype == np.uint8 for output in outputs) else "float32"
    raise WorkbenchError(
        f"{name_of(transform)} fails on one decoded image: {errors[0]!s:.300} A map function takes (image), "
        "(image, label) or (image, seed), and returns the image first."
    ) from errors[0]


def _range_of(outputs: list[Image], takes: tuple[float, float]) -> tuple[float, float] | None:
    """Only what holds for every draw is a change of range. Anything else is a fault for lint to find."""
    are_large = [np.abs(output.astype(float)).max() > _LARGE for output in outputs]
    was_large = max(map(abs, takes)) > _LARGE
    if all(are_large) and takes[0] == 0 and all(output.min() < -64 for output in outputs):
        return None  # a mean was taken off
    if all(are_large):
        return takes if was_large else BYTES
    if any(are_large) or not any(output.any() for output in outputs):
        return takes
    if (was_large or takes[0] == 0) and all(output.min() < -0.4 for output in outputs):
        return None
    return UNIT if was_large else takes
