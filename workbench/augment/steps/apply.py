"""Apply: other people's code as a step."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.augment.libraries import albumentations, keras_layers
from workbench.augment.libraries.keras_layers import is_layer
from workbench.augment.steps.step import Params, Step
from workbench.augment.trial import traits_of
from workbench.errors import WorkbenchError, brief
from workbench.image.pixels import Image, Shape


@dataclass(frozen=True, repr=False)
class Apply(Step):
    """A function of `image` or of `image, seed`, or a Keras layer, as a step.

    Whether it is random is found by trying it. Evaluation leaves out a random function, and
    calls a random layer with `training=False`.
    """

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.function, type) and hasattr(self.function, "call"):
            raise WorkbenchError(f"Apply needs a layer, and not its class. Call it: {self.name}().")
        if not callable(self.function):
            raise WorkbenchError(f"Apply needs a function or a Keras layer, not {brief(self.function)}.")
        if type(self) is Apply and albumentations.is_transform(self.function):
            raise WorkbenchError("Apply takes no transform of Albumentations. Use wb.Recipe.of(transform).")

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def code(self) -> Callable[..., Any]:
        """The user's function or layer, also in the step that stands in for it in evaluation."""
        return self.function.function if isinstance(self.function, Inference) else self.function

    @property
    def is_opaque(self) -> bool:
        code = self.code
        if is_layer(code):
            return not keras_layers.is_built_in(code)
        return not (albumentations.is_transform(code) and albumentations.is_built_in(code))

    def draw(self, seed: int, shape: Shape) -> Params:
        return {"seed": seed % 2**31} if self._takes_seed else {}

    def apply(self, image: Image, params: Params) -> Image:
        if not is_layer(self.function):
            return _as_image(_called(self.function, image.copy(), *params.values()), self.name)
        return keras_layers.run(self.function, image, params.get("seed"))

    def describe(self, params: Params) -> str:
        return self.name

    def for_evaluation(self) -> tuple[Step, ...]:
        if self.p != 1:
            return ()
        traits = traits_of(self)
        if not (self._takes_seed or traits.has_state):
            return (self,)
        if not is_layer(self.function) and (traits.output_varies or traits.has_state):
            return ()
        fixed = traits_of(self._fixed, traits.shape)
        return () if fixed.has_state or fixed.is_identity else (self._fixed,)

    def __repr__(self) -> str:
        return super().__repr__().replace(f"function={self.function!r}", self.name)

    @cached_property
    def _fixed(self) -> "Apply":
        return replace(self, function=Inference(self.function))

    @cached_property
    def _takes_seed(self) -> bool:
        """Only how to call it. What it does with the seed is for a trial to show."""
        if is_layer(self.function):
            return bool(keras_layers.random_states(self.function))
        try:
            parameters = list(inspect.signature(self.function).parameters.values())
        except ValueError:
            return False
        positional = [one for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
        if _names_seed(self.function):
            return True
        return len(positional) > 1 and (positional[1].name == "seed" or positional[1].default is positional[1].empty)


@dataclass(frozen=True)
class Inference:
    """What is left of code that could be random: a layer with `training=False`, or a function with one seed."""

    function: Callable[..., Any]

    def __call__(self, image: Image) -> Any:
        if not is_layer(self.function):
            return _called(self.function, image, 0)
        return keras_layers.run(self.function, image, None, training=False)


def name_of(code: object) -> str:
    if isinstance(code, Inference):
        return f"inference({name_of(code.function)})"
    return getattr(code, "__name__", type(code).__name__)


def _names_seed(function: Callable[..., Any]) -> bool:
    seed = inspect.signature(function).parameters.get("seed")
    return seed is not None and seed.kind == seed.KEYWORD_ONLY


def _called(function: Callable[..., Any], image: Image, seed: int | None = None) -> Any:
    if seed is None:
        return function(image)
    return function(image, seed=seed) if _names_seed(function) else function(image, seed)


def _as_image(result: Any, name: str) -> Image:
    if result is None or isinstance(result, dict):
        raise WorkbenchError(f"{name} returned {brief(result)}. Have it return the image.")
    return np.asarray(result, np.float32)
