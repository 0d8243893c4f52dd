"""Another dataset's labels, in terms of the classes that a model knows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.data import class_files, parts
from workbench.data.class_map import NO_CLASS, ClassMap
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError, counted, listed


class Labelled(NamedTuple):
    data: Dataset  # the examples of known classes
    labels: NDArray[np.int32]  # their indices among the model's classes
    unknown: int  # how many examples have a class that the model does not know
    notes: list[str]


def labelled(data: Dataset, classes: ClassMap) -> Labelled:
    """Keep the examples whose class the model knows, or refuse if the classes cannot be matched."""
    parts.check_one_label_each(data)
    labels = places_among(classes, data)
    is_known = labels != NO_CLASS
    if not is_known.any():
        raise WorkbenchError(
            f"The model knows {listed(classes.names)}, and {data.path} has {listed(data.class_names) or 'no labels'}.",
            advice="In evaluate, give this dataset's name for each of the model's classes, in order, as "
            "{class_names=}. Images with no labels are for predict.",
        )
    has_label = data._class_indices != NO_CLASS
    unknown = data._class_indices[has_label & ~is_known]
    notes = []
    if len(unknown):
        names = listed(data.class_names[index] for index in np.unique(unknown))
        notes.append(f"Left out {counted(len(unknown), 'image')} of classes that the model does not know: {names}.")
    if not has_label.all():
        notes.append(f"Left out {counted(int((~has_label).sum()), 'image')} with no label.")
    return Labelled(data.select(is_known), labels[is_known], len(unknown), notes)


def renamed(classes: ClassMap, class_names: class_files.ClassNames) -> ClassMap:
    """Give a model's classes the names that another dataset has for them."""
    names = class_files.as_list(class_files.given_names(class_names))
    if len(names) != len(classes):
        raise WorkbenchError(
            f"class_names has {counted(len(names), 'name')}, and the model has {counted(len(classes), 'class')}: "
            f"{listed(classes.names)}. Give a name for each, in that order.",
            setting="class_names",
        )
    return ClassMap(classes.labels, tuple(names), has_names=True)


def places_among(classes: ClassMap, data: Dataset) -> NDArray[np.int32]:
    """Return each example's index among a model's classes, or NO_CLASS.

    Classes go by name. Records and arrays that have only numbers go by the labels that the model's dataset stored.
    Where both readings are possible and differ, neither is taken.
    """
    source = data._catalog
    names = source.classes.names
    by_name = classes.places_of(source.classes)
    is_numbered = not source.schema.holds_photos and all(name.isdecimal() for name in names)
    if not is_numbered or set(names) <= set(classes.names):
        return by_name[data._class_indices]
    by_label = [classes.places.get(int(name), NO_CLASS) for name in names]
    if NO_CLASS in by_label:
        return by_name[data._class_indices]
    if set(names) & set(classes.names):
        return np.full(len(data), NO_CLASS, np.int32)
    return np.array([*by_label, NO_CLASS], np.int32)[data._class_indices]
