"""Boxes and masks of photos that have an EXIF orientation.

Some tools annotate a photo upright, as it is shown, and others as its pixels are stored. If a photo is rotated by 90
degrees and is not square, the annotation's size shows which it was. The other photos are assumed to be the same.

A verdict is True for "annotated as stored", False for "annotated upright", and None if the photo does not show which.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench.errors import CorruptImage, WorkbenchError
from workbench.formats.listing import FRACTIONS, Item, Objects
from workbench.formats.tree import Tree
from workbench.image import codec, masks

_STRETCH = 1.05  # how far a stated size's proportions may be from the image's, as after resizing to whole pixels
_SIDEWAYS = 5  # from this orientation on, height and width are swapped

Size = Sequence[float]  # height and width


class UprightAnnotations:
    """Gives each item's boxes and mask for its upright image."""

    def __init__(self, tree: Tree, items: Sequence[Item]) -> None:
        self._tree = tree
        self._items = items

    def boxes(self, path: str, objects: Objects, photo: bytes) -> NDArray[np.float64]:
        """Return the corners, in fractions of the width and height."""
        size = _upright_size(photo)
        if not objects.corners:
            return np.zeros((0, 4))
        orientation = codec.orientation_of(photo)
        is_fractions = objects.frame == FRACTIONS  # as in YOLO, whose trainers and tools all rotate a photo first
        if orientation == 1 or is_fractions or not self._is_as_stored(path, _verdict_of_boxes(objects, photo)):
            orientation = 1
        annotated_size = size[::-1] if orientation >= _SIDEWAYS else size
        height, width = objects.frame or annotated_size
        if not is_fractions and not _has_same_proportions((height, width), annotated_size):
            raise CorruptImage(f"it is {size[0]} × {size[1]}, but its boxes are for {height:g} × {width:g}")
        if not is_fractions and np.max(objects.corners) < 1.5:
            raise CorruptImage("its boxes seem to be fractions of the image, but must be in pixels")
        corners = np.divide(objects.corners, (width, height, width, height))
        if (corners[:, :2] >= 1).any() or (corners[:, 2:] <= 0).any():
            raise CorruptImage("one of its boxes is outside the image")
        return _rotated(np.clip(corners, 0, 1), orientation)

    def mask(self, path: str, mask_path: str, photo: bytes) -> NDArray[np.int32]:
        size = _upright_size(photo)
        try:
            data = self._tree.read(mask_path)
            mask = masks.of_file(data)
        except CorruptImage as error:
            raise CorruptImage(f"its mask {files.printable(mask_path)} is corrupt: {error}") from error
        orientation = codec.orientation_of(photo)
        if codec.orientation_of(data) != 1:
            upright = masks.upright(mask, data)
            if upright.shape == size:
                return upright
        elif orientation != 1 and self._is_as_stored(path, _verdict_of_size(mask.shape, photo)):
            mask = codec.made_upright(mask, orientation)
        if mask.shape != size:
            raise CorruptImage("it is {} × {}, but its mask is {} × {}".format(*size, *mask.shape))
        return mask

    def _is_as_stored(self, path: str, verdict: bool | None) -> bool:
        """Tell whether a photo was annotated as stored: by its own `verdict`, or else as the dataset was."""
        if verdict is not None:
            return verdict
        if len(self._verdicts) == 1:
            return True in self._verdicts
        cause = "The dataset has photos of both kinds" if self._verdicts else "The dataset's sizes do not show which"
        raise WorkbenchError(
            f"{files.printable(path)} has an EXIF orientation, so its boxes or mask may be meant for the upright "
            f"photo or for the pixels as they are stored. {cause}. If they were drawn on upright photos, save each "
            "such photo again as PIL.ImageOps.exif_transpose(Image.open(path)). If not, save it again as "
            "Image.open(path), which drops the orientation."
        )

    @cached_property
    def _verdicts(self) -> set[bool | None]:
        """Collect the clear verdicts of all items. Only a dataset with a photo in doubt pays for this."""
        verdicts = set()
        for item in self._items:
            with suppress(CorruptImage):
                photo = self._tree.read(item.path)
                if codec.orientation_of(photo) < _SIDEWAYS:
                    continue
                if item.objects and item.objects.frame != FRACTIONS:
                    verdicts.add(_verdict_of_boxes(item.objects, photo))
                if item.masks:
                    mask = self._tree.read(item.masks[0])
                    if codec.orientation_of(mask) == 1:
                        verdicts.add(_verdict_of_size(_upright_size(mask), photo))
        return verdicts - {None}


def _upright_size(image: bytes) -> tuple[int, int]:
    return codec.shape_of(image, upright=True)[:2]


def _verdict_of_size(annotated: Size, photo: bytes) -> bool | None:
    """Judge by the size of the mask, or by the image size that the annotation states."""
    if codec.orientation_of(photo) < _SIDEWAYS:
        return None
    size = _upright_size(photo)
    if not _has_same_proportions(annotated, size[::-1]):
        return False
    return None if _has_same_proportions(annotated, size) else True


def _verdict_of_boxes(objects: Objects, photo: bytes) -> bool | None:
    """Judge by the stated size. If there is none, the boxes may fit the photo only one way round."""
    if objects.frame:
        return _verdict_of_size(objects.frame, photo)
    if not objects.corners or codec.orientation_of(photo) < _SIDEWAYS:
        return None
    height, width = _upright_size(photo)
    right, bottom = np.max(objects.corners, axis=0)[2:] / _STRETCH
    fits_upright = right <= width and bottom <= height
    fits_stored = right <= height and bottom <= width
    return None if fits_upright == fits_stored else bool(fits_stored)


def _rotated(corners: NDArray[np.float64], orientation: int) -> NDArray[np.float64]:
    """Move boxes as `codec.made_upright` moves pixels."""
    if orientation >= _SIDEWAYS:
        corners = corners[:, [1, 0, 3, 2]]
    if orientation in (2, 3, 6, 7):
        corners[:, [0, 2]] = 1 - corners[:, [2, 0]]
    if orientation in (3, 4, 7, 8):
        corners[:, [1, 3]] = 1 - corners[:, [3, 1]]
    return corners


def _has_same_proportions(size: Size, other: Size) -> bool:
    return 1 / _STRETCH < size[0] * other[1] / (size[1] * other[0]) < _STRETCH
