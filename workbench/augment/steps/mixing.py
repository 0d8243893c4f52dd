"""Steps that mix in a second example. Their batches carry a probability for each class in place of an index.

The partner is any other example of the dataset, after the steps ahead of this one. So it does not depend on the batch.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.augment.annotations import Annotations
from workbench.augment.steps.step import Params, Step, fractions, setting
from workbench.errors import WorkbenchError
from workbench.image.pixels import Image, Shape
from workbench.image.warp import UNLABELLED


@dataclass(frozen=True, repr=False)
class Mix(Step):
    """Its parameters hold the partner's `share`. The chain adds `partner` and `partner_class`."""

    alpha: float = setting(1.0, 0.01, 100, slider=(0.05, 4))
    is_random: ClassVar = True

    def apply(self, image: Image, params: Params) -> Image:
        raise WorkbenchError(
            f"{type(self).__name__} needs a second example, which one image does not give. "
            "Use the recipe with a dataset: wb.preview, wb.train or wb.Augmented."
        )

    @abstractmethod
    def mixed(self, image: Image, partner: Image, params: Params) -> Image: ...

    @abstractmethod
    def annotated(self, own: Annotations, partner: Annotations, params: Params, shape: Shape) -> Annotations: ...

    def describe(self, params: Params) -> str:
        partner = f"{params['partner_class']} (example {params['partner']})" if "partner" in params else "a partner"
        return f"{type(self).__name__} {params['share']:.0%} {partner}"

    def extremes(self, shape: Shape) -> list[Params]:
        drawn = sorted((self.draw(seed, shape) for seed in range(200)), key=lambda params: params["share"])
        return [drawn[0], drawn[-1]]

    def _beta(self, seed: int) -> float:
        """From the generator whose stream NumPy never changes."""
        return float(np.random.RandomState(divmod(seed, 2**32)).beta(self.alpha, self.alpha))


@dataclass(frozen=True, repr=False)
class MixUp(Mix):
    """Blend with another example, by a share from Beta(alpha, alpha). The partner gets the smaller part."""

    alpha: float = setting(0.2, 0.01, 100, slider=(0.05, 4))

    def draw(self, seed: int, shape: Shape) -> Params:
        share = self._beta(seed)
        return {"share": min(share, 1 - share)}

    def mixed(self, image: Image, partner: Image, params: Params) -> Image:
        blend = cv2.addWeighted(image, 1 - params["share"], partner, params["share"], 0)
        return np.asarray(blend, np.float32).reshape(image.shape)

    def annotated(self, own: Annotations, partner: Annotations, params: Params, shape: Shape) -> Annotations:
        return own.joined(partner)


@dataclass(frozen=True, repr=False)
class CutMix(Mix):
    """Paste in a rectangle of another example. Its area is from Beta(alpha, alpha), less what is over the edge."""

    def draw(self, seed: int, shape: Shape) -> Params:
        reach = math.sqrt(self._beta(seed)) / 2
        (top, bottom), (left, right) = (
            (round(max(0, center - reach) * side), round(min(1, center + reach) * side))
            for center, side in zip(fractions(seed, 2), shape, strict=False)
        )
        share = (bottom - top) * (right - left) / (shape[0] * shape[1])
        return {"share": share, "top": top, "left": left, "bottom": bottom, "right": right}

    def mixed(self, image: NDArray, partner: NDArray, params: Params) -> NDArray:
        window, pasted = np.s_[params["top"] : params["bottom"], params["left"] : params["right"]], image.copy()
        pasted[window] = partner[window]
        return pasted

    def annotated(self, own: Annotations, partner: Annotations, params: Params, shape: Shape) -> Annotations:
        frame = np.divide([params[side] for side in ("left", "top", "right", "bottom")], shape[1::-1] * 2).tolist()
        both = own.covered_by(frame).joined(partner.moved_to(partner.outlines, frame))
        masks = [one.mask_for(shape) for one in (own, partner)]
        if all(mask is None for mask in masks):
            return both
        unlabelled = np.full(shape[:2], UNLABELLED, np.uint8)
        below, above = (unlabelled if mask is None else mask for mask in masks)
        return replace(both, mask=self.mixed(below, above, params))
