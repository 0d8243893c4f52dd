"""Example: one image with its label, boxes, mask, group, file name and other features."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.data.catalog import Catalog
from workbench.data.classes import NO_CLASS, normalized
from workbench.data.features import Features, as_text, describe
from workbench.data.schema import Box
from workbench.data.splits import SPLITS, UNSPLIT
from workbench.errors import CorruptImage
from workbench.image.pixels import Pixels, with_channels
from workbench.image.stored import StoredImage
from workbench.viz import markup
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Tile, Tiles, overlaid

_NO_IMAGE = np.full((8, 8, 3), 128, np.uint8)


class Remark(NamedTuple):
    """Why an example is in a selection."""

    words: str
    suggestion: str | None = None  # the class that it should have
    is_scored_mistake: bool = False  # a model got it wrong, and had not trained on it


class Example(Displayed):
    """One image and what is known of it. Index a dataset to get one. In a notebook it shows the image and features.

    Attributes:
        index: Its position in the whole dataset, which is the same through every split and filter.
        features: Everything that is stored, as lists of bytes, floats or ints. The image is decoded only when you ask
            for it.

    Example:
        >>> example = records[7]
        >>> example.index, "image/encoded" in example.features
        (7, True)
    """

    features: Features

    def __init__(self, _catalog: Catalog, _index: int, _remark: Remark | None = None) -> None:
        self.index = _index
        self._remark = _remark
        self._catalog = _catalog
        self._part, self._part_index = _catalog.locate(_index)
        self._schema = self._part.schema
        self.features = self._part.features(self._part_index)

    @cached_property
    def image(self) -> Pixels | None:
        """The pixels as uint8, height × width × 1 or 3, or None if the dataset has no images.

        A gray image has three channels if other images in its dataset are in color.

        Example:
            >>> records[0].image.dtype, records[0].image.shape[2]
            (dtype('uint8'), 3)
        """
        if self._schema.image_key is None:
            return None
        try:
            pixels = self._stored_image().decode()
        except CorruptImage as error:
            name = self._catalog.name(self.index)
            raise CorruptImage(
                f"Example {self.index} ({name}) is corrupt: {error}. wb.audit lists all corrupt images."
            ) from error
        if pixels.shape[2] == 1:
            pixels = with_channels(pixels, self._catalog.channels)
        return pixels if pixels.flags.writeable else pixels.copy()

    @property
    def label(self) -> Any:
        """The label as it is stored: a number, a text, a list if there are several, or None.

        Example:
            >>> records.filter("daisy")[0].label
            0
        """
        return self._schema.label(self.features)

    @cached_property
    def class_index(self) -> int | None:
        """The class's position in the dataset's `class_names`, or None if there is no label or more than one.

        Example:
            >>> records.filter("roses")[0].class_index
            2
        """
        index = self._catalog.class_index(self.index, self.features)
        return None if index == NO_CLASS else index

    @property
    def class_name(self) -> str | None:
        """The name of the class, or None if there is no label or more than one.

        Example:
            >>> wb.open_dataset("photos")[0].class_name
            'daisy'
        """
        return None if self.class_index is None else self._catalog.classes.names[self.class_index]

    @property
    def filename(self) -> str | None:
        """The image's path inside its dataset, or None if no name is stored.

        Example:
            >>> wb.open_dataset("photos")[0].filename
            'daisy/...'
        """
        return self._schema.filename(self.features)

    @property
    def split(self) -> str | None:
        """The split that it is in: "train", "validation" or "test", or None if it is in none.

        Example:
            >>> records[0].split, records[-1].split
            ('train', 'validation')
        """
        number = self._catalog.splits[self.index]
        return None if number == UNSPLIT else SPLITS[number]

    @property
    def group(self) -> str | None:
        """The group whose examples must all be in one split, such as a patient's ID, or None if it has no group.

        Example:
            >>> print(records[0].group)
            None
        """
        return self._catalog.group(self.index, self.features)

    @property
    def boxes(self) -> list[Box]:
        """The objects in the image, each a `wb.Box` in fractions of the width and height.

        Example:
            >>> [box.name for box in records[0].boxes]  # these flowers have none
            []
        """
        names = list(map(as_text, self.features.get(self._schema.text_key or "", [])))
        if not names:
            labels = self.label if isinstance(self.label, list) else [self.label]
            names = [self._part.classes.name_of(label) for label in labels if isinstance(label, int | str)]
        boxes = self._schema.boxes(self.features, names)
        return [box._replace(name=normalized(box.name)) for box in boxes]

    @cached_property
    def mask(self) -> NDArray | None:
        """The segmentation mask, with a class number for each of height × width pixels, or None if there is none.

        Example:
            >>> print(records[0].mask)
            None
        """
        return self._schema.mask(self.features)

    @property
    def digest(self) -> str:
        """A checksum of the example. A decision stores it, so that it never applies to other data.

        Example:
            >>> records[0].digest == records[1].digest
            False
        """
        return self._part.digest(self._part_index)

    def __repr__(self) -> str:
        return f"Example(index={self.index}, class_name={self.class_name!r}, filename={self.filename!r})"

    def _stored_image(self) -> StoredImage:
        return self._schema.image(self.features)

    def _blocks(self) -> list[Block]:
        image = Tiles(tiles(self._catalog, [self.index], 320), 320) if self._schema.image_key else ""
        rows = ((key, describe(values)) for key, values in self.features.items())
        return [image, markup.table(("Feature", "Value"), rows)]


class TiedIndex(int):
    """An example's index that knows its dataset, so that a decision can be made on it. A copy is a plain number."""

    catalog: Catalog

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (int(self),)


def with_catalog(catalog: Catalog, indices: Iterable[int]) -> list[int]:
    """Tie indices to their catalog, for a finding's `records`."""
    numbers = list(map(TiedIndex, indices))
    for number in numbers:
        number.catalog = catalog
    return list(numbers)


def labels_in_words(example: Example) -> str:
    """Name an example's class, or else its several labels or its boxes."""
    if example.class_name is not None:
        return example.class_name
    names = list(map(example._part.classes.name_of, example._schema.labels(example.features)))
    if not names:
        names = [box.name for box in example.boxes if box.name]
    return ", ".join(dict.fromkeys(names)) or "no label"


def tiles(
    catalog: Catalog,
    indices: Iterable[int],
    side: int,
    remarks: Mapping[int, Remark] | None = None,
    *,
    draw_boxes: bool = True,
    draw_masks: bool = True,
    with_names: bool = True,
) -> list[Tile]:
    """Make small images with their boxes and masks drawn, and captions. A corrupt one is gray, and says why."""

    def tile(index: int) -> Tile:
        caption = f"{index}:"
        try:
            example = Example(catalog, index)
            labels = labels_in_words(example)
            caption = f"{index}: {labels}" if with_names else labels
            if remarks and index in remarks:
                caption += f"\n{remarks[index].words}"
            if with_names and example.filename:
                caption += f"\n{example.filename}"
            pixels = example._stored_image().thumbnail(side)
            boxes = example.boxes if draw_boxes else []
            mask = example.mask if draw_masks else None
            if mask is not None and catalog.has_white_foreground:
                mask = np.minimum(mask, 1)
            return overlaid(pixels, boxes, mask, catalog.classes.names, with_names=side > 200), caption
        except CorruptImage as error:
            return _NO_IMAGE, f"{caption}\n{error}"

    return [tile(int(index)) for index in indices]
