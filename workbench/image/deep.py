"""Deep pixels (16-bit, signed, float): which values are black and white.

`find_range` decides that for the whole package, from each image's `extent_of`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import CorruptImage, WorkbenchError, brief, check_number
from workbench.image.pixels import shown_bands

Range = tuple[float, float]

UNIT = (0.0, 1.0)
SIGNED = (-1.0, 1.0)
BYTES = (0.0, 255.0)
SIXTEEN_BITS = (0.0, 65_535.0)
OVERSHOOT = 0.125  # of a range: how far resizing, sharpening or noise takes values past its ends

_GLINTS = 0.001  # the share of a float image's values that may lie far above 1
_NO_DATA = (-9999, -32768, -32767)  # as maps and scans mark what was not measured
_HUGE = 1e30  # larger floats mark no data too
_TWELVE_BITS = 4095
_LEAST_BYTES = 8  # floats must exceed this to be taken for 0 to 255. Smaller ones may be standardized values


class Extent(NamedTuple):
    """The values in an image, or in several."""

    low: float
    high: float
    mean: float
    is_whole: bool  # all are whole numbers

    @property
    def span(self) -> float:
        return self.high - self.low


def check_range(value_range: Sequence[float]) -> Range:
    if not isinstance(value_range, tuple | list) or len(value_range) != 2:
        raise WorkbenchError(f"value_range is {brief(value_range)}, but it must be (low, high).")
    for end in value_range:
        check_number("Each end of value_range", end)
    if value_range[0] >= value_range[1]:
        raise WorkbenchError(f"value_range is {brief(value_range)}, but low must be under high.")
    return float(value_range[0]), float(value_range[1])


def check_finite(values: NDArray) -> None:
    """Refuse an image that has a band with no number in it. A few NaNs mark missing data, and become black."""
    if values.dtype.kind != "f":
        return
    is_finite = np.isfinite(shown_bands(values))
    if not is_finite.all() and not is_finite.any(axis=(0, 1)).all():
        raise CorruptImage("all values in one of its channels are NaN or infinite")


def extent_of(values: NDArray) -> Extent | None:
    """Measure an array of any shape, without the marks for no data. Return None if it has no other values."""
    if not values.size:
        return None
    low = float(values.min())
    high = float(values.max())
    is_saturated = values.dtype == np.uint16 and high == SIXTEEN_BITS[1]
    are_all_measured = low > max(_NO_DATA) and high < _HUGE  # which is False for NaN too
    if is_saturated or not are_all_measured:
        values = _measured(values)
        if not values.size:
            return None
        low = float(values.min())
        high = float(values.max())
    is_whole = values.dtype.kind in "biu"
    if not is_whole and high > 1 + OVERSHOOT:
        is_whole = high <= _LEAST_BYTES and bool((values == np.rint(values)).all())  # a very dark image of bytes
        if not is_whole and _has_only_glints(values):
            high = 1.0
    mean = float(values.sum(dtype=np.float64)) / values.size
    return Extent(low, high, min(mean, high), is_whole)


def joined(extents: Iterable[Extent | None]) -> Extent | None:
    """Return the extent of several images together."""
    known = [extent for extent in extents if extent is not None]
    if not known:
        return None
    lows, highs, means, are_whole = zip(*known, strict=True)
    return Extent(min(lows), max(highs), sum(means) / len(means), all(are_whole))


def find_range(extent: Extent | None, *, keep_dim: bool = False) -> Range:
    """Decide which values are black and white. The ends are round numbers, so that parts of one dataset agree.

    Integers get as many bits as their true maximum needs. Floats get the customary range that they fill, and
    otherwise their own. With `keep_dim`, a customary range is taken however little of it is used.

        uint16 from 3 to 3,900     0 to 4,095
        float32 from 0 to 1.02     0 to 1
        int16 from -990 to 1,940   -1,000 to 2,000
    """
    if extent is None:
        return UNIT
    usual = usual_range(extent)
    if usual and keep_dim:
        return usual
    if extent.is_whole and 0 <= extent.low <= extent.high / 2:
        bits = max(1, int(extent.high).bit_length())
        return 0.0, float(2**bits - 1)
    if usual and extent.span > (usual[1] - usual[0]) / 4:
        return usual
    # Round both ends outward, to the second digit of the span.
    unit = 10.0 ** math.floor(math.log10(extent.span or abs(extent.high) or 1) - 1)
    bottom = math.floor(extent.low / unit) * unit
    top = math.ceil(extent.high / unit) * unit
    if top > bottom:
        return bottom, top
    # There is only one value, and the range runs from 0 to twice that.
    return min(0.0, 2 * bottom), max(0.0, 2 * top) or 1.0


def usual_range(extent: Extent | None) -> Range | None:
    """Return the customary range that these values are in, give or take an overshoot, or None if that is unclear."""
    if extent is None:
        return UNIT
    low, high, _, is_whole = extent
    if is_whole and low >= 0:
        if high <= 1:
            return UNIT
        if high <= BYTES[1]:
            return BYTES
        return SIXTEEN_BITS if _TWELVE_BITS < high <= SIXTEEN_BITS[1] else None
    if low >= -OVERSHOOT and high <= 1 + OVERSHOOT:
        return UNIT
    if 0.5 + OVERSHOOT < max(-low, high) <= 1 + OVERSHOOT:  # smaller values may run from -0.5 to 0.5
        return SIGNED
    if low >= -OVERSHOOT * high and _LEAST_BYTES < high <= BYTES[1] * (1 + OVERSHOOT):
        return BYTES
    return None


def is_blank(extent: Extent, value_range: Range) -> bool:
    """Tell whether an image shows something that this range would flatten to about one gray level."""
    return 0 < extent.span < (value_range[1] - value_range[0]) / 200


def fills_usual_range(extent: Extent) -> bool:
    """Tell whether an image uses much of a customary range, such as 0 to 1. If not, it may be merely dark."""
    usual = usual_range(extent)
    if usual is None or (extent.is_whole and usual == UNIT):
        return False
    least_share = 0.5 if extent.is_whole else 0.1  # a sensor's noise is in whole numbers
    return extent.span > least_share * (usual[1] - usual[0])


def are_alike(first: Range, second: Range) -> bool:
    """Tell whether two ranges give nearly the same gray levels."""
    return bool(np.allclose(first, second, rtol=0, atol=(first[1] - first[0]) / 50))


def scale_question(mixed_scales: str) -> WorkbenchError:
    return WorkbenchError(
        f"{mixed_scales} With one range for all, some would be blank. Bring them to the same scale.",
        advice="Or convert them with {value_range=(low, high)}, which sets black and white for all.",
    )


def as_text(value_range: Range) -> str:
    return f"{value_range[0]:g} to {value_range[1]:g}"


def in_words(value_range: Range) -> str:
    return f"Values from {as_text(value_range)} are shown as black to white."


def bands_in_words(count: int) -> list[str]:
    shown = "the first is" if count == 2 else "the first three are"
    return [] if count in (0, 1, 3) else [f"The images have {count} bands, of which {shown} used."]


def _measured(values: NDArray) -> NDArray:
    """Return the values that do not mark missing data, in one row."""
    if values.dtype == np.uint16:
        # 65,535 marks no data if it touches the image's edge and all other values are far lower. Otherwise it is white.
        is_highest = values == SIXTEEN_BITS[1]
        is_in_margin = values.ndim < 2 or is_highest[[0, -1]].any() or is_highest[:, [0, -1]].any()
        others = values[~is_highest]
        return others if is_in_margin and others.max(initial=0) <= SIXTEEN_BITS[1] / 4 else values
    floats = values.astype(np.float64)
    return values[(np.abs(floats) < _HUGE) & ~np.isin(floats, _NO_DATA)]


def _has_only_glints(values: NDArray) -> bool:
    """Tell whether an image fills the range from 0 to 1, and only a few of its values lie above."""
    is_above = values > 1 + OVERSHOOT
    if np.count_nonzero(is_above) > _GLINTS * values.size:
        return False
    return bool(values.max(where=~is_above, initial=0) > 0.25)
