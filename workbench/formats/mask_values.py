"""What the values in a dataset's masks mean: class numbers, colors, or black and white."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.threads import ordered_map
from workbench.errors import CorruptImage, WorkbenchError
from workbench.formats.names import spread
from workbench.formats.tree import Tree
from workbench.image import codec, masks

_CHANNELS = {16: "red", 8: "green"}  # by the position of their bits in 0xRRGGBB. Blue ones are numbers already
_DARK = 128  # a lone channel that stays under this holds numbers, as nobody would paint with it
_BLACK_AND_WHITE = {0, 255}
_LEAST_GRAYS = 8  # along the edges of masks that were smoothed


class MaskValues(NamedTuple):
    """How the values in a dataset's masks become class numbers. By default they are the numbers already."""

    note: str = ""
    colors: tuple[int, ...] = ()  # that are numbered in this order
    shift: int = 0  # the bits below the one channel that holds the numbers
    is_binary: bool = False  # black and white

    def numbers(self, mask: NDArray[np.int32]) -> NDArray:
        if self.is_binary:
            return np.where(mask > 127, 1, 0)  # trainers ignore 255
        return np.searchsorted(self.colors, mask) if self.colors else mask >> self.shift


def mask_values(tree: Tree, paths: list[str]) -> MaskValues:
    """Find one way to number the classes in all of a dataset's masks."""
    has_colors = False
    sampled: set[int] = set()
    gray_count = 0
    flat_gray_count = 0
    for name in spread(paths, 32):
        with suppress(CorruptImage):
            data = tree.read(name)
            if masks.is_numbered(data):  # an export of ours
                return MaskValues()
            if codec.is_lossy(data):
                continue
            mask = masks.decode(data)
            has_colors |= codec.decode_indices(data) is None or mask.max() >= masks.MAX_CLASSES
            sampled.update(np.unique(mask)[-masks.MAX_CLASSES :].tolist())
            # A class covers an area. A gray that comes from smoothing differs from a neighbor.
            pixels = mask[:-1, :-1]
            is_gray = (pixels > 0) & (pixels < 255)
            gray_count += is_gray.sum()
            flat_gray_count += (is_gray & (pixels == mask[1:, :-1]) & (pixels == mask[:-1, 1:])).sum()
    if len(sampled) > _LEAST_GRAYS and (min(sampled), max(sampled)) == (0, 255) and flat_gray_count < gray_count / 10:
        note = "The masks are black and white with soft edges. Each gray becomes the nearer: 0 or 1."
        return MaskValues(note, is_binary=True)
    if not has_colors and not sampled <= _BLACK_AND_WHITE:
        return MaskValues()
    # One mask with another class would make 255 the mark for unlabelled pixels, so all are looked at.
    values = _all_values(tree, paths)
    if values == _BLACK_AND_WHITE:
        return MaskValues("The masks are black and white. Black is class 0, and white is class 1.", is_binary=True)
    if max(values) < masks.MAX_CLASSES:
        return MaskValues()
    for shift, channel in _CHANNELS.items():
        if all(value % (1 << shift) == 0 and value >> shift < _DARK for value in values):
            return MaskValues(f"The masks' class numbers are those in their {channel} channel.", shift=shift)
    colors = tuple(sorted(values))
    legend = ", ".join(f"#{color:06x} is {number}" for number, color in enumerate(colors))
    return MaskValues(f"The masks' colors become class numbers: {legend}.", colors)


def _all_values(tree: Tree, paths: list[str]) -> set[int]:
    def values_in(name: str) -> list[int]:
        with suppress(CorruptImage):
            values = masks.of_file(tree.read(name)).ravel()
            # A mask has long runs of one value, and sorting just their starts is much faster.
            return np.unique(np.append(values[1:][values[1:] != values[:-1]], values[0])).tolist()
        return []

    all_values = {0}
    with ordered_map(values_in, paths) as results:
        for name, values in zip(paths, results, strict=True):
            all_values.update(values)
            if len(all_values) > masks.MAX_CLASSES:
                raise WorkbenchError(
                    f"With {name}, the masks in {tree.path} have over {masks.MAX_CLASSES} colors, so these are no "
                    "classes. Were they resized with smoothing? Save them with one color for each class."
                )
    return all_values
