"""Another dataset's labels, in terms of the classes that a model knows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.data import parts
from workbench.data.class_map import NO_CLASS, ClassMap
from workbench.data.dataset import Dataset, class_indices, source_of
from workbench.errors import WorkbenchError, counted, listed


class Labelled(NamedTuple):
    data: Dataset  # the examples of known classes
    labels: NDArray[np.int32]  # their places among the model's classes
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
