"""A chain of steps, and the draws that it makes for one example."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self, overload

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench import files, pictures
from workbench.augment import colour, geometry
from workbench.augment.step import Image, Params, Shape, Step
from workbench.augment.warping import GeometricStep, Placement, warp
from workbench.augment.wrapping import Apply
from workbench.errors import WorkbenchError

VERSION = 1
BUILT_IN: dict[str, type[Step]] = {
    kind.__name__: kind
    for kind in (
        geometry.Resize, geometry.CenterCrop, geometry.RandomCrop, geometry.RandomResizedCrop, geometry.Pad,
        geometry.Flip, geometry.QuarterTurns, geometry.Rotate, geometry.Zoom, geometry.Shift, geometry.Shear,
        colour.Brightness, colour.Contrast, colour.Saturation, colour.Hue, colour.Greyscale, colour.Blur,
        colour.Noise, colour.JpegQuality, colour.Cutout, colour.Clip, colour.Standardize, colour.Normalize,
    )
}  # fmt: skip


class Drawn(NamedTuple):
    """What one step did to one image. `params` is None if it did not act."""

    step: Step
    params: Params | None
    shape: Shape  # of its input

    def __str__(self) -> str:
        return "" if self.params is None else self.step.describe(self.params)


@dataclass(frozen=True, init=False, repr=False)
class Recipe:
    """Steps in order. `evaluation` lists the fixed steps for evaluation; by default they are derived."""

    steps: tuple[Step, ...]
    evaluation: tuple[Step, ...] | None

    def __init__(self, steps: Iterable[Step] = (), *, evaluation: Iterable[Step] | None = None) -> None:
        object.__setattr__(self, "steps", _checked(steps))
        object.__setattr__(self, "evaluation", None if evaluation is None else _checked(evaluation))
        for step in self.evaluation or ():
            if step.enabled and step.for_evaluation() != (step,):
                raise WorkbenchError(f"{step!r} is random, and evaluation must be fixed. Take it out of evaluation=.")

    @classmethod
    def resize_only(cls, size: int = 224) -> Self:
        """No augmentation: the baseline to beat."""
        return cls([geometry.Resize(size, "crop")])

    @classmethod
    def light(cls, size: int = 224) -> Self:
        """A safe start for photos."""
        crop = geometry.RandomResizedCrop(size)
        return cls([crop, geometry.Flip(), colour.Brightness(0.1), colour.Contrast(0.8, 1.2), colour.Clip()])

    @classmethod
    def classic(cls, size: int = 227) -> Self:
        """The TensorFlow 1 script's `distorted_inputs`, faults and all, and its `inputs` for evaluation."""
        jitter = [colour.Brightness(63 / 255), colour.Contrast(0.2, 1.8)]
        return cls(
            [geometry.RandomCrop(size), geometry.Flip(), *jitter, colour.Standardize()],
            evaluation=[geometry.Resize(size, "tf1"), colour.Standardize()],
        )

    @classmethod
    def strong(cls, size: int = 224) -> Self:
        """For long runs that overfit."""
        moves = [geometry.Rotate(20), geometry.RandomResizedCrop(size, 0.25), geometry.Flip()]
        jitter = [colour.Brightness(0.2), colour.Contrast(0.6, 1.4), colour.Saturation(0.6, 1.4), colour.Hue(10)]
        return cls([*moves, *jitter, colour.Blur(size / 150, p=0.2), colour.Clip(), colour.Cutout(0.3)])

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
        """The matching recipe with nothing random in it."""
        if self.evaluation is not None:
            return Recipe(self.evaluation)
        return Recipe(twin for step in self.steps if step.enabled for twin in step.for_evaluation())

    def __call__(self, image: NDArray, *, seed: int = 0, epoch: int = 0, index: int = 0) -> Image:
        """Apply the recipe to one image: uint8, or floats from 0 to 1."""
        image = np.atleast_3d(image if image.dtype == np.uint8 else image.astype(np.float32))
        return self._run(lambda shrink: pictures.reduce(image, shrink), image.shape, (seed, epoch, index))[0]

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
            return "[\n" + "".join(f"    {'aug.' * (not is_custom(step))}{step!r},\n" for step in steps) + "]"

        evaluation = "" if self.evaluation is None else f", evaluation={chain(self.evaluation)}"
        return f"wb.Recipe({chain(self.steps)}{evaluation})"

    def save(self, path: files.PathLike) -> None:
        files.write_document(path, "recipe", VERSION, self._to_json())

    @classmethod
    def load(cls, path: files.PathLike, *, custom: Iterable[Any] = ()) -> Self:
        """`custom` supplies the classes of your own steps, and the functions and layers that `Apply` wraps."""
        supplied = {getattr(one, "__name__", type(one).__name__): one for one in custom}

        def supply(name: str) -> Any:
            if name not in supplied:
                raise WorkbenchError(f"{path} uses {name}, which is not built in. Pass it along: custom=[{name}].")
            return supplied[name]

        def build(saved: dict[str, Any]) -> Any:
            name, settings = saved["step"], saved["settings"]
            if name == "Apply":
                return Apply(**settings | {"function": supply(settings["function"])})
            return (supply(name) if saved.get("custom") else BUILT_IN.get(name) or supply(name))(**settings)

        with files.read_document(files.existing_path(path), "recipe", VERSION) as body:
            evaluation = body["evaluation"]
            return cls(map(build, body["steps"]), evaluation=None if evaluation is None else map(build, evaluation))

    def _to_json(self) -> dict[str, Any]:
        def saved(step: Step) -> dict[str, Any]:
            settings = {one.name: getattr(step, one.name) for one in fields(step)}
            if isinstance(step, Apply):
                settings["function"] = step.name
            try:
                settings = json.loads(json.dumps(settings))
            except TypeError as error:
                raise WorkbenchError(f"{step!r} cannot be saved: {error}. Give it numbers, text or tuples.") from error
            return {"step": type(step).__name__, "settings": settings} | ({"custom": True} if is_custom(step) else {})

        evaluation = None if self.evaluation is None else list(map(saved, self.evaluation))
        return {"steps": list(map(saved, self.steps)), "evaluation": evaluation}

    def _output_shape(self, channels: int) -> Shape:
        """The one shape that comes out, whatever goes in and is drawn."""
        shapes = {
            self(np.zeros((*size, channels), np.uint8), index=index).shape
            for index in range(8 if any(isinstance(step, geometry.QuarterTurns) for step in self) else 1)
            for size in ((24, 40), (48, 32))
        }
        if len(shapes) > 1:
            raise WorkbenchError(
                "The recipe does not fix its output size, so its images cannot be batched. "
                "Add a Resize or a crop, after any quarter turns."
            )
        return shapes.pop()

    @cached_property
    def _keys(self) -> list[bytes]:
        """Each step's type and occurrence: its draws stay the same while other steps come and go."""
        seen: Counter[str] = Counter()
        keys = []
        for step in self.steps:
            name = step.name if isinstance(step, Apply) else type(step).__name__
            keys.append(f"{name}/{seen[name]}".encode())
            seen[name] += 1
        return keys

    def _run(
        self,
        source: Callable[[int], NDArray],
        shape: Shape,
        dice: tuple[int, int, int],
        forced: dict[int, Params | None] | None = None,
    ) -> tuple[Image, list[Drawn]]:
        """The one function behind preview, training, evaluation and prediction.

        `source` is as for `warp`, and `dice` is (seed, epoch, example). `forced` replaces the draws
        of the steps at some positions.
        """
        prefix = b"%d/%d/%d/" % dice
        image: Image | None = None
        drawn: list[Drawn] = []
        waiting: list[Placement] = []
        start = shape

        def resampled() -> Image:
            before = image
            if before is None:
                return warp(source, start, waiting)
            return warp(lambda shrink: pictures.reduce(before, shrink), before.shape, waiting) if waiting else before

        for position, (step, key) in enumerate(zip(self.steps, self._keys, strict=True)):
            gate, seed = divmod(xxhash.xxh3_128_intdigest(prefix + key), 1 << 64)
            if forced and position in forced:
                params = forced[position]
            else:
                params = step.draw(seed >> 1, shape) if step.enabled and gate < step.p * 2.0**64 else None
            drawn.append(Drawn(step, params, shape))
            if params is None:
                continue
            if isinstance(step, GeometricStep):
                waiting.append(step.place(params, shape))
                shape = (*waiting[-1].size, shape[2])
            else:
                image = np.atleast_3d(np.asarray(step.apply(resampled(), params), np.float32))
                shape, waiting = image.shape, []
        return resampled(), drawn


PRESETS: dict[str, Callable[[int], Recipe]] = {
    "resize only": Recipe.resize_only,
    "light": Recipe.light,
    "classic": Recipe.classic,
    "strong": Recipe.strong,
    "characters": Recipe.characters,
    "cifar": Recipe.cifar,
}


def is_custom(step: Step) -> bool:
    return type(step) not in (Apply, *BUILT_IN.values())


def check_recipe(recipe: object) -> None:
    if not isinstance(recipe, Recipe):
        raise WorkbenchError(
            f"{recipe!r} is not a recipe. Give wb.Recipe([...]) or a preset such as wb.Recipe.light(224)."
        )


def _checked(steps: Iterable[Step]) -> tuple[Step, ...]:
    checked = tuple(steps) if isinstance(steps, Iterable) else None
    if checked is None:
        raise WorkbenchError(f"A recipe takes a list of steps, not {steps!r}. Put it in brackets.")
    for step in checked:
        if not isinstance(step, Step):
            way_out = (
                f"Call it: {step.__name__}()" if isinstance(step, type) else "Wrap a function or layer in aug.Apply"
            )
            raise WorkbenchError(f"{step!r} is not a step. {way_out}.")
    return checked
