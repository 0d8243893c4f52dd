"""Lint for a finished pipeline, from two passes over its batches."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench.augment import shared_draws
from workbench.augment.libraries.batches import batches_of, is_one_batch
from workbench.errors import WorkbenchError, counted
from workbench.image.deep import USUAL_RANGES
from workbench.viz.findings import Finding

COUNT = 2048  # images of each pass
RUN = 32  # neighbours, among which classes should be mixed
_STRAYS = 0.01  # the share of values outside their range that is worth a word


@dataclass
class _Pass:
    digests: list[int] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    batches: list[int] = field(default_factory=list)  # for each image, the number of its batch
    thumbnails: list[NDArray] = field(default_factory=list)
    values: list[NDArray] = field(default_factory=list)  # a few of each image's, with its lowest and highest
    broken: list[int] = field(default_factory=list)  # positions
    is_whole: bool = True


def findings(pipeline: Any, count: int, value_range: Sequence[float] | None) -> Iterator[Finding]:
    """Each finding's `records` are positions in the first pass."""
    first = _read(pipeline, count)
    if not first.digests:
        raise WorkbenchError("The pipeline is empty. Check its files and filters, and whether it drops short batches.")
    if first.broken:
        yield Finding(
            "out-of-range",
            f"There are NaN or infinite values in {counted(len(first.broken), 'image')} of {len(first.digests):,}. "
            "Look for a division by zero, or a root of a negative value.",
            first.broken,
        )
    if message := _wrong_range(first.values, value_range):
        yield Finding("out-of-range", message)
    if message := _class_order(first):
        yield Finding("class-order", message)
    if isinstance(pipeline, Iterator) or is_one_batch(pipeline):
        return  # it has no second pass
    second = _next_epoch(pipeline, count)
    if _are_identical(first, second):
        yield Finding(
            "identical-epochs",
            "Two passes give the very same images. That is right for evaluation. For training, put the augmentation "
            "after any cache(), call Keras layers with training=True, and let seeds change with the epoch.",
        )
    elif what := shared_draws.find((first.thumbnails, first.batches), (second.thumbnails, second.batches)):
        yield Finding(
            "one-draw-a-batch",
            f"One draw serves a whole batch: its images all change alike ({what}). Augment before batching.",
        )


def _read(pipeline: Any, count: int) -> _Pass:
    seen = _Pass()
    for number, batch in enumerate(batches_of(pipeline)):
        if len(seen.digests) >= count:
            seen.is_whole = False
            break
        for image, label, boxes, _ in batch:
            finite = image[np.isfinite(image)]
            seen.broken += [len(seen.digests)] if finite.size < image.size else []
            seen.digests.append(xxhash.xxh3_64_intdigest(np.ascontiguousarray(image).data))
            seen.labels.append(_class_of(label) if boxes is None else None)
            seen.batches.append(number)
            seen.thumbnails.append(shared_draws.thumbnail(image))
            if finite.size:
                seen.values.append(np.r_[finite.min(), finite.max(), finite[:: finite.size // 199 + 1]])
    return seen


def _next_epoch(pipeline: Any, count: int) -> _Pass:
    """As a training loop would: whatever has `set_epoch` is told, and then set back."""
    parts = [getattr(pipeline, "sampler", None), pipeline]
    while (inner := getattr(parts[-1], "dataset", None)) is not None:
        parts.append(inner)
    # Setting the epoch of an Augmented that has none would fix its parameters for good.
    parts = [part for part in parts if getattr(part, "is_repeatable", True)]
    epochs = [(part, getattr(part, "epoch", 0)) for part in parts if hasattr(part, "set_epoch")]
    try:
        for part, epoch in epochs:
            part.set_epoch(epoch + 1)  # type: ignore[union-attr]
        return _read(pipeline, count)
    finally:
        for part, epoch in epochs:
            part.set_epoch(epoch)  # type: ignore[union-attr]


def _class_of(label: NDArray | None) -> Any:
    if label is None or not label.size:
        return None
    return label.item() if label.size == 1 else int(label.argmax()) if label.dtype.kind in "biuf" else None


def _wrong_range(rows: list[NDArray], expected: Sequence[float] | None) -> str | None:
    if not rows:
        return None
    values = np.concatenate(rows)
    low, high = float(values.min()), float(values.max())
    seen = f"Values run from {low:.3g} to {high:.4g}"

    def outside(bottom: float, top: float) -> float:
        slack = (top - bottom) / 1000
        return float(np.mean((values < bottom - slack) | (values > top + slack)))

    if expected is not None:
        if outside(*expected) > _STRAYS or high - low < (expected[1] - expected[0]) / 10 or (expected[0] < 0 <= low):
            return f"{seen}, and the model expects {expected[0]:g} to {expected[1]:g}. Scale once, and clip."
        return None
    if np.median([row[1] - row[0] for row in rows]) < 0.05:
        return f"{seen}, and the images are nearly flat. Were they divided by 255 twice?"
    if high > 400 or low < -400:
        return f"{seen}. Were they normalized, or multiplied by 255, before they were scaled to 0 to 1?"
    if high - low < abs(high + low) / 20:
        return f"{seen}, far from 0. Was a mean for 0 to 255 taken off values from 0 to 1?"
    is_centered = np.mean(values < 0) > 0.15 and (low < -1.1 or 2 < high < 40 or not outside(-0.5, 0.5))
    if values.dtype == np.uint8 or is_centered:
        return None
    bottom, top = USUAL_RANGES[2] if high > 8 else USUAL_RANGES[int(np.mean(values < 0) > 0.15 and low < -0.6)]
    if outside(bottom, top) > _STRAYS:
        return f"{seen}, and so leave {bottom:g} to {top:g}. A screen hides that. Clip after brightness and contrast."
    if top == 255:
        return f"{seen}. Most models expect 0 to 1. If yours scales its input itself, say value_range=(0, 255)."
    return None


def _class_order(seen: _Pass) -> str | None:
    """Whether neighbours share their class far more often than any two examples do."""
    labels = [label for label in seen.labels if label is not None]
    if len(labels) < RUN:
        return None
    advice = "Shuffle the files before decoding, or with a buffer as large as the dataset."
    if len(set(labels)) == 1:
        return None if seen.is_whole else f"The first {len(labels):,} images are all of one class. {advice}"
    length = min(RUN, len(labels) // 8)
    near = np.mean([_agreement(labels[at : at + length]) for at in range(0, len(labels) - length + 1, length)])
    chance = _agreement(labels)
    pairs = len(labels) // length * length * (length - 1) / 2
    luck = 5 * np.sqrt(chance * (1 - chance) / pairs)  # deviations of a true shuffle
    if near - chance > max(luck, max(0.1, 1 / np.sqrt(len(labels))) * (1 - chance)):
        return f"Neighbours share their class {near:.0%} of the time, and would {chance:.0%} if shuffled. {advice}"
    return None


def _agreement(labels: list[Any]) -> float:
    return sum(count * (count - 1) for count in Counter(labels).values()) / (len(labels) * (len(labels) - 1))


def _are_identical(first: _Pass, second: _Pass) -> bool:
    """Two whole passes may each drop a short batch. Two samples of longer ones share only some of their images."""
    shared = (Counter(first.digests) & Counter(second.digests)).total()
    if first.is_whole:
        sizes = set(Counter(first.batches).values())
        dropped = min(max(sizes) - 1, len(first.digests) // 2) if len(sizes) == 1 else 0
        if shared < len(first.digests) - dropped:
            return False
    elif shared < min(50, len(first.digests)):
        return False
    distinct = dict(zip(first.digests + second.digests, first.thumbnails + second.thumbnails, strict=True))
    is_all_shared = first.is_whole and shared == len(first.digests)
    return is_all_shared or shared_draws.count_versions(list(distinct.values())) <= shared / 10
