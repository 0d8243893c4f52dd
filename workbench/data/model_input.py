"""Whether a dataset suits a model, and how its labels and pixels become like those that the model was trained on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from workbench._util.threads import map_all
from workbench.data import depth
from workbench.data.catalog import Catalog, prepared_image
from workbench.data.class_names import ClassNames, as_list, given_names
from workbench.data.classes import NO_CLASS, ClassMap
from workbench.data.dataset import Dataset
from workbench.errors import CorruptImage, WorkbenchError, counted, listed
from workbench.image import deep, transparency
from workbench.image.pixels import with_channels
from workbench.image.preparation import Preparation, background_in, range_in, sizings, without_reading

_ONE_LABEL = (
    "and a classifier needs one label for each image. To continue with the other images, use "
    "data.select(example.index for example in data if example.class_name)."
)

_SAMPLES = 256  # images that are measured
_FAR = 0.15  # two gray levels are far apart if their `_visible_gap` is over this
_FEWEST_FOR_A_SET = 5  # images, since fewer may all be unusual by chance


def check_images(data: Dataset) -> None:
    if not len(data):
        where = "this selection from " if data._selections else ""
        raise WorkbenchError(f"There are no examples in {where}{data.path}. Choose others.")
    if not data._has_images:
        raise WorkbenchError(
            f"No images were found in {data.path}.", advice="If it has some, open it with {image_key=} and {shape=}."
        )


def check_one_label_each(data: Dataset) -> None:
    """Refuse examples that have several labels, or boxes of several classes."""
    catalog = data._catalog
    if catalog.schema.box_keys and catalog.schema.carried is not None:
        for example in data.select(data._class_indices == NO_CLASS):
            if example.boxes:
                name = catalog.name(example.index)
                raise WorkbenchError(
                    f"{data.path} has images with boxes of several classes, such as {name}, {_ONE_LABEL}"
                )
    indices = data.indices[np.isin(data.indices, list(catalog.multi_labels))].tolist()
    if indices:
        names = listed(catalog.classes.names[number] for number in catalog.multi_labels[indices[0]])
        raise WorkbenchError(
            f"{data.path} has {counted(len(indices), 'example')} with several labels, such as "
            f"{catalog.name(indices[0])} ({names}), {_ONE_LABEL}"
        )


class Labelled(NamedTuple):
    data: Dataset  # the examples of known classes
    unknown: int  # how many examples have a class that the model does not know
    notes: list[str]


def labelled(data: Dataset, classes: ClassMap) -> Labelled:
    """Keep the examples whose class the model knows, or refuse if the classes cannot be matched."""
    check_one_label_each(data)
    has_label = data._class_indices != NO_CLASS
    is_known = class_indices_among(classes, data) != NO_CLASS
    if not is_known.any():
        present = listed(data.class_names) if has_label.any() else "no labels"
        raise WorkbenchError(
            f"The model knows {listed(classes.names)}, and {data.path} has {present}.",
            advice="In evaluate, give this dataset's name for each of the model's classes, in order, as "
            "{class_names=}. For images with no labels, use predict.",
        )
    unknown = data._class_indices[has_label & ~is_known]
    notes = []
    if len(unknown):
        names = listed(data.class_names[index] for index in np.unique(unknown))
        notes.append(f"Left out {counted(len(unknown), 'image')} of classes that the model does not know: {names}.")
    if not has_label.all():
        notes.append(f"Left out {counted(int(np.sum(~has_label)), 'image')} with no label.")
    return Labelled(data.select(is_known), len(unknown), notes)


def renamed(classes: ClassMap, class_names: ClassNames | Mapping[str, str]) -> ClassMap:
    """Give a model's classes another dataset's names: in order, or by a mapping such as {"cat": "Katze"}."""
    if isinstance(class_names, Mapping) and all(isinstance(name, str) for name in class_names.values()):
        new_names = {classes.spelling_of(str(old)): new for old, new in class_names.items() if isinstance(old, str)}
        if new_names and new_names.keys() <= set(classes.names):
            class_names = [str(new_names.get(name, name)) for name in classes.names]
    # `given_names` refuses any other mapping of names to names.
    names = as_list(given_names(class_names))  # type: ignore[arg-type]
    if len(names) != len(classes):
        raise WorkbenchError(
            f"class_names has {counted(len(names), 'name')}, and the model has {counted(len(classes), 'class')}: "
            f"{listed(classes.names)}. Give a name for each, in that order.",
            setting="class_names",
        )
    return ClassMap(classes.labels, tuple(names), has_names=True)


def class_indices_among(classes: ClassMap, data: Dataset) -> NDArray[np.int32]:
    """Return each example's index among a model's classes, or NO_CLASS.

    Classes are matched by name. Records and arrays whose classes are only numbers are matched to the labels that the
    model was trained with. If only some of those numbers are also names of the model's classes, nothing is matched.
    """
    catalog = data._catalog
    names = catalog.classes.names
    are_folder_names = catalog.schema.holds_photos and any(catalog.filenames)
    may_be_labels = not are_folder_names and all(name.isdecimal() and int(name) in classes.index_of for name in names)
    if not may_be_labels or set(names) <= set(classes.names):
        return data._images().classes_among(classes)
    if set(names) & set(classes.names):
        return np.full(len(data), NO_CLASS, np.int32)
    by_label = [classes.index_of[int(name)] for name in names]
    # NO_CLASS is -1, so it picks the last entry.
    return np.array([*by_label, NO_CLASS], np.int32)[data._class_indices]


class Pending(NamedTuple):
    """What was done to a model's training images, and has yet to be done to other images."""

    preparations: list[Preparation]
    notes: list[str]


def pending(data: Dataset, history: Sequence[Preparation], channels: int) -> Pending:
    """Plan how these images get into the state of the training images, or refuse if they cannot.

    The plan for an image never depends on the other images. The notes say what the model gets.
    """
    catalog = data._catalog
    sizing, notes = _sizing(catalog, history)
    if catalog.channels > channels:
        notes.append("The model takes gray images, so these were converted to gray.")
    trained_range = range_in(history)
    background = background_in(history)
    for part in catalog.parts:
        _check_converted(part, trained_range, background)
    measured = {}
    if range_in(catalog.schema.history) and not catalog.schema.is_converted:
        measured = depth.extents(catalog, data.indices.tolist())
    value_range = trained_range
    if measured:
        if value_range is None:
            value_range = _usual_range(catalog, measured)
        else:
            _check_scale(catalog, measured, value_range)
        notes.append(_range_note(measured, value_range))
    return Pending([Preparation(value_range=value_range or UNSET, background=background), *sizing], notes)


def _sizing(catalog: Catalog, history: Sequence[Preparation]) -> Pending:
    """Plan the resizing and encoding. Refuse images that were already cropped or padded in another way."""
    done = without_reading(catalog.schema.history)
    wanted = without_reading(history)
    if wanted[: len(done)] == done:
        return Pending(wanted[len(done) :], [])
    if sizings(done) == sizings(wanted):
        return Pending([], [])
    if not sizings(done):
        return Pending(wanted, [])
    difference = (
        f"The images in {catalog.path} were stored {in_words(done)}, and the training images {in_words(wanted)}"
    )
    if not sizings(wanted):
        return Pending(wanted, [f"{difference}. The model gets them as they were stored."])
    (stored_height, stored_width), stored_fit = sizings(done)[0]
    (height, width), fit = sizings(wanted)[0]
    if stored_fit != fit or stored_height * width != stored_width * height:
        raise WorkbenchError(
            f"{difference}, so they show other parts of the originals. Give the original images.",
            advice=f'Or convert those with {{size=({height}, {width})}} and {{fit="{fit}"}}.',
        )
    return Pending(wanted, [f"{difference}. They are resized again for the model."])


def _check_converted(catalog: Catalog, trained_range: deep.Range | None, background: int) -> None:
    """Refuse records that became 8-bit in another way than the training images, which cannot be undone."""
    if not catalog.schema.is_converted:
        return
    stored_range = range_in(catalog.schema.history)
    if stored_range and trained_range and not deep.are_alike(trained_range, stored_range):
        raise WorkbenchError(
            f"{catalog.path} was converted with {deep.as_text(stored_range)} as black to white, and the training "
            f"images with {deep.as_text(trained_range)}. Give the original images.",
            advice=f"Or convert those with {{value_range=({trained_range[0]:g}, {trained_range[1]:g})}}.",
        )
    if background_in(catalog.schema.history) not in (background, transparency.WHITE):
        raise WorkbenchError(
            f"The transparent images in {catalog.path} got a different background from the training images. Give the "
            "original images."
        )


def _usual_range(catalog: Catalog, measured: Mapping[int, deep.Extent]) -> deep.Range:
    """Find the scale of deep images, such as 0 to 1, for a model that was trained on 8-bit images.

    All images whose scale is clear must share it, so that no image's prediction depends on the other images.
    """
    way_out = "The model was trained on 8-bit images. Give uint8 from 0 to 255, or floats from 0 to 1."
    example_by_scale: dict[deep.Range, int] = {}
    for index, extent in measured.items():
        usual = deep.usual_range(extent)
        if usual and (extent.low, extent.high) != (0, 0):
            example_by_scale.setdefault(usual, index)
    if len(example_by_scale) > 1:
        first, second, *_ = (depth.described(catalog, index, measured) for index in example_by_scale.values())
        raise WorkbenchError(f"The images may be on different scales: {first}, and {second}. {way_out}")
    value_range = next(iter(example_by_scale), deep.UNIT)
    unclear = [index for index, extent in measured.items() if not _is_on_scale(extent, value_range)]
    if unclear:
        raise WorkbenchError(
            f"It is not clear which values are black and white: {depth.described(catalog, unclear[0], measured)}. "
            f"{way_out}"
        )
    return value_range


def _is_on_scale(extent: deep.Extent, value_range: deep.Range) -> bool:
    """Tell whether an image fits a scale. One that is too dim to show its scale relies on the other images."""
    if deep.usual_range(extent) == value_range:
        return True
    if value_range == deep.SIGNED:
        return extent.low < -deep.OVERSHOOT and max(-extent.low, extent.high) <= 1
    if value_range == deep.SIXTEEN_BITS and not extent.is_whole:
        return extent.low == extent.high == 0
    return extent.low >= -deep.OVERSHOOT and extent.high <= value_range[1]


def _check_scale(catalog: Catalog, measured: Mapping[int, deep.Extent], value_range: deep.Range) -> None:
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
                f"{depth.described(catalog, index, measured)}, so the model would see it as blank. Give the images "
                "the same scale as the training images."
            )


def _range_note(measured: Mapping[int, deep.Extent], value_range: deep.Range) -> str:
    low, high = value_range
    note = f"The model gets values from {deep.as_text(value_range)} as black to white."
    clipped = sum(extent.low < low or extent.high > high for extent in measured.values())
    return f"{note} Values outside that are clipped, in {counted(clipped, 'image')}." if clipped else note


def in_words(history: Sequence[Preparation]) -> str:
    """Say how images were sized and encoded, as in "at 32 × 32 by crop, as png"."""
    return ", then ".join(map(str, history or [Preparation()]))


# How bright a model's training images are, and whether other images are far from that


@dataclass(frozen=True)
class BrightnessRange:
    """The spread of some images' mean gray levels, from 0 to 1. Nine in ten lie between `low` and `high`."""

    least: float
    low: float
    median: float
    high: float
    most: float

    @classmethod
    def of(cls, data: Dataset) -> Self | None:
        levels = list(_levels(data, ()).values())
        return cls(*np.percentile(levels, (0, 5, 50, 95, 100)).round(4).tolist()) if levels else None

    def notes_on(self, data: Dataset, preparations: Sequence[Preparation]) -> list[str]:
        """Note the images that are far darker or far brighter than these."""
        levels = _levels(data, preparations)
        darker = self._outliers(levels, -1, self.low, self.least)
        brighter = self._outliers(levels, 1, self.high, self.most)
        notes = []
        for word, unusual in (("darker", darker), ("brighter", brighter)):
            if not unusual:
                continue
            level = np.median([levels[index] for index in unusual])
            note = (
                f"Some images are far {word} than the training images, so the model's answers may be wrong: "
                f"{len(unusual):,} of {len(levels):,} sampled, such as {data._catalog.name(unusual[0])}. Their mean "
                f"brightness is {level:.0%}, and that of the training images is {self.median:.0%}."
            )
            is_across_mid_gray = (level < 0.5) != (self.median < 0.5)
            if is_across_mid_gray and abs(1 - level - self.median) < _FAR:
                note += " If light and dark are swapped, invert them."
            notes.append(note)
        return notes

    def _outliers(self, levels: dict[int, float], direction: int, edge: float, extreme: float) -> list[int]:
        """Pick the images that are unusually bright (`direction` is 1) or dark (-1).

        Those are the ones far past the most `extreme` training image. If the median has shifted too, they are all
        those past the `edge` of the training images' usual range.
        """
        if len(levels) >= _FEWEST_FOR_A_SET:
            median = float(np.median(list(levels.values())))
            has_shifted = direction * (median - edge) > 0 and direction * _visible_gap(self.median, median) > _FAR
            if has_shifted:
                return [index for index, level in levels.items() if direction * (level - edge) > 0]
        return [index for index, level in levels.items() if direction * _visible_gap(extreme, level) > _FAR]


def _visible_gap(start: float, end: float) -> float:
    """Compare two gray levels by their square roots, since the same difference shows more in the dark."""
    return end**0.5 - start**0.5


def _levels(data: Dataset, preparations: Sequence[Preparation]) -> dict[int, float]:
    """Return the mean gray level of each valid image in a sample, by its index."""

    def level(index: int) -> float | None:
        with suppress(CorruptImage):
            pixels = prepared_image(data._catalog, preparations, index).thumbnail(32)
            return float(with_channels(pixels, 1).mean() / 255)
        return None

    indices = data._spread(_SAMPLES)
    return {index: level for index, level in zip(indices, map_all(level, indices), strict=True) if level is not None}
