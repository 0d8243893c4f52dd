"""One record, read through its dataset's layout."""

from functools import cached_property
from typing import Any

import cv2
import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench import markup, pictures
from workbench.errors import BadPicture
from workbench.pictures import Pixels
from workbench.records import examples
from workbench.records.layouts import Box
from workbench.records.store import Store

_MARKS = np.array([(255, 64, 64), (64, 224, 64), (64, 128, 255), (255, 208, 0), (224, 64, 224), (0, 216, 216)])
_FONT = (cv2.FONT_HERSHEY_SIMPLEX, 0.45)
_NO_PICTURE = np.full((8, 8, 3), 128, np.uint8)


class Example:
    """A record's image, label and other features. Each is decoded when it is first asked for."""

    def __init__(self, store: Store, index: int) -> None:
        self.index = index  # in the whole dataset, the same through every split or filter
        self._store, self._layout = store, store.layout
        self._record = store.read(index)

    @cached_property
    def features(self) -> examples.Features:
        """Every feature as a list of bytes, floats or ints."""
        try:
            return examples.parse(self._record)
        except BadPicture:
            return {"(not an Example)": [self._record]}

    @cached_property
    def image(self) -> Pixels | None:
        """uint8, height × width × 1 or 3. Gray images among colour ones have three channels."""
        if self._layout.image_key is None:
            return None
        try:
            pixels = pictures.decode(self._picture())
        except BadPicture as error:
            raise BadPicture(f"{self._name} has no image to show: {error}. wb.audit lists all such.") from error
        pixels = pictures.with_channels(pixels, max(pixels.shape[2], self._layout.channels))
        return pixels if pixels.flags.writeable else pixels.copy()

    @property
    def label(self) -> Any:
        """As stored, or None."""
        return self._layout.label(self.features)

    @cached_property
    def class_index(self) -> int | None:
        """The class's place in `class_names`."""
        return self._store.class_index.get(self._layout.class_of(self.features)[0])

    @property
    def class_name(self) -> str | None:
        label = self._layout.class_of(self.features)[0]
        return None if label is None else self._store.classes.get(label)

    @property
    def filename(self) -> str | None:
        return self._layout.filename(self.features)

    @property
    def boxes(self) -> list[Box]:
        labels = self.label if isinstance(self.label, list) else [self.label]
        texts = map(examples.as_text, self.features.get(self._layout.text_key or "", []))
        names = [self._store.classes.get(label, str(label)) for label in labels if isinstance(label, int | str)]
        return self._layout.boxes(self.features, list(texts) or names)

    @cached_property
    def mask(self) -> NDArray | None:
        return self._layout.mask(self.features)

    def __repr__(self) -> str:
        return f"Example(index={self.index}, class_name={self.class_name!r}, filename={self.filename!r})"

    def _repr_html_(self) -> str:
        picture = markup.tiles([self._tile(320)], 320) if self._layout.image_key else ""
        return picture + self._table()

    @property
    def _name(self) -> str:
        return f"Record {self.index}" + (f" ({self.filename})" if self.filename else "")

    @property
    def _digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(self._record)

    def _picture(self) -> pictures.Picture:
        return self._layout.picture(self.features)

    def _table(self) -> str:
        return markup.table(("Feature", "Value"), ((k, examples.describe(v)) for k, v in self.features.items()))

    def _tile(self, side: int) -> tuple[Pixels, str]:
        """A small image with its boxes and mask drawn, and a caption. Never raises."""
        caption = "\n".join(filter(None, (f"{self.index}: {self.class_name or 'no label'}", self.filename)))
        try:
            pixels, mask, boxes = pictures.thumbnail(self._picture(), side), self.mask, self.boxes
        except BadPicture as error:
            return _NO_PICTURE, f"{caption}\n{error}"
        if mask is None and not boxes:
            return pixels, caption
        pixels = pictures.with_channels(pixels, 3).copy()
        height, width = pixels.shape[:2]
        if mask is not None:
            small = cv2.resize(mask.astype(np.int32), (width, height), interpolation=cv2.INTER_NEAREST).astype(int)
            pixels[small > 0] = ((pixels + _MARKS[small % len(_MARKS)]) // 2)[small > 0]
        for number, box in enumerate(boxes):
            left, top, right, bottom = (np.clip(box[:4], 0, 1) * ((width - 1, height - 1) * 2)).astype(int).tolist()
            colour = _MARKS[number % len(_MARKS)].tolist()
            cv2.rectangle(pixels, (left, top), (right, bottom), colour, 1 + (width > 100))
            if box.name and side > 200:
                length = cv2.getTextSize(box.name, *_FONT, 1)[0][0]
                cv2.rectangle(pixels, (left, top), (left + length + 8, top + 18), colour, cv2.FILLED)
                cv2.putText(pixels, box.name, (left + 4, top + 14), *_FONT, (0, 0, 0))
        return pixels, caption


def tile(store: Store, index: int, side: int) -> tuple[Pixels, str]:
    """As `Example._tile`, even for a record that cannot be read."""
    try:
        return Example(store, index)._tile(side)
    except BadPicture:
        return _NO_PICTURE, f"{index}: damaged record"
