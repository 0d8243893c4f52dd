"""Listing: what one format, or one table, says about some images."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from workbench.data.classes import normalized
from workbench.errors import Choice, listed

FRACTIONS = (1.0, 1.0)  # the frame of boxes that are measured in fractions of their image

Corners = tuple[float, float, float, float]  # left, top, right and bottom


@dataclass(slots=True)
class Objects:
    """The boxes of one image, as its annotation gives them."""

    frame: tuple[float, float] | None = None  # the image size that the corners refer to, or None for its real size
    corners: list[Corners] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # empty texts, if the annotation has no classes
    flags: dict[str, list[int]] = field(default_factory=dict)  # further features, with a value for each box
    empty_count: int = 0  # of the boxes with no area, which are left out

    def add(self, name: str, corners: Corners, flags: Mapping[str, int] = {}) -> None:
        """Add a box. Raises ValueError, with the reason, if it is invalid."""
        left, top, right, bottom = corners
        if not math.isfinite(sum(corners)) or right < left or bottom < top:
            raise ValueError(f"a box goes from ({left:g}, {top:g}) to ({right:g}, {bottom:g}), which is backwards")
        if right == left or bottom == top:
            self.empty_count += 1
            return
        self.corners.append(corners)
        self.names.append(normalized(name))
        for key, value in flags.items():
            self.flags.setdefault(key, []).append(value)


@dataclass(slots=True)
class Item:
    """One image, with a value for each column. None means that the listing says nothing."""

    path: str  # in its tree
    class_name: str | None = None
    split: str | None = None
    objects: Objects | None = None
    masks: Sequence[str] = ()  # their paths. Several are laid over each other
    group: str | None = None
    columns: Mapping[str, Any] | None = None  # further features
    group_cells: Mapping[str, str | None] | None = None  # from a table's columns that may hold groups

    @property
    def classes(self) -> set[str]:
        """The classes of its boxes, or else its own."""
        box_names = set(filter(None, self.objects.names)) if self.objects else None
        return box_names or ({self.class_name} if self.class_name else set())

    @property
    def is_labelled(self) -> bool:
        return bool(self.class_name or self.objects or self.masks)

    def settle_class(self) -> None:
        """Name boxes that have no class after their image. An image whose boxes all have one class has that class."""
        if self.objects and self.objects.names:
            names = [name or self.class_name or "object" for name in self.objects.names]
            self.objects.names = names
            self.class_name = names[0] if len(set(names)) == 1 else None


@dataclass
class Listing:
    format: str  # its name in the registry
    items: list[Item]
    files: Sequence[str] = ()  # the files that it was read from, or none if it is inferred from the images' paths
    class_names: Sequence[str] = ()  # where the dataset gives them an order

    def classes(self) -> set[str]:
        box_names = {name for item in self.items if item.objects for name in item.objects.names}
        return set(filter(None, box_names.union(item.class_name for item in self.items)))

    def preview(self) -> str:
        """Name a few of the classes, for a message."""
        return listed(sorted(self.classes()), 3)

    def names_boxes(self) -> bool:
        """Tell whether any box has a class of its own."""
        return any(item.objects and any(item.objects.names) for item in self.items)

    def is_labelled(self) -> bool:
        return any(item.is_labelled for item in self.items)

    def rename(self, new_names: Mapping[Any, str]) -> None:
        if not new_names:
            return
        self.class_names = [new_names.get(name, name) for name in self.class_names]
        for item in self.items:
            item.class_name = new_names.get(item.class_name, item.class_name)
            if item.objects:
                item.objects.names = [new_names.get(name, name) for name in item.objects.names]


@lru_cache(1024)  # most images share a few sizes
def frame_of(height: Any, width: Any) -> tuple[float, float] | None:
    """Return a stated image size, or None. Some tools write 0 for a size that they do not know."""
    try:
        frame = float(height), float(width)
    except (TypeError, ValueError):
        return None
    return frame if all(1 < side < math.inf for side in frame) else None


def from_top_left(x: float, y: float, width: float, height: float) -> Corners:
    return x, y, x + width, y + height


def from_center(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


# What a box's four numbers may be, and the function that makes corners of them.
BOX_FORMATS: dict[str, tuple[str, Callable[..., Corners]]] = {
    "xyxy": ("left, top, right and bottom", lambda *corners: corners),
    "xywh": ("left, top, width and height", from_top_left),
    "cxcywh": ("center x, center y, width and height", from_center),
}


def box_choices(formats: Sequence[str]) -> list[Choice]:
    return [Choice(BOX_FORMATS[name][0].capitalize(), {"box_format": name}) for name in formats]
