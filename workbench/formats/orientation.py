"""Boxes and masks of photos that have an EXIF orientation.

Some tools annotate a photo upright, as it is shown, and others as its pixels are stored. The sizes tell which for a
photo that is rotated by 90 degrees and is not square. The dataset's other photos follow those.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench.errors import CorruptImage, WorkbenchError
from workbench.formats.listing import FRACTIONS, Item, Objects
from workbench.image import codec, masks

_STRETCH = 1.05  # how far a stated size's proportions may be from the image's, as after resizing to whole pixels
_SIDEWAYS = 5  # from this orientation on, height and width change places

Size = Sequence[float]  # height and width


class Annotations:
    """Gives each item's boxes and mask as they lie on its upright image."""

    def __init__(self, items: Sequence[Item], read: Callable[[str], bytes]) -> None:
        self._items = items
        self._read = read

    def boxes(self, item: Item, photo: bytes) -> NDArray[np.float64]:
        """Return the corners, in fractions of the width and height."""
        objects = item.objects
        assert objects is not None
        size = codec.shape_of(photo, upright=True)[:2]
        if not objects.corners:
            return np.zeros((0, 4))
        orientation = codec.orientation_of(photo)
        # Fractions are YOLO's, whose trainers and tools all rotate a photo first.
        if orientation == 1 or objects.frame == FRACTIONS or not self._is_stored(item, _boxes_tell(objects, photo)):
            orientation = 1
        annotated = size[::-1] if orientation >= _SIDEWAYS else size
        height, width = objects.frame or annotated
        if objects.frame != FRACTIONS and not _is_alike((height, width), annotated):
            raise CorruptImage(f"it is {size[0]} × {size[1]}, and its boxes are for {height:g} × {width:g}")
        corners = np.array(objects.corners, float) / (width, height, width, height)
        if (corners[:, :2] >= 1).any() or (corners[:, 2:] <= 0).any():
            raise CorruptImage("one of its boxes lies outside it")
        return _rotated(np.clip(corners, 0, 1), orientation)

    def mask(self, item: Item, photo: bytes) -> NDArray[np.int32]:
        assert item.mask is not None
        size = codec.shape_of(photo, upright=True)[:2]
        try:
            data = self._read(item.mask)
            mask = masks.of_file(data)
        except CorruptImage as error:
            raise CorruptImage(f"its mask {files.printable(item.mask)} is corrupt: {error}") from error
        if codec.orientation_of(data) != 1:
            upright = masks.upright(mask, data)
            mask = upright if upright.shape == size else mask
        elif codec.orientation_of(photo) != 1 and self._is_stored(item, _size_tells(mask.shape, photo)):
            mask = codec.turned(mask, codec.orientation_of(photo))
        if mask.shape != size:
            raise CorruptImage("it is {} × {}, and its mask {} × {}".format(*size, *mask.shape))
        return mask

    def _is_stored(self, item: Item, verdict: bool | None) -> bool:
        """Tell whether an item was annotated as stored: by its own `verdict`, or else as the dataset was."""
        if verdict is not None:
            return verdict
        if len(self._verdicts) == 1:
            return next(iter(self._verdicts))
        cause = "The dataset has photos of both kinds" if self._verdicts else "No size in the dataset tells which"
        raise WorkbenchError(
            f"{files.printable(item.path)} has an EXIF orientation, so its boxes or mask may be meant for the upright "
            f"photo or for the pixels as they are stored. {cause}. If they were drawn on upright photos, save each "
            "such photo again as PIL.ImageOps.exif_transpose(Image.open(path)). If not, save it again as "
            "Image.open(path), which drops the orientation."
        )

    @cached_property
    def _verdicts(self) -> set[bool]:
        """Collect the verdicts of all items. Only a dataset with a photo in doubt pays for this."""
        verdicts: list[bool | None] = []
        for item in self._items:
            with suppress(CorruptImage):
                photo = self._read(item.path)
                if codec.orientation_of(photo) < _SIDEWAYS:
                    continue
                if item.objects is not None and item.objects.frame != FRACTIONS:
                    verdicts.append(_boxes_tell(item.objects, photo))
                if item.mask is not None:
                    mask = self._read(item.mask)
                    if codec.orientation_of(mask) == 1:
                        verdicts.append(_size_tells(codec.shape_of(mask, upright=False)[:2], photo))
        return {verdict for verdict in verdicts if verdict is not None}


def _size_tells(annotated: Size, photo: bytes) -> bool | None:
    """Return True if this size is only that of the stored pixels, False if it is not theirs, and else None."""
    if codec.orientation_of(photo) < _SIDEWAYS:
        return None
    size = codec.shape_of(photo, upright=True)[:2]
    if not _is_alike(annotated, size[::-1]):
        return False
    return None if _is_alike(annotated, size) else True


def _boxes_tell(objects: Objects, photo: bytes) -> bool | None:
    """As `_size_tells`. With no stated size, a box may fit the photo only one way round."""
    if objects.frame is not None:
        return _size_tells(objects.frame, photo)
    if not objects.corners or codec.orientation_of(photo) < _SIDEWAYS:
        return None
    height, width = codec.shape_of(photo, upright=True)[:2]
    right, bottom = np.max(objects.corners, axis=0)[2:] / _STRETCH
    fits_upright = right <= width and bottom <= height
    fits_stored = right <= height and bottom <= width
    return None if fits_upright == fits_stored else bool(fits_stored)


def _rotated(corners: NDArray[np.float64], orientation: int) -> NDArray[np.float64]:
    """Move boxes as `codec.turned` moves pixels."""
    if orientation >= _SIDEWAYS:
        corners = corners[:, [1, 0, 3, 2]]
    if orientation in (2, 3, 6, 7):
        corners[:, [0, 2]] = 1 - corners[:, [2, 0]]
    if orientation in (3, 4, 7, 8):
        corners[:, [1, 3]] = 1 - corners[:, [3, 1]]
    return corners


def _is_alike(size: Size, other: Size) -> bool:
    return 1 / _STRETCH < size[0] * other[1] / (size[1] * other[0]) < _STRETCH
