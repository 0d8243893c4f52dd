"""Listing: what a layout makes of a tree's files. `FileCatalog` turns that into examples."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench._util import files
from workbench.data.catalog import Note, NoteKind, Skipped
from workbench.data.classes import normalized
from workbench.formats.names import splits_by_folder

FRACTIONS = (1.0, 1.0)  # the frame of boxes that are measured in fractions of their image

Corners = tuple[float, float, float, float]  # left, top, right and bottom


@dataclass(slots=True)
class Objects:
    """The boxes of one image, as its annotation gives them."""

    frame: tuple[float, float] | None = None  # the height and width that they are measured in. None: the image's
    corners: list[Corners] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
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

    @property
    def class_name(self) -> str | None:
        """The class of all the boxes, if they have just one."""
        return self.names[0] if len(set(self.names)) == 1 else None


@dataclass(slots=True)
class Item:
    """One image, and what a layout says of it."""

    path: str  # in its tree
    class_name: str | None = None
    split: str | None = None
    objects: Objects | None = None
    mask: str | None = None  # its path
    group: str | None = None
    columns: Mapping[str, Any] | None = None  # kept from a table
    group_cells: Mapping[str, str | None] | None = None  # from a table's columns that may hold groups

    @property
    def box_names(self) -> list[str]:
        return self.objects.names if self.objects else []


@dataclass
class Listing:
    format: str  # in words
    items: list[Item] = field(default_factory=list)
    used: set[str] = field(default_factory=set)  # the other files that it has read or has named in a note
    class_names: Sequence[str] = ()  # where the dataset gives them an order
    unlisted: str | None = "it has no label"  # why the tree's other images are left out. None: they do not belong to it
    faults: list[Skipped] = field(default_factory=list)
    notes: dict[Note, None] = field(default_factory=dict)  # as an ordered set

    def note(self, kind: NoteKind, *texts: str) -> None:
        self.notes |= {Note(kind, text): None for text in texts}

    def paths(self) -> list[str]:
        return [item.path for item in self.items]

    def item_classes(self) -> set[str]:
        """Return the classes that the images have."""
        return {item.class_name for item in self.items if item.class_name}

    def present_classes(self) -> set[str]:
        """Return the classes that the images or their boxes have."""
        return self.item_classes() | {name for item in self.items for name in item.box_names}

    def unused(self, paths: Iterable[str]) -> list[str]:
        """Return those of these files that the listing says nothing of."""
        taken = self.used | {path for item in self.items for path in (item.path, item.mask)}
        return [path for path in paths if path not in taken]

    def refuse(self, name: str, reason: object, image: object = None) -> None:
        """Record a file or row that should have been an example. `image` is the path that it is about, if any."""
        self.faults.append(Skipped(files.printable(name), str(reason)))
        if isinstance(image, str):
            self.used.add(image)

    def rename_classes(self, new_names: Mapping[Any, str]) -> None:
        for item in self.items:
            item.class_name = new_names.get(item.class_name, item.class_name)
            if item.objects:
                item.objects.names = [new_names.get(name, name) for name in item.objects.names]

    def assign_splits(self, by_path: Mapping[str, str] = {}) -> None:
        """Give each item with no split the one in `by_path`, or else the one that its folder is named for."""
        paths = self.paths()
        splits = {**splits_by_folder(paths), **by_path}
        assigned = set(map(splits.get, paths)) | {item.split for item in self.items if item.split}
        if len(assigned) > 1:  # one name alone is no split
            for item in self.items:
                item.split = item.split or splits.get(item.path)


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
