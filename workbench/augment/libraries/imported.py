"""Another library's pipeline as steps. Each wraps one transform, and converts to and from its range of values."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.augment.fixed_parts import fixed_sizing
from workbench.augment.libraries import adapters
from workbench.augment.steps.apply import Apply
from workbench.augment.steps.mixing import CutMix, MixUp
from workbench.augment.steps.step import Params, Step, in_words
from workbench.augment.traits import (
    ignoring_errors,
    noise,
    results_for,
    run_steps,
    seeded,
    traits_of,
)
from workbench.errors import WorkbenchError, brief, check_choice
from workbench.image.deep import BYTES, UNIT, Range, check_range
from workbench.image.pixels import Image, Shape

MAX_FLOAT = 8  # values from 0 to 1, and standardized ones, stay under this

_FEEDS = ("uint8", "float32", "uint8 tensor", "float32 tensor")
_ROUNDING = 2 / 255  # the mean difference that rounding to bytes a few times can make
_SIZES = ((300, 400), (1100, 1300), (224, 224), (32, 32), (28, 28))  # to try, until a transform takes one


@dataclass(frozen=True, repr=False)
class Imported(Apply):
    """One transform of a pipeline, as `Recipe.of` makes it.

    `takes` and `gives` are its values for black and white. With `gives=None` it normalizes, and values stay as it
    leaves them. `feed` is the type of image that it gets, and `form` what a map function's first argument is.
    """

    takes: Range = field(default=UNIT, kw_only=True)
    gives: Range | None = field(default=UNIT, kw_only=True)
    feed: str = field(default="float32", kw_only=True, metadata={"choices": _FEEDS})
    form: str = field(default="image", kw_only=True, metadata={"choices": adapters.FORMS})

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self.takes)
        check_range(self.gives or UNIT)

    @property
    def rescales(self) -> bool:  # type: ignore[override]
        return self.gives is None

    def apply(self, image: Image, params: Params) -> Image:
        """Run the transform, and add to `params` what its library sampled."""
        try:
            values = self._raw_output(image, params).astype(np.float32)
        except Exception as error:
            raise WorkbenchError(
                f"{self._name} failed on an image of {' × '.join(map(str, image.shape))}: {error!s:.300} If the size "
                "is the cause, put a resize before it."
            ) from error
        black, white = self.gives or UNIT
        return (values - np.float32(black)) / np.float32(white - black)

    def describe(self, params: Params) -> str:
        sampled = {name: value for name, value in params.items() if name not in ("seed", "label", "chose")}
        return f"{params.get('chose', self._name)} {in_words(sampled)}".strip()

    def extremes(self, shape: Shape) -> list[Params]:
        """Return the outermost of 40 samples, by the first number that the library reports. Else return any two."""
        samples = [self.draw(seed, shape) for seed in range(40)]
        image = noise(shape)
        for params in samples:
            self.apply(image, params)
        for name in samples[0]:
            values = [params.get(name) for params in samples]
            if name != "seed" and None not in values and any(value != values[0] for value in values):
                return [min(samples, key=itemgetter(name)), max(samples, key=itemgetter(name))]
        return samples[:2]

    def for_evaluation(self) -> tuple[Step, ...]:
        """Keep a fixed transform, or a layer in inference mode. Of any other transform, keep only the resizing."""
        if self.p != 1:
            return ()
        stand_in = super().for_evaluation() if self._adapter.has_inference_mode else ()
        if stand_in:
            return stand_in
        traits = traits_of(self)
        if not traits.is_random:
            return (self,)
        results = results_for(self)
        if results.sizing is None:
            results.sizing = fixed_sizing(self, traits.shape)
        return results.sizing

    @cached_property
    def _adapter(self) -> adapters.Adapter:
        map_adapter = adapters.MapAdapter(self.function, form=self.form, as_tensor="tensor" in str(self.feed))
        return adapters.adapter_for(self.function, map_adapter)

    def _is_frozen_by_tracing(self) -> bool:
        """Tell whether a graph of this function would sample its random numbers only once."""
        traits = traits_of(self)
        if not traits.has_state:
            return False
        image = self._fed(noise(traits.shape))

        def graph(seed: int) -> str:
            with seeded(seed):
                return self._adapter.traced(image)

        with ignoring_errors():  # what cannot be traced runs in tf.numpy_function, once for each image
            first = graph(0)
            return any(graph(seed) != first for seed in range(1, 24))
        return False

    def _fed(self, image: Image) -> NDArray:
        """Return an image in the transform's own values and type."""
        black, white = self.takes
        values = image * np.float32(white - black) + np.float32(black)
        return np.rint(np.clip(values, 0, 255)).astype(np.uint8) if "uint8" in self.feed else values

    def _raw_output(self, image: Image, params: Params) -> NDArray:
        """Return the transform's output in its own values and type."""
        values = self._fed(image)
        params |= self._adapter.sampled(values, params)
        values = self._adapter.run(values, params)
        if values.ndim != 2 and values.shape[2:] not in ((1,), (3,)):
            raise ValueError(f"it gave the shape {values.shape}, and not height × width × 1 or 3.")
        return np.atleast_3d(values)


def steps_of(pipeline: Any, value_range: Sequence[float], dtype: Any = None) -> list[Step]:
    """Make a step of each transform. Each is tried, to see which values and type it hands to the next."""
    takes: Range | None = check_range(value_range)  # None after a step that normalizes
    dtype = _checked_dtype(dtype, takes)
    current_dtype: str | None = dtype or "uint8"  # as a decoder gives it. None where that is unknown
    steps: list[Step] = []
    for transform in adapters.transforms_of(pipeline):
        name = adapters.name_of(transform)
        if isinstance(transform, Step):
            steps.append(transform)
            if current_dtype != "float32":  # it stands for something in the user's pipeline, which may make floats
                current_dtype = dtype
        elif adapters.is_layer(transform) and name in ("MixUp", "CutMix"):  # Keras's need a batch
            steps.append(MixUp(transform.alpha) if name == "MixUp" else CutMix())
        else:
            step, output_dtype = _import(transform, takes, gets_bytes=current_dtype != "float32")
            is_map_function = isinstance(step._adapter, adapters.MapAdapter)
            if is_map_function and current_dtype is None and "uint8" in step.feed:
                current_dtype = _require_same_for_floats(step, output_dtype)
            else:
                current_dtype = output_dtype
            if takes is not None:
                takes = step.gives
            steps.append(step)
    return steps


def _checked_dtype(dtype: Any, value_range: Range | None) -> str | None:
    """Return the name of a type of NumPy's or TensorFlow's."""
    if dtype is None:
        return None
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)  # as of tf.uint8, np.uint8 or "uint8"
    check_choice("dtype", name, ("uint8", "float32"))
    if name == "uint8" and value_range != BYTES:
        raise WorkbenchError("uint8 images run from 0 to 255.", advice="Leave out {dtype=} or {value_range=}.")
    return str(name)


def _import(transform: Any, takes: Range | None, *, gets_bytes: bool) -> tuple[Imported, str]:
    """Find a way to call a transform. Return its step, and the type that it gives."""
    library = type(transform).__module__.partition(".")[0]
    if not callable(transform) or isinstance(transform, type) or library in ("torchvision", "torch"):
        raise WorkbenchError(
            f"Recipe.of takes Keras layers, Albumentations' transforms or a map function, and not {brief(transform)}. "
            "wb.lint and wb.show_batch take a finished dataset or DataLoader."
        )
    adapter = Imported(transform)._adapter
    errors = []
    feeds = adapter.feeds(takes == BYTES, gets_bytes)
    for size, channels, form, feed in product(_SIZES, (3, 1), adapter.forms, feeds):
        step = Imported(transform, takes=takes or UNIT, feed=feed, form=form, p=adapter.chance)
        image = noise((*size, channels))
        try:
            with seeded(0):
                outputs = [step._raw_output(image, step.draw(seed, image.shape)) for seed in range(16)]
        except Exception as error:
            errors.append(error)
            continue
        step = replace(step, gives=_range_of(outputs, takes) if takes else UNIT)
        traits_of(step, image.shape)  # find and remember them now, with a shape that is known to work
        return step, "uint8" if all(output.dtype == np.uint8 for output in outputs) else "float32"
    raise WorkbenchError(
        f"{adapters.name_of(transform)} fails on one decoded image: {errors[0]!s:.300} A map function takes (image), "
        "(image, label) or (image, seed), and returns the image first."
    ) from errors[0]


def _range_of(outputs: list[NDArray], takes: Range) -> Range | None:
    """Return the range that a transform gives, or None if it normalizes.

    Only what holds for every sample is a change of range. Anything else is a fault for lint to find.
    """
    are_large = [np.abs(output.astype(float)).max() > MAX_FLOAT for output in outputs]
    was_large = max(map(abs, takes)) > MAX_FLOAT
    was_unsigned = takes[0] == 0
    highest_minimum = np.max([output.min() for output in outputs])
    if all(are_large):
        if was_unsigned and highest_minimum < -64:  # a mean was subtracted
            return None
        return takes if was_large else BYTES
    are_all_black = not any(output.any() for output in outputs)
    if any(are_large) or are_all_black:
        return takes
    if (was_large or was_unsigned) and highest_minimum < -0.4:  # the values are now centered on 0
        return None
    return UNIT if was_large else takes


def _require_same_for_floats(step: Imported, output_dtype: str) -> str | None:
    """Refuse a step that gives other images for floats than for bytes, since it is unknown which of the two it gets.

    Return the type that it gives, or None if that depends on the type that it gets.
    """
    traits = traits_of(step)
    image = (np.rint(255 * noise(traits.shape)) / 255).astype(np.float32)
    try:
        float_step, float_output_dtype = _import(step.function, step.takes, gets_bytes=False)
        from_floats = _comparable_outputs(float_step, image)
    except WorkbenchError:
        return output_dtype  # it takes only uint8
    from_bytes = _comparable_outputs(step, image)
    if traits.is_repeatable:
        pairs = zip(from_bytes, from_floats, strict=True)
        depends_on_type = any(
            first.shape != second.shape or np.abs(first - second).mean() > _ROUNDING for first, second in pairs
        )
    else:  # no two calls sample alike, so compare how much the images vary
        spreads = [np.std([output.mean() for output in outputs]) for outputs in (from_bytes, from_floats)]
        depends_on_type = max(spreads) > _ROUNDING + 5 * min(spreads)
    if depends_on_type:
        raise WorkbenchError(
            f"{step._name} gives different images for uint8 and for float32, and the step before it could give either "
            "type.",
            advice='Say what it gets in your own pipeline: {dtype="float32"}, as after tf.image.resize, '
            'or {dtype="uint8"}.',
        )
    return output_dtype if output_dtype == float_output_dtype else None


def _comparable_outputs(step: Imported, image: Image) -> list[Image]:
    """Run the step with 16 seeds, and bring its outputs to about 0 to 1."""
    outputs = [run_steps([step], image, seed) for seed in range(16)]
    if step.rescales:
        return [output / max(1, output.std()) for output in outputs]
    return [np.clip(output, 0, 1) for output in outputs]  # floats can overshoot, and bytes cannot
