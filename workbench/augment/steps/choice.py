"""Steps that choose among other steps."""

from abc import abstractmethod
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar

from workbench.augment import trial
from workbench.augment.steps import operations
from workbench.augment.steps.step import Params, Step, checked_steps, fractions, setting, uniform
from workbench.errors import WorkbenchError
from workbench.image.pixels import Image, Shape

Part = tuple[Step, Params]


@dataclass(frozen=True, repr=False)
class Choice(Step):
    """A chain runs its parts in its place, so that they move boxes and resample together with their neighbours."""

    is_random: ClassVar = True

    @abstractmethod
    def parts(self, params: Params) -> list[Part]: ...

    def apply(self, image: Image, params: Params) -> Image:
        for step, own in self.parts(params):
            image = step.apply(image, own)
        return image

    def describe(self, params: Params) -> str:
        return ", ".join(step.describe(own) or type(step).__name__ for step, own in self.parts(params))


@dataclass(frozen=True, repr=False)
class OneOf(Choice):
    """Exactly one of these steps acts. Each one's `p` is its weight in the choice, as in Albumentations."""

    steps: tuple[Step, ...]
    may_turn: ClassVar = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", checked_steps(self.steps, "OneOf"))
        super().__post_init__()
        if not self._options:
            raise WorkbenchError("OneOf has nothing to choose from. Give it a step that is enabled, with a p above 0.")
        if rescaling := [step for step in self._options if step.rescales]:
            raise WorkbenchError(f"{rescaling[0]!r} must act on every image. Put it after the OneOf.")

    def draw(self, seed: int, shape: Shape) -> Params:
        bounds = list(accumulate(step.p * step.enabled for step in self.steps))
        choice, own_seed = bisect(bounds, uniform(seed, 0, bounds[-1])), int(fractions(seed, 2)[1] * 2**53)
        with trial.guarded(self.steps[choice], shape, own_seed):
            return {"choice": choice, "params": self.steps[choice].draw(own_seed, shape)}

    def parts(self, params: Params) -> list[Part]:
        return list(acting(self.steps[params["choice"]], params["params"]))

    def extremes(self, shape: Shape) -> list[Params]:
        options = ((choice, step) for choice, step in enumerate(self.steps) if step in self._options)
        return [{"choice": choice, "params": own} for choice, step in options for own in step.extremes(shape)]

    def for_evaluation(self) -> tuple[Step, ...]:
        """If each option sets the size, the first does so in evaluation."""
        is_settled = len(self._options) == 1 or all(step.is_certain for step in self._options)
        return self._options[0].for_evaluation() if self.p == 1 and is_settled else ()

    @property
    def _options(self) -> list[Step]:
        return [step for step in self.steps if step.enabled and step.p]


@dataclass(frozen=True, repr=False)
class _Automatic(Choice):
    def parts(self, params: Params) -> list[Part]:
        return [(operations.step_for(name), {"name": name, "amount": amount}) for name, amount in params["operations"]]

    def _operation(self, seed: int, level: float, strongest: dict[str, float]) -> tuple[str, float]:
        which, sign = fractions(seed, 2)
        name = list(strongest)[int(which * len(strongest))]
        return name, strongest[name] * (-level if sign < 0.5 and name in operations.SIGNED else level)

    def _each_at(self, level: float, strongest: dict[str, float]) -> list[Params]:
        return [{"operations": [(name, level * most)]} for name, most in strongest.items() if name != "identity"]


@dataclass(frozen=True, repr=False)
class RandAugment(_Automatic):
    """`count` operations out of 14, each at one `magnitude` from 0 to 30 (Cubuk and others, 2020)."""

    count: int = setting(2, 1, 16, slider=(1, 6))
    magnitude: int = setting(9, 0, 30)

    def draw(self, seed: int, shape: Shape) -> Params:
        seeds = (int(fraction * 2**53) for fraction in fractions(seed, self.count))
        return {"operations": [self._operation(one, self.magnitude / 30, operations.USUAL) for one in seeds]}

    def extremes(self, shape: Shape) -> list[Params]:
        return self._each_at(self.magnitude / 30, operations.USUAL)


@dataclass(frozen=True, repr=False)
class TrivialAugment(_Automatic):
    """One operation out of 14, at any strength in a wide range (Müller and Hutter, 2021)."""

    def draw(self, seed: int, shape: Shape) -> Params:
        return {"operations": [self._operation(seed, int(31 * fractions(seed, 3)[2]) / 30, operations.WIDE)]}

    def extremes(self, shape: Shape) -> list[Params]:
        return self._each_at(1, operations.WIDE)


def acting(step: Step, params: Params) -> Iterable[Part]:
    """The plain steps that act, with their parameters."""
    return step.parts(params) if isinstance(step, Choice) else ((step, params),)


def enabled_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Those inside a OneOf too."""
    for step in steps:
        if step.enabled:
            yield step
            yield from enabled_steps(step.steps if isinstance(step, OneOf) else ())
