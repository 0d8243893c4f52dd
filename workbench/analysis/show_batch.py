"""`show_batch`: a grid from anybody's pipeline."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench.errors import WorkbenchError, check_number, counted
from workbench.image.pixels import to_pixels, usual_range
from workbench.viz.grid import Grid

_CHANNELS = (1, 3, 4)


@dataclass(frozen=True, repr=False, eq=False)
class ShownBatch:
    images: list[NDArray]  # height × width × channels, with the values as found
    labels: list[str]
    range: tuple[float, float]  # the lowest and highest value found

    def save(self, path: files.PathLike) -> None:
        self._grid().plot().save(path)

    def __repr__(self) -> str:
        first, (black, white) = self.images[0], usual_range(*self.range)
        broken = "" if all(np.isfinite(image).all() for image in self.images) else " Some are NaN or infinite."
        return (
            f"{counted(len(self.images), 'image')} of {' × '.join(map(str, first.shape))}, {first.dtype}. "
            f"Values run from {self.range[0]:.4g} to {self.range[1]:.4g}; "
            f"{black:.4g} is shown as black and {white:.4g} as white.{broken}"
        )

    def _repr_html_(self) -> str:
        return self._grid().html()

    def _grid(self) -> Grid:
        pixels = [to_pixels(image, *usual_range(*self.range)) for image in self.images]
        return Grid(list(zip(pixels, self.labels, strict=True)), repr(self))


def show_batch(dataset: Any, *, count: int = 16, class_names: Sequence[str] | None = None) -> ShownBatch:
    """Show the first images of a tf.data dataset, an iterator, an array, or a tuple or dict of arrays.

    Batched or not, with channels first or last, in any range. Labels may be numbers, one-hot rows
    or text. `class_names` is by default the dataset's own attribute of that name.
    """
    check_number("count", count, 1, whole=True)
    names = getattr(dataset, "class_names", None) if class_names is None else class_names
    is_one_batch = (
        isinstance(dataset, tuple | Mapping) or hasattr(dataset, "shape") or not isinstance(dataset, Iterable)
    )
    if isinstance(dataset, list) and len(dataset) == 2 and np.ndim(_leaves(dataset[1])[0][1]) < 2:
        is_one_batch = True  # [images, labels], as PyTorch's loader gives
    pairs = (pair for batch in ([dataset] if is_one_batch else dataset) for pair in _examples(batch))
    shown = list(islice(pairs, count))
    if not shown:
        raise WorkbenchError("The dataset is empty. Check its files and filters, and whether it drops short batches.")
    values = np.concatenate([image[np.isfinite(image)] for image, _ in shown])
    found = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    return ShownBatch([image for image, _ in shown], [_spelled(label, names) for _, label in shown], found)


def _leaves(batch: Any, key: str = "") -> list[tuple[str, NDArray]]:
    if isinstance(batch, Mapping):
        return [leaf for name, part in batch.items() for leaf in _leaves(part, f"{key}/{name}".lower())]
    if isinstance(batch, tuple) or (isinstance(batch, list) and batch and np.ndim(batch[0]) > 1):
        return [leaf for part in batch for leaf in _leaves(part, key)]
    return [(key, np.asarray(batch.numpy() if hasattr(batch, "numpy") else batch))]


def _examples(batch: Any) -> Iterator[tuple[NDArray, Any]]:
    leaves = _leaves(batch)
    sized = [(key, array) for key, array in leaves if array.dtype.kind in "biufV" and array.ndim in (2, 3, 4)]
    if not sized:
        found = ", ".join(f"{key.lstrip('/')} {array.dtype}{list(array.shape)}".strip() for key, array in leaves)
        raise WorkbenchError(f"There is no image in this batch, only {found}. Decode the images first.")
    _, images = max(sized, key=lambda leaf: (leaf[1].ndim > 2, not re.search("mask|label|seg", leaf[0]), leaf[1].size))
    others = [(key, array) for key, array in leaves if array is not images and array.ndim <= 2]
    labels = max(
        others,
        key=lambda leaf: (bool(re.search(r"label|class|target|/y$", leaf[0])), "text" not in leaf[0]),
        default=("", None),
    )[1]
    if images.dtype.kind in "bV":  # truth values, or bfloat16
        images = images.astype(np.float32)

    has_row_each = (
        labels is not None and labels.shape[:1] == images.shape[:1] and (labels.ndim == 2 or not _is_one_hot(labels))
    )
    if images.ndim == 2 and (side := math.isqrt(images.shape[1])) ** 2 == images.shape[1] != images.shape[0]:
        images = images.reshape(-1, side, side, 1)  # flattened, as MNIST often is
    if images.ndim == 2 or (
        images.ndim == 3 and (images.shape[2] in _CHANNELS or (images.shape[0] in _CHANNELS and not has_row_each))
    ):
        images, labels = images[None], None if labels is None else labels[None]
    for number, image in enumerate(images):
        image = np.atleast_3d(image)
        if image.shape[2] not in _CHANNELS and image.shape[0] in _CHANNELS:
            image = np.moveaxis(image, 0, 2)
        if image.shape[2] not in _CHANNELS:
            raise WorkbenchError(f"These images have the shape {image.shape}. Pick 1, 3 or 4 channels to show.")
        yield image, labels[number] if labels is not None and labels.shape[:1] == images.shape[:1] else None


def _is_one_hot(values: NDArray) -> bool:
    return values.dtype.kind == "f" and values.size > 1 and bool(np.isclose(values.sum(), 1))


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
