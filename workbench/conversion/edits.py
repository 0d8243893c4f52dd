"""The changes that a conversion makes to classes: decisions, a given numbering, and labels in copied records."""

from collections.abc import Sequence

import numpy as np

from workbench.data import annotations, class_files
from workbench.data.catalog import Skipped
from workbench.data.class_map import NO_CLASS, ClassMap, numbered
from workbench.data.combined import Combined
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decision, Decisions, check_one_class, located
from workbench.data.features import Features
from workbench.errors import WorkbenchError, listed


def share_out(decisions: Decisions, datasets: Sequence[Dataset]) -> list[list[Decision]]:
    """For each of the datasets, the decisions that were made on it."""
    made, start, shares = list(decisions), 0, []
    strays = set(made)
    for data in datasets:
        # One that was made on their merger counts through all of them.
        found = located(made, data._catalog, dict(enumerate(data.indices.tolist(), start)) if start else {})
        shares.append([decision._replace(record=index) for decision, index in found.items()])
        strays -= found.keys()
        start += len(data)
    if strays:
        raise WorkbenchError(
            f"{decisions.path} has decisions on examples that are not in this source, such as number "
            f"{min(stray.record for stray in strays)}. Convert the dataset on which they were made."
        )
    return shares


def without_dropped(data: Dataset, decisions: list[Decision]) -> tuple[Dataset, list[Skipped]]:
    is_dropped = np.isin(data.indices, [decision.record for decision in decisions if decision.class_name is None])
    dropped = [Skipped(data._catalog.name(index), "dropped by a decision") for index in data.indices[is_dropped]]
    return data.select(~is_dropped) if dropped else data, dropped


def relabel(source: Combined, shares: list[list[Decision]]) -> list[int]:
    """Returns the positions whose class was set."""
    changed, start = [], 0
    for pick, decisions in zip(source.picks, shares, strict=True):
        names = {decision.record: decision.class_name for decision in decisions if decision.class_name is not None}
        for position in np.flatnonzero(np.isin(pick, list(names))).tolist():
            name = source.classes.spelling_of(names[int(pick[position])])
            check_one_class(*source.locate(start + position))
            source.classes = source.classes.including(name)
            source.class_indices[start + position] = source.classes.names.index(name)
            changed.append(start + position)
        start += len(pick)
    return changed


def renumber(source: Combined, names: class_files.Names) -> dict[str, str]:
    """Number the classes as given. Bare numbers take the names at those numbers. Returns each class's new name."""
    own, wanted = source.classes, ClassMap.of(class_files.as_list(names))
    if all(name.isdecimal() for name in own.names) and not set(own.names) & set(wanted.names):
        numbers = [int(name) for name in own.names]
        if (by_number := numbered(names, numbers)) and len(set(numbers)) == len(numbers):
            own = ClassMap.of([by_number[number] for number in numbers])
    if isinstance(names, class_files.NumberedByUser) and own is source.classes:
        _check_counts_from_zero(names)
    places = wanted.places_of(own)
    present = np.unique(source.class_indices[source.class_indices != NO_CLASS])
    if missing := [own.names[place] for place in present if places[place] == NO_CLASS]:
        raise WorkbenchError(
            f"The class names lack {listed(missing)}, which the source has.",
            advice="Add them to {class_names=}, or leave it out.",
        )
    renamed = dict(zip(source.classes.names, map(wanted.spelling_of, own.names), strict=True))
    source.classes, source.class_indices = wanted, places[source.class_indices]
    return renamed


def _check_counts_from_zero(names: dict[int, str]) -> None:
    if sorted(names) != list(range(len(names))):
        raise WorkbenchError(
            f"class_names gives the labels {listed(sorted(names))}, but a converted dataset's labels count from 0 with "
            "no gaps. Number the classes that way, or add a name for each unused number.",
            setting="class_names",
        )


def label_features(source: Combined, position: int) -> Features:
    """The features that give a copied record its new class, in the form in which the other records have theirs."""
    (part, index), schema, place = source.locate(position), source.schema, source.class_indices[position]
    label, name, key = source.classes.labels[place], source.classes.names[place], str(schema.label_key)
    own = part.features(index)
    labelled = np.flatnonzero(part.class_indices != NO_CLASS)
    pattern = own.get(key) or (part.features(int(labelled[0]))[key] if len(labelled) else [0])
    has_boxes = any(own.get(box_key) for box_key in schema.box_keys)
    count = len(own.get(key) or [0]) if has_boxes else 1  # all its boxes take the new class
    values: list = [label] * count
    if schema.is_one_hot:
        if not isinstance(label, int) or label >= len(pattern):
            raise WorkbenchError(
                f"The labels in {part.path} are rows of {len(pattern)}, which have no room for the new class "
                f"{name!r}. Relabel to one of {listed(part.classes.names)}."
            )
        values = [place == label for place in range(len(pattern))]
    convert = (lambda value: str(value).encode()) if isinstance(pattern[0], bytes) else type(pattern[0])
    try:
        features = {key: [convert(value) for value in values]}
    except ValueError:
        raise WorkbenchError(
            f"The labels in {part.path} are fractions, so {name!r} cannot be one. Relabel to a number."
        ) from None
    if has_boxes and schema.carried is not None:
        count = len(own[annotations.BOX_NAMES])
        boxes = {annotations.BOX_NAMES: [name.encode()] * count, annotations.BOX_LABELS: [int(place) + 1] * count}
        return {key: features[key], str(schema.text_key): [name.encode()], **boxes}
    return features | ({schema.text_key: [name.encode()] * count} if schema.text_key else {})
