"""Bare pixel values: how to read them, and how to guess their shape."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError, brief, check_number

Shape = tuple[int, int, int]

MIN_SIDE = 8
MAX_BANDS = 512  # hyperspectral cameras have a few hundred
MAX_ASPECT = 4
# Neighbouring rows differ by under half as much as far-apart pixels in photos, and by as much in noise.
MAX_ROUGHNESS = 0.8
# Reading at twice the true width skips every other row, which is about 1.4 times as rough.
AS_SMOOTH = 1.2


@dataclass(frozen=True)
class Reading:
    """One way to read a run of values as an image."""

    shape: Shape
    channels_first: bool = False
    label_bytes: int = 0

    @property
    def length(self) -> int:
        return self.label_bytes + math.prod(self.shape)

    def arrange(self, values: NDArray) -> NDArray:
        """Turn the last axis, which holds no label, into height × width × channels."""
        height, width, channels = self.shape
        if self.channels_first:
            return np.moveaxis(values.reshape(*values.shape[:-1], channels, height, width), -3, -1)
        return values.reshape(*values.shape[:-1], *self.shape)

    def __str__(self) -> str:
        order = "" if self.shape[2] == 1 else " planes" if self.channels_first else " rows"
        label = f", label_bytes={self.label_bytes}" if self.label_bytes else ""
        return " × ".join(map(str, self.shape)) + order + label


class Likeness(NamedTuple):
    """How much like images some values look in one reading."""

    roughness: float  # the mean difference between neighbouring rows
    is_smooth: bool
    is_misaligned: bool  # two images read as one, or one as two
    color: int  # 1: channels with common edges; 0: gray; -1: channels without


def check_shape(shape: Sequence[int]) -> Shape:
    if not isinstance(shape, tuple | list) or len(shape) not in (2, 3):
        raise WorkbenchError(f"shape is {brief(shape)}, but it must be (height, width, channels).")
    height, width, channels = (*shape, 1)[:3]
    check_number("The height in shape", height, 1, 65_500, whole=True)
    check_number("The width in shape", width, 1, 65_500, whole=True)
    check_number("The number of channels in shape", channels, 1, MAX_BANDS, whole=True)
    return int(height), int(width), int(channels)


def divisors(number: int) -> list[int]:
    small = np.arange(1, math.isqrt(number) + 1)
    small = small[number % small == 0]
    return sorted({*small.tolist(), *(number // small).tolist()})


def shapes_of(count: int) -> Iterator[Shape]:
    """The gray and color images of plausible proportions that have `count` values."""
    for channels in (3, 1):
        area = count // channels if count > 0 and count % channels == 0 else 0
        for height in divisors(area):
            short, long = sorted((height, area // height))
            if short >= MIN_SIDE and long <= MAX_ASPECT * short:
                yield height, area // height, channels


def orders_of(shape: Shape, channels_first: bool | None) -> list[bool]:
    return [False] if shape[2] == 1 else [False, True] if channels_first is None else [channels_first]


def likeness(reading: Reading, samples: NDArray) -> Likeness:
    """Judge a reading on `samples`, which has a row of values for each image."""
    batch = reading.arrange(samples)[..., :3]
    columns = batch[:, :, :: max(1, batch.shape[2] // 32)].astype(np.float32)  # a few tell as much as all
    far = np.abs(columns - np.roll(columns, (columns.shape[1] // 2, columns.shape[2] // 3), (1, 2))).mean()
    if not far > 0 or min(reading.shape[:2]) < 2:
        return Likeness(math.inf, False, False, 0)
    by_row = np.abs(np.diff(columns, axis=1)).mean(axis=(0, 2, 3))
    across = np.abs(columns[1:, 0] - columns[:-1, -1]).mean(axis=(1, 2))  # from one image to the next
    has_seam = len(samples) > 1 and by_row.max() > max(0.75 * far, 2.5 * np.median(by_row))
    is_misaligned = has_seam or (len(samples) > 3 and np.mean(across < 2 * np.median(by_row)) > 1 / 3)
    color = 0
    if reading.shape[2] > 2 and reading.shape[1] > 2:
        edges = np.diff(batch[:, :: max(1, batch.shape[1] // 32)].astype(np.float32), axis=2)
        red, blue = edges[..., 0], edges[..., 2]
        # In gray pixels misread as rows of color, blue is nearer to the next red than to its own.
        next_door = _correlation(blue[:, :, :-1], red[:, :, 1:])
        color = 1 if _correlation(red, blue) > max(0.4, next_door) else -1
    return Likeness(float(by_row.mean()), bool(by_row.mean() < MAX_ROUGHNESS * far), bool(is_misaligned), color)


def rank(judged: dict[Reading, Likeness]) -> list[Reading]:
    """The readings that look like images, best first."""
    smooth = {reading: like for reading, like in judged.items() if like.is_smooth}
    best = min((like.roughness for like in smooth.values()), default=0)

    def order(reading: Reading) -> tuple[float, ...]:
        like, (height, width, _) = smooth[reading], reading.shape
        if like.roughness > AS_SMOOTH * best:
            return (1, like.roughness)
        return (0, -like.color, like.is_misaligned, abs(math.log(height / width)), like.roughness)

    return sorted(smooth, key=order)


def _correlation(first: NDArray, second: NDArray) -> float:
    """Image by image, and of either sign: at the edge of an orange on a blue ground, red rises as blue falls."""
    across = (1, 2)
    norms = np.sqrt((first**2).sum(across)) * np.sqrt((second**2).sum(across))
    return float(np.abs((first * second).sum(across)).sum() / (norms.sum() or 1))
