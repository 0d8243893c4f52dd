"""Example: one image with its label, boxes, mask, group, file name and other features."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.data.catalog import Catalog
from workbench.data.class_map import NO_CLASS, normalized
from workbench.data.features import Features, as_text, describe
from workbench.data.schema import Box
from workbench.errors import CorruptImage
from workbench.image.pixels import Pixels, with_channels
from workbench.viz import markup
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Tile, Tiles, overlaid

_NO_IMAGE = np.full((8, 8, 3), 128, np.uint8)


class Example(Displayed):
    """One image and what is known of it. `index` is its place in the whole dataset, and `features` all that is stored.

    Its features are read at once, and each part is decoded when it is first asked for.
    """

    features: Features

    def __init__(self, source: Catalog, index: int) -> None:
        self.index = index  # in the whole dataset, the same through every split or filter
        self._catalog, (self._part, self._at) = source, source.locate(index)
        self._schema = self._part.schema
        self.features = self._part.features(self._at)  # each a list of bytes, floats or ints

    @cached_property
    def image(self) -> Pixels | None:
        """uint8, height × width × 1 or 3. Gray images among color ones have three channels."""
        if self._schema.image_key is None:
            return None
        try:
            pixels = self._schema.image(self.features).decode()
        except CorruptImage as error:
            name = self._catalog.name(self.index)
            raise CorruptImage(
                f"Example {self.index} ({name}) is corrupt: {error}. wb.audit lists all such."
            ) from error
        if pixels.shape[2] == 1:
            pixels = with_channels(pixels, self._catalog.channels)
        return pixels if pixels.flags.writeable else pixels.copy()

    @property
    def label(self) -> Any:
        """As stored, or None. Several labels come as a list."""
        return self._schema.label(self.features)

    @cached_property
    def class_index(self) -> int | None:
        """The class's place in `class_names`. None if there is no label, or more than one."""
        index = self._catalog.class_index(self.index, self.features)
        return None if index == NO_CLASS else index

    @property
    def class_name(self) -> str | None:
        return None if self.class_index is None else self._catalog.classes.names[self.class_index]

    @property
    def filename(self) -> str | None:
        return self._schema.filename(self.features)

    @property
    def group(self) -> str | None:
        """What it shares with examples that belong in its split: a patient, say, or the photo that it is a copy of."""
        return self._catalog.group(self.index, self.features)

    @property
    def boxes(self) -> list[Box]:
        labels = self.label if isinstance(self.label, list) else [self.label]
        texts = [as_text(text) for text in self.features.get(self._schema.text_key or "", [])]
        names = [self._part.classes.name_of(label) for label in labels if isinstance(label, int | str)]
        boxes = self._schema.boxes(self.features, texts or names)
        return [box._replace(name=normalized(box.name)) for box in boxes]

    @cached_property
    def mask(self) -> NDArray | None:
        return self._schema.mask(self.features)

    @property
    def digest(self) -> str:
        """A checksum, by which a decision knows the example that it was made on."""
        return self._part.digest(self._at)

    def __repr__(self) -> str:
        return f"Example(index={self.index}, class_name={self.class_name!r}, filename={self.filename!r})"

    def _blocks(self) -> list[Block]:
        image = Tiles(tiles(self._catalog, [self.index], 320), 320) if self._schema.image_key else ""
        rows = ((key, describe(values)) for key, values in self.features.items())
        return [image, markup.table(("Feature", "Value"), rows)]


def labels_in_words(source: Catalog, example: Example) -> str:
    if example.class_name is not None:
        return example.class_name
    part = source.locate(example.index)[0]
    names = [*map(part.classes.name_of, part.schema.labels(example.features))]
    return ", ".join(filter(None, dict.fromkeys(names or (box.name for box in example.boxes)))) or "no label"


def tiles(
    source: Catalog,
    indices: Iterable[int],
    side: int,
    remarks: Mapping[int, str] | None = None,
    *,
    draw_boxes: bool = True,
    draw_masks: bool = True,
) -> list[Tile]:
    """Small images with their boxes and masks drawn, and captions. A corrupt one is gray, and says why."""

    def tile(index: int) -> Tile:
        caption = f"{index}:"
        try:
            example = Example(source, index)
            lines = f"{index}: {labels_in_words(source, example)}", (remarks or {}).get(index), example.filename
            caption = "\n".join(filter(None, lines))
            pixels = source.locate(index)[0].schema.image(example.features).thumbnail(side)
            boxes, mask = example.boxes if draw_boxes else [], example.mask if draw_masks else None
            if mask is not None and source.has_white_foreground:
                mask = np.minimum(mask, 1)
            return overlaid(pixels, boxes, mask, with_names=side > 200), caption
        except CorruptImage as error:
            return _NO_IMAGE, f"{caption}\n{error}"

    return [tile(int(index)) for index in indices]
