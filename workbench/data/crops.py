"""CropCatalog: the boxes of a dataset, each as an image of its own."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from workbench.data.catalog import Catalog
from workbench.data.classes import NO_CLASS, ClassMap
from workbench.data.example import Example
from workbench.data.features import Features
from workbench.data.origin import Call, Origin, Variable
from workbench.data.schema import IMAGENET, Box
from workbench.errors import WorkbenchError
from workbench.image import codec
from workbench.image.preparation import reading_in
from workbench.image.stored import StoredImage


class CropCatalog(Catalog):
    """An example for each box. The crops of an image share its group, or are a group of their own if it has none."""

    def __init__(self, source: Catalog, examples: Iterable[Example], margin: float, origin: Origin) -> None:
        self._source = source
        self._margin = margin
        self._boxes: list[Box] = []
        self._indices: list[int] = []  # of each box's image
        self.filenames = []
        self.groups = []
        names = []
        for example in examples:
            image_name = source.name(example.index)
            stem = image_name.removesuffix(PurePosixPath(example.filename or "").suffix)
            for number, box in enumerate(example.boxes):
                self._boxes.append(box)
                self._indices.append(example.index)
                self.filenames.append(f"{stem}_{number}.png")
                self.groups.append(example.group or image_name)
                names.append(box.name or example.class_name)
        if not names:
            raise WorkbenchError(f"These examples of {source.path} have no boxes, so there is nothing to crop.")
        # Keep even the source's classes that have no box here, so that the crops of all splits have the same labels.
        known = source.classes.names if set(names) & set(source.classes.names) else []
        classes = ClassMap.of(list(dict.fromkeys([*known, *filter(None, names)])))
        # The call prints as `open_dataset("coco").crops(margin=0.1)`, so its function name includes the source's call.
        call = Call(f"{origin.absolute()!r}.crops".removeprefix("wb."), Variable(f"margin={margin!r}"), {})
        schema = replace(IMAGENET, carried=(), history=(reading_in(source.schema.history),))
        super().__init__(source.path, call, schema, classes)
        self.class_indices = np.array([classes.index_by_name.get(name or "", NO_CLASS) for name in names], np.int32)
        self.splits = source.splits[self._indices]
        self.format = f"the boxes of {source.format}"
        self.is_train_guessed = source.is_train_guessed
        self.group_choices = source.group_choices
        self.all_notes = source.all_notes

    def image(self, index: int) -> StoredImage:
        pixels = self._source.image(self._indices[index]).decode()
        box = self._boxes[index]
        rows = self._span(box.ymin, box.ymax, pixels.shape[0])
        columns = self._span(box.xmin, box.xmax, pixels.shape[1])
        return StoredImage(np.ascontiguousarray(pixels[rows, columns]))

    def details(self, index: int) -> Features:
        label = int(self.class_indices[index])
        return {
            "image/filename": [self.name(index).encode()],
            "image/class/label": [] if label == NO_CLASS else [label],
        }

    def features(self, index: int) -> Features:
        return {"image/encoded": [codec.encode(self.image(index).decode(), "png")], **self.details(index)}

    @property
    def channels(self) -> int:
        return self._source.channels

    def _span(self, low: float, high: float, length: int) -> slice:
        """Return a box's pixels along one side, with the margin, inside the image. There is at least one."""
        margin = self._margin * (high - low)
        start = np.clip(round((low - margin) * length), 0, length - 1)
        return slice(start, max(start + 1, round((high + margin) * length)))
