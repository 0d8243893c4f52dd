"""How the values in a dataset's mask files become class numbers, the same way in all of them."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.threads import ordered_map
from workbench.errors import CorruptImage, WorkbenchError
from workbench.formats.tree import Tree
from workbench.image import codec, masks

_SAMPLES = 32
_CHANNELS = {16: "red", 8: "green", 0: "blue"}  # by the place of their bits in 0xRRGGBB
_DARK = 128  # a lone channel that stays under this holds numbers, as nobody would paint with it
_BLACK_AND_WHITE = {0, 255}
_LEAST_GRAYS = 8  # along the edges of masks that were smoothed


class MaskValues(NamedTuple):
    """With nothing set, the values are the numbers."""

    colors: tuple[int, ...] = ()  # that are numbered anew
    shift: int = 0  # the bits below the one channel that holds the numbers
    is_binary: bool = False  # black and white
    is_soft: bool = False  # with gray edges too

    def numbers(self, mask: NDArray[np.int32]) -> NDArray:
        if self.is_binary:
            return np.where(mask > 127, 1, 0)  # trainers ignore 255
        return np.searchsorted(self.colors, mask) if self.colors else mask >> self.shift

    def notes(self) -> list[str]:
        if self.is_soft:
            return ["The masks are black and white with soft edges. Each gray becomes the nearer: 0 or 1."]
        if self.is_binary:
            return ["The masks are black and white. Black is class 0, and white is class 1."]
        if self.shift:
            return [f"The masks' class numbers are those in their {_CHANNELS[self.shift]} channel."]
        key = ", ".join(f"#{value:06x} is {number}" for number, value in enumerate(self.colors))
        return [f"The masks' colors become class numbers: {key}."] if key else []


def find(tree: Tree, paths: list[str]) -> MaskValues:
    needs_numbers, grays, inside, between = False, set[int](), 0, 0
    for name in paths[:: len(paths) // _SAMPLES + 1]:
        with suppress(CorruptImage):
            if not codec.is_lossy(data := tree.read(name)):
                mask = masks.decode(data)
                needs_numbers |= codec.decode_indices(data) is None or mask.max() >= masks.MAX_CLASSES
                grays.update(np.unique(mask)[-masks.MAX_CLASSES :].tolist())
                # A class has an inside. A gray that comes of smoothing differs from a neighbor.
                corner = mask[:-1, :-1]
                is_gray = (corner > 0) & (corner < 255)
                between += int(is_gray.sum())
                inside += int((is_gray & (corner == mask[1:, :-1]) & (corner == mask[:-1, 1:])).sum())
    if len(grays) > _LEAST_GRAYS and (min(grays), max(grays)) == (0, 255) and inside < between / 10:
        return MaskValues(is_binary=True, is_soft=True)
    # One mask with another class would make 255 the mark for unlabelled pixels, so all are looked at.
    if not needs_numbers and not grays <= _BLACK_AND_WHITE:
        return MaskValues()
    values = _all_values(tree, paths)
    if values == _BLACK_AND_WHITE:
        return MaskValues(is_binary=True)
    if max(values) < masks.MAX_CLASSES:
        return MaskValues()
    for shift in _CHANNELS:
        if all(value % (1 << shift) == 0 and value >> shift < _DARK for value in values):
            return MaskValues(shift=shift)
    return MaskValues(colors=tuple(sorted(values)))


def _all_values(tree: Tree, paths: list[str]) -> set[int]:
    def values_in(name: str) -> list[int]:
        with suppress(CorruptImage):
            values = masks.of_file(tree.read(name)).ravel()
            # A mask has long runs of one value, and sorting just their starts is much faster.
            return np.unique(np.append(values[1:][values[1:] != values[:-1]], values[0])).tolist()
        return []

    found = {0}
    with ordered_map(values_in, paths) as each:
        for name, values in zip(paths, each, strict=True):
            found.update(values)
            if len(found) > masks.MAX_CLASSES:
                raise WorkbenchError(
                    f"With {name}, the masks in {tree.path} have over {masks.MAX_CLASSES} colors, so these are no "
                    "classes. Were they resized with smoothing? Save them with one color for each class."
                )
    return found
