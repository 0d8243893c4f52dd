"""Other people's code as a step."""

import inspect
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench.augment.step import Image, Params, Shape, Step
from workbench.errors import WorkbenchError

_LAYER_LOCK = threading.Lock()


@dataclass(frozen=True, repr=False)
class Apply(Step):
    """A function or a Keras layer as a step.

    A function takes `image`, or `image, seed` if it is random. A layer's own dice are reset from
    the seed for each image. Random ones are left out of evaluation.
    """

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function):
            raise WorkbenchError(f"Apply needs a function or a Keras layer, not {self.function!r}.")

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def draw(self, seed: int, shape: Shape) -> Params:
        return {"seed": seed % 2**31} if self._is_random else {}

    def apply(self, image: Image, params: Params) -> Image:
        if not self._is_layer:
            return np.asarray(self.function(image.copy(), *params.values()), np.float32)
        with _LAYER_LOCK, sys.modules["tensorflow"].device("/CPU:0"):  # the dice are shared between threads
            for number, dice in enumerate(self._dice):
                dice.assign([params["seed"], number << 16])
            return np.asarray(self.function(image[None], training=True), np.float32)[0]

    def describe(self, params: Params) -> str:
        return self.name

    def __repr__(self) -> str:
        return super().__repr__().replace(f"function={self.function!r}", self.name)

    @property
    def _is_layer(self) -> bool:
        return "keras" in sys.modules and isinstance(self.function, sys.modules["keras"].Layer)

    @cached_property
    def _dice(self) -> list[Any]:
        return [one for one in self.function.variables if "seed_generator" in one.path]  # type: ignore[attr-defined]

    @cached_property
    def _is_random(self) -> bool:
        if self._is_layer:
            return bool(self._dice)
        try:
            parameters = list(inspect.signature(self.function).parameters.values())
        except ValueError:
            return False
        return len(parameters) > 1 and (parameters[1].name == "seed" or parameters[1].default is parameters[1].empty)
