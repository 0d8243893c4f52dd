"""`show_batch`: the first images of any pipeline as a grid, with their labels, boxes and masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.augment.libraries.batch_reader import BatchExample, batches_of
from workbench.data.schema import MAX_FRACTION, Box
from workbench.errors import WorkbenchError, check_choice, check_number, counted
from workbench.image import deep, transparency
from workbench.image.pixels import to_pixels
from workbench.image.stored import StoredImage
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Grid, overlaid, scaled

# Each takes a box's four numbers to xmin, ymin, xmax, ymax.
_BOX_FORMATS: dict[str, Any] = {
    "xyxy": lambda *corners: corners,
    "yxyx": lambda ymin, xmin, ymax, xmax: (xmin, ymin, xmax, ymax),
    "xywh": lambda x, y, width, height: (x, y, x + width, y + height),
    "center_xywh": lambda x, y, width, height: (x - width / 2, y - height / 2, x + width / 2, y + height / 2),
}


@dataclass(frozen=True, repr=False, eq=False)
class ShownBatch(Displayed):
    """What `wb.show_batch` returns. A notebook shows it as a grid."""

    images: list[NDArray]  # height × width × channels, with the values as they came
    labels: list[str]
    range: tuple[float, float]  # the lowest and the highest value
    boxes: list[list[Box]]  # in fractions of each image
    masks: list[NDArray | None]
    _box_note: str

    def __repr__(self) -> str:
        first = self.images[0]
        is_one_shape = len(set(map(np.shape, self.images))) == 1
        shape = " × ".join(map(str, first.shape)) if is_one_shape else "different sizes"
        black, white = self._value_range()
        broken = "" if all(np.isfinite(image).all() for image in self.images) else " Some are NaN or infinite."
        return (
            f"{counted(len(self.images), 'image')} of {shape}, {first.dtype}. "
            f"Values run from {self.range[0]:.4g} to {self.range[1]:.4g}; "
            f"{black:.4g} is shown as black and {white:.4g} as white.{broken}{self._box_note}"
        )

    def _blocks(self) -> list[Block]:
        return [*self._grid().blocks()]

    def _value_range(self) -> deep.Range:
        return deep.find_range(deep.joined(map(deep.extent_of, self.images)), keep_dim=True)

    def _grid(self) -> Grid:
        value_range = self._value_range()
        tiles = []
        for image, label, boxes, mask in zip(self.images, self.labels, self.boxes, self.masks, strict=True):
            transparent = StoredImage(image).with_alpha()
            if transparent is None:
                pixels = to_pixels(image, *value_range)
            else:
                pixels = transparency.flattened(transparent, transparency.WHITE)
            tiles.append((overlaid(scaled(pixels, 240) if boxes else pixels, boxes, mask, with_names=True), label))
        return Grid(tiles, repr(self))


def show_batch(
    dataset: Any, *, count: int = 16, class_names: Sequence[str] | None = None, box_format: str | None = None
) -> ShownBatch:
    """Show the first images of any pipeline, with their labels, boxes and masks, and their range of values.

    Images may be batched or not, with channels first or last, in any range.
    Labels may be numbers, one-hot rows or text.

    Args:
        dataset: A tf.data dataset, a DataLoader, an iterator, an array, or a tuple or dict of arrays.
        count: How many images to show, at least 1.
        class_names: The names of the classes 0, 1, 2 and so on. By default the dataset's own `class_names`.
        box_format: The order of a box's numbers, in pixels or in fractions: "xyxy", "yxyx", "xywh" or "center_xywh".
            By default it is guessed.

    Returns:
        A grid that a notebook shows, with `.images`, `.labels`, `.range`, `.boxes`, `.masks` and `.save(path)`.

    Example:
        >>> images = np.zeros((2, 8, 8, 3), np.uint8)
        >>> wb.show_batch((images, np.array([1, 0])), class_names=["cat", "dog"]).labels
        ['dog', 'cat']
    """
    check_number("count", count, 1, whole=True)
    if class_names is None:
        class_names = getattr(dataset, "class_names", None)
    if box_format is not None:
        check_choice("box_format", box_format, _BOX_FORMATS)
    batches = batches_of(dataset, has_boxes=box_format is not None)
    examples = list(islice(chain.from_iterable(batches), count))
    if not examples:
        raise WorkbenchError("The dataset is empty. Check its files and filters, and whether it drops short batches.")
    images = [example.image for example in examples]
    values = np.concatenate([image[np.isfinite(image)] for image in images])
    all_boxes, box_note = _read_boxes(examples, box_format, class_names)
    labels = []
    for example, boxes in zip(examples, all_boxes, strict=True):
        box_names = dict.fromkeys(box.name for box in boxes if box.name)
        labels.append(", ".join(box_names) or _label_in_words(example.label, class_names))
    value_range = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    return ShownBatch(images, labels, value_range, all_boxes, [example.mask for example in examples], box_note)


def _read_boxes(
    examples: list[BatchExample], box_format: str | None, class_names: Sequence[str] | None
) -> tuple[list[list[Box]], str]:
    """Return each example's boxes, and a note on how they were read."""
    tables = [np.zeros((0, 4)) if example.boxes is None else example.boxes for example in examples]
    all_rows = np.concatenate(tables)
    all_rows = all_rows[_real_rows(all_rows)]
    if not len(all_rows):
        return [[] for _ in examples], ""
    in_pixels = all_rows.max() > MAX_FRACTION
    guess_note = ""
    if box_format is None:
        guess_note = ' That is a guess. If it is wrong, give box_format=. TensorFlow mostly uses "yxyx".'
        with_sizes = "xywh" if in_pixels else "center_xywh"  # as COCO and YOLO have them
        box_format = "xyxy" if (all_rows[:, 2:] >= all_rows[:, :2]).all() else with_sizes
    all_boxes = []
    for example, rows in zip(examples, tables, strict=True):
        height, width = example.image.shape[:2] if in_pixels else (1, 1)
        labels = np.ravel([] if example.label is None else example.label)
        boxes = []
        for row in _real_rows(rows):
            xmin, ymin, xmax, ymax = _BOX_FORMATS[box_format](*rows[row].tolist())
            name = _label_in_words(labels[row], class_names) if len(labels) == len(rows) else None
            boxes.append(Box(xmin / width, ymin / height, xmax / width, ymax / height, name))
        all_boxes.append(boxes)
    return all_boxes, f' Boxes are read as "{box_format}", in {"pixels" if in_pixels else "fractions"}.{guess_note}'


def _real_rows(rows: NDArray) -> NDArray:
    """Return the positions of the boxes that are not padding, which is zeros, -1 or NaN."""
    return np.flatnonzero((rows > 0).any(axis=1) & np.isfinite(rows).all(axis=1))


def _label_in_words(label: Any, class_names: Sequence[str] | None) -> str:
    """Write a label that is text, a few numbers, or a share for each class."""

    def name(number: Any) -> str:
        if not float(number).is_integer():
            return f"{number:.3g}"
        if class_names is not None and 0 <= number < len(class_names):
            return str(class_names[int(number)])
        return str(int(number))

    values = np.ravel([] if label is None else label)
    if values.dtype.kind not in "biuf":
        words = [text.decode(errors="replace") if isinstance(text, bytes) else str(text) for text in values]
    elif len(values) > 1 and values.min() >= 0 and values.max() <= 1:  # one-hot, multi-hot or mixed
        largest = np.argsort(-values.astype(float), kind="stable")[:3]
        shown = largest[values[largest] > 0.05]
        words = [name(index) if values[index] == 1 else f"{name(index)} {values[index]:.0%}" for index in shown]
    else:
        words = list(map(name, values[:4]))
    return ", ".join(words)
