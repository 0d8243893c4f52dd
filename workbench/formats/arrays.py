"""Images that are in memory already."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workbench._util import capacity, files
from workbench.data import class_files, depth, tensors
from workbench.data.catalog import Catalog
from workbench.data.class_map import NO_CLASS, ClassMap, normalized, numbered
from workbench.data.dataset import Dataset
from workbench.data.features import Features
from workbench.data.origin import Call, Variable
from workbench.data.schema import SIMPLE, as_image
from workbench.data.splits import UNSPLIT
from workbench.errors import CorruptImage, WorkbenchError, brief, listed
from workbench.image import codec
from workbench.image.stored import StoredImage


class Arrays(Dataset):
    """An array of images, or any sequence of arrays, image files' bytes or PIL images. Nothing is copied.

    An image is height × width, with its channels last or first. `labels` are whole numbers, texts or one-hot
    rows, and -1 or None is no label. `class_names` names the numbers, or gives the texts an order.
    """

    def __init__(self, images: Any, labels: Any = None, class_names: class_files.ClassNames | None = None) -> None:
        names = None if class_names is None else class_files.given_names(class_names)
        source = ArrayCatalog(Path("arrays"), [checked(images, "images")], labels, names)
        if labels is None and may_be_planes(images):
            source.guesses.append("These are three gray images. For one in color, give [images].")
        options = {"labels": None if labels is None else Variable("labels"), "class_names": class_names}
        source.call = Call("Arrays", Variable("images"), options)
        super().__init__(source)


class ArrayCatalog(Catalog):
    format = "arrays"

    def __init__(self, path: Path, parts: list[Sequence[Any]], labels: Any, names: class_files.Names | None) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(map(len, parts))]
        capacity.check_examples(self._starts[-1], path)
        classes, self.class_indices = _classes(labels, names, self._starts[-1])
        schema = replace(SIMPLE, carried=(), holds_photos=True)
        super().__init__(path, Call("open_dataset", str(path), {}), schema, classes)
        self.splits = np.full(self._starts[-1], UNSPLIT, np.int8)
        depth.settle(self, range(len(self)))

    def image(self, index: int) -> StoredImage:
        number = bisect_right(self._starts, index) - 1
        return self.schema.image_of(_content(self._parts[number][index - self._starts[number]]))

    def details(self, index: int) -> Features:
        place = self.class_indices[index]
        return {} if place == NO_CLASS else {"label": [int(place)]}

    def features(self, index: int) -> Features:
        content = self.image(index).content
        return {"image": [content if isinstance(content, bytes) else tensors.serialize(content)], **self.details(index)}

    @cached_property
    def filenames(self) -> list[str | None]:  # type: ignore[override]
        return [None] * len(self)

    @cached_property
    def channels(self) -> int:
        return self.look_for_color()


def is_image(thing: object) -> bool:
    return isinstance(thing, bytes | Image.Image) or (hasattr(thing, "__array__") and len(np.shape(thing)) in (2, 3))


def may_be_planes(images: object) -> bool:
    shape = tuple(getattr(images, "shape", ()))
    return len(shape) == 3 and shape[0] == 3 and shape[2] not in (1, 3, 4)


def checked(images: Any, name: str) -> Sequence[Any]:
    """One color image alone becomes a list of one."""
    if hasattr(images, "iloc"):  # a pandas column, whose own index need not count from 0
        images = images.to_numpy()
    shape = tuple(getattr(images, "shape", ()))
    if isinstance(images, bytes | Image.Image) or (len(shape) == 3 and shape[2] in (1, 3, 4)):
        return [images]
    if len(shape) == 2:
        side = math.isqrt(shape[1])
        example = f"(-1, {side}, {side})" if side**2 == shape[1] else "(-1, height, width, channels)"
        raise WorkbenchError(
            f"{name} has the shape {shape}. If each row is an image, give {name}.reshape{example}. "
            f"If it is one gray image, give [{name}]."
        )
    if not hasattr(images, "__getitem__") or not hasattr(images, "__len__") or isinstance(images, str | dict):
        raise WorkbenchError(f"{name} is {brief(images)}. Give an array of images, or a list of them.")
    if not len(images) or not is_image(images[0]):
        first = f"begins with {brief(images[0])}" if len(images) else "is empty"
        raise WorkbenchError(f"{name} {first}. Give arrays of height × width × channels, PIL images, or files' bytes.")
    return images


def _content(image: Any) -> bytes | NDArray:
    if isinstance(image, Image.Image):
        image = codec.of_pillow(image)
    if isinstance(image, bytes):
        return image
    values = as_image(np.asarray(image))
    if values.ndim != 3 or values.dtype.kind not in "iuf" or not values.size:
        raise CorruptImage(f"{brief(image)} is no image")
    return values


def _classes(labels: Any, names: class_files.Names | None, count: int) -> tuple[ClassMap, NDArray[np.int32]]:
    given = [None] * count if labels is None else _plain_labels(labels, count)
    present = {label for label in given if label is not None}
    if present - {-1, 1} or len(present) == 1:  # -1 beside +1 alone is a class
        present -= {-1}
    order = sorted(
        present, key=lambda label: (files.natural(label), 0) if isinstance(label, str) else (([], ""), label)
    )
    named: dict[Any, str]
    if names is None:
        named = {label: str(label) for label in order}
    elif present <= set(class_files.as_list(names)):
        named = {name: name for name in class_files.as_list(names)}
    elif not (named := numbered(names, present) or {}):
        raise WorkbenchError(f"The {len(names):,} class_names do not cover the labels {listed(order)}. Name each one.")
    places = {label: place for place, label in enumerate(named)}
    return ClassMap.of(list(named.values())), np.array([places.get(label, NO_CLASS) for label in given], np.int32)


def _plain_labels(labels: Any, count: int) -> list[Any]:
    """Each as a whole number, a text or None."""
    try:
        values = np.asarray(labels)
    except ValueError:
        raise WorkbenchError("Some images have several labels, and a classifier takes one. Give one each.") from None
    if values.shape[:1] != (count,):
        raise WorkbenchError(f"There are {count:,} images, and the labels are {brief(values)}. Give one for each.")
    if values.ndim > 1 and values.size > count:
        if values.ndim > 2 or not np.isin(values, (0, 1)).all() or values.sum(axis=1).max() > 1:
            raise WorkbenchError(
                f"The labels have the shape {values.shape} and are not one-hot. A classifier takes one label an image."
            )
        return [int(row.argmax()) if row.any() else None for row in values]
    found: list[int | str | None] = []
    for value in values.ravel().tolist():
        if isinstance(value, float) and math.isfinite(value) and not value.is_integer():
            raise WorkbenchError(f"The labels have fractions, such as {value:g}, which are no classes. Bin them first.")
        if isinstance(value, int | float):
            found.append(int(value) if math.isfinite(value) else None)
        else:
            found.append(value.decode(errors="replace") if isinstance(value, bytes) else (value and str(value)) or None)
    return [normalized(label) for label in found]
