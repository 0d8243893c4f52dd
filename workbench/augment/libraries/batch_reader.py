"""Read any library's batches, by guessing which array holds the images, the labels, the boxes and the masks."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.image.pixels import Shape

_CHANNELS = (1, 3, 4)
_CORNER_KEYS = ("xmin", "ymin", "xmax", "ymax")

# The keys that lead to an array, as in "/objects/bbox", and the array. A ragged one holds an array for each image.
Leaf = tuple[str, Any]


class BatchExample(NamedTuple):
    """One example of a batch, with its values as they came."""

    image: NDArray  # height × width × channels
    label: NDArray | None
    boxes: NDArray | None  # rows of four numbers
    mask: NDArray | None


def batches_of(pipeline: Any, *, has_boxes: bool = False) -> Iterator[list[BatchExample]]:
    """Read one pass. An example that comes by itself is a batch of one."""
    batches = pipeline
    if _is_map_style(pipeline):
        batches = (pipeline[index] for index in range(len(pipeline)))
    elif is_one_batch(pipeline):
        batches = [pipeline]
    for batch in batches:
        yield list(_examples(batch, has_boxes))


def is_one_batch(value: Any) -> bool:
    """Tell one batch from a pipeline. A list may be either, since PyTorch's loader gives [images, labels].

    [images, labels]                        one batch
    [images, more_images]                   two batches
    [{"image": …}, {"image": …}]            two batches
    """
    if isinstance(value, list) and len(value) in (2, 3) and not isinstance(value[0], Mapping):
        first, second = value[:2]
        first_shape = tuple(getattr(first, "shape", ()))
        _, second_array = _leaves(second)[0]
        if len(first_shape) == 4:  # a batch of images, which is followed by its targets or by the next batch
            return second_array.shape[1:] != first_shape[1:]
        is_target = second_array.ndim < 2 or (isinstance(second, list) and _are_dicts(second))
        return len(value) == 2 and is_target
    is_pipeline = isinstance(value, Iterable) or _is_map_style(value)
    return isinstance(value, tuple | Mapping) or hasattr(value, "shape") or not is_pipeline


def _is_map_style(value: Any) -> bool:
    return hasattr(value, "__getitem__") and hasattr(value, "__len__") and not isinstance(value, Iterable)


def _are_dicts(items: Iterable[Any]) -> bool:
    return all(isinstance(item, Mapping) for item in items)


def _leaves(batch: Any, key: str = "") -> list[Leaf]:
    """Flatten nested dicts, tuples and lists into arrays. The `key` is empty at the top, and else starts with "/"."""
    if isinstance(batch, Mapping):
        return [leaf for name, part in batch.items() for leaf in _leaves(part, f"{key}/{name}".lower())]
    if hasattr(batch, "row_splits"):  # TensorFlow's RaggedTensor
        return [(key, _stacked(map(np.array, batch.to_list())))]
    if isinstance(batch, list | tuple) and batch and key:  # a nested list may have an item for each image
        if _are_dicts(batch):  # torchvision has a dict for each image, which becomes a list for each key
            by_key = defaultdict(list)
            for target in batch:
                for target_key, array in _leaves(target, key):
                    by_key[target_key].append(array)
            return [(target_key, _stacked(arrays)) for target_key, arrays in by_key.items()]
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
    """Tell a list with an item for each image, such as its boxes, from the parts of one target: (label, box)."""
    if all(isinstance(item, list) and not _holds_images(item) for item in items):
        return True
    if not all(hasattr(item, "shape") for item in items):
        return False
    axes = len(items[0].shape)
    are_of_one_kind = len({(len(item.shape), str(item.dtype)) for item in items}) == 1
    if not are_of_one_kind or axes not in (1, 2, 3):
        return False
    if axes == 2 and len(items[0]) > 1 and _are_classes(_array(items[0])):
        return False  # two batches of one-hot labels, for a model with two heads
    has_one_length = len(set(map(len, items))) == 1
    if axes == 3 or not has_one_length:  # images of any size, or a different count for each image
        return True
    return axes == 2 and len({item.shape[1] for item in items}) == 1  # each box has as many numbers


def _array(value: Any) -> NDArray:
    if hasattr(value, "detach"):  # a tensor of PyTorch
        value = value.detach().cpu()
        if "bfloat" in str(value.dtype):  # which NumPy lacks
            value = value.float()
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value)


def _stacked(rows: Iterable[NDArray]) -> NDArray:
    """Stack arrays, into a ragged array of objects if their shapes differ."""
    rows = list(rows)
    return np.stack(rows) if len(set(map(np.shape, rows))) == 1 else np.fromiter(rows, object)


def _is_ragged(array: NDArray) -> bool:
    return array.dtype == object and array.ndim == 1 and len(array) > 0 and isinstance(array[0], np.ndarray)


def _shape(array: NDArray) -> Shape:
    """Return an array's shape. A ragged one counts as if all its rows were like the largest."""
    return (len(array), *max(array, key=np.size).shape) if _is_ragged(array) else array.shape


def _is_numeric(array: NDArray) -> bool:
    return array.dtype.kind in "biufV" or _is_ragged(array)  # V is the kind of bfloat16


def _examples(batch: Any, has_boxes: bool) -> Iterator[BatchExample]:
    leaves = _leaves(batch)
    images = _images_in(leaves)
    others = _without(leaves, images)
    if _are_flattened(images, others):
        side = math.isqrt(images.shape[1])
        images = images.reshape(-1, side, side, 1)
    if _is_one_image(images, others):
        images = images[None]
        others = [(key, array[None]) for key, array in others]
    images = list(map(_channels_last, images))

    others = [(key, array) for key, array in _by_image(others, len(images)) if array.shape[:1] == (len(images),)]
    masks = next((array for key, array in others if _is_mask(key, array, images[0].shape)), None)
    others = _without(others, masks)
    boxes = _boxes_in(others, has_boxes)
    labels = _labels_in(_without(others, boxes))
    for row, image in enumerate(images):
        yield BatchExample(
            image,
            label=None if labels is None else np.asarray(labels[row]),
            boxes=None if boxes is None else _four_numbers(boxes[row], _shape(boxes)[-1]),
            mask=None if masks is None else _as_mask(masks[row], image.shape),
        )


def _are_flattened(images: NDArray, others: list[Leaf]) -> bool:
    """Tell rows that are each a square image, as MNIST's often are, from the rows of one gray image."""
    if images.ndim != 2:
        return False
    count, length = images.shape
    has_label_for_each = not others or any(array.shape[:1] == (count,) for _, array in others)
    return math.isqrt(length) ** 2 == length and count != length and has_label_for_each


def _without(leaves: list[Leaf], unwanted: NDArray | None) -> list[Leaf]:
    return [(key, array) for key, array in leaves if array is not unwanted]


def _by_image(leaves: list[Leaf], count: int) -> list[Leaf]:
    """Regroup boxes by image. Ultralytics gives all of a batch's in one list, with the number of each one's image."""
    image_numbers = next((array.ravel() for key, array in leaves if key.endswith("batch_idx")), None)
    if image_numbers is None:
        return leaves
    of_boxes = [(key, array) for key, array in leaves if re.search("box|cls", key) and len(array) == len(image_numbers)]
    regrouped = [(key, _stacked(array[image_numbers == row] for row in range(count))) for key, array in of_boxes]
    return regrouped + [(key, array) for key, array in leaves if "mask" in key]


def _four_numbers(boxes: NDArray, columns: int) -> NDArray:
    """Return one image's boxes as rows with no class. YOLO puts that before its fractions, and others put it last."""
    rows = np.asarray(boxes, float).reshape(-1, columns)
    has_class_first = columns == 5 and (rows[:, 0] % 1 == 0).all() and (rows[:, 1:] <= 1).all()
    return rows[:, 1:] if has_class_first else rows[:, :4]


def _images_in(leaves: list[Leaf]) -> Any:
    """Pick the array that is shaped and named most like images, and among equals the largest."""
    candidates = [(key, array) for key, array in leaves if _is_numeric(array) and len(_shape(array)) in (2, 3, 4)]
    if not candidates:
        contents = ", ".join(f"{key.lstrip('/')} {array.dtype}{list(array.shape)}".strip() for key, array in leaves)
        raise WorkbenchError(f"There is no image in this batch, only {contents}. Decode the images first.")
    _, first = leaves[0]

    def has_image_shape(key: str, array: NDArray) -> bool:
        could_be_boxes = _shape(array)[2:] == (4,) and array is not first
        return len(_shape(array)) > 2 and not could_be_boxes

    def has_image_name(key: str, array: NDArray) -> bool:
        is_unnamed = not key.strip("/")
        return bool(re.search("image|img|pixel", key)) or (is_unnamed and array is first)

    candidates = _preferring(candidates, has_image_shape)
    candidates = _preferring(candidates, lambda key, _: not re.search("mask|label|seg|box", key))
    candidates = _preferring(candidates, has_image_name)
    return max((array for _, array in candidates), key=lambda array: math.prod(_shape(array)))


def _labels_in(leaves: list[Leaf]) -> Any:
    """Pick the array that is named like labels, or else the first. Numbers go before the same labels as text."""
    candidates = [(key, array) for key, array in leaves if len(_shape(array)) <= 2 and not key.endswith(_CORNER_KEYS)]
    candidates = _preferring(candidates, lambda key, _: re.search("label|class|cls|target|/y$", key))
    candidates = _preferring(candidates, lambda key, _: "text" not in key)
    return next((array for _, array in candidates), None)


def _preferring(leaves: list[Leaf], is_better: Callable[[str, NDArray], object]) -> list[Leaf]:
    """Keep the leaves that pass a test, or all of them if none does."""
    return [(key, array) for key, array in leaves if is_better(key, array)] or leaves


def _is_one_image(images: NDArray, others: list[Leaf]) -> bool:
    """Tell one image from a batch. Three axes may also be a batch of gray images, if there is a label for each."""
    if images.ndim != 3:
        return images.ndim == 2
    if images.shape[2] in _CHANNELS:
        return True
    if images.shape[0] not in _CHANNELS:
        return False
    # The first axis counts either channels or images.
    if any("box" in key and array.ndim == 2 for key, array in others):
        return True
    labels = [array for _, array in others if array.ndim in (1, 2) and len(array) == len(images)]
    # It is one image if nothing has that length, or only its one-hot label does.
    return all(array.ndim == 1 and _is_one_hot(array) for array in labels)


def _channels_last(image: NDArray) -> NDArray:
    if image.dtype.kind in "bV":  # truth values, or bfloat16
        image = image.astype(np.float32)
    image = np.atleast_3d(image)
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
    has_image_size = image_shape[:2] in (first.shape[:2], first.shape[-2:])
    has_one_channel = first.size == math.prod(image_shape[:2])
    most_values = 64 if has_one_channel else 8
    whole_numbers = first[first % 1 == 0]  # a resized mask has soft edges
    return has_image_size and whole_numbers.size > 0.7 * first.size and len(np.unique(whole_numbers)) <= most_values


def _as_mask(mask: NDArray, shape: Shape) -> NDArray:
    """Convert a mask of numbers, one-hot rows, planes or colors to one integer for each pixel."""
    has_channels_first = mask.shape[1:] == shape[:2] and mask.shape[:2] != shape[:2]
    if has_channels_first:
        mask = np.moveaxis(mask, 0, 2)
    mask = np.atleast_3d(mask).astype(float)
    if mask.shape[2] == 1:
        was_divided_by_255 = 0 < mask.max() < 0.5 and np.allclose(255 * mask, np.rint(255 * mask), atol=1e-3)
        return np.rint(255 * mask if was_divided_by_255 else mask)[..., 0].astype(int)
    if np.allclose(mask.sum(axis=2), 1, atol=1e-3):  # one-hot
        return mask.argmax(axis=2)
    if mask.max() <= 1 and (mask.sum(axis=2) <= 1).all():  # a plane for each object, numbered from 1
        return np.where(mask.any(axis=2), 1 + mask.argmax(axis=2), 0)
    black = np.zeros(mask.shape[2])  # colors are numbered in order, and black is 0 even if the mask has none
    _, numbers = np.unique(np.vstack([black, *mask]), axis=0, return_inverse=True)
    return numbers[1:].reshape(mask.shape[:2])


def _boxes_in(leaves: list[Leaf], are_expected: bool) -> Any:
    """Find four arrays of corners, rows of 4 or 5 numbers for each image, or one box for each image."""
    corners = [next((array for key, array in leaves if key.endswith(name)), None) for name in _CORNER_KEYS]
    if all(array is not None for array in corners):
        return _stacked(np.column_stack(np.atleast_1d(*row)) for row in zip(*corners, strict=True))
    named_first = sorted(leaves, key=lambda leaf: not re.search("box(es)?$", leaf[0]))
    for key, array in named_first:
        if not _is_numeric(array) or re.search("label|class", key.rpartition("/")[2]):
            continue
        shape = _shape(array)
        is_named = are_expected or "box" in key
        has_rows_for_each_image = shape[2:] in ((4,), (5,))
        has_one_box_for_each_image = shape[1:] == (4,)
        if has_rows_for_each_image and (is_named or _is_ragged(array) or not _are_classes(array)):
            return array
        if has_one_box_for_each_image and (is_named or _are_corners(array)):
            return array
    return None


def _are_corners(rows: NDArray) -> bool:
    return not _is_ragged(rows) and not _are_classes(rows) and bool((rows[:, 2:] > rows[:, :2]).all())


def _are_classes(rows: NDArray) -> bool:
    """Tell whether rows are probabilities, which add up to 1, or marks of several labels, which are 0 or 1."""
    return bool(np.isin(rows, (0, 1)).all() or np.allclose(rows.sum(axis=-1), 1, atol=1e-3))


def _is_one_hot(values: NDArray) -> bool:
    return values.dtype.kind == "f" and values.size > 1 and bool(np.isclose(values.sum(), 1))
