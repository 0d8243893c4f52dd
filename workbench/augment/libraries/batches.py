"""Take apart the batches of anybody's pipeline: which array is the image, and which its label, boxes or mask."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError

_CHANNELS = (1, 3, 4)
_CORNER_KEYS = ("xmin", "ymin", "xmax", "ymax")
_BOX_WORDS, _MASK_WORDS = re.compile("box"), re.compile("mask|seg")
_LABEL_WORDS = re.compile(r"label|class|target|/y$")

Leaf = tuple[str, Any]  # the keys that lead to it, and an array or a list of arrays of several shapes


class Found(NamedTuple):
    image: NDArray  # height × width × channels, with the values as they came
    label: NDArray | None
    boxes: NDArray | None  # rows of four numbers, as they came
    mask: NDArray | None


def batches_of(pipeline: Any, *, has_boxes: bool = False) -> Iterator[list[Found]]:
    """One pass. An example that comes by itself is a batch of one."""
    if _is_map_style(pipeline):
        pipeline = map(pipeline.__getitem__, range(len(pipeline)))
    for batch in [pipeline] if is_one_batch(pipeline) else pipeline:
        yield list(_examples(batch, has_boxes))


def is_one_batch(thing: Any) -> bool:
    # [images, labels], as PyTorch's loader gives, and not a list of batches.
    if isinstance(thing, list) and len(thing) in (2, 3) and len(shape := getattr(thing[0], "shape", ())) == 4:
        return np.shape(_leaves(thing[1])[0][1])[1:] != tuple(shape[1:])
    if isinstance(thing, list) and len(thing) == 2:
        are_targets = isinstance(thing[1], list) and all(isinstance(one, Mapping) for one in thing[1])
        if are_targets or np.ndim(_leaves(thing[1])[0][1]) < 2:
            return True
    return (
        isinstance(thing, tuple | Mapping)
        or hasattr(thing, "shape")
        or not (isinstance(thing, Iterable) or _is_map_style(thing))
    )


def _is_map_style(thing: Any) -> bool:
    return hasattr(thing, "__getitem__") and hasattr(thing, "__len__") and not isinstance(thing, Iterable)


def _leaves(batch: Any, key: str = "") -> list[Leaf]:
    if isinstance(batch, Mapping):
        return [leaf for name, part in batch.items() for leaf in _leaves(part, f"{key}/{name}".lower())]
    if hasattr(batch, "row_splits"):  # TensorFlow's RaggedTensor
        return [(key, _stacked([np.array(row) for row in batch.to_list()]))]
    if isinstance(batch, list | tuple) and batch and all(isinstance(one, Mapping) for one in batch) and key:
        columns = zip(*(_leaves(one, key) for one in batch), strict=False)  # torchvision's target for each image
        return [(column[0][0], _stacked([array for _, array in column])) for column in columns]
    if isinstance(batch, list | tuple) and key and batch and _is_row_each(batch):
        return [(key, _stacked([_array(one) for one in batch]))]
    if isinstance(batch, tuple) or (isinstance(batch, list) and batch and _is_part(batch[0])):
        return [leaf for part in batch for leaf in _leaves(part, key or "/")]
    return [(key, _array(batch))]


def _is_part(thing: Any) -> bool:
    """An array of images, or a list of such."""
    if isinstance(thing, list | tuple):
        return bool(thing) and _is_part(thing[0])
    return len(getattr(thing, "shape", ())) > 1


def _is_row_each(parts: Any) -> bool:
    """Images of several sizes, or each image's own boxes, and not the parts of one target."""
    if all(isinstance(one, list) and not _is_part(one) for one in parts):
        return True
    kinds = {(len(one.shape), str(one.dtype)) if hasattr(one, "shape") else None for one in parts}
    if len(kinds) > 1 or None in kinds or not 0 < len(parts[0].shape) < 4:
        return False
    if len(parts[0].shape) == 2 and len(parts[0]) > 1 and _are_classes(_array(parts[0])):
        return False
    sides = (-1, 0) if len(parts[0].shape) == 3 else (-1,) if len(parts[0].shape) == 2 else ()
    return any(len({one.shape[side] for one in parts}) == 1 for side in sides) or len({len(one) for one in parts}) > 1


def _array(thing: Any) -> NDArray:
    if hasattr(thing, "detach"):  # PyTorch's, whose bfloat16 NumPy lacks
        thing = (thing.float() if "bfloat" in str(thing.dtype) else thing).detach().cpu()
    return np.asarray(thing.numpy() if hasattr(thing, "numpy") else thing)


def _stacked(arrays: list[NDArray]) -> NDArray:
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    ragged = np.empty(len(arrays), object)
    for row, array in enumerate(arrays):
        ragged[row] = array
    return ragged


def _shape(array: NDArray) -> tuple[int, ...]:
    """Of a ragged array, as if all its rows were like the largest."""
    is_ragged = array.dtype == object and array.ndim == 1 and len(array) and isinstance(array[0], np.ndarray)
    return (len(array), *max(array, key=np.size).shape) if is_ragged else array.shape


def _is_numeric(array: NDArray) -> bool:
    return array.dtype.kind in "biufV" or _shape(array) != array.shape


def _examples(batch: Any, has_boxes: bool) -> Iterator[Found]:
    leaves = _leaves(batch)
    images = _images_in(leaves)
    others = [(key, array) for key, array in leaves if array is not images]
    if images.ndim == 2 and (side := math.isqrt(images.shape[1])) ** 2 == images.shape[1] != images.shape[0]:
        images = images.reshape(-1, side, side, 1)  # flattened, as MNIST often is
    if _is_one_image(images, others):
        images, others = images[None], [(key, array[None]) for key, array in others]
    images = [_channels_last(image) for image in images]
    others = [(key, array) for key, array in _by_image(others, len(images)) if array.shape[:1] == (len(images),)]

    masks = next((array for key, array in others if _is_mask(key, array, images)), None)
    others = [(key, array) for key, array in others if array is not masks]
    boxes = _boxes_in(others, has_boxes)
    rest = [
        leaf
        for leaf in others
        if leaf[1] is not boxes and len(_shape(leaf[1])) <= 2 and not leaf[0].endswith(_CORNER_KEYS)
    ]
    labels = max(
        rest, key=lambda leaf: (bool(_LABEL_WORDS.search(leaf[0])), "text" not in leaf[0]), default=("", None)
    )[1]
    for row, image in enumerate(images):
        yield Found(
            image,
            None if labels is None else np.asarray(labels[row]),
            None if boxes is None else _four_numbers(np.asarray(boxes[row], float).reshape(-1, _shape(boxes)[-1])),
            None if masks is None else _as_mask(masks[row], image.shape),
        )


def _by_image(leaves: list[Leaf], count: int) -> list[Leaf]:
    """Ultralytics gives all of a batch's boxes in one list, with the number of each one's image."""
    if (owners := next((array.ravel() for key, array in leaves if key.endswith("batch_idx")), None)) is None:
        return leaves
    of_boxes = [(key, array) for key, array in leaves if len(array) == len(owners) and re.search("box|cls", key)]
    return [(key, _stacked([array[owners == row] for row in range(count)])) for key, array in of_boxes]


def _four_numbers(rows: NDArray) -> NDArray:
    """YOLO puts the class first, and others last."""
    has_class_first = rows.shape[1] == 5 and not (rows[:, 0] % 1).any() and rows[:, 1:].max(initial=0) <= 1
    return rows[:, 1:] if has_class_first else rows[:, :4]


def _images_in(leaves: list[Leaf]) -> Any:
    def likelihood(leaf: Leaf) -> tuple[bool, bool, bool, int]:
        shape, is_first = _shape(leaf[1]), leaf is leaves[0]
        is_boxes = len(shape) == 3 and shape[2] == 4 and not is_first
        is_named = bool(re.search("image|img|pixel", leaf[0])) or (is_first and not leaf[0].strip("/"))
        return len(shape) > 2 and not is_boxes, not re.search("mask|label|seg|box", leaf[0]), is_named, math.prod(shape)

    if not (sized := [leaf for leaf in leaves if _is_numeric(leaf[1]) and len(_shape(leaf[1])) in (2, 3, 4)]):
        found = ", ".join(f"{key.lstrip('/')} {array.dtype}{list(array.shape)}".strip() for key, array in leaves)
        raise WorkbenchError(f"There is no image in this batch, only {found}. Decode the images first.")
    return max(sized, key=likelihood)[1]


def _is_one_image(images: NDArray, others: list[Leaf]) -> bool:
    if images.ndim != 3:
        return images.ndim == 2
    labels = (array for _, array in others if array.ndim in (1, 2) and len(array) == len(images))
    has_row_each = any(array.ndim == 2 or not _is_one_hot(array) for array in labels)
    has_boxes = any(_BOX_WORDS.search(key) and array.ndim == 2 for key, array in others)
    return images.shape[2] in _CHANNELS or (images.shape[0] in _CHANNELS and (has_boxes or not has_row_each))


def _channels_last(image: NDArray) -> NDArray:
    image = np.atleast_3d(image.astype(np.float32) if image.dtype.kind in "bV" else image)  # truth values, or bfloat16
    if image.shape[2] not in _CHANNELS and image.shape[0] in _CHANNELS:
        image = np.moveaxis(image, 0, 2)
    if image.shape[2] not in _CHANNELS:
        raise WorkbenchError(f"These images have the shape {image.shape}. Pick 1, 3 or 4 channels to show.")
    return image


def _is_mask(key: str, array: NDArray, images: list[NDArray]) -> bool:
    """Whole numbers for each pixel. A second image, as an autoencoder's target is, is none."""
    if not _is_numeric(array) or (first := np.asarray(array[0])).ndim not in (2, 3) or _BOX_WORDS.search(key):
        return False
    if _MASK_WORDS.search(key):
        return True
    fits = images[0].shape[:2] in (first.shape[:2], first.shape[-2:])
    is_flat = first.size == images[0][..., 0].size
    whole = first[first % 1 == 0]  # a resized mask has soft edges
    return fits and whole.size > 0.7 * first.size and len(np.unique(whole)) <= (64 if is_flat else 8)


def _as_mask(mask: NDArray, shape: tuple[int, ...]) -> NDArray:
    """One-hot rows count from 0, planes for each object from 1, and colours in their order, with black as 0."""
    if mask.ndim == 3 and mask.shape[1:] == shape[:2] != mask.shape[:2]:
        mask = np.moveaxis(mask, 0, 2)
    mask = np.atleast_3d(mask).astype(float)
    if mask.shape[2] == 1:
        is_scaled = 0 < mask.max() < 0.5 and np.allclose(255 * mask, np.rint(255 * mask), atol=1e-3)
        return np.rint(mask[..., 0] * (255 if is_scaled else 1)).astype(int)
    if np.allclose(mask.sum(axis=2), 1, atol=1e-3):
        return np.asarray(mask.argmax(axis=2))
    if mask.max() <= 1 and (mask.sum(axis=2) <= 1).all():
        return np.asarray(mask.argmax(axis=2) + mask.any(axis=2))
    colors = np.vstack([np.zeros(mask.shape[2]), mask.reshape(-1, mask.shape[2])])
    return np.unique(colors, axis=0, return_inverse=True)[1].ravel()[1:].reshape(mask.shape[:2])


def _boxes_in(leaves: list[Leaf], is_known: bool) -> Any:
    corners = [next((array for key, array in leaves if key.endswith(name)), None) for name in _CORNER_KEYS]
    if all(array is not None for array in corners):
        return _stacked([np.column_stack(np.atleast_1d(*row)) for row in zip(*corners, strict=True)])
    for key, array in sorted(leaves, key=lambda leaf: not re.search("box(es)?$", leaf[0])):
        shape = _shape(array)
        if _is_numeric(array) and len(shape) > 1 and not re.search("label|class", key.rpartition("/")[2]):
            is_named = is_known or _BOX_WORDS.search(key)
            if (
                len(shape) == 3
                and shape[2] in (4, 5)
                and (is_named or array.dtype == object or not _are_classes(array))
            ):
                return array
            if shape[1:] == (4,) and (is_named or (not _are_classes(array) and (array[:, 2:] > array[:, :2]).all())):
                return array
    return None


def _are_classes(rows: NDArray) -> bool:
    """Probabilities add up to 1, and marks of several labels are 0 or 1."""
    return bool(np.isin(rows, (0, 1)).all() or np.allclose(rows.sum(axis=-1), 1, atol=1e-3))


def _is_one_hot(values: NDArray) -> bool:
    return values.dtype.kind == "f" and values.size > 1 and bool(np.isclose(values.sum(), 1))
