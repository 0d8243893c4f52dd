"""What a dataset shows of itself: a summary, the count of each class, and an image of each."""

from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from workbench.data.catalog import Catalog
from workbench.data.example import tiles
from workbench.data.features import describe
from workbench.errors import CorruptImage
from workbench.viz import markup
from workbench.viz.display import Block, Fold
from workbench.viz.grid import Tile, Tiles

if TYPE_CHECKING:
    from workbench.data.dataset import Dataset

_MOST_CLASSES_SHOWN = 200
_MOST_IN_ORDER = 12  # up to this many images are shown in their order, and not one of each class
_FEWEST_SHOWN = 6  # images


def text(data: "Dataset") -> str:
    """Return the summary, with each class's count on a second line."""
    counts = [f"{name} {count:,}" for name, count in data.class_counts.items()]
    if len(counts) > _MOST_CLASSES_SHOWN:  # the summary says how many there are
        counts[_MOST_CLASSES_SHOWN:] = ["…"]
    return f"{data._summary()}\n{', '.join(counts)}".rstrip("\n")


def blocks(data: "Dataset") -> list[Block]:
    """Return all that a notebook shows."""
    shown: list[Block] = [markup.paragraph(data._summary(), bold=True), markup.notices(data.notes)]
    # A selection with remarks, such as the suspect labels, is about its images and not about their counts.
    if data.class_names and not data._remarks:
        shown.append(markup.table(*count_table(data)))
    if data._has_images:
        shown.append(Tiles(sample_tiles(data, 120), 120))
    else:
        shown.append(_feature_table(data[:8]))
    if data.skipped:
        shown.append(Fold("Skipped files", [markup.table(("File", "Reason"), data.skipped)]))
    return shown


def count_table(data: "Dataset") -> tuple[list[str], list[list[object]]]:
    """Return a header, and a row for each class with its count in each split."""
    parts = data.splits or {"all": data}
    if sum(map(len, parts.values())) < len(data):
        parts["no split"] = data._unsplit()
    columns = [part.class_counts.values() for part in parts.values()]
    return ["Class", *parts], list(map(list, zip(data.class_names, *columns, strict=True)))


def sample_tiles(data: "Dataset", side: int, *, with_names: bool = True) -> list[Tile]:
    """Draw an example of every class. If the dataset is small or has remarks, draw its first examples instead."""
    if data._remarks or len(data) <= _MOST_IN_ORDER:
        indices = data.indices[:_MOST_IN_ORDER].tolist()
    else:
        indices = _first_of_each_class(data)
    return tiles(data._catalog, indices, side, data._remarks, with_names=with_names)


def _first_of_each_class(data: "Dataset") -> list[int]:
    """Pick the index of the first example of each class, or of the first few if there are few classes."""
    present = np.flatnonzero(data._catalog.class_counts(data.indices))[:_MOST_CLASSES_SHOWN].tolist()
    if not present:
        return data._spread(_FEWEST_SHOWN)
    still_needed = Counter(dict.fromkeys(present, max(1, _FEWEST_SHOWN // len(present))))
    picks = {}
    for index in data.indices.tolist():
        with suppress(CorruptImage):
            classes = _classes_of(data._catalog, index)
            if still_needed.keys() & classes:
                picks[index] = classes
                still_needed -= Counter(classes)  # which removes a class once it has enough
        if not still_needed:
            break
    return sorted(picks, key=picks.__getitem__)


def _classes_of(catalog: Catalog, index: int) -> list[int]:
    # Converted records list their classes only on first use, in a pass over all. Reading a few of them is quicker.
    are_classes_listed = "class_indices" in vars(catalog)
    if not are_classes_listed:
        return [catalog.class_index(index, catalog.details(index))]
    return catalog.multi_labels.get(index) or [int(catalog.class_indices[index])]


def _feature_table(data: "Dataset") -> str:
    examples = list(data)
    keys = sorted({key for example in examples for key in example.features})
    rows = [[example.index, *(describe(example.features.get(key, []), 3) for key in keys)] for example in examples]
    return markup.table(["Record", *keys], rows)
