"""`show_batch`: a grid from anybody's pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench.augment.libraries.batches import Found, batches_of
from workbench.data.schema import MAX_FRACTION, Box
from workbench.errors import WorkbenchError, check_choice, check_number, counted
from workbench.image import deep, transparency
from workbench.image.pixels import Pixels, to_pixels
from workbench.image.stored import StoredImage
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Grid, overlaid, scaled

BOX_FORMATS = {
    "xyxy": lambda boxes: boxes,
    "yxyx": lambda boxes: boxes[:, [1, 0, 3, 2]],
    "xywh": lambda boxes: np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
    "center_xywh": lambda boxes: np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]),
}


@dataclass(frozen=True, repr=False, eq=False)
class ShownBatch(Displayed):
    images: list[NDArray]  # height × width × channels, with the values as found
    labels: list[str]
    range: tuple[float, float]  # the lowest and highest value found
    boxes: list[list[Box]]  # in fractions of each image
    masks: list[NDArray | None]
    _note: str

    def save(self, path: files.PathLike) -> None:
        self._grid().plot().save(path)

    def __repr__(self) -> str:
        first = self.images[0]
        black, white = self._value_range()
        broken = "" if all(np.isfinite(image).all() for image in self.images) else " Some are NaN or infinite."
        return (
            f"{counted(len(self.images), 'image')} of {' × '.join(map(str, first.shape))}, {first.dtype}. "
            f"Values run from {self.range[0]:.4g} to {self.range[1]:.4g}; "
            f"{black:.4g} is shown as black and {white:.4g} as white.{broken}{self._note}"
        )

    def _blocks(self) -> list[Block]:
        return [*self._grid().blocks()]

    def _value_range(self) -> deep.Range:
        return deep.find_range(deep.joined(map(deep.extent_of, self.images)), keep_dim=True)

    def _grid(self) -> Grid:
        value_range = self._value_range()
        pixels = [_as_pixels(image, value_range) for image in self.images]
        for row, (boxes, mask) in enumerate(zip(self.boxes, self.masks, strict=True)):
            pixels[row] = overlaid(scaled(pixels[row], 240) if boxes else pixels[row], boxes, mask, with_names=True)
        return Grid(list(zip(pixels, self.labels, strict=True)), repr(self))


def show_batch(
    dataset: Any, *, count: int = 16, class_names: Sequence[str] | None = None, box_format: str | None = None
) -> ShownBatch:
    """Show the first images of a tf.data dataset, an iterator, an array, or a tuple or dict of arrays.

    Batched or not, with channels first or last, in any range. Labels may be numbers, one-hot rows
    or text. `class_names` is by default the dataset's own attribute of that name. Boxes and masks are drawn.
    `box_format` is "xyxy", "yxyx", "xywh" or "center_xywh", in pixels or in fractions.
    """
    check_number("count", count, 1, whole=True)
    names = getattr(dataset, "class_names", None) if class_names is None else class_names
    if box_format is not None:
        check_choice("box_format", box_format, BOX_FORMATS)
    batches = batches_of(dataset, has_boxes=box_format is not None)
    shown = list(islice((found for batch in batches for found in batch), count))
    if not shown:
        raise WorkbenchError("The dataset is empty. Check its files and filters, and whether it drops short batches.")
    values = np.concatenate([one.image[np.isfinite(one.image)] for one in shown])
    boxes, note = _boxes(shown, box_format, names)
    return ShownBatch(
        images=[one.image for one in shown],
        labels=[_of_boxes(own) or _spelled(one.label, names) for one, own in zip(shown, boxes, strict=True)],
        range=(float(values.min()), float(values.max())) if values.size else (0.0, 1.0),
        boxes=boxes,
        masks=[one.mask for one in shown],
        _note=note,
    )


def _as_pixels(image: NDArray, value_range: deep.Range) -> Pixels:
    transparent = StoredImage(image).with_alpha()
    if transparent is None:
        return to_pixels(image, *value_range)
    return transparency.flattened(transparent, transparency.WHITE)


def _boxes(shown: list[Found], box_format: str | None, names: Sequence[str] | None) -> tuple[list[list[Box]], str]:
    """And how they were read, in words. Rows of zeros or of -1 are padding."""
    given = [np.zeros((0, 4)) if one.boxes is None else one.boxes for one in shown]
    real = [np.flatnonzero((rows > 0).any(axis=1) & np.isfinite(rows).all(axis=1)) for rows in given]
    if not len(everything := np.concatenate([rows[kept] for rows, kept in zip(given, real, strict=True)])):
        return [[] for _ in shown], ""
    in_pixels, are_corners = everything.max() > MAX_FRACTION, (everything[:, 2:] >= everything[:, :2]).all()
    chosen = box_format or ("xyxy" if are_corners else "xywh" if in_pixels else "center_xywh")
    found = []
    for one, rows, kept in zip(shown, given, real, strict=True):
        corners = BOX_FORMATS[chosen](rows) / (one.image.shape[1::-1] * 2 if in_pixels else 1)
        labels = np.ravel([] if one.label is None else one.label)
        words = [_spelled(label, names) for label in labels] if len(labels) == len(rows) else [None] * len(rows)
        found.append([Box._make([*corners[row].tolist(), words[row]]) for row in kept])
    guess = "" if box_format else ' That is a guess, which box_format= overrules: TensorFlow mostly has "yxyx".'
    return found, f' Boxes are read as "{chosen}", in {"pixels" if in_pixels else "fractions"}.{guess}'


def _of_boxes(boxes: list[Box]) -> str:
    return ", ".join(dict.fromkeys(box.name for box in boxes if box.name))


def _spelled(label: Any, names: Sequence[str] | None) -> str:
    def name(number: Any) -> str:
        if not float(number).is_integer():
            return f"{number:.3g}"
        return str(names[int(number)]) if names is not None and 0 <= number < len(names) else str(int(number))

    values = np.ravel([] if label is None else label)
    if values.dtype.kind not in "biuf":
        return ", ".join(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values)
    if len(values) > 1 and values.min() >= 0 and values.max() <= 1:  # one-hot, multi-hot or mixed
        top = [n for n in np.argsort(-values.astype(float), kind="stable")[:3] if values[n] > 0.05]
        return ", ".join(name(n) + ("" if values[n] == 1 else f" {values[n]:.0%}") for n in top)
    return ", ".join(map(name, values[:4]))
