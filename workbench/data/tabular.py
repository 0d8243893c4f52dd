"""A dataset as columns, and as image files with a table beside them."""

import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files, folders
from workbench._util.csv_text import csv_text
from workbench._util.progress import Watcher, stage
from workbench._util.threads import ordered_map
from workbench.data import annotations
from workbench.data.catalog import Catalog
from workbench.data.class_map import NO_CLASS
from workbench.data.example import Example
from workbench.data.features import as_text
from workbench.data.splits import SPLITS
from workbench.errors import CorruptImage, check_choice, check_flags
from workbench.image import codec, masks

LABELS = "labels.csv"
CLASSES = "classes.json"  # a table alone keeps neither their order nor a name such as 1.0
_OWN = ("index", "filename", "class_name", "class_index", "split", "group")


def columns(source: Catalog, indices: NDArray[np.int64], *, with_features: bool = True) -> dict[str, list[Any]]:
    own, names, groups = indices.tolist(), [*source.classes.names, None], source.groups
    classes = source.class_indices[indices].tolist()
    found: dict[str, list[Any]] = {
        "index": own,
        "filename": [source.filenames[index] for index in own],
        "class_name": [names[place] for place in classes],
        "class_index": [None if place == NO_CLASS else place for place in classes],
        "split": [(*SPLITS, None)[split] for split in source.splits[indices].tolist()],
        "group": [groups[index] for index in own],
    }
    if source.several:
        several = (
            [names[one] for one in source.several.get(index, [place])]
            for index, place in zip(own, classes, strict=True)
        )
        found["class_names"] = [list(filter(None, each)) for each in several]
    rows = [_others(source, index) for index in own] if with_features else []
    for key in dict.fromkeys(key for row in rows for key in row):
        found[f"column/{key}" if key in found else key] = [row.get(key) for row in rows]
    return found


def column_names(source: Catalog, sample: list[int]) -> list[str]:
    """Without reading more than a sample."""
    keys = dict.fromkeys(key for index in sample for key in _others(source, index))
    return [*_OWN, *(f"column/{key}" if key in _OWN else key for key in keys)]


def order(source: Catalog, indices: NDArray[np.int64], column: str, descending: bool) -> list[int]:
    """Positions, with numbers before text, `2.jpg` before `10.jpg`, and equal ones as they were."""

    def key(position: int) -> tuple[bool, Any]:
        value = values[position]
        return (False, value) if isinstance(value, int | float) else (True, files.natural(str(value).casefold()))

    check_flags(descending=descending)
    if not len(indices):
        return []
    table = columns(source, indices, with_features=column not in _OWN)
    check_choice("column", column, table)
    values = table[column]
    is_missing = [value is None or value != value for value in values]
    present = [position for position, missing in enumerate(is_missing) if not missing]
    return [*sorted(present, key=key, reverse=descending), *np.flatnonzero(is_missing).tolist()]


def export(source: Catalog, indices: NDArray[np.int64], folder: Path, progress: Watcher) -> None:
    """Write the examples as files. An export that fails or is killed leaves nothing that opens as a dataset."""
    with folders.creating(folder, ("images", "masks", CLASSES, LABELS)) as destination:
        _write_all(source, indices, destination, progress)


def _write_all(source: Catalog, indices: NDArray[np.int64], folder: Path, progress: Watcher) -> None:
    table = columns(source, indices)
    stems = _stems(table["filename"])
    others = [key for key in table if key not in (*_OWN, "class_names")]

    def write(position: int) -> list[dict[str, Any]]:
        example = Example(source, int(indices[position]))
        row = _write_files(source, example, folder, stems[position])
        several = "|".join(table["class_names"][position]) if "class_names" in table else None
        row |= {"class_name": several or example.class_name or -1, "split": table["split"][position]}
        row |= {annotations.GROUP: table["group"][position], **{key: table[key][position] for key in others}}
        boxes = [
            {"class_name": box.name or "object", **dict(zip(box._fields, box[:4], strict=False))}
            for box in example.boxes
        ]
        return [row | box for box in boxes] or [row]

    rows = []
    with stage(progress, "Exporting", len(indices)) as advance, ordered_map(write, range(len(indices))) as each:
        for some in each:
            rows += some
            advance()
    header = list(dict.fromkeys(key for row in rows for key, value in row.items() if value is not None))
    text = csv_text([header, *([row.get(key) for key in header] for row in rows)])
    if source.classes.names:
        files.write_bytes(folder / CLASSES, json.dumps(source.classes.names, indent=1).encode())
    files.write_bytes(folder / LABELS, text.encode("utf-8-sig"))


def _others(source: Catalog, index: int) -> dict[str, Any]:
    """The features that are one number or one short text, and have no column already."""
    schema, found = source.locate(index)[0].schema, dict[str, Any]()
    known = {schema.image_key, schema.label_key, schema.text_key, schema.filename_key, annotations.GROUP}
    if schema.carried == ():
        return {}
    with suppress(CorruptImage):
        for key, values in source.details(index).items():
            is_wanted = key in schema.carried if schema.carried else key not in known | {*schema.box_keys}
            if is_wanted and len(values) == 1 and not key.startswith(annotations.OBJECT):
                value = as_text(values[0]) if isinstance(values[0], bytes) else values[0]
                found |= {key: value} if isinstance(value, int | float | str) else {}
    return found


def _stems(filenames: list[str | None]) -> list[str]:
    """Names that any system takes and that stay in their folder. Those that would clash get their position."""
    bare = (re.sub(r"\.\w{2,4}$", "", re.split(r"[\\/]", name or "")[-1]) for name in filenames)
    stems = [re.sub(r"[^\w.-]+", "_", name).lstrip(".-")[-60:] for name in bare]
    counts = Counter(stem.casefold() for stem in stems)
    if (
        all(stems)
        and len(counts) == len(stems)
        and not any(re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d)\b", one) for one in stems)
    ):
        return stems
    return [f"{position:06d}-{stem}".rstrip("-") for position, stem in enumerate(stems)]


def _write_files(source: Catalog, example: Example, folder: Path, stem: str) -> dict[str, Any]:
    image = source.locate(example.index)[0].schema.image(example.features)
    try:
        # A JPEG or PNG stays as it is, unless reading it back would turn it.
        header = codec.storable(image.content, upright=True) if isinstance(image.content, bytes) else None
        data = bytes(image.content) if header else codec.encode(image.decode(), "png")
        names = {"file": f"images/{stem}.{'jpg' if header and header.format == 'jpeg' else 'png'}"}
        files.write_bytes(folder / names["file"], data)
        if example.mask is not None:
            names["mask"] = f"masks/{stem}.png"
            files.write_bytes(folder / names["mask"], masks.encode(example.mask))
    except CorruptImage as error:
        raise CorruptImage(
            f"Example {example.index} ({source.name(example.index)}) is corrupt: {error}. Leave it out with .select, "
            "and export again."
        ) from error
    return names
