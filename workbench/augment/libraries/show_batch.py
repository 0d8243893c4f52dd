"""`show_batch`, and how it tells which array of any library's batch is the image, the label, the boxes or the mask."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.data.schema import MAX_FRACTION, Box
from workbench.errors import WorkbenchError, check_choice, check_number, counted
from workbench.image import deep, transparency
from workbench.image.pixels import Shape, to_pixels
from workbench.image.stored import StoredImage
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Grid, overlaid, scaled

# Each as a matrix that takes a row of its four numbers to xmin, ymin, xmax, ymax.
_BOX_FORMATS: dict[str, NDArray[Any]] = {
    "xyxy": np.eye(4),
    "yxyx": np.eye(4)[[1, 0, 3, 2]],
    "xywh": np.kron([[1, 1], [0, 1]], np.eye(2)),
    "center_xywh": np.kron([[1, 1], [-0.5, 0.5]], np.eye(2)),
}
_CHANNELS = (1, 3, 4)
_CORNER_KEYS = ("xmin", "ymin", "xmax", "ymax")

Leaf = tuple[str, Any]  # the keys that lead to an array, and the array. A ragged one holds an array for each image


class BatchExample(NamedTuple):
    """One example of a batch, with its values as they came."""

    image: NDArray  # height × width × channels
    label: NDArray | None
    boxes: NDArray | None  # rows of four numbers
    mask: NDArray | None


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
    examples = list(islice(chain.from_iterable(batches_of(dataset, has_boxes=box_format is not None)), count))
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
        box_format = "xywh" if in_pixels else "center_xywh"
        if (all_rows[:, 2:] >= all_rows[:, :2]).all():
            box_format = "xyxy"
    all_boxes = []
    for example, rows in zip(examples, tables, strict=True):
        corners = np.nan_to_num(rows) @ _BOX_FORMATS[box_format] / (example.image.shape[1::-1] * 2 if in_pixels else 1)
        labels = np.ravel([] if example.label is None else example.label)
        names = [_label_in_words(label, class_names) for label in labels] if len(labels) == len(rows) else None
        all_boxes.append([Box._make([*corners[row].tolist(), names and names[row]]) for row in _real_rows(rows)])
    return all_boxes, f' Boxes are read as "{box_format}", in {"pixels" if in_pixels else "fractions"}.{guess_note}'


def _real_rows(rows: NDArray) -> NDArray:
    """Return the positions of the boxes that are not padding, which is zeros, -1 or NaN."""
    return np.flatnonzero((rows > 0).any(axis=1) & np.isfinite(rows).all(axis=1))


def _label_in_words(label: Any, class_names: Sequence[str] | None) -> str:
    def name(number: Any) -> str:
        if not float(number).is_integer():
            return f"{number:.3g}"
        has_name = class_names is not None and 0 <= number < len(class_names)
        return str(class_names[int(number)] if has_name else int(number))  # type: ignore[index]

    values = np.ravel([] if label is None else label)
    if values.dtype.kind not in "biuf":
        return ", ".join(text.decode(errors="replace") if isinstance(text, bytes) else str(text) for text in values)
    if len(values) > 1 and values.min() >= 0 and values.max() <= 1:  # one-hot, multi-hot or mixed
        top = [index for index in np.argsort(-values.astype(float), kind="stable")[:3] if values[index] > 0.05]
        return ", ".join(name(index) + ("" if values[index] == 1 else f" {values[index]:.0%}") for index in top)
    return ", ".join(map(name, values[:4]))


def batches_of(pipeline: Any, *, has_boxes: bool = False) -> Iterator[list[BatchExample]]:
    """Read one pass. An example that comes by itself is a batch of one."""
    if _is_map_style(pipeline):
        pipeline = map(pipeline.__getitem__, range(len(pipeline)))
    for batch in [pipeline] if is_one_batch(pipeline) else pipeline:
        yield list(_examples(batch, has_boxes))


def is_one_batch(value: Any) -> bool:
    """Tell one batch from a pipeline. A list may be either, since PyTorch's loader gives [images, labels]."""
    if isinstance(value, list) and len(value) in (2, 3):
        first_shape = tuple(getattr(value[0], "shape", ()))
        second_shape = np.shape(_leaves(value[1])[0][1])
        if len(first_shape) == 4:
            return second_shape[1:] != first_shape[1:]
        return len(value) == 2 and (len(second_shape) < 2 or (isinstance(value[1], list) and _are_dicts(value[1])))
    is_pipeline = isinstance(value, Iterable) or _is_map_style(value)
    return isinstance(value, tuple | Mapping) or hasattr(value, "shape") or not is_pipeline


def _is_map_style(value: Any) -> bool:
    return hasattr(value, "__getitem__") and hasattr(value, "__len__") and not isinstance(value, Iterable)


def _are_dicts(items: Iterable[Any]) -> bool:
    return all(isinstance(item, Mapping) for item in items)


def _leaves(batch: Any, key: str = "") -> list[Leaf]:
    """Flatten nested dicts, tuples and lists into arrays."""
    if isinstance(batch, Mapping):
        return [leaf for name, part in batch.items() for leaf in _leaves(part, f"{key}/{name}".lower())]
    if hasattr(batch, "row_splits"):  # TensorFlow's RaggedTensor
        return [(key, _stacked(map(np.array, batch.to_list())))]
    if isinstance(batch, list | tuple) and batch and key:
        if _are_dicts(batch):  # torchvision's target for each image
            columns = zip(*(_leaves(target, key) for target in batch), strict=False)
            return [(column[0][0], _stacked(array for _, array in column)) for column in columns]
        if _has_item_for_each_image(batch):
            return [(key, _stacked(map(_array, batch)))]
    if isinstance(batch, tuple) or (isinstance(batch, list) and _holds_images(batch)):
        return [leaf for part in batch for leaf in _leaves(part, key or "/")]
    return [(key, _array(batch))]


def _holds_images(value: Any) -> bool:
    """Tell whether this is an array of at least two axes, or a list that begins with one."""
    if isinstance(value, list | tuple):
        return bool(value) and _holds_images(value[0])
    return len(getattr(value, "shape", ())) > 1


def _has_item_for_each_image(items: Any) -> bool:
    """Tell images of several sizes, or each image's own boxes, from the parts of one target."""
    if all(isinstance(item, list) and not _holds_images(item) for item in items):
        return True
    if not all(hasattr(item, "shape") for item in items):
        return False
    axes = len(items[0].shape)
    if len({(len(item.shape), str(item.dtype)) for item in items}) > 1 or not 0 < axes < 4:
        return False
    if axes == 2 and len(items[0]) > 1 and _are_classes(_array(items[0])):
        return False
    shared_axes = (-1, 0)[: axes - 1]  # a box's numbers, or the channels at either end
    has_shared_axis = any(len({item.shape[axis] for item in items}) == 1 for axis in shared_axes)
    return has_shared_axis or len(set(map(len, items))) > 1


def _array(value: Any) -> NDArray:
    if hasattr(value, "detach"):  # PyTorch's, whose bfloat16 NumPy lacks
        value = (value.float() if "bfloat" in str(value.dtype) else value).detach().cpu()
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value)


def _stacked(rows: Iterable[NDArray]) -> NDArray:
    """Stack arrays, into a ragged array of objects if their shapes differ."""
    rows = list(rows)
    return np.stack(rows) if len(set(map(np.shape, rows))) == 1 else np.fromiter(rows, object)


def _shape(array: NDArray) -> Shape:
    """Return an array's shape. A ragged one counts as if all its rows were like the largest."""
    is_ragged = array.dtype == object and array.ndim == 1 and len(array) and isinstance(array[0], np.ndarray)
    return (len(array), *max(array, key=np.size).shape) if is_ragged else array.shape


def _is_numeric(array: NDArray) -> bool:
    return array.dtype.kind in "biufV" or _shape(array) != array.shape


def _examples(batch: Any, has_boxes: bool) -> Iterator[BatchExample]:
    leaves = _leaves(batch)
    images = _images_in(leaves)
    others = [(key, array) for key, array in leaves if array is not images]
    if images.ndim == 2:
        side = math.isqrt(images.shape[1])
        if side**2 == images.shape[1] != images.shape[0]:  # flattened, as MNIST often is
            images = images.reshape(-1, side, side, 1)
    if _is_one_image(images, others):
        images = images[None]
        others = [(key, array[None]) for key, array in others]
    images = list(map(_channels_last, images))
    others = [(key, array) for key, array in _by_image(others, len(images)) if array.shape[:1] == (len(images),)]

    masks = next((array for key, array in others if _is_mask(key, array, images[0].shape)), None)
    others = [(key, array) for key, array in others if array is not masks]
    boxes = _boxes_in(others, has_boxes)
    labels = _labels_in([(key, array) for key, array in others if array is not boxes])
    for row, image in enumerate(images):
        yield BatchExample(
            image,
            None if labels is None else np.asarray(labels[row]),
            None if boxes is None else _four_numbers(np.asarray(boxes[row], float).reshape(-1, _shape(boxes)[-1])),
            None if masks is None else _as_mask(masks[row], image.shape),
        )


def _by_image(leaves: list[Leaf], count: int) -> list[Leaf]:
    """Regroup boxes by image. Ultralytics gives all of a batch's in one list, with the number of each one's image."""
    owners = next((array.ravel() for key, array in leaves if key.endswith("batch_idx")), None)
    if owners is None:
        return leaves
    of_boxes = [(key, array) for key, array in leaves if len(array) == len(owners) and re.search("box|cls", key)]
    return [(key, _stacked(array[owners == row] for row in range(count))) for key, array in of_boxes]


def _four_numbers(rows: NDArray) -> NDArray:
    """Drop a box's class, which YOLO puts first and others last."""
    has_class_first = rows.shape[1] == 5 and not (rows[:, 0] % 1).any() and rows[:, 1:].max(initial=0) <= 1
    return rows[:, 1:] if has_class_first else rows[:, :4]


def _images_in(leaves: list[Leaf]) -> Any:
    def likelihood(leaf: Leaf) -> tuple[bool, bool, bool, int]:
        """Rank an array by these four signs, of which the first counts most."""
        key, array = leaf
        shape = _shape(array)
        is_first = leaf is leaves[0]
        could_be_boxes = shape[2:] == (4,) and not is_first
        has_image_shape = len(shape) > 2 and not could_be_boxes
        has_other_name = re.search("mask|label|seg|box", key)
        has_image_name = bool(re.search("image|img|pixel", key)) or (is_first and not key.strip("/"))
        return has_image_shape, not has_other_name, has_image_name, math.prod(shape)

    candidates = [leaf for leaf in leaves if _is_numeric(leaf[1]) and len(_shape(leaf[1])) in (2, 3, 4)]
    if not candidates:
        contents = ", ".join(f"{key.lstrip('/')} {array.dtype}{list(array.shape)}".strip() for key, array in leaves)
        raise WorkbenchError(f"There is no image in this batch, only {contents}. Decode the images first.")
    return max(candidates, key=likelihood)[1]


def _labels_in(leaves: list[Leaf]) -> Any:
    """Pick the array that is named like labels, or else the first. Numbers go before the same labels as text."""
    candidates = [(key, array) for key, array in leaves if len(_shape(array)) <= 2 and not key.endswith(_CORNER_KEYS)]
    candidates.sort(key=lambda leaf: (not re.search("label|class|target|/y$", leaf[0]), "text" in leaf[0]))
    return candidates[0][1] if candidates else None


def _is_one_image(images: NDArray, others: list[Leaf]) -> bool:
    """Tell one image from a batch. Three axes may also be a batch of gray images, if there is a label for each."""
    if images.ndim != 3:
        return images.ndim == 2
    labels = (array for _, array in others if array.ndim in (1, 2) and len(array) == len(images))
    has_label_each = any(array.ndim == 2 or not _is_one_hot(array) for array in labels)
    has_boxes = any("box" in key and array.ndim == 2 for key, array in others)
    return images.shape[2] in _CHANNELS or (images.shape[0] in _CHANNELS and (has_boxes or not has_label_each))


def _channels_last(image: NDArray) -> NDArray:
    image = np.atleast_3d(image.astype(np.float32) if image.dtype.kind in "bV" else image)  # truth values, or bfloat16
    if image.shape[2] in _CHANNELS:
        return image
    if image.shape[0] in _CHANNELS:
        return np.moveaxis(image, 0, 2)
    raise WorkbenchError(f"These images have the shape {image.shape}. Pick 1, 3 or 4 channels to show.")


def _is_mask(key: str, array: NDArray, image_shape: Shape) -> bool:
    """Tell whether an array has a few whole numbers for each pixel. An autoencoder's target image is no mask."""
    first = np.asarray(array[0])
    if not _is_numeric(array) or first.ndim not in (2, 3) or "box" in key:
        return False
    if re.search("mask|seg", key):
        return True
    fits = image_shape[:2] in (first.shape[:2], first.shape[-2:])
    most_values = 64 if first.size == math.prod(image_shape[:2]) else 8
    whole_numbers = first[first % 1 == 0]  # a resized mask has soft edges
    return fits and whole_numbers.size > 0.7 * first.size and len(np.unique(whole_numbers)) <= most_values


def _as_mask(mask: NDArray, shape: Shape) -> NDArray:
    """Number each pixel: one-hot rows from 0, a plane for each object from 1, and colors in order, with black as 0."""
    if mask.ndim == 3 and mask.shape[1:] == shape[:2] != mask.shape[:2]:
        mask = np.moveaxis(mask, 0, 2)
    mask = np.atleast_3d(mask).astype(float)
    if mask.shape[2] == 1:
        is_scaled = 0 < mask.max() < 0.5 and np.allclose(255 * mask, np.rint(255 * mask), atol=1e-3)
        return np.rint(mask[..., 0] * (255 if is_scaled else 1)).astype(int)
    if np.allclose(mask.sum(axis=2), 1, atol=1e-3):
        return mask.argmax(axis=2)
    if mask.max() <= 1 and (mask.sum(axis=2) <= 1).all():
        return mask.argmax(axis=2) + mask.any(axis=2)
    colors = np.vstack([np.zeros(mask.shape[2]), mask.reshape(-1, mask.shape[2])])
    return np.unique(colors, axis=0, return_inverse=True)[1].ravel()[1:].reshape(mask.shape[:2])


def _boxes_in(leaves: list[Leaf], are_expected: bool) -> Any:
    """Find four arrays of corners, rows of 4 or 5 numbers for each image, or one box for each image."""
    corners = [next((array for key, array in leaves if key.endswith(name)), None) for name in _CORNER_KEYS]
    if all(array is not None for array in corners):
        return _stacked(np.column_stack(np.atleast_1d(*row)) for row in zip(*corners, strict=True))
    for key, array in sorted(leaves, key=lambda leaf: not re.search("box(es)?$", leaf[0])):
        if not _is_numeric(array) or re.search("label|class", key.rpartition("/")[2]):
            continue
        shape = _shape(array)
        is_named = are_expected or "box" in key
        if shape[2:] in ((4,), (5,)) and (is_named or array.dtype == object or not _are_classes(array)):
            return array
        if shape[1:] == (4,) and (is_named or (not _are_classes(array) and (array[:, 2:] > array[:, :2]).all())):
            return array
    return None


def _are_classes(rows: NDArray) -> bool:
    """Tell whether rows are probabilities, which add up to 1, or marks of several labels, which are 0 or 1."""
    return bool(np.isin(rows, (0, 1)).all() or np.allclose(rows.sum(axis=-1), 1, atol=1e-3))


def _is_one_hot(values: NDArray) -> bool:
    return values.dtype.kind == "f" and values.size > 1 and bool(np.isclose(values.sum(), 1))
