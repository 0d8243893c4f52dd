"""Recipe: steps in order, the presets, and the steps for evaluation."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench._util import files
from workbench.augment import recipe_file
from workbench.augment.chain import Chain, Key, fresh_seed, step_name
from workbench.augment.fixed_parts import missing_part
from workbench.augment.libraries.adapters import is_layer, is_transform
from workbench.augment.libraries.imported import MAX_FLOAT, Imported, steps_of
from workbench.augment.libraries.tensorflow_code import tensorflow_code
from workbench.augment.steps.choice import OneOf
from workbench.augment.steps.color import (
    Blur,
    Brightness,
    Clip,
    Contrast,
    Cutout,
    Hue,
    Normalize,
    Saturation,
    Standardize,
)
from workbench.augment.steps.geometry import (
    Flip,
    Pad,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Rotate,
    Shear,
    Shift,
    Zoom,
)
from workbench.augment.steps.step import GeometricStep, Step, checked_steps, enabled_steps, is_ours, varies
from workbench.augment.traits import (
    TYPICAL_SHAPES,
    ignoring_errors,
    noise,
)
from workbench.errors import WorkbenchError, brief, check_flags, check_number
from workbench.image import deep
from workbench.image.pixels import Image, Shape


@dataclass(frozen=True, init=False, repr=False)
class Recipe:
    """Augmentation steps in order, for previews, training and prediction.

    A recipe for batches must fix the image size, with a Resize or a crop. It can be indexed and sliced like a list,
    and called on one image.

    Args:
        steps: Steps from `workbench.augment`, or your own.
        evaluation: The fixed steps for evaluation. By default they are derived: random crops become center crops at
            the same scale, and other random steps are left out.

    Example:
        >>> recipe = wb.Recipe([aug.RandomCrop(64), aug.Flip()])
        >>> recipe(records[0].image).shape
        (64, 64, 3)
    """

    steps: tuple[Step, ...]
    evaluation: tuple[Step, ...] | None

    autograph_info__ = None  # or TensorFlow would rewrite `__call__`, and bury its error in one of its own

    def __init__(self, steps: Iterable[Step] = (), *, evaluation: Iterable[Step] | None = None) -> None:
        object.__setattr__(self, "steps", checked_steps(steps))
        object.__setattr__(self, "evaluation", None if evaluation is None else checked_steps(evaluation))
        _try_in_order(self.evaluation or ())
        for step in self.evaluation or ():
            if varies(step):
                raise WorkbenchError(f"{step!r} is random, and evaluation must be fixed. Remove it from evaluation=.")

    @classmethod
    def of(
        cls, pipeline: Any, *, value_range: Sequence[float] = (0, 255), dtype: Any = None, evaluation: Any = None
    ) -> Self:
        """Make a recipe of Keras layers, an `albumentations.Compose` or a tf.data map function.

        Args:
            pipeline: Each of its transforms becomes a step. A map function takes `(image)`, `(image, label)` or
                `(image, seed)`. A list may mix all these with the workbench's steps.
            value_range: The values that the pipeline takes for black and white, such as (0, 255) or (0, 1).
            dtype: "uint8" or "float32": what a map function gets in your own pipeline, if it comes first or after
                one of the workbench's steps. A first one gets uint8 by default.
            evaluation: The fixed pipeline for evaluation, in any of these forms. By default it is derived.

        Example:
            >>> recipe = wb.Recipe.of([lambda image: 255 - image, aug.Resize(32)])
            >>> recipe(records[0].image).shape
            (32, 32, 3)
        """
        if evaluation is not None:
            evaluation = cls.of(evaluation, value_range=value_range, dtype=dtype)
        if isinstance(pipeline, Recipe):
            return cls(pipeline.steps, evaluation=pipeline.evaluation if evaluation is None else evaluation)
        return cls(steps_of(pipeline, value_range, dtype), evaluation=evaluation)

    @classmethod
    def resize_only(cls, size: int = 224) -> Self:
        """Make a recipe with no augmentation, as a baseline to compare with.

        Args:
            size: The side of the square output, in pixels. 224 suits most pretrained models.

        Example:
            >>> wb.Recipe.resize_only(64).steps
            (Resize(size=64, fit='crop'),)
        """
        return cls([Resize(size, "crop")])

    @classmethod
    def light(cls, size: int = 224) -> Self:
        """Make a safe start for photos: a random crop, a flip, and small changes of brightness and contrast.

        Args:
            size: The side of the square output, in pixels. 224 suits most pretrained models.

        Example:
            >>> wb.Recipe.light(64)(records[0].image).shape
            (64, 64, 3)
        """
        return cls([RandomResizedCrop(size), Flip(), Brightness(0.1), Contrast(0.8, 1.2), Clip()])

    @classmethod
    def classic(cls, size: int = 227) -> Self:
        """Make the TensorFlow 1 script's `distorted_inputs`, including its faults, with its `inputs` for evaluation.

        Args:
            size: The side of the square crop, in pixels. The script took 227 out of 256.

        Example:
            >>> wb.Recipe.classic().evaluation
            (Resize(size=227, fit='tf1'), Standardize())
        """
        steps = [RandomCrop(size), Flip(), Brightness(63 / 255), Contrast(0.2, 1.8), Standardize()]
        return cls(steps, evaluation=[Resize(size, "tf1"), Standardize()])

    @classmethod
    def strong(cls, size: int = 224) -> Self:
        """Make a recipe for long runs that overfit: rotation, small crops, wide changes of color, blur and holes.

        Args:
            size: The side of the square output, in pixels. 224 suits most pretrained models.

        Example:
            >>> wb.Recipe.strong(64)(records[0].image).shape
            (64, 64, 3)
        """
        moves = [Rotate(20), RandomResizedCrop(size, 0.25), Flip()]
        colors = [Brightness(0.2), Contrast(0.6, 1.4), Saturation(0.6, 1.4), Hue(10)]
        return cls([*moves, *colors, Blur(size / 150, p=0.2), Clip(), Cutout(0.3)])

    @classmethod
    def characters(cls, size: int = 28) -> Self:
        """Make a recipe for digits and letters: small moves, and no flips, since b is not d.

        Args:
            size: The side of the square output, in pixels. MNIST has 28.

        Example:
            >>> wb.Recipe.characters()(np.zeros((40, 30))).shape
            (28, 28, 1)
        """
        return cls([Resize(size, "pad"), Rotate(10), Zoom(0.9, 1.1), Shear(10), Shift(0.08)])

    @classmethod
    def cifar(cls, size: int = 32) -> Self:
        """Make the recipe of most CIFAR results: pad by an eighth, crop and flip.

        Args:
            size: The side of the square output, in pixels. CIFAR has 32.

        Example:
            >>> wb.Recipe.cifar()[1]
            Pad(pixels=4)
        """
        return cls([Resize(size, "crop"), Pad(size // 8), RandomCrop(size), Flip()])

    def for_evaluation(self) -> "Recipe":
        """Return the matching recipe with nothing random in it.

        It is refused if a random step of your own also changes every image in the same way, until `evaluation=` is
        given.

        Example:
            >>> wb.Recipe([aug.RandomCrop(64), aug.Flip()]).for_evaluation().steps
            (CenterCrop(size=64),)
        """
        fixed = unchecked_evaluation(self)
        mismatch = evaluation_mismatch(self)
        if mismatch:
            raise WorkbenchError(mismatch)
        return fixed

    def tensorflow_code(self) -> str:
        """Write this recipe as plain TensorFlow code, with no need for the workbench.

        It uses stateless operations only, so it runs in `tf.data.Dataset.map` and on the tf.data service. The recipe
        may have only built-in steps.

        Returns:
            Python source that defines `augment(image, seed)` for training and `preprocess(image)` for evaluation. Both
            take a uint8 tensor of height × width × channels and return float32, and `seed` is two integers. With MixUp
            or CutMix it also defines `mix(images, labels, seed)`, which finishes a batch that has one-hot labels.

        Example:
            >>> code = {}
            >>> exec(wb.Recipe.light(32).tensorflow_code(), code)
            >>> tuple(code["augment"](records[0].image, (0, 1)).shape)
            (32, 32, 3)
        """
        for step in enabled_steps([*self.steps, *(self.evaluation or ())]):
            if type(step) not in recipe_file.BUILT_IN.values():
                raise WorkbenchError(
                    f"{step_name(step)} is not one of the workbench's own steps, so it has no TensorFlow code. "
                    "Replace it with a built-in step, or use wb.train_batches(data, recipe), which runs any step."
                )
        return tensorflow_code(self.steps, self.for_evaluation().steps)

    def __call__(
        self, image: ArrayLike, *_rest: Any, seed: int | None = None, epoch: int | None = None, index: int | None = None
    ) -> Image:
        """Apply the recipe to one image.

        Each call samples new parameters. Give any of `seed`, `epoch` and `index` to make it repeatable: the
        parameters then follow from these three, and those left out count as 0.

        Args:
            image: An array of height × width × channels, or of height × width: bytes, or floats from 0 to 1.
            seed: The seed of a training run, a whole number.
            epoch: How many epochs are already done, so 0 for the first.
            index: The example's index in its dataset.

        Returns:
            A float32 array of height × width × channels.
        """
        if _is_traced([image, *_rest]):
            raise WorkbenchError(
                "A recipe runs in NumPy, so it cannot be used in Dataset.map or tf.function. recipe.tensorflow_code() "
                "writes it as TensorFlow code that can, and wb.train_batches(data, recipe) gives a finished dataset."
            )
        if _rest:
            raise WorkbenchError("A recipe takes one image and no label. Give a seed by name: recipe(image, seed=0).")
        if seed is None and epoch is None and index is None:
            seed = fresh_seed()
        key = Key(seed or 0, epoch or 0, index or 0)
        check_number("seed", key.seed)
        check_number("epoch", key.epoch)
        check_number("index", key.example)
        array = _as_image(image)
        if self._chain.mixes:
            raise WorkbenchError("MixUp and CutMix need a second example. Use wb.Augmented(data, recipe)[position].")
        if array.dtype != np.uint8 and _needs_0_to_1(self.steps):
            array = _from_0_to_1(array)
        return self._chain.on_array(array, key).image

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> "Recipe": ...
    def __getitem__(self, index: int | slice) -> "Step | Recipe":
        return Recipe(self.steps[index]) if isinstance(index, slice) else self.steps[index]

    def __repr__(self) -> str:
        """Return Python that runs after the imports of `wb` and `aug`, and of `keras` or `A` if it has their steps."""

        def as_list(steps: Sequence[Step]) -> str:
            return "[\n{}]".format("".join(f"    {_as_python(step)},\n" for step in steps))

        evaluation = "" if self.evaluation is None else f", evaluation={as_list(self.evaluation)}"
        return f"wb.Recipe({as_list(self.steps)}{evaluation})"

    def save(self, path: files.PathLike) -> None:
        """Write the steps' names and settings as JSON. Of your own code, only a name and a fingerprint are saved.

        Args:
            path: The file to write, such as "recipe.json".

        Example:
            >>> wb.Recipe.light(64).save("recipe.json")
        """
        recipe_file.FORMAT.save(path, recipe_file.saved(self.steps, self.evaluation))

    @classmethod
    def load(cls, path: files.PathLike, *, custom: Iterable[Any] = (), allow_changed_code: bool = False) -> Self:
        """Read a recipe that `save` wrote.

        Args:
            path: Its JSON file.
            custom: Your own code that it uses: step classes, what `aug.Apply` wraps, and what `Recipe.of` was given.
            allow_changed_code: Accept code that no longer does what it did when the file was saved.

        Example:
            >>> recipe = wb.Recipe([aug.Resize(64), aug.Apply(np.sqrt)])
            >>> recipe.save("recipe.json")
            >>> wb.Recipe.load("recipe.json", custom=[np.sqrt]) == recipe
            True
        """
        check_flags(allow_changed_code=allow_changed_code)
        steps, evaluation = recipe_file.load(path, custom, allow_changed_code)
        return cls(steps, evaluation=evaluation)

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self.steps)


PRESETS: dict[str, Callable[..., Recipe]] = {
    "resize only": Recipe.resize_only,
    "light": Recipe.light,
    "classic": Recipe.classic,
    "strong": Recipe.strong,
    "characters": Recipe.characters,
    "cifar": Recipe.cifar,
}


def unchecked_evaluation(recipe: Recipe) -> Recipe:
    """Return the steps for evaluation, even if they lack something that training has."""
    if recipe.evaluation is not None:
        return Recipe(recipe.evaluation)
    _try_in_order(recipe.steps)
    return Recipe(fixed for step in recipe if step.enabled for fixed in step.for_evaluation())


def evaluation_mismatch(recipe: Recipe, shape: Shape | None = None) -> str | None:
    """Name a random step with a fixed part that evaluation would lack, on images of this shape or a typical one."""
    if recipe.evaluation is not None:
        return None
    ahead: list[Step] = []
    for step in recipe:
        has_own_evaluation = not is_ours(type(step).for_evaluation)
        is_trusted = not step._is_opaque or has_own_evaluation
        if not is_trusted and step.p == 1 and varies(step):
            missing = missing_part(step, ahead, shape)
            if missing:
                return (
                    f"{step_name(step)} is random, so evaluation leaves it out, but it also {missing} of every image. "
                    "Move that part into a step that is not random, or give the steps for evaluation: "
                    "wb.Recipe.of(pipeline, evaluation=fixed_pipeline), or wb.Recipe(steps, evaluation=fixed_steps)."
                )
        if step.enabled:
            ahead += step.for_evaluation()
    return None


def as_recipe(recipe: Any) -> Recipe:
    """Return a recipe as it is, and make one of a Keras layer or of a transform of Albumentations."""
    if is_layer(recipe) or is_transform(recipe):
        return Recipe.of(recipe)
    if not isinstance(recipe, Recipe):
        raise WorkbenchError(
            f"{brief(recipe)} is not a recipe. Give wb.Recipe([...]), a preset such as wb.Recipe.light(224), "
            "or wb.Recipe.of(pipeline)."
        )
    return recipe


def _as_python(step: Step) -> str:
    """Write a step as its `repr` does, with `aug.` before each of the workbench's steps."""
    code = repr(step)
    if isinstance(step, OneOf):
        options = ", ".join(map(_as_python, step.steps))
        code = code.replace(f"steps={step.steps!r}", f"[{options}]", 1)
    return code if recipe_file.is_custom(step) else f"aug.{code}"


def _try_in_order(steps: Sequence[Step]) -> None:
    """Run the steps once, so that each one that declares no traits is tried on the shape that it really gets."""
    if any(step.is_random is None for step in enabled_steps(steps)):
        for shape in TYPICAL_SHAPES:
            with ignoring_errors():
                Chain(steps).on_array(noise(shape), Key())
                return


def _is_traced(arguments: list[Any]) -> bool:
    """Tell whether TensorFlow is building a graph from this call."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and not tf.executing_eagerly() and any(map(tf.is_symbolic_tensor, tf.nest.flatten(arguments)))


def _as_image(image: ArrayLike) -> NDArray:
    with suppress(ValueError):  # rows of different lengths
        array = np.asarray(image)
        if array.dtype.kind in "biuf" and array.ndim in (2, 3) and array.size:
            dtype = np.uint8 if array.dtype == np.uint8 else np.float32
            return np.atleast_3d(array.astype(dtype, copy=False))
    raise WorkbenchError(f"A recipe takes one image of height × width × channels, and not {brief(image)}.")


def _needs_0_to_1(steps: Sequence[Step]) -> bool:
    """Tell whether the first step that looks at values expects them from 0 to 1.

    Standardizing works in any range, and a step of the user's own may be there to set the range.
    """
    for step in steps:
        if not step.enabled or isinstance(step, GeometricStep):
            continue
        if isinstance(step, Normalize):
            return bool(np.max(step.mean) <= 1 and np.max(step.std) <= 1)
        is_built_in = step.is_random is not None
        return isinstance(step, Imported) or (is_built_in and not step.rescales)
    return False


def _from_0_to_1(image: NDArray) -> NDArray:
    """Scale floats that run to 255 or to 65,535, and leave smaller ones as they are."""
    extent = deep.extent_of(image)
    if extent is None or max(-extent.low, extent.high) <= MAX_FLOAT:
        return image
    usual = deep.usual_range(extent)
    if usual is None:
        raise WorkbenchError(
            "A recipe takes values from 0 to 1, to 255 or to 65,535, and this image runs from "
            f"{extent.low:g} to {extent.high:g}. Scale it first."
        )
    return image / np.float32(usual[1])
