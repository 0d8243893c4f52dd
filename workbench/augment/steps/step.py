"""The contract that every step keeps, built in or the user's own."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from functools import cached_property, partial
from numbers import Real
from operator import attrgetter, itemgetter
from typing import Any, ClassVar, Self

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from workbench._util.options import check_settings
from workbench.augment.traits import traits_of
from workbench.errors import WorkbenchError, brief, check_size
from workbench.image.canvas import Canvas, Tones
from workbench.image.pixels import Image, Shape
from workbench.image.warp import Placement, as_square, reduce, warp

Params = dict[str, Any]
CHANCE = {"limits": (0, 1), "slider": (0, 1)}  # the metadata of `p`


def is_ours(code: Any) -> bool:
    """Tell whether a class or a function is this package's."""
    return bool(code.__module__.startswith("workbench."))


class _RequiresDataclass:
    """Refuses a subclass that lacks @dataclass. It is a class apart, as `__new__` in Step would hide the signature."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        if "__dataclass_fields__" not in vars(cls) and _declares_settings(cls):
            raise WorkbenchError(
                f"{cls.__name__} has settings, but it is not a dataclass. Put @dataclass(frozen=True) above the class, "
                "and declare each setting as a field, such as `amount: float = 0.5`."
            )
        return super().__new__(cls)


@dataclass(frozen=True, repr=False)
class Step(_RequiresDataclass, ABC):
    """One change to an image, in two halves: `draw` samples its parameters, and `apply` uses them.

    Subclass it as a frozen dataclass. Its fields are its settings, and `aug.setting` gives them limits.
    Whether your step is random is found by trying it, unless its class sets `is_random`.

    Args:
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True)
        ... class Negative(aug.Step):
        ...     def apply(self, image, params):
        ...         return 1 - image
        >>> wb.Recipe([Negative()])([[0.25]]).item()
        0.75
    """

    p: float = field(default=1.0, kw_only=True, metadata=CHANCE)
    enabled: bool = field(default=True, kw_only=True)

    is_random: ClassVar[bool | None] = None  # whether it samples parameters. With None, a trial finds that out
    is_certain: ClassVar[bool] = False  # it sets the size or the range, so it must be applied to every image
    rescales: ClassVar[bool] = False  # it takes values out of 0 to 1 on purpose
    _caption: ClassVar[str | None] = None  # a format for its parameters, by their names

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # What a built-in step declares does not hold for somebody's subclass, which may do anything.
        if not is_ours(cls) and "is_random" not in vars(cls):
            cls.is_random = None

    def __post_init__(self) -> None:
        name = type(self).__name__
        for option in fields(self):
            object.__setattr__(self, option.name, _plain(getattr(self, option.name)))
        check_settings(self, f"{name}'s ")
        low = getattr(self, "low", 0)
        high = getattr(self, "high", None)
        if high is not None and low > high:
            raise WorkbenchError(f"{name}'s low ({low}) is above its high ({high}). Swap them.")
        if self.is_certain and self.p != 1:
            raise WorkbenchError(f"{name} must be applied to every image. Leave p out.")

    def draw(self, seed: int, shape: Shape) -> Params:
        """Sample the parameters for one image. By default there are none.

        Args:
            seed: A whole number from 0 up, to seed a generator with. Use no other source of randomness.
            shape: The image's (height, width, channels).

        Returns:
            A dict, which `apply` gets.

        Example:
            >>> aug.Zoom(2, 2).draw(0, (32, 32, 3))
            {'factor': 2.0}
        """
        return {}

    @abstractmethod
    def apply(self, image: Image, params: Params) -> Image:
        """Apply the step to one image, and leave the input as it is.

        Args:
            image: A float32 array of height × width × channels, from 0 to 1.
            params: What `draw` returned.

        Returns:
            The new image, as a float32 array.

        Example:
            >>> aug.Brightness().apply(np.zeros((1, 1, 1), np.float32), {"delta": 0.25}).item()
            0.25
        """

    def describe(self, params: Params) -> str:
        """Put sampled parameters into a few words, for a preview's caption.

        Args:
            params: What `draw` returned.

        Example:
            >>> aug.Zoom().describe({"factor": 1.1})
            'zoom ×1.10'
        """
        if self._caption is not None:
            return self._caption.format_map(params)
        return f"{type(self).__name__} {in_words(params):.80}".strip()

    def extremes(self, shape: Shape) -> list[Params]:
        """List the most extreme parameters that the settings allow, for the preview's "extremes" view.

        By default they are the lowest and highest among 200 samples.

        Args:
            shape: The image's (height, width, channels).

        Example:
            >>> aug.Rotate(20).extremes((32, 32, 3))
            [{'degrees': -20}, {'degrees': 20}]
        """
        samples = [self.draw(seed, shape) for seed in range(200)]
        numeric = [name for name, value in samples[0].items() if isinstance(value, int | float | np.number)]
        outermost = [pick(samples, key=itemgetter(name)) for name in numeric[:2] for pick in (min, max)]
        return outermost or samples[:1]

    def for_evaluation(self) -> tuple["Step", ...]:
        """Return the fixed steps that replace this one in evaluation.

        By default that is the step itself if it treats every image in the same way, and otherwise nothing.

        Example:
            >>> aug.RandomCrop(64).for_evaluation()
            (CenterCrop(size=64),)
        """
        if self.p != 1 or self.is_random:
            return ()
        if self.is_random is None and (traits_of(self).params_vary or traits_of(self).has_state):
            return ()
        return (self,)

    def __repr__(self) -> str:
        settings = []
        for option in sorted(fields(self), key=attrgetter("kw_only")):
            value = getattr(self, option.name)
            if not option.kw_only or value != option.default:
                settings.append(f"{option.name}={value!r}")
        return f"{type(self).__name__}({', '.join(settings)})"

    # What follows lets the rest of the package treat all kinds of step alike.

    @property
    def _is_opaque(self) -> bool:
        """Tell whether it runs the user's own code, which may do anything."""
        return not is_ours(type(self))

    @property
    def _tells_moves(self) -> bool:
        """Tell whether it is known where the step takes pixels. If not, boxes and masks stay where they are."""
        return not self._is_opaque

    @property
    def _inner_steps(self) -> Sequence["Step"]:
        """Return the steps that are among its settings."""
        return ()

    def _parts(self, params: Params) -> list[tuple["Step", Params]]:
        """Return the simple steps that are applied with these parameters, each with its own."""
        return [(self, params)]

    def _paint(self, canvas: Canvas, params: Params) -> None:
        """Apply the step to an image on its way through a recipe."""
        canvas.replace(np.atleast_3d(np.asarray(self.apply(canvas.floats(), params), np.float32)))


@dataclass(frozen=True, repr=False)
class GeometricStep(Step):
    """A step that moves pixels. Subclass it as a frozen dataclass, and define `place` instead of `apply`.

    Boxes and masks then follow it, and neighboring geometric steps resample the image only once.

    Args:
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True)
        ... class Transpose(aug.GeometricStep):
        ...     def place(self, params, shape):
        ...         return aug.Placement([[0, 1, 0], [1, 0, 0]], (shape[1], shape[0]))
        >>> wb.Recipe([Transpose()])(np.zeros((4, 6, 3))).shape
        (6, 4, 3)
    """

    _tells_moves: ClassVar = True

    @abstractmethod
    def place(self, params: Params, shape: Shape) -> Placement | ArrayLike:
        """Say where the pixels of one image go.

        Args:
            params: What `draw` returned.
            shape: The input's (height, width, channels).

        Returns:
            A 2 × 3 or 3 × 3 matrix that takes each point (x, y) of the input to its position in the output, in pixels
            from the top left corner. To set the output's size or a fill too, return an `aug.Placement`.

        Example:
            >>> aug.Shift().place({"right": 2, "down": 0}, (8, 8, 3)).matrix
            (1, 0, 2, 0, 1, 0)
        """

    def apply(self, image: Image, params: Params) -> Image:
        """Resample one image to where `place` puts it.

        Args:
            image: A float32 array of height × width × channels.
            params: What `draw` returned.

        Returns:
            The new image, as a float32 array.

        Example:
            >>> aug.Pad(1).apply(np.ones((2, 2, 3), np.float32), {}).shape
            (4, 4, 3)
        """
        return warp(partial(reduce, image), image.shape, [self._placement(params, image.shape)])

    def _paint(self, canvas: Canvas, params: Params) -> None:
        canvas.move(self._placement(params, canvas.shape))

    def _placement(self, params: Params, shape: Shape) -> Placement:
        """Return what `place` gives, in the one form that the resizer takes."""
        placement: Any = self.place(params, shape)
        if not self._is_opaque:
            return placement
        if not isinstance(placement, Placement):
            placement = Placement(placement, (shape[0], shape[1]))
        name = type(self).__name__
        check_fill(name, placement.fill)
        matrix = _checked_matrix(name, placement.matrix, shape)
        return placement._replace(matrix=matrix, size=check_size(placement.size))


class ToneStep(Step):
    """A step that defines `_tone` instead of `apply`. Neighboring ones pass over the pixels only once."""

    @abstractmethod
    def _tone(self, tones: Tones, params: Params) -> None: ...

    def apply(self, image: Image, params: Params) -> Image:
        tones = Tones(image)
        self._tone(tones, params)
        return tones.floats()

    def _paint(self, canvas: Canvas, params: Params) -> None:
        if type(self).apply is ToneStep.apply:
            self._tone(canvas.tones(), params)
        else:  # somebody's subclass has its own
            super()._paint(canvas, params)


class Ranged(Step):
    """A step that samples one number: from `low` to `high`, or from -x to x if x is its only setting."""

    is_random: ClassVar[bool | None] = True
    _parameter: ClassVar[str]  # the number's name

    @cached_property
    def _range(self) -> tuple[float, float]:
        limits = [getattr(self, option.name) for option in fields(self) if not option.kw_only]
        if len(limits) == 1:
            return -limits[0], limits[0]
        return limits[0], limits[1]

    def draw(self, seed: int, shape: Shape) -> Params:
        low, high = self._range
        return {self._parameter: low + (high - low) * fraction(seed)}

    def extremes(self, shape: Shape) -> list[Params]:
        return [{self._parameter: bound} for bound in self._range]


class Certain(Step):
    """A step that sets the size or the range of values, and so is applied to every image."""

    is_certain: ClassVar = True
    is_random: ClassVar[bool | None] = False
    _caption = ""


def varies(step: Step) -> bool:
    """Tell whether a step behaves differently in training than in evaluation."""
    return step.enabled and step.for_evaluation() != (step,)


def enabled_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Yield the steps that are switched on, including those inside a OneOf."""
    for step in steps:
        if step.enabled:
            yield step
            yield from enabled_steps(step._inner_steps)


def checked_steps(steps: Iterable[Step], owner: str = "A recipe") -> tuple[Step, ...]:
    if not isinstance(steps, Iterable):
        raise WorkbenchError(f"{owner} takes a list of steps, not {brief(steps)}. Put it in brackets.")
    steps = tuple(steps)
    for step in steps:
        if isinstance(step, type):
            raise WorkbenchError(f"{brief(step)} is not a step. Call it: {step.__name__}().")
        if not isinstance(step, Step):
            raise WorkbenchError(
                f"{brief(step)} is not a step. Wrap a function or layer in aug.Apply, or use wb.Recipe.of(pipeline)."
            )
    return steps


def fraction(seed: int, number: int = 0) -> float:
    """Return a seed's random number from 0 up to 1. A hash never changes, and is quicker to seed than a generator."""
    return (xxhash.xxh3_64_intdigest(b"%d/%d" % (seed, number)) >> 11) / 2**53


def fractions(seed: int, count: int) -> list[float]:
    return [fraction(seed, number) for number in range(count)]


def in_words(value: Any) -> str:
    """Write sampled parameters briefly, as in "top 3, scale (0.912, 1.1)"."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {in_words(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return f"({', '.join(map(in_words, value))})"
    return f"{value:z.3g}" if isinstance(value, float) else f"{value!s:.40}"


def check_fill(owner: str, fill: Any) -> None:
    if fill not in ("reflect", "edge") and not (isinstance(fill, Real) and 0 <= float(fill) <= 1):
        raise WorkbenchError(f'{owner} takes "reflect", "edge" or a gray from 0 to 1 as fill, not {brief(fill)}.')


def _checked_matrix(owner: str, matrix: Any, shape: Shape) -> tuple[float, ...]:
    """Check a matrix from the user's own `place`, and return it as six numbers, or nine for a perspective."""
    with suppress(TypeError, ValueError), np.errstate(all="ignore"):
        values = np.asarray(matrix, float)
        if values.shape in ((2, 3), (3, 3), (6,), (9,)):
            square = as_square(tuple(values.flat))
            square /= square[2, 2]
            # A perspective divides by each point's depth, which must be positive in all corners.
            depths = [square[2] @ (x, y, 1) for x in (0, shape[1]) for y in (0, shape[0])]
            if np.isfinite(square).all() and np.linalg.det(square) and min(depths) > 0:
                is_perspective = square[2, :2].any()
                rows = square if is_perspective else square[:2]
                return tuple(rows.ravel().tolist())
    raise WorkbenchError(
        f"{owner}.place gave {brief(matrix)}. It must return a 2 × 3 or 3 × 3 matrix that can be inverted and keeps "
        "the whole image at a finite position, such as [[1, 0, 5], [0, 1, 0]] for 5 pixels to the right."
    )


def _declares_settings(kind: type) -> bool:
    has_fields = any("ClassVar" not in str(annotation) for annotation in inspect.get_annotations(kind).values())
    has_bare_fields = any(isinstance(value, Field) for value in vars(kind).values())
    return has_fields or has_bare_fields or "__init__" in vars(kind)


def _plain(value: Any) -> Any:
    """Turn NumPy's numbers into Python's, and lists into tuples, so that JSON and `repr` give the step back."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return tuple(map(_plain, value)) if type(value) in (list, tuple) else value
