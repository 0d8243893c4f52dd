"""A dataset as columns, and as image files with a table beside them."""

import json
import re
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher
from workbench._util.text import csv_text
from workbench._util.threads import map_all
from workbench.data.catalog import Catalog
from workbench.data.classes import NO_CLASS
from workbench.data.example import Example
from workbench.data.features import as_text
from workbench.data.schema import GROUP, OBJECT
from workbench.data.splits import SPLITS
from workbench.errors import CorruptImage, check_choice, check_flags
from workbench.image import codec, masks

LABELS = "labels.csv"
CLASSES = "classes.json"  # a table alone keeps neither their order nor a name such as 1.0
_STANDARD_COLUMNS = ("index", "filename", "class_name", "class_index", "split", "group")
_RESERVED_ON_WINDOWS = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)\b")


def columns(catalog: Catalog, indices: NDArray[np.int64], *, with_features: bool = True) -> dict[str, list[Any]]:
    """Make the table of some examples. Without the features, no example has to be read."""
    rows = indices.tolist()
    names = dict(enumerate(catalog.classes.names))
    splits = dict(enumerate(SPLITS))
    classes = catalog.class_indices[indices].tolist()
    table: dict[str, list[Any]] = {
        "index": rows,
        "filename": [catalog.filenames[index] for index in rows],
        "class_name": list(map(names.get, classes)),
        "class_index": [None if class_index == NO_CLASS else class_index for class_index in classes],
        "split": list(map(splits.get, catalog.splits[indices].tolist())),
        "group": [catalog.groups[index] for index in rows],
    }
    if catalog.multi_labels:
        table["class_names"] = []
        for index, class_index in zip(rows, classes, strict=True):
            several = catalog.multi_labels.get(index, [class_index])
            table["class_names"].append([names[number] for number in several if number != NO_CLASS])
    feature_rows = [_plain_features(catalog, index) for index in rows] if with_features else []
    for key in dict.fromkeys(key for row in feature_rows for key in row):
        table[f"column/{key}" if key in table else key] = [row.get(key) for row in feature_rows]
    return table


def column_names(catalog: Catalog, sample: list[int]) -> list[str]:
    """List the table's columns, without reading more than a sample."""
    keys = dict.fromkeys(key for index in sample for key in _plain_features(catalog, index))
    return [*_STANDARD_COLUMNS, *(f"column/{key}" if key in _STANDARD_COLUMNS else key for key in keys)]


def order(catalog: Catalog, indices: NDArray[np.int64], column: str, descending: bool) -> list[int]:
    """Sort positions by a column: numbers before text, `2.jpg` before `10.jpg`, and equal ones as they were."""

    check_flags(descending=descending)
    if not len(indices):
        return []
    table = columns(catalog, indices, with_features=column not in _STANDARD_COLUMNS)
    check_choice("column", column, table)
    keys: dict[int, tuple[int, Any]] = {}
    missing = []
    for position, value in enumerate(table[column]):
        if value is None or value != value:  # only NaN differs from itself
            missing.append(position)
        elif isinstance(value, int | float):
            keys[position] = (0, value)
        else:
            keys[position] = (1, files.natural(str(value).casefold()))
    return sorted(keys, key=keys.__getitem__, reverse=descending) + missing


def export(catalog: Catalog, indices: NDArray[np.int64], folder: Path, progress: Watcher) -> None:
    """Write the examples into an empty folder, as image files with a table."""
    table = columns(catalog, indices)
    stems = _stems(table["filename"])
    feature_keys = [key for key in table if key not in (*_STANDARD_COLUMNS, "class_names")]

    def write(position: int) -> list[dict[str, Any]]:
        """Write an example's files, and return its row, or a row for each of its boxes."""
        example = Example(catalog, int(indices[position]))
        cells = {key: column[position] for key, column in table.items()}
        row = _write_files(example, folder, stems[position])
        row["class_name"] = "|".join(cells.get("class_names", [])) or example.class_name or NO_CLASS
        row["split"] = cells["split"]
        row[GROUP] = cells["group"]
        row |= {key: cells[key] for key in feature_keys}
        box_rows = []
        for box in example.boxes:
            corners = box._asdict()
            box_rows.append(row | {"class_name": corners.pop("name") or "object"} | corners)
        return box_rows or [row]

    rows = list(chain(*map_all(write, range(len(indices)), progress, "Exporting", delay=0)))
    header = list(dict.fromkeys(key for row in rows for key, value in row.items() if value is not None))
    text = csv_text([header, *([row.get(key) for key in header] for row in rows)])
    if catalog.classes.names:
        files.write_bytes(folder / CLASSES, json.dumps(catalog.classes.names, indent=1).encode())
    files.write_bytes(folder / LABELS, text.encode("utf-8-sig"))


def _plain_features(catalog: Catalog, index: int) -> dict[str, Any]:
    """Return the features that are one number or one short text, and have no column already."""
    schema = catalog.locate(index)[0].schema
    if schema.carried == ():
        return {}
    known = {schema.image_key, schema.label_key, schema.text_key, schema.filename_key, GROUP, *schema.box_keys}
    cells = {}
    with suppress(CorruptImage):
        for key, values in catalog.details(index).items():
            is_wanted = key in schema.carried if schema.carried else key not in known
            if is_wanted and len(values) == 1 and not key.startswith(OBJECT):
                cells[key] = as_text(values[0]) if isinstance(values[0], bytes) else values[0]
    return {key: cell for key, cell in cells.items() if isinstance(cell, int | float | str)}


def _stems(filenames: list[str | None]) -> list[str]:
    """Make file names that are valid on any system and have no folders. If any two clash, all get a number."""
    stems = []
    for filename in filenames:
        name = re.split(r"[\\/]", filename or "")[-1]
        stem = re.sub(r"\.\w{2,4}$", "", name)
        stems.append(re.sub(r"[^\w.-]+", "_", stem).lstrip(".-")[-60:])
    are_distinct = len(set(map(str.casefold, stems))) == len(stems)
    if all(stems) and are_distinct and not any(map(_RESERVED_ON_WINDOWS.match, stems)):
        return stems
    return [f"{position:06d}-{stem}".rstrip("-") for position, stem in enumerate(stems)]


def _write_files(example: Example, folder: Path, stem: str) -> dict[str, Any]:
    """Write an example's image and any mask, and return their names under the titles of their columns."""
    image = example._stored_image()
    try:
        # A JPEG or PNG stays as it is, unless reading it back would rotate it.
        header = codec.storable(image.content, upright=True) if isinstance(image.content, bytes) else None
        data = bytes(image.content) if header else codec.encode(image.decode(), "png")
        suffix = "jpg" if header and header.format == "jpeg" else "png"
        names = {"file": f"images/{stem}.{suffix}"}
        files.write_bytes(folder / names["file"], data)
        if example.mask is not None:
            names["mask"] = f"masks/{stem}.png"
            is_numbered = not example._part.is_surely_black_and_white
            files.write_bytes(folder / names["mask"], masks.encode(example.mask, is_numbered=is_numbered))
    except CorruptImage as error:
        raise CorruptImage(
            f"Example {example.index} ({example._catalog.name(example.index)}) is corrupt: {error}. Leave it out with "
            ".select, and export again."
        ) from error
    return names
