"""Deep pixels (16-bit, signed, float): one range of values for a whole dataset, and 8 bits from that."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError, brief, check_number
from workbench.image.pixels import Pixels

Range = tuple[float, float]

_TAIL = 0.1  # percent of an image's values, at either end, that may be glints or dead pixels
_STRAY = 4  # an image that reaches this many times as far as nine in ten do is an outlier
_NO_DATA = (-9999, -32768, -32767)  # as maps and scans mark what was not measured
_FULL = 65_535
USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))  # how 8-bit images are held in floats
_MOST_VALUES = 250_000  # that are looked at in each image


def check_range(value_range: Sequence[float]) -> Range:
    if not isinstance(value_range, tuple | list) or len(value_range) != 2:
        raise WorkbenchError(f"value_range is {brief(value_range)}, but it must be (low, high).")
    for end in value_range:
        check_number("Each end of value_range", end)
    if value_range[0] >= value_range[1]:
        raise WorkbenchError(f"value_range is {brief(value_range)}, but low must be under high.")
    return float(value_range[0]), float(value_range[1])


def shown_bands(values: NDArray) -> NDArray:
    """The first three, or the first of two."""
    return values[..., : 3 if values.shape[2] > 2 else 1]


def scaled(values: NDArray, value_range: Range | None) -> Pixels:
    """With no range, 16 bits use all of theirs, and anything else goes by the image itself."""
    values = shown_bands(values)
    low, high = value_range or ((0, 65_535) if values.dtype == np.uint16 else common_range([values]))
    floats: NDArray = values.astype(np.float64 if values.itemsize > 2 else np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        levels = (floats - low) * (256 / (high - low))
    return np.clip(np.nan_to_num(levels), 0, 255).astype(np.uint8)


def common_range(images: Iterable[NDArray]) -> Range:
    """What is black and white in all of them. It ends on a round number, so that parts of one dataset agree."""
    ends, is_whole = [], True
    for image in images:
        is_whole = is_whole and image.dtype.kind in "biu"
        if own := ends_of(image):
            ends.append(own)
    if not ends:
        return 0.0, 1.0
    lows, highs = np.array(ends).T
    usual_low, usual_high = np.percentile(lows, 10, method="higher"), np.percentile(highs, 90, method="lower")
    reach = (_STRAY - 1) * max(0, usual_high - usual_low) or math.inf
    return _rounded(lows[lows >= usual_low - reach].min(), highs[highs <= usual_high + reach].max(), is_whole)


def ends_of(image: NDArray) -> Range | None:
    """Its lowest and highest values, but for a few strays and the marks for no data. None if it has no others."""
    step = math.ceil(math.sqrt(image.shape[0] * image.shape[1] / _MOST_VALUES)) or 1
    values = shown_bands(image[::step, ::step]).astype(np.float64).ravel()
    values = values[(np.abs(values) < 1e30) & ~np.isin(values, _NO_DATA)]
    # The highest 16-bit value marks no data too, unless the other values lead up to it, as in a bright photo.
    if image.dtype == np.uint16 and not ((values > _FULL / _STRAY) & (values < _FULL)).any():
        values = values[values < _FULL]
    if not values.size:
        return None
    return np.percentile(values, _TAIL, method="higher"), np.percentile(values, 100 - _TAIL, method="lower")


def usual_range_around(value_range: Range) -> Range | None:
    return next(((low, high) for low, high in USUAL_RANGES if low <= value_range[0] and value_range[1] <= high), None)


def in_words(value_range: Range) -> str:
    return "Values from {:g} to {:g} are shown as black to white.".format(*value_range)


def bands_in_words(count: int) -> list[str]:
    shown = "the first is" if count == 2 else "the first three are"
    return [] if count in (0, 1, 3) else [f"The images have {count} bands, of which {shown} taken."]


def _rounded(low: float, high: float, is_whole: bool) -> Range:
    if is_whole and 0 <= low <= high / 2:  # as many bits as are in use
        return 0.0, float(2 ** max(1, int(high).bit_length()) - 1)
    for bottom, top in USUAL_RANGES:
        if bottom <= low and high <= top and high - low > (top - bottom) / 4:
            return bottom, top
    unit = 10.0 ** math.floor(math.log10((high - low) or abs(high) or 1) - 1)
    bottom, top = math.floor(low / unit) * unit, math.ceil(high / unit) * unit
    return (bottom, top) if top > bottom else (min(0.0, 2 * bottom), max(0.0, 2 * top) or 1.0)
