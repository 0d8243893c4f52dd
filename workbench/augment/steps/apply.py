"""Apply: other people's code as a step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from workbench.augment.libraries import adapters
from workbench.augment.libraries.source import source_of
from workbench.augment.steps.step import Params, Step
from workbench.augment.traits import traits_of
from workbench.errors import WorkbenchError, brief
from workbench.image.pixels import Image, Shape


@dataclass(frozen=True, repr=False)
class Apply(Step):
    """Use a function or a Keras layer as a step.

    Whether it is random is found by trying it. Evaluation leaves out a random function, and calls a random layer with
    `training=False`. A function does not move boxes and masks.

    Args:
        function: A function of `image`, a random function of `image, seed`, or a Keras layer. The image is a float32
            array of height × width × channels, from 0 to 1, and the seed is a whole number.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Apply(np.sqrt)])([[0.25]]).item()
        0.5
    """

    function: Callable[..., Any] | adapters.Inference

    def __post_init__(self) -> None:
        super().__post_init__()
        code = self._adapter.code
        if isinstance(code, type) and hasattr(code, "call"):
            raise WorkbenchError(f"Apply needs a layer, and not its class. Call it: {self._name}().")
        if not callable(code):
            raise WorkbenchError(f"Apply needs a function or a Keras layer, not {brief(code)}.")
        if type(self) is Apply and adapters.is_transform(code):
            raise WorkbenchError("Apply does not take Albumentations transforms. Use wb.Recipe.of(transform).")

    def draw(self, seed: int, shape: Shape) -> Params:
        return {"seed": seed % 2**31} if self._adapter.takes_seed else {}

    def apply(self, image: Image, params: Params) -> Image:
        return self._adapter.run(image, params)

    def describe(self, params: Params) -> str:
        return self._name

    def for_evaluation(self) -> tuple[Step, ...]:
        """Keep fixed code, and leave out a random function. Of a random layer, keep what it does in inference."""
        if self.p != 1:
            return ()
        traits = traits_of(self)
        if not (self._adapter.takes_seed or traits.has_state):
            return (self,)
        if traits.is_random and not self._adapter.has_inference_mode:
            return ()
        in_inference = traits_of(self._inference_step, traits.shape)
        return () if in_inference.has_state or in_inference.is_identity else (self._inference_step,)

    def __repr__(self) -> str:
        """Show the function as code that makes it again, in place of its own `repr`."""
        return super().__repr__().replace(f"function={self.function!r}", source_of(self.function))

    @cached_property
    def _adapter(self) -> adapters.Adapter:
        return adapters.adapter_for(self.function)

    @cached_property
    def _inference_step(self) -> "Apply":
        return replace(self, function=adapters.Inference(self._adapter.code))

    @property
    def _name(self) -> str:
        return adapters.name_of(self.function)

    @property
    def _is_opaque(self) -> bool:
        return self._adapter.is_opaque

    @property
    def _tells_moves(self) -> bool:
        return self._adapter.tells_moves
