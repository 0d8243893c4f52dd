"""Recipe: steps in order, the presets, and what stands in for them in evaluation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Self, overload

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench._util import files
from workbench.augment import probing, recipe_file, trial
from workbench.augment.chain import Chain, Key, fresh_seed, step_name
from workbench.augment.libraries import imported
from workbench.augment.steps import color, geometry
from workbench.augment.steps.choice import OneOf, enabled_steps
from workbench.augment.steps.step import GeometricStep, Step, checked_steps, varies
from workbench.errors import WorkbenchError, brief, check_flags, check_number
from workbench.image import deep
from workbench.image.pixels import Image, Shape

MAX_FLOAT = 8  # an image whose values reach further is not from 0 to 1, nor standardized


@dataclass(frozen=True, init=False, repr=False)
class Recipe:
    """Steps in order. `evaluation` lists the fixed steps for evaluation; by default they are derived."""

    steps: tuple[Step, ...]
    evaluation: tuple[Step, ...] | None

    def __init__(self, steps: Iterable[Step] = (), *, evaluation: Iterable[Step] | None = None) -> None:
        object.__setattr__(self, "steps", checked_steps(steps))
        object.__setattr__(self, "evaluation", None if evaluation is None else checked_steps(evaluation))
        _try_out(self.evaluation or ())
        for step in self.evaluation or ():
            if varies(step):
                raise WorkbenchError(f"{step!r} is random, and evaluation must be fixed. Take it out of evaluation=.")

    @classmethod
    def of(
        cls, pipeline: Any, *, value_range: Sequence[float] = (0, 255), dtype: Any = None, evaluation: Any = None
    ) -> Self:
        """Make a recipe of Keras layers, an `albumentations.Compose` or a tf.data map function.

        Args:
            pipeline: Each of its transforms becomes a step. A map function takes `(image)`, `(image, label)` or
                `(image, seed)`. A list may mix all these with the workbench's steps.
            value_range: What the pipeline takes for black and white.
            dtype: "uint8" or "float32": what a map function gets in your own pipeline, if it comes first or after
                one of the workbench's steps. A first one gets uint8 by default.
            evaluation: The fixed pipeline for evaluation, in any of these forms. By default it is derived.
        """
        fixed = None if evaluation is None else cls.of(evaluation, value_range=value_range, dtype=dtype)
        if isinstance(pipeline, Recipe):
            return cls(pipeline.steps, evaluation=pipeline.evaluation if fixed is None else fixed)
        return cls(imported.steps_of(pipeline, value_range, dtype), evaluation=fixed)

    @classmethod
    def resize_only(cls, size: int = 224) -> Self:
        """No augmentation: the baseline to beat."""
        return cls([geometry.Resize(size, "crop")])

    @classmethod
    def light(cls, size: int = 224) -> Self:
        """A safe start for photos."""
        crop = geometry.RandomResizedCrop(size)
        return cls([crop, geometry.Flip(), color.Brightness(0.1), color.Contrast(0.8, 1.2), color.Clip()])

    @classmethod
    def classic(cls, size: int = 227) -> Self:
        """The TensorFlow 1 script's `distorted_inputs`, faults and all, and its `inputs` for evaluation."""
        jitter = [color.Brightness(63 / 255), color.Contrast(0.2, 1.8)]
        return cls(
            [geometry.RandomCrop(size), geometry.Flip(), *jitter, color.Standardize()],
            evaluation=[geometry.Resize(size, "tf1"), color.Standardize()],
        )

    @classmethod
    def strong(cls, size: int = 224) -> Self:
        """For long runs that overfit."""
        moves = [geometry.Rotate(20), geometry.RandomResizedCrop(size, 0.25), geometry.Flip()]
        jitter = [color.Brightness(0.2), color.Contrast(0.6, 1.4), color.Saturation(0.6, 1.4), color.Hue(10)]
        return cls([*moves, *jitter, color.Blur(size / 150, p=0.2), color.Clip(), color.Cutout(0.3)])

    @classmethod
    def characters(cls, size: int = 28) -> Self:
        """For digits and letters: no flips, since b is not d."""
        return cls(
            [
                geometry.Resize(size, "pad"),
                geometry.Rotate(10),
                geometry.Zoom(0.9, 1.1),
                geometry.Shear(10),
                geometry.Shift(0.08),
            ]
        )

    @classmethod
    def cifar(cls, size: int = 32) -> Self:
        """Pad by an eighth, crop and flip, as most CIFAR results do."""
        return cls([geometry.Resize(size, "crop"), geometry.Pad(size // 8), geometry.RandomCrop(size), geometry.Flip()])

    def for_evaluation(self) -> "Recipe":
        """Return the matching recipe with nothing random in it.

        It is refused if a random step of your own also changes every image alike, until `evaluation=` is given.
        """
        fixed = unchecked_evaluation(self)
        if message := evaluation_mismatch(self):
            raise WorkbenchError(message)
        return fixed

    def __call__(
        self, image: ArrayLike, *, seed: int | None = None, epoch: int | None = None, index: int | None = None
    ) -> Image:
        """Apply the recipe to one image: bytes, or floats from 0 to 1.

        Each call samples new parameters. Give any of `seed`, `epoch` and `index` to make it repeatable: the
        parameters then follow from these three, and those left out count as 0.
        """
        if seed is None and epoch is None and index is None:
            seed = fresh_seed()
        key, given = Key(seed or 0, epoch or 0, index or 0), _as_image(image)
        for name, number in zip(("seed", "epoch", "index"), key, strict=True):
            check_number(name, number)
        if self._chain.mixes:
            raise WorkbenchError("MixUp and CutMix need a second example. Use wb.Augmented(data, recipe)[position].")
        try:
            result = self._chain.on_array(_from_0_to_1(given) if _needs_0_to_1(self.steps) else given, key).image
        except cv2.error as error:
            if given.shape[2] in (1, 3):
                raise
            raise WorkbenchError(f"This recipe takes 1 or 3 channels, and not {given.shape[2]}. Pick some.") from error
        return result

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    @overload
    def __getitem__(self, at: int) -> Step: ...
    @overload
    def __getitem__(self, at: slice) -> "Recipe": ...
    def __getitem__(self, at: int | slice) -> "Step | Recipe":
        return Recipe(self.steps[at]) if isinstance(at, slice) else self.steps[at]

    def __repr__(self) -> str:
        """Python that runs after `import workbench as wb` and `from workbench import augment as aug`."""

        def chain(steps: Sequence[Step]) -> str:
            return "[\n{}]".format("".join(f"    {_as_python(step)},\n" for step in steps))

        evaluation = "" if self.evaluation is None else f", evaluation={chain(self.evaluation)}"
        return f"wb.Recipe({chain(self.steps)}{evaluation})"

    def save(self, path: files.PathLike) -> None:
        recipe_file.FORMAT.save(path, recipe_file.saved(self.steps, self.evaluation))

    @classmethod
    def load(cls, path: files.PathLike, *, custom: Iterable[Any] = (), allow_changed_code: bool = False) -> Self:
        """`custom` supplies your own code: step classes, what `Apply` wraps, and what `Recipe.of` was given.

        Code that no longer does what it did when the file was saved is refused, unless `allow_changed_code`.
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


def chain_of(recipe: Recipe) -> Chain:
    return recipe._chain


def unchecked_evaluation(recipe: Recipe) -> Recipe:
    """Return the steps for evaluation, even if they lack something that training has."""
    if recipe.evaluation is not None:
        return Recipe(recipe.evaluation)
    _try_out(recipe.steps)
    return Recipe(fixed for step in recipe.steps if step.enabled for fixed in step.for_evaluation())


def evaluation_mismatch(recipe: Recipe, shape: Shape | None = None) -> str | None:
    """Name a random step with a fixed part that evaluation would lack, on images of this shape or a typical one."""
    if recipe.evaluation is not None:
        return None
    ahead: list[Step] = []
    for step in filter(attrgetter("enabled"), recipe.steps):
        states_its_own = not type(step).for_evaluation.__module__.startswith("workbench.")
        is_suspect = step.is_opaque and step.p == 1 and not states_its_own and varies(step)
        if is_suspect and (part := probing.missing_part(step, ahead, shape)):
            return (
                f"{step_name(step)} is random, so evaluation leaves it out, but it also {part} of every image. "
                "Move that part into a step that is not random, or give the steps for evaluation: "
                "wb.Recipe.of(pipeline, evaluation=fixed_pipeline), or wb.Recipe(steps, evaluation=fixed_steps)."
            )
        ahead += step.for_evaluation()
    return None


def check_recipe(recipe: object) -> None:
    if not isinstance(recipe, Recipe):
        raise WorkbenchError(
            f"{brief(recipe)} is not a recipe. Give wb.Recipe([...]) or a preset such as wb.Recipe.light(224)."
        )


def _as_python(step: Step) -> str:
    if isinstance(step, OneOf):
        return f"aug.{step!r}".replace(f"steps={step.steps!r}", f"[{', '.join(map(_as_python, step.steps))}]", 1)
    return repr(step) if recipe_file.is_custom(step) else f"aug.{step!r}"


def _try_out(steps: Sequence[Step]) -> None:
    """Let steps that do not declare their traits be tried on the shape that the steps before them give."""
    if any(step.is_random is None for step in enabled_steps(steps)):
        for shape in trial.PROBE_SHAPES:
            with suppress(Exception):  # it needs other images, and is then tried by itself
                Chain(steps).on_array(trial.noise(shape), Key())
                return


def _as_image(given: ArrayLike) -> NDArray:
    with suppress(ValueError):  # rows of different lengths
        image = np.asarray(given)
        if image.dtype.kind in "biuf" and image.ndim in (2, 3) and image.size:
            return np.atleast_3d(image if image.dtype == np.uint8 else image.astype(np.float32, copy=False))
    raise WorkbenchError(f"A recipe takes one image of height × width × channels, and not {brief(given)}.")


def _needs_0_to_1(steps: Sequence[Step]) -> bool:
    """Moving pixels and standardizing work in any range, and a step of the user's own may be there to set it."""
    first = next((step for step in steps if step.enabled and not isinstance(step, GeometricStep)), None)
    if isinstance(first, color.Normalize):
        return bool(np.max(first.mean) <= 1 and np.max(first.std) <= 1)
    if isinstance(first, imported.Imported):
        return True
    return first is not None and first.is_random is not None and not first.rescales


def _from_0_to_1(image: NDArray) -> NDArray:
    if image.dtype == np.uint8:
        return image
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
