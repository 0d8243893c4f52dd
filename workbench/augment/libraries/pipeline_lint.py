"""Lint for a finished pipeline, from two passes over its batches and with no originals to compare them to."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise, product
from operator import itemgetter
from typing import Any

import cv2
import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench.augment.libraries.batch_reader import batches_of, is_one_batch
from workbench.augment.steps.geometry import Resize
from workbench.errors import WorkbenchError, counted
from workbench.image.deep import BYTES, SIGNED, UNIT
from workbench.viz.findings import Finding

COUNT = 2048  # images of each pass

_NEIGHBORS = 32  # a run of this many images should have mixed classes
_STRAYS = 0.01  # the share of values outside their range above which there is a finding
_SIDE = 40  # of a thumbnail, in pixels

_SHRINK = Resize(_SIDE)
_BORDER = 7  # pixels of a thumbnail that are ignored when two are aligned, since moves change them most
_MOST_GROUPS = 200
_FEWEST_PAIRS = 12
# What `_change` measures. Two changes agree in a measure if they differ by less than its tolerance.
_MEASURES = ("flip", "flip", "brightness", "contrast", "rotation", "zoom", "shift", "shift")
_TOLERANCES = (1, 1, 0.03, 0.02, 0.02, 0.02, 0.4, 0.4)


@dataclass
class _Pass:
    """What is kept of one pass. The first four lists have an entry for each image."""

    digests: list[int] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    batch_numbers: list[int] = field(default_factory=list)
    thumbnails: list[NDArray] = field(default_factory=list)
    values: list[NDArray] = field(default_factory=list)  # of each image: its lowest, its highest, and up to 199 others
    broken: list[int] = field(default_factory=list)  # the positions of images with NaN or infinite values
    is_complete: bool = True


def findings(pipeline: Any, count: int, value_range: Sequence[float] | None) -> Iterator[Finding]:
    """Check a pipeline. Each finding's `records` are positions in the first pass."""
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
    wrong_range = _wrong_range(first.values, value_range)
    if wrong_range:
        yield Finding("out-of-range", wrong_range)
    class_order = _class_order(first)
    if class_order:
        yield Finding("class-order", class_order)
    if isinstance(pipeline, Iterator) or is_one_batch(pipeline):
        return  # it has no second pass
    second = _next_epoch(pipeline, count)
    relabelled = _relabelled(first, second)
    if relabelled:
        yield Finding(
            "labels-shuffled",
            f"The same image has different labels in two passes, for {counted(len(relabelled), 'image')}. Images and "
            "labels seem to be shuffled separately. Zip them first, and then shuffle the pairs.",
            relabelled,
        )
    if _are_identical(first, second):
        yield Finding(
            "identical-epochs",
            "Two passes give exactly the same images. That is right for evaluation. For training, put the "
            "augmentation after any cache(), call Keras layers with training=True, and let seeds change with the "
            "epoch. In a map function use tf.random: Python's random and NumPy's run only once, when Dataset.map "
            "traces it.",
        )
        return
    shared = _shared_by_batches(first, second)
    if shared:
        yield Finding(
            "one-draw-a-batch",
            f"All images of a batch get the same random change ({shared}). Augment before batching.",
        )


def _read(pipeline: Any, count: int) -> _Pass:
    seen = _Pass()
    for number, batch in enumerate(batches_of(pipeline)):
        if len(seen.digests) >= count:
            seen.is_complete = False
            break
        for image, label, boxes, _ in batch:
            finite = image[np.isfinite(image)]
            if finite.size < image.size:
                seen.broken.append(len(seen.digests))
            if finite.size:
                stride = finite.size // 199 + 1
                seen.values.append(np.r_[finite.min(), finite.max(), finite[::stride]])
            seen.digests.append(xxhash.xxh3_64_intdigest(image.tobytes()))
            seen.labels.append(_class_of(label) if boxes is None else None)
            seen.batch_numbers.append(number)
            seen.thumbnails.append(_thumbnail(image))
    return seen


def _next_epoch(pipeline: Any, count: int) -> _Pass:
    """Read again as a training loop would, with any `set_epoch` called first. Then set the epoch back."""
    # That method may be on a DataLoader's sampler, or on its dataset, which may wrap another dataset.
    parts: list[Any] = [getattr(pipeline, "sampler", None), pipeline]
    while getattr(parts[-1], "dataset", None) is not None:
        parts.append(parts[-1].dataset)
    # Setting the epoch of an Augmented that has none would fix its parameters for good.
    parts = [part for part in parts if hasattr(part, "set_epoch") and getattr(part, "_is_repeatable", True)]
    epochs = [(part, getattr(part, "epoch", 0)) for part in parts]
    try:
        for part, epoch in epochs:
            part.set_epoch(epoch + 1)
        return _read(pipeline, count)
    finally:
        for part, epoch in epochs:
            part.set_epoch(epoch)


def _class_of(label: NDArray | None) -> Any:
    if label is None or not label.size:
        return None
    if label.size == 1:
        return label.item()
    return label.argmax() if label.dtype.kind in "biuf" else None


def _thumbnail(image: NDArray) -> NDArray:
    values = np.nan_to_num(np.ascontiguousarray(image[..., :3], np.float32), posinf=0, neginf=0)
    return _SHRINK.apply(values, {})


def _wrong_range(rows: list[NDArray], expected: Sequence[float] | None) -> str | None:
    if not rows:
        return None
    values = np.concatenate(rows)
    low = float(values.min())
    high = float(values.max())
    summary = f"Values run from {low:.3g} to {high:.4g}"

    def share_outside(bottom: float, top: float) -> float:
        slack = (top - bottom) / 1000
        return float(np.mean((values < bottom - slack) | (values > top + slack)))

    if expected is not None:
        black, white = expected
        is_too_narrow = high - low < (white - black) / 10
        lacks_negative_values = black < 0 <= low
        if share_outside(black, white) > _STRAYS or is_too_narrow or lacks_negative_values:
            return f"{summary}, and the model expects {black:g} to {white:g}. Scale once, and clip."
        return None
    if np.median([row[1] - row[0] for row in rows]) < 0.05:
        return f"{summary}, and the images are nearly flat. Were they divided by 255 twice?"
    if high > 400 or low < -400:
        return f"{summary}. Were they normalized, or multiplied by 255, before they were scaled to 0 to 1?"
    if high - low < abs(high + low) / 20:
        return f"{summary}, far from 0. Was a mean for 0 to 255 subtracted from values from 0 to 1?"
    is_often_negative = np.mean(values < 0) > 0.15
    is_standardized = is_often_negative and (low < -1.1 or 2 < high < 40)
    is_centered = is_often_negative and not share_outside(-0.5, 0.5)
    if values.dtype == np.uint8 or is_standardized or is_centered:
        return None
    if high > 8:
        black, white = BYTES
    elif is_often_negative and low < -0.6:
        black, white = SIGNED
    else:
        black, white = UNIT
    if share_outside(black, white) > _STRAYS:
        return (
            f"{summary}, which is outside {black:g} to {white:g}. You cannot see that on a screen. Clip after "
            "brightness and contrast."
        )
    if high > 8:
        return f"{summary}. Most models expect 0 to 1. If yours scales its input itself, give value_range=(0, 255)."
    return None


def _class_order(seen: _Pass) -> str | None:
    """Report if neighbors share their class far more often than any two examples do."""
    labels = [label for label in seen.labels if label is not None]
    count = len(labels)
    if count < _NEIGHBORS:
        return None
    advice = "Shuffle the files before decoding, or with a buffer as large as the dataset."
    if len(set(labels)) == 1:
        return None if seen.is_complete else f"The first {count:,} images are all of one class. {advice}"
    length = min(_NEIGHBORS, count // 8)
    runs = [labels[start : start + length] for start in range(0, count - length + 1, length)]
    among_neighbors = np.mean(list(map(_share_of_equal_pairs, runs)))
    chance = _share_of_equal_pairs(labels)
    pairs = len(runs) * length * (length - 1) / 2
    luck = 5 * np.sqrt(chance * (1 - chance) / pairs)  # five deviations of a true shuffle
    noticeable = max(0.1, count**-0.5) * (1 - chance)  # a share of the way to fully sorted
    if among_neighbors - chance > max(luck, noticeable):
        return (
            f"Neighboring images have the same class {among_neighbors:.0%} of the time. If they were well shuffled, "
            f"it would be {chance:.0%}. {advice}"
        )
    return None


def _share_of_equal_pairs(labels: list[Any]) -> float:
    return sum(count * (count - 1) for count in Counter(labels).values()) / (len(labels) * (len(labels) - 1))


def _relabelled(first: _Pass, second: _Pass) -> list[int]:
    """List the images that have another label in the second pass, if about as many do as chance would give."""
    if len(second.thumbnails) < 2 or None in first.labels:
        return []
    distances = _distances(first.thumbnails, second.thumbnails)
    recognized = np.flatnonzero(_has_clear_match(distances, 10, least_gap=1e-6)).tolist()
    matches = distances.argmin(axis=1)
    changed = [index for index in recognized if first.labels[index] != second.labels[matches[index]]]
    by_chance = len(recognized) * (1 - _share_of_equal_pairs(first.labels))
    return changed if len(changed) >= _FEWEST_PAIRS / 2 and len(changed) > 0.6 * by_chance else []


def _has_clear_match(distances: NDArray, times: float, least_gap: float = 0) -> NDArray[np.bool_]:
    """Tell for each row whether its nearest column is so many `times` nearer than the next."""
    nearest, second_nearest = np.partition(distances, 1, axis=1)[:, :2].T
    return nearest < second_nearest / times - least_gap


def _are_identical(first: _Pass, second: _Pass) -> bool:
    """Tell whether the passes have the same images, as far as both have seen them."""
    count = len(first.digests)
    shared = (Counter(first.digests) & Counter(second.digests)).total()
    if first.is_complete and shared == count:
        return True
    if first.is_complete:
        # Each pass may have dropped a short batch, if all its batches have one size.
        batch_sizes = set(Counter(first.batch_numbers).values())
        most_dropped = min(max(batch_sizes) - 1, count // 2) if len(batch_sizes) == 1 else 0
        fewest_shared = count - most_dropped
    else:
        fewest_shared = min(50, count)  # two samples of long passes share only some of their images
    if shared < fewest_shared:
        return False
    # A mere flip also repeats many images exactly. But then others occur in two versions.
    distinct = dict(zip(first.digests + second.digests, first.thumbnails + second.thumbnails, strict=True))
    return _count_versions(list(distinct.values())) <= shared / 10


def _count_versions(images: list[NDArray]) -> int:
    """Count the images that are far more like one other than like the rest, as two versions of one image are."""
    if len(images) < 3:
        return 0
    distances = _distances(images, images)
    np.fill_diagonal(distances, np.inf)
    return int(_has_clear_match(distances, 20).sum())


def _shared_by_batches(first: _Pass, second: _Pass) -> str | None:
    """Name the random parameters that all images of a batch share, if any.

    Each image is found again in the second pass, and the change between its two versions is measured. With shared
    parameters, images that were in one batch both times have all changed alike, and images of other batches have not.
    """
    if not second.thumbnails:
        return None
    groups = _batch_mates(first, second)
    if len(groups) < 3 or sum(len(group) - 1 for group in groups) < _FEWEST_PAIRS:
        return None
    spread = np.mean([image.std() for image in first.thumbnails]) or 1.0
    changes = [[_change(*versions, spread) for versions in group] for group in groups]
    within = [a - b for group in changes for a, b in pairwise(group)]
    # Every image is compared across batches. With few comparisons, chance would make that agreement look low.
    across = [a - b for group, other in pairwise(changes) for a, b in product(group, other)]
    agree_within = np.mean(np.abs(within) < _TOLERANCES, axis=0)
    agree_across = np.mean(np.abs(across) < _TOLERANCES, axis=0)
    # Some matches are wrong and some fits fail, so the agreement is never complete.
    luck = 4 * np.sqrt(agree_across * (1 - agree_across) / len(within))
    is_shared = agree_within - agree_across > np.maximum(0.3, luck)
    return ", ".join(dict.fromkeys(np.compress(is_shared, _MEASURES)))


def _batch_mates(first: _Pass, second: _Pass) -> list[list[tuple[NDArray, NDArray]]]:
    """List groups of 2 to 6 images that share a batch in both passes. Each image comes in its two versions."""
    distances = _distances(first.thumbnails, second.thumbnails)
    nearest_in_first = distances.argmin(axis=0)
    by_batches = defaultdict(list)
    for before, after in enumerate(distances.argmin(axis=1)):
        if nearest_in_first[after] == before:
            batch_numbers = first.batch_numbers[before], second.batch_numbers[after]
            by_batches[batch_numbers].append((first.thumbnails[before], second.thumbnails[after]))
    return [group[:6] for group in by_batches.values() if len(group) > 1][:_MOST_GROUPS]


def _distances(first: list[NDArray], second: list[NDArray]) -> NDArray:
    """Return the squared distance between each image's colors in the first list and each one's in the second."""
    rows = np.array(list(map(_colors, first)), float)
    columns = np.array(list(map(_colors, second)), float)
    return (rows**2).sum(axis=1)[:, None] + (columns**2).sum(axis=1) - 2 * rows @ columns.T


def _colors(image: NDArray) -> NDArray:
    """Return the spread of colors in the middle and in a ring around it, which moves and brightness change little."""
    radius = np.hypot(*(np.indices((_SIDE, _SIDE)) - (_SIDE - 1) / 2)) / _SIDE
    disc = image[radius < 0.48]  # a rotation empties the corners
    rings = [image[radius < 0.3], image[(radius >= 0.3) & (radius < 0.48)]]
    levels = np.stack([np.sort(ring, axis=0)[np.linspace(20, len(ring) - 20, 8, dtype=int)] for ring in rings])
    return ((levels - disc.mean()) / (disc.std() + 1e-9)).ravel()


def _change(before: NDArray, after: NDArray, spread: Any) -> NDArray:
    """Measure the change between two versions of an image, with a number for each of `_MEASURES`."""
    before = before.mean(axis=2)
    after = after.mean(axis=2)
    fits = [(*_aligned(before, after[::down, ::across]), across, down) for across in (1, -1) for down in (1, -1)]
    _, matrix, *flips = max(fits, key=itemgetter(0))  # by their correlation
    (a, b, _), (d, e, _) = matrix
    rotation = np.arctan2(d - b, a + e)
    zoom = np.hypot(d - b, a + e) / 2
    center = _SIDE / 2 - _BORDER  # of the part that was aligned
    shift = matrix @ (center, center, 1) - _SIDE / 2
    brightness = (after.mean() - before.mean()) / spread
    contrast = np.log((after.std() + 1e-9) / (before.std() + 1e-9))
    return np.array([*flips, brightness, contrast, rotation, zoom, *shift])


def _aligned(before: NDArray, after: NDArray) -> tuple[float, NDArray]:
    """Return two images' correlation under the best affine map, and that map."""
    start = np.array([[1, 0, _BORDER], [0, 1, _BORDER]], np.float32)
    middle = before[_BORDER:-_BORDER, _BORDER:-_BORDER].copy()
    with suppress(cv2.error):  # it finds none
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-4
        return cv2.findTransformECC(middle, after.copy(), start.copy(), cv2.MOTION_AFFINE, criteria)
    return -1.0, start
