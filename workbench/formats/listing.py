"""Listing: what a layout makes of a tree's files. `FileCatalog` turns that into examples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench._util import files
from workbench.data.catalog import Skipped
from workbench.data.class_map import normalized
from workbench.formats import names

FRACTIONS = (1.0, 1.0)


@dataclass(slots=True)
class Objects:
    """The boxes of one image, as its annotation gives them."""

    frame: tuple[float, float] | None = None  # the height and width that they are measured in. None: the image's own
    corners: list[tuple[float, float, float, float]] = field(default_factory=list)  # xmin, ymin, xmax, ymax
    names: list[str] = field(default_factory=list)
    flags: dict[str, list[int]] = field(default_factory=dict)  # further features, with a value for each box
    flat: int = 0  # boxes with no area, which are left out

    def add(
        self, name: str, left: float, top: float, right: float, bottom: float, flags: Mapping[str, int] = {}
    ) -> None:
        """Raises ValueError, with a reason, for what is no box."""
        if not math.isfinite(left + top + right + bottom) or right < left or bottom < top:
            raise ValueError(f"a box goes from ({left:g}, {top:g}) to ({right:g}, {bottom:g}), which is backwards")
        if right == left or bottom == top:
            self.flat += 1
            return
        self.corners.append((left, top, right, bottom))
        self.names.append(normalized(name))
        for key, value in flags.items():
            self.flags.setdefault(key, []).append(value)

    @property
    def class_name(self) -> str | None:
        """That of all its boxes, if they have just one."""
        return self.names[0] if len(set(self.names)) == 1 else None


class Item(NamedTuple):
    path: str  # of the image, in its tree
    class_name: str | None = None
    split: str | None = None
    objects: Objects | None = None
    mask: str | None = None
    group: str | None = None
    columns: Mapping[str, Any] | None = None  # kept from a table
    group_cells: Mapping[str, str | None] | None = None  # from a table's columns that may hold groups


@dataclass
class Listing:
    format: str  # in words
    items: list[Item]
    used: set[str] = field(default_factory=set)  # the other files that it has read or has named in a note
    class_names: Sequence[str] = ()  # where the dataset gives them an order
    unlisted: str | None = "it has no label"  # why the tree's other images are left out. None: they are not its own
    faults: list[Skipped] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def refuse(self, name: str, reason: object, image: str | None = None) -> None:
        """Something that should have been an example, and the `image` that it is about."""
        self.faults.append(Skipped(files.printable(name), str(reason)))
        self.used.update([image] if image else [])

    def normalize_class_names(self) -> None:
        """Make one class of names that differ only in how their accents are encoded. `Objects` does so for boxes."""
        self.class_names = [normalized(name) for name in self.class_names]
        if any(name != normalized(name) for name in {item.class_name for item in self.items}):
            self.items = [item._replace(class_name=normalized(item.class_name)) for item in self.items]

    def split_as(self, splits: Mapping[str, str]) -> None:
        """Give the items that have no split these, by path, and else those that their folders are named for."""
        by_folder = names.splits_by_folder([item.path for item in self.items])
        found = [splits.get(item.path, split) for item, split in zip(self.items, by_folder, strict=True)]
        if len(set(found) | {item.split for item in self.items if item.split}) > 1:  # one name alone is no split
            self.items = [one._replace(split=one.split or split) for one, split in zip(self.items, found, strict=True)]


def frame_of(height: Any, width: Any) -> tuple[float, float] | None:
    """A stated image size. Some tools write 0 for one that they do not know."""
    try:
        frame = float(height), float(width)
    except (TypeError, ValueError):
        return None
    return frame if all(1 < side < math.inf for side in frame) else None
