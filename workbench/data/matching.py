"""Another dataset, in the terms of the one that a model learns from: its classes, and how its images were prepared."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from workbench.data import parts
from workbench.data.class_map import NO_CLASS, ClassMap
from workbench.data.dataset import Dataset, class_indices, source_of
from workbench.errors import WorkbenchError, counted, listed
from workbench.image import deep
from workbench.image.preparation import Preparation, range_in, sizings

_RANGES_APART = 8  # times. Scans differ in brightness, but not as 0 to 1 differs from 0 to 255


class Labelled(NamedTuple):
    data: Dataset  # the examples of known classes
    labels: NDArray[np.int32]  # their places among the model's classes
    notes: list[str]


class Pending(NamedTuple):
    preparations: list[Preparation]
    notes: list[str]


def labelled(data: Dataset, classes: ClassMap) -> Labelled:
    """Classes are matched by name, or by stored label where names are missing."""
    parts.check_one_label_each(data)
    labels = places_among(classes, data)
    if not (is_known := labels != NO_CLASS).any():
        raise WorkbenchError(
            f"The model knows {listed(classes.names)}, and {data.path} has {listed(data.class_names) or 'no labels'}.",
            advice="Make the names match with {class_names=}. Images with no labels are for predict.",
        )
    notes = []
    if unknown := int((~is_known).sum()):
        notes.append(f"Left out {counted(unknown, 'image')} with no label, or one that the model does not know.")
    theirs = source_of(data).classes
    if not _by_name(classes, theirs) and all(name.isdecimal() for name in (*classes.names, *theirs.names)):
        pairs = zip(theirs.names, classes.places_of(theirs, by_label=True).tolist(), strict=False)
        taken = [f"{name} for {classes.names[place]}" for name, place in pairs if place != NO_CLASS]
        notes.append(f"The classes are other numbers than the model's, so they go by their order: {listed(taken)}.")
    return Labelled(data.select(is_known), labels[is_known], notes)


def places_among(classes: ClassMap, data: Dataset) -> NDArray[np.int32]:
    theirs = source_of(data).classes
    return classes.places_of(theirs, by_label=not _by_name(classes, theirs))[class_indices(data)]


def _by_name(classes: ClassMap, theirs: ClassMap) -> bool:
    """Numbers with a gap, as when a rare class is missing on one side, are names too."""
    known, given = set(classes.names), set(theirs.names)
    return classes.has_names == theirs.has_names or given <= known or known <= given


def pending(data: Dataset, history: Sequence[Preparation], channels: int) -> Pending:
    """What was done to the training images and has yet to be done to these, with a note if that cannot match."""
    source = source_of(data)
    done, wanted = (
        [replace(one, value_range=UNSET) for one in steps if one.size or one.encoding != "keep"]
        for steps in (source.schema.history, history)
    )
    notes = []
    if wanted[: len(done)] == done:
        wanted = wanted[len(done) :]
    elif sizings(done) == sizings(wanted):
        wanted = []
    elif sizings(done):
        theirs, ours = (", then ".join(map(str, steps or [Preparation()])) for steps in (done, wanted))
        notes.append(f"These images were stored {theirs}, and the training images {ours}, which may cost accuracy.")
    if source.channels > channels:
        notes.append("The model takes gray images, so the color in these was taken out.")
    own = range_in(source.schema.history)
    if value_range := range_in(history):
        wanted = [Preparation(value_range=value_range), *wanted]
        if own and not 1 / _RANGES_APART < np.ptp(own) / np.ptp(value_range) < _RANGES_APART:
            notes.append(
                "The training images had values from {:g} to {:g}, and these from {:g} to {:g}, so the model sees "
                "them as blank. Scale them alike.".format(*value_range, *own)
            )
    elif own and (usual := deep.usual_range_around(own)):
        # A model of 8-bit images must see a dim image as dim, whatever else it is asked about.
        wanted = [Preparation(value_range=usual), *wanted]
    return Pending(wanted, notes)
