"""One image's boxes and mask, on their way through a recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.image import warp
from workbench.image.pixels import Shape

BOX_METHODS = ("corners", "ellipse")

_ANGLES = np.linspace(0, 2 * np.pi, 256, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
_SQUARE = _CIRCLE / np.abs(_CIRCLE).max(axis=1, keepdims=True)  # each point is pushed out to the nearest side
_OUTLINES = {"ellipse": _CIRCLE, "corners": _SQUARE}
_LEAST_VISIBLE = 1e-6  # a box with no more than this share in view is left out


@dataclass(frozen=True)
class Targets:
    """Boxes and a mask. A box is kept as points on its outline, or it would grow with every rotation."""

    outlines: NDArray[np.float64]  # boxes × points × (x, y), in fractions of the image
    names: tuple[str | None, ...]
    visible: NDArray[np.float64]  # the share of each box that is still in view
    mask: NDArray | None

    @classmethod
    def of(cls, boxes: Sequence[Any], mask: NDArray | None, method: str = "corners") -> Self:
        """Outline the boxes. With "ellipse", the object is taken to be the largest ellipse inside its box."""
        corners = np.array([box[:4] for box in boxes], float).reshape(-1, 4)
        return cls(outlines_of(corners, method), tuple(box[4] for box in boxes), np.ones(len(boxes)), mask)

    @property
    def corners(self) -> NDArray[np.float64]:
        return np.hstack([self.outlines.min(axis=1), self.outlines.max(axis=1)])

    @property
    def in_view(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.visible > _LEAST_VISIBLE)

    def moved_to(self, outlines: NDArray[np.float64], frame: Sequence[float] = (0, 0, 1, 1)) -> Self:
        """Take new outlines, and clip them to a frame of xmin, ymin, xmax, ymax."""
        inside = np.clip(outlines, frame[:2], frame[2:])
        return replace(self, outlines=inside, visible=self.visible * _area_share(inside, outlines))

    def covered_by(self, frame: Sequence[float]) -> Self:
        """Count what lies inside a frame as hidden."""
        hidden = _area_share(np.clip(self.outlines, frame[:2], frame[2:]), self.outlines)
        return replace(self, visible=self.visible * (1 - hidden))

    def placed(self, shape: Shape, placements: Sequence[warp.Placement]) -> Self:
        """Follow an image of this shape through geometric steps."""
        targets = self
        if placements and self.mask is not None:
            targets = replace(self, mask=warp.moved_mask(self.mask, shape, placements))
        for placement in placements:
            targets = targets.moved_to(warp.moved_points(targets.outlines, shape, placement))
            shape = placement.size
        return targets

    def joined(self, other: "Targets") -> Self:
        """Add another image's boxes."""
        return replace(
            self,
            outlines=np.concatenate([self.outlines, other.outlines]),
            names=self.names + other.names,
            visible=np.concatenate([self.visible, other.visible]),
        )

    def mask_for(self, shape: Shape) -> NDArray | None:
        """Return the mask in an image's size. A stored one may have another."""
        return None if self.mask is None else warp.nearest(self.mask, (shape[0], shape[1]))


def outlines_of(corners: NDArray, method: str = "corners") -> NDArray[np.float64]:
    """Stretch the square or the circle, which run from -1 to 1, over each row of xmin, ymin, xmax, ymax."""
    starts = corners[:, None, :2]
    ends = corners[:, None, 2:]
    return (starts + ends + (ends - starts) * _OUTLINES[method]) / 2


def _area_share(part: NDArray, whole: NDArray) -> NDArray:
    return np.minimum(_area(part) / np.maximum(_area(whole), 1e-12), 1)


def _area(outlines: NDArray) -> NDArray:
    return np.array([cv2.contourArea(outline) for outline in outlines.astype(np.float32, order="C")])
