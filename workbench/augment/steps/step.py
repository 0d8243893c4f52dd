"""The contract that every step keeps, built in or the user's own."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
import xxhash

from workbench.augment.trial import traits_of
from workbench.errors import WorkbenchError, brief, check_choice, check_number
from workbench.image.pixels import Image, Shape
from workbench.image.tones import Tones
from workbench.image.warp import Placement, reduce, warp

Params = dict[str, Any]
CHANCE = {"limits": (0, 1), "slider": (0, 1)}  # the metadata of `p`


def setting(
    default: Any = MISSING,
    low: float | None = None,
    high: float | None = None,
    *,
    unit: str = "",
    choices: Sequence[str] = (),
    slider: tuple[float, float] | None = None,
) -> Any:
    """A step's field with its limits, which are checked and give the panel its control.

    `slider` narrows the control to the useful part of a wide range.
    """
    limits = None if low is None or high is None else (low, high)
    metadata = {"limits": limits, "unit": unit, "choices": tuple(choices), "slider": slider or limits}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, repr=False)
class Step(ABC):
    """One change to an image, in two halves: `draw` samples its parameters, and `apply` uses them.

    Subclass it as a frozen dataclass. `p` is the chance that it acts on an image.
    """

    p: float = field(default=1.0, kw_only=True, metadata=CHANCE)
    enabled: bool = field(default=True, kw_only=True)

    is_certain: ClassVar[bool] = False  # it sets the size or the scale, so it cannot have a chance
    is_random: ClassVar[bool | None] = None  # whether it samples parameters; None has that found by trying it
    rescales: ClassVar[bool] = False  # it takes values out of 0 to 1 on purpose
    may_turn: ClassVar[bool] = False  # it swaps height and width for some images

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # What a built-in step declares does not hold for somebody's subclass, which may do anything.
        if not cls.__module__.startswith("workbench.") and "is_random" not in vars(cls):
            cls.is_random = None

    def __post_init__(self) -> None:
        for one in fields(self):
            value, name = getattr(self, one.name), f"{type(self).__name__}'s {one.name}"
            object.__setattr__(self, one.name, value := _plain(value))
            if isinstance(one.default, bool) and value not in (True, False):
                raise WorkbenchError(f"{name} is {brief(value)}, but it must be True or False.")
            if limits := one.metadata.get("limits"):
                for number in value if isinstance(value, tuple) and "tuple" in str(one.type) else [value]:
                    check_number(name, number, *limits, whole=is_whole(one))
            if choices := one.metadata.get("choices"):
                check_choice(name, value, choices)
        low, high = getattr(self, "low", 0), getattr(self, "high", None)
        if high is not None and low > high:
            raise WorkbenchError(f"{type(self).__name__}'s low ({low}) is above its high ({high}). Swap them.")
        if self.is_certain and self.p != 1:
            raise WorkbenchError(f"{type(self).__name__} must act on every image. Leave p out.")

    @property
    def is_opaque(self) -> bool:
        """Whether it runs the user's own code, which may do anything."""
        return not type(self).__module__.startswith("workbench.")

    def draw(self, seed: int, shape: Shape) -> Params:
        """The parameters for one image, from `seed` and nothing else."""
        return {}

    @abstractmethod
    def apply(self, image: Image, params: Params) -> Image:
        """A new image. The given one stays as it is."""

    def describe(self, params: Params) -> str:
        """The sampled parameters, in a few words."""
        drawn = (
            f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value!s:.20}"
            for key, value in params.items()
        )
        return " ".join([type(self).__name__, *drawn])

    def extremes(self, shape: Shape) -> list[Params]:
        """The outermost parameters that the settings allow: by default, among many samples."""
        sampled = [self.draw(seed, shape) for seed in range(200)]
        numbers = [key for key, value in sampled[0].items() if isinstance(value, int | float | np.number)]
        outermost = [pick(sampled, key=itemgetter(key)) for key in numbers[:2] for pick in (min, max)]
        return outermost or sampled[:1]

    def for_evaluation(self) -> tuple["Step", ...]:
        """What stands in for this step in evaluation: itself if it treats every image alike, else nothing."""
        if self.p != 1 or self.is_random:
            return ()
        if self.is_random is None and (traits_of(self).params_vary or traits_of(self).has_state):
            return ()
        return (self,)

    def __repr__(self) -> str:
        own = sorted(fields(self), key=lambda one: bool(one.kw_only))
        shown = [one for one in own if not one.kw_only or getattr(self, one.name) != one.default]
        return f"{type(self).__name__}({', '.join(f'{one.name}={getattr(self, one.name)!r}' for one in shown)})"


@dataclass(frozen=True, repr=False)
class GeometricStep(Step):
    """A step that moves pixels. Subclasses give `place` instead of `apply`, and neighbours then resample once."""

    @abstractmethod
    def place(self, params: Params, shape: Shape) -> Placement: ...

    def apply(self, image: Image, params: Params) -> Image:
        return warp(partial(reduce, image), image.shape, [self.place(params, image.shape)])


@dataclass(frozen=True, repr=False)
class ToneStep(Step):
    """A step that gives `tone` instead of `apply`. Neighbours then pass over the pixels once."""

    @abstractmethod
    def tone(self, tones: Tones, params: Params) -> None: ...

    def apply(self, image: Image, params: Params) -> Image:
        self.tone(tones := Tones(image), params)
        return tones.floats()


def varies(step: Step) -> bool:
    """Whether it acts in training as it would not in evaluation."""
    return step.enabled and step.for_evaluation() != (step,)


def checked_steps(steps: Iterable[Step], owner: str = "A recipe") -> tuple[Step, ...]:
    if not isinstance(steps, Iterable):
        raise WorkbenchError(f"{owner} takes a list of steps, not {brief(steps)}. Put it in brackets.")
    checked = tuple(steps)
    for step in checked:
        if isinstance(step, type):
            raise WorkbenchError(f"{brief(step)} is not a step. Call it: {step.__name__}().")
        if not isinstance(step, Step):
            raise WorkbenchError(
                f"{brief(step)} is not a step. Wrap a function or layer in aug.Apply, or use wb.Recipe.of(pipeline)."
            )
    return checked


def _plain(value: Any) -> Any:
    """NumPy's numbers as Python's, and lists as tuples, so that JSON and `repr` give the step back."""
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    return tuple(map(_plain, value)) if type(value) in (list, tuple) else value


def is_whole(one: Field[Any]) -> bool:
    return one.type in (int, "int") or str(one.type).startswith("int |")


def uniform(seed: int, low: float, high: float) -> float:
    return low + (high - low) * _fraction(seed, 0)


def fractions(seed: int, count: int) -> list[float]:
    return [_fraction(seed, number) for number in range(count)]


def _fraction(seed: int, number: int) -> float:
    """From 0 up to 1. A hash is the same in every version, and far quicker to seed than a generator."""
    return (xxhash.xxh3_64_intdigest(b"%d/%d" % (seed, number)) >> 11) / 2**53


@dataclass(frozen=True, repr=False)
class Ranged(Step):
    """A step that samples one number: between its two settings, or within ± its only one."""

    is_random: ClassVar[bool | None] = True
    _parameter: ClassVar[tuple[str, str]]  # the parameter's name, and the format that describes it

    @cached_property
    def _range(self) -> tuple[float, float]:
        values = [getattr(self, one.name) for one in fields(self) if not one.kw_only]
        return (-values[0], values[0]) if len(values) == 1 else (values[0], values[1])

    def draw(self, seed: int, shape: Shape) -> Params:
        low, high = self._range
        return {self._parameter[0]: low + (high - low) * _fraction(seed, 0)}

    def describe(self, params: Params) -> str:
        return self._parameter[1].format(params[self._parameter[0]])

    def extremes(self, shape: Shape) -> list[Params]:
        return [{self._parameter[0]: bound} for bound in self._range]
