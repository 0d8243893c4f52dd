"""Bare pixel values: how to read them, and how to guess their shape."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError, brief, check_number

Shape = tuple[int, int, int]

MIN_SIDE = 8
MAX_BANDS = 512  # hyperspectral cameras have a few hundred
MAX_ASPECT = 4
# Neighboring rows differ by under half as much as far-apart pixels in photos, and by as much in noise.
MAX_ROUGHNESS = 0.8
# Reading at twice the true width skips every other row, which is about 1.4 times as rough.
AS_SMOOTH = 1.2
COMMON_EDGES = 0.4  # the correlation of red's edges with blue's. In photos it is near 1
ALIKE = 0.5  # a correlation that noise does not reach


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
        text = " × ".join(map(str, self.shape))
        if self.shape[2] > 1:
            text += " planes" if self.channels_first else " rows"
        return f"{text}, label_bytes={self.label_bytes}" if self.label_bytes else text


class Color(IntEnum):
    """The evidence that a reading's channels are the colors of one scene."""

    MISREAD = -1  # they are parts of a gray image
    UNKNOWN = 0  # as for every gray reading
    STACKED = 1  # planes that do not join into one gray image, though each may be a gray image of its own
    CLEAR = 2


class Likeness(NamedTuple):
    """How much like images some values look in one reading."""

    roughness: float  # the mean difference between neighboring rows
    is_smooth: bool
    is_misaligned: bool  # two images read as one, or one as two
    color: Color


def check_shape(shape: Sequence[int]) -> Shape:
    if not isinstance(shape, tuple | list) or len(shape) not in (2, 3):
        raise WorkbenchError(f"shape is {brief(shape)}, but it must be (height, width, channels).")
    height, width, channels = shape if len(shape) == 3 else (*shape, 1)
    check_number("The height in shape", height, 1, 65_500, whole=True)
    check_number("The width in shape", width, 1, 65_500, whole=True)
    check_number("The number of channels in shape", channels, 1, MAX_BANDS, whole=True)
    return int(height), int(width), int(channels)


def divisors(number: int) -> list[int]:
    small = np.arange(1, math.isqrt(number) + 1)
    small = small[number % small == 0]
    return sorted({*small.tolist(), *(number // small).tolist()})


def shapes_of(count: int) -> Iterator[Shape]:
    """Yield the gray and color shapes of plausible proportions that have `count` values."""
    for channels in (3, 1):
        area, rest = divmod(count, channels)
        if rest or area <= 0:
            continue
        for height in divisors(area):
            short, long = sorted((height, area // height))
            if short >= MIN_SIDE and long <= MAX_ASPECT * short:
                yield height, area // height, channels


def orders_of(shape: Shape, channels_first: bool | None) -> list[bool]:
    """Return the values of `channels_first` that are worth trying."""
    if shape[2] == 1:
        return [False]
    return [False, True] if channels_first is None else [channels_first]


def likeness(reading: Reading, samples: NDArray) -> Likeness:
    """Judge a reading on `samples`, which has a row of values for each image."""
    batch = reading.arrange(samples)[..., :3]
    stride = max(1, batch.shape[2] // 32)  # a few columns tell as much as all
    if stride % 3 == 0:
        stride += 1  # or color that is misread as gray would be judged by one channel
    columns = batch[:, :, ::stride].astype(np.float32)
    far_apart = np.roll(columns, (columns.shape[1] // 2, columns.shape[2] // 3), axis=(1, 2))
    far_difference = np.abs(columns - far_apart).mean()  # how much unrelated pixels differ
    if not far_difference > 0 or min(reading.shape[:2]) < 2:
        return Likeness(math.inf, False, False, Color.UNKNOWN)
    row_differences = np.abs(np.diff(columns, axis=1)).mean(axis=(0, 2, 3))
    between_images = np.abs(columns[1:, 0] - columns[:-1, -1]).mean(axis=(1, 2))  # from one image to the next
    has_seam = len(samples) > 1 and row_differences.max() > max(0.75 * far_difference, 2.5 * np.median(row_differences))
    continues_in_next = len(samples) > 3 and np.mean(between_images < 2 * np.median(row_differences)) > 1 / 3
    color = Color.UNKNOWN
    if reading.shape[2] > 2 and reading.shape[1] > 2:
        color = _color_of_planes(batch) if reading.channels_first else _color_of_rows(batch)
    roughness = float(row_differences.mean())
    return Likeness(
        roughness, bool(roughness < MAX_ROUGHNESS * far_difference), bool(has_seam or continues_in_next), color
    )


def rank(judged: dict[Reading, Likeness], cut_short: Collection[Reading] = ()) -> list[Reading]:
    """Return the readings that look like images, best first. Those in `cut_short` leave some bytes unused."""
    smooth = [reading for reading in judged if judged[reading].is_smooth]
    smooth.sort(key=lambda reading: judged[reading].roughness)

    def doubts(reading: Reading) -> tuple[float, ...]:
        """Prefer true color most, then images that begin where they should, and then square ones."""
        height, width, _ = reading.shape
        color = judged[reading].color
        one_plane = Reading((height, width, 1), label_bytes=reading.label_bytes)
        may_be_gray = one_plane in smooth and one_plane not in cut_short
        if color == Color.STACKED and (may_be_gray or reading in cut_short):
            color = Color.MISREAD
        return -color, judged[reading].is_misaligned, abs(math.log(height / width))

    # Roughness cannot tell apart the readings that are about as smooth as the best.
    tied = [reading for reading in smooth if judged[reading].roughness <= AS_SMOOTH * judged[smooth[0]].roughness]
    return sorted(tied, key=doubts) + smooth[len(tied) :]


def _color_of_rows(batch: NDArray) -> Color:
    """Tell interleaved channels from a gray image that is three times as wide."""
    rows = _some_rows(batch)
    edges = np.diff(rows, axis=2)
    red = edges[..., 0]
    blue = edges[..., 2]
    # If gray pixels are misread as color, a pixel's blue is more like the next pixel's red than like its own red.
    with_next_red = _correlation(blue[:, :, :-1], red[:, :, 1:])
    if _correlation(red, blue) > max(COMMON_EDGES, with_next_red):
        return Color.CLEAR
    # Saturated colors share no edges, but a value is nearer to the next pixel's than to the next channel's.
    return Color.CLEAR if np.abs(edges).mean() < 0.9 * np.abs(np.diff(rows, axis=3)).mean() else Color.MISREAD


def _color_of_planes(batch: NDArray) -> Color:
    """Tell three planes from a gray image that is three times as tall."""
    edges = np.diff(_some_rows(batch), axis=2)
    if _correlation(edges[..., 0], edges[..., 2]) > COMMON_EDGES:
        return Color.CLEAR
    # A gray image continues from the last row of one third into the first row of the next.
    bottoms = batch[:, -1, :, :2].astype(np.float32)
    tops = batch[:, 0, :, 1:].astype(np.float32)
    if _covariation(bottoms, tops) > ALIKE:
        return Color.MISREAD
    if batch.shape[1] == batch.shape[2]:
        return Color.STACKED  # three squares that do not join
    # A saturated object shows in one plane only. Over many images, objects still lie in the same rows of each.
    detail_by_row = np.abs(edges).mean(axis=(0, 2))[None]
    return Color.STACKED if _covariation(detail_by_row, np.roll(detail_by_row, 1, axis=2)) > ALIKE else Color.UNKNOWN


def _some_rows(batch: NDArray) -> NDArray[np.float32]:
    return batch[:, :: max(1, batch.shape[1] // 32)].astype(np.float32)


def _covariation(first: NDArray, second: NDArray) -> float:
    """Return how alike two arrays vary along their second axis, from -1 to 1."""
    first = first - first.mean(axis=1, keepdims=True)
    second = second - second.mean(axis=1, keepdims=True)
    return float((first * second).sum() / (np.linalg.norm(first) * np.linalg.norm(second) or 1))


def _correlation(first: NDArray, second: NDArray) -> float:
    """Correlate image by image, with either sign: where an orange meets blue, red rises as blue falls."""
    image_axes = (1, 2)
    norms = np.sqrt((first**2).sum(image_axes)) * np.sqrt((second**2).sum(image_axes))
    return float(np.abs((first * second).sum(image_axes)).sum() / (norms.sum() or 1))
