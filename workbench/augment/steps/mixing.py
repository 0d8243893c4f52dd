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

from workbench._util.options import setting
from workbench.augment.annotations import Targets
from workbench.augment.steps.step import Params, Step, fractions
from workbench.errors import WorkbenchError
from workbench.image.pixels import Image, Shape
from workbench.image.warp import UNLABELLED


@dataclass(frozen=True, repr=False)
class Mix(Step):
    """A step whose parameters hold the partner's `share`. The chain adds `partner` and `partner_class`."""

    alpha: float = setting(1.0, 0.01, 100, slider=(0.05, 4))
    is_random: ClassVar = True

    def apply(self, image: Image, params: Params) -> Image:
        raise WorkbenchError(
            f"{type(self).__name__} needs a second example, so it cannot be applied to one image. Use the recipe with "
            "a dataset: wb.preview, wb.train or wb.Augmented."
        )

    def describe(self, params: Params) -> str:
        partner = f"{params['partner_class']} (example {params['partner']})" if "partner" in params else "a partner"
        return f"{type(self).__name__} {params['share']:.0%} {partner}"

    def extremes(self, shape: Shape) -> list[Params]:
        smallest_share, largest_share, *_ = super().extremes(shape)
        return [smallest_share, largest_share]

    @abstractmethod
    def _mix(self, image: Image, partner: Image, params: Params) -> Image: ...

    def _mix_targets(self, targets: Targets, partner: Targets, params: Params, shape: Shape) -> Targets:
        return targets.joined(partner)

    def _beta(self, seed: int) -> float:
        """Sample from Beta(alpha, alpha), with the generator whose stream NumPy never changes."""
        seed_words = divmod(seed, 2**32)  # RandomState takes 32 bits at a time
        return float(np.random.RandomState(seed_words).beta(self.alpha, self.alpha))


@dataclass(frozen=True, repr=False)
class MixUp(Mix):
    """Blend the image with another training example, and their labels too. Put it after the size is set.

    Labels become a probability for each class. The partner gets the smaller share.

    Args:
        alpha: The share is sampled from Beta(alpha, alpha). From 0.01 to 100; a larger one blends more. 0.2 is usual.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> image, label = wb.Augmented(records, wb.Recipe([aug.Resize(32), aug.MixUp(0.2)]))[0]
        >>> label.shape
        (5,)
    """

    alpha: float = setting(0.2, 0.01, 100, slider=(0.05, 4))

    def draw(self, seed: int, shape: Shape) -> Params:
        share = self._beta(seed)
        return {"share": min(share, 1 - share)}

    def _mix(self, image: Image, partner: Image, params: Params) -> Image:
        blend = cv2.addWeighted(image, 1 - params["share"], partner, params["share"], 0)
        return np.asarray(blend, np.float32).reshape(image.shape)


@dataclass(frozen=True, repr=False)
class CutMix(Mix):
    """Paste in a rectangle of another training example, and mix their labels by area. Put it after the size is set.

    Labels become a probability for each class.

    Args:
        alpha: The rectangle's area is sampled from Beta(alpha, alpha), minus any part outside the image.
            From 0.01 to 100. 1 is usual, and makes all areas equally likely.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> image, label = wb.Augmented(records, wb.Recipe([aug.Resize(32), aug.CutMix()]))[0]
        >>> label.shape
        (5,)
    """

    def draw(self, seed: int, shape: Shape) -> Params:
        half_side = math.sqrt(self._beta(seed)) / 2
        center_y, center_x = fractions(seed, 2)
        top, bottom = _interval(center_y, half_side, shape[0])
        left, right = _interval(center_x, half_side, shape[1])
        share = (bottom - top) * (right - left) / (shape[0] * shape[1])
        return {"share": share, "top": top, "left": left, "bottom": bottom, "right": right}

    def _mix(self, image: NDArray, partner: NDArray, params: Params) -> NDArray:
        window = np.s_[params["top"] : params["bottom"], params["left"] : params["right"]]
        result = image.copy()
        result[window] = partner[window]
        return result

    def _mix_targets(self, targets: Targets, partner: Targets, params: Params, shape: Shape) -> Targets:
        height, width = shape[:2]
        frame = params["left"] / width, params["top"] / height, params["right"] / width, params["bottom"] / height
        clipped_partner = partner.moved_to(partner.outlines, frame)
        both = targets.covered_by(frame).joined(clipped_partner)
        if targets.mask is None and partner.mask is None:
            return both
        return replace(both, mask=self._mix(_mask_of(targets, shape), _mask_of(partner, shape), params))


def _interval(center: float, radius: float, side: int) -> tuple[int, int]:
    """Return the start and the stop, in pixels, of an interval that is given in shares of a side."""
    return round(max(0, center - radius) * side), round(min(1, center + radius) * side)


def _mask_of(targets: Targets, shape: Shape) -> NDArray:
    mask = targets.mask_for(shape)
    return np.full(shape[:2], UNLABELLED, np.uint8) if mask is None else mask
