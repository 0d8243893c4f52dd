"""What was done to a model's training images, and has yet to be done to other images."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import UNSET

from workbench.data import depth
from workbench.data.catalog import Catalog
from workbench.data.combined import Combined
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError, counted
from workbench.image import deep, transparency
from workbench.image.preparation import Preparation, background_in, range_in, sizings, without_reading


class Pending(NamedTuple):
    preparations: list[Preparation]
    notes: list[str]


def pending(data: Dataset, history: Sequence[Preparation], channels: int) -> Pending:
    """Plan how these images get into the state of the training images, or refuse if they cannot.

    The plan for an image never depends on the other images. The notes say what the model gets.
    """
    source = data._catalog
    sizing, notes = _sizing(source, history)
    if source.channels > channels:
        notes.append("The model takes gray images, so the color in these was taken out.")
    trained_range = range_in(history)
    background = background_in(history)
    for part in source.parts if isinstance(source, Combined) else [source]:
        _check_converted(part, trained_range, background)
    measured = {}
    if range_in(source.schema.history) and not source.schema.is_converted:
        measured = depth.extents(source, data.indices.tolist())
    value_range = trained_range
    if measured:
        if trained_range is None:
            value_range = _usual_range(source, measured)
        else:
            _check_scale(source, measured, trained_range)
        assert value_range is not None
        notes.append(_range_note(measured, value_range))
    return Pending([Preparation(value_range=value_range or UNSET, background=background), *sizing], notes)


def _sizing(source: Catalog, history: Sequence[Preparation]) -> Pending:
    done = without_reading(source.schema.history)
    wanted = without_reading(history)
    if wanted[: len(done)] == done:
        return Pending(wanted[len(done) :], [])
    if sizings(done) == sizings(wanted):
        return Pending([], [])
    if not sizings(done):
        return Pending(wanted, [])
    stored, trained = (", then ".join(map(str, steps or [Preparation()])) for steps in (done, wanted))
    difference = f"The images in {source.path} were stored {stored}, and the training images {trained}"
    if not sizings(wanted):
        return Pending(wanted, [f"{difference}. The model gets them as they were stored."])
    (stored_height, stored_width), stored_fit = sizings(done)[0]
    (height, width), fit = sizings(wanted)[0]
    if stored_fit != fit or stored_height * width != stored_width * height:
        raise WorkbenchError(
            f"{difference}, so they show other parts of the originals. Give the original images.",
            advice=f'Or convert those with {{size=({height}, {width})}} and {{fit="{fit}"}}.',
        )
    return Pending(wanted, [f"{difference}. The model gets them resized once more."])


def _check_converted(source: Catalog, trained_range: deep.Range | None, background: int) -> None:
    """Refuse records that became 8-bit in another way than the training images, which cannot be undone."""
    if not source.schema.is_converted:
        return
    stored_range = range_in(source.schema.history)
    if stored_range and trained_range and not deep.are_alike(trained_range, stored_range):
        raise WorkbenchError(
            f"{source.path} was converted with {deep.as_text(stored_range)} as black to white, and the training "
            f"images with {deep.as_text(trained_range)}. Give the original images.",
            advice=f"Or convert those with {{value_range=({trained_range[0]:g}, {trained_range[1]:g})}}.",
        )
    if background_in(source.schema.history) not in (background, transparency.WHITE):
        raise WorkbenchError(
            f"The transparent images in {source.path} were laid on another background than the training images. "
            "Give the original images."
        )


def _usual_range(source: Catalog, measured: Mapping[int, deep.Extent]) -> deep.Range:
    """Find the scale for a model of 8-bit images, which must see a dim image as dim.

    An image whose scale is clear by itself must be on the scale of all. So the others never change its answer.
    """
    way_out = "The model was trained on 8-bit images. Give uint8 from 0 to 255, or floats from 0 to 1."
    clear: dict[deep.Range, int] = {}  # an example of each scale
    for index, extent in measured.items():
        usual = deep.usual_range(extent)
        if usual and (extent.low, extent.high) != (0, 0):
            clear.setdefault(usual, index)
    if len(clear) > 1:
        first, second, *_ = (depth.described(source, index, measured) for index in clear.values())
        raise WorkbenchError(f"The images may be on different scales: {first}, and {second}. {way_out}")
    value_range = next(iter(clear), deep.UNIT)
    unclear = [index for index, extent in measured.items() if not _is_on_scale(extent, value_range)]
    if unclear:
        raise WorkbenchError(
            f"It is not clear which values are black and white: {depth.described(source, unclear[0], measured)}. "
            f"{way_out}"
        )
    return value_range


def _is_on_scale(extent: deep.Extent, value_range: deep.Range) -> bool:
    """An image too dim to show its scale may be on just one, which other images have to confirm."""
    if deep.usual_range(extent) == value_range:
        return True
    if value_range == deep.SIGNED:
        return extent.low < -deep.OVERSHOOT and max(-extent.low, extent.high) <= 1
    if value_range == deep.SIXTEEN_BITS and not extent.is_whole:
        return extent.low == extent.high == 0
    return extent.low >= -deep.OVERSHOOT and extent.high <= value_range[1]


def _check_scale(source: Catalog, measured: Mapping[int, deep.Extent], value_range: deep.Range) -> None:
    """Refuse images on another scale than the model's, which would see them as blank."""
    low, high = value_range
    slack = deep.OVERSHOOT * (high - low)
    together = deep.joined(measured.values())
    are_all_blank = together is not None and not together.is_whole and deep.is_blank(together, value_range)
    for index, extent in measured.items():
        is_too_dim = deep.is_blank(extent, value_range) and (are_all_blank or deep.fills_usual_range(extent))
        if is_too_dim or not low - slack <= extent.mean <= high + slack:
            raise WorkbenchError(
                f"The training images had values from {deep.as_text(value_range)}, but "
                f"{depth.described(source, index, measured)}, so the model would see it as blank. "
                "Scale the images as the training images were."
            )


def _range_note(measured: Mapping[int, deep.Extent], value_range: deep.Range) -> str:
    low, high = value_range
    note = f"The model gets values from {deep.as_text(value_range)} as black to white."
    clipped = sum(extent.low < low or extent.high > high for extent in measured.values())
    return f"{note} Values outside that are clipped, in {counted(clipped, 'image')}." if clipped else note
