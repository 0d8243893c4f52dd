"""WebDataset: tar files in which `KEY.jpg` has its class in `KEY.cls`, or in `KEY.json`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

from workbench.data.groups import as_group, may_name_groups
from workbench.errors import WorkbenchError, listed
from workbench.formats.finder import the_one
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Item, Listing
from workbench.formats.tables import split_columns
from workbench.formats.tables.split_columns import RowSplit
from workbench.formats.tables.table import Table
from workbench.formats.tree import Tree, has_suffix

_LABEL_SUFFIXES = (".cls", ".class", ".cls2", ".label")
_LABEL_FIELDS = ("label", "cls", "class", "class_name", "category")
_MOST_FIELDS = 100  # that are searched for a split. Without a limit, fields of unique names make a huge table


def read(inventory: Inventory) -> list[Listing]:
    tree = inventory.tree
    class_files = inventory.unread(*_LABEL_SUFFIXES)
    label_files = {name.rpartition(".")[0]: name for name in class_files or inventory.unread(".json")}
    if not label_files:
        return []
    samples = defaultdict(list)
    for path in tree.images:
        samples[_key(path, label_files)].append(path)
    keys = [key for key in label_files if key in samples]
    if not keys or _label(_fields(tree, label_files[keys[0]])) is None:
        return []
    if len(samples[keys[0]]) > 1:
        by_ending = defaultdict(list)
        for key in keys:
            for path in samples[key]:
                by_ending[f"The images that end in {path.removeprefix(key)!r}"].append(path)
        problem = f"a sample has several images, such as {listed(samples[keys[0]])}."
        raise inventory.question(problem, *inventory.one_of(by_ending))
    # A class file with no image is a fault, but a JSON file with none may be about anything.
    fields_of = {
        key: _sample_fields(inventory, key, label_files[key]) for key in (label_files if class_files else keys)
    }
    splits = _splits(inventory, list(fields_of.values()))
    items = []
    for (key, fields), split in zip(fields_of.items(), splits, strict=True):
        name = label_files[key]
        try:
            items.append(_item(the_one(samples[key]), fields, split))
        except ValueError as error:
            inventory.refuse(name, error, *samples[key])
        inventory.used.add(name)
    if class_files:
        rest = [name for name in tree.others if _key(name, label_files) in label_files]
        inventory.pass_over(rest, "a sample's class is in its class file")
    return [Listing("webdataset", items, [label_files[key] for key in keys])]


def _key(path: str, keys: Container[str]) -> str:
    """Return the key of a file's sample: `a` for `a.left.jpg`, or `a.left` if that is among the label files' `keys`."""
    without_suffix = path.rpartition(".")[0]
    return without_suffix if without_suffix in keys else re.sub(r"\.[^/]*$", "", path)


def _sample_fields(inventory: Inventory, key: str, label_file: str) -> dict[str, str]:
    """Return the fields of a sample's label file. Beside a class file, a JSON file may add a split or a group."""
    fields = _fields(inventory.tree, label_file)
    json_file = f"{key}.json"
    if has_suffix(label_file, ".json") or json_file not in inventory.sidecars:
        return fields
    details = _fields(inventory.tree, json_file)
    return {field: value for field, value in details.items() if field not in _LABEL_FIELDS} | fields


def _splits(inventory: Inventory, samples: list[dict[str, str]]) -> list[RowSplit]:
    """Return each sample's split. The samples' fields are searched for it as a table's columns are."""
    wanted = inventory.options.split_column
    if wanted is False:
        return [None] * len(samples)
    # Perhaps only the few held-out samples state a split, so a field need not be common.
    counts = Counter(
        title
        for fields in samples
        for title, cell in fields.items()
        if title in (wanted, *_LABEL_FIELDS) or split_columns.may_give_split(title, cell)
    )
    columns = {title: [fields.get(title) for fields in samples] for title, _ in counts.most_common(_MOST_FIELDS)}
    table = Table.of_columns("the samples' JSON files", columns)
    if isinstance(wanted, str) and wanted in columns:
        inventory.column_titles.append(wanted)
        return split_columns.of_rows(inventory, table, [table.header.index(wanted)])
    free = [index for index, title in enumerate(table.header) if title not in _LABEL_FIELDS]
    return split_columns.of_rows(inventory, table, split_columns.find(inventory, table, free))


def _fields(tree: Tree, name: str) -> dict[str, str]:
    """Return the texts and whole numbers that a file has about its sample. A class file has only a label."""
    with suppress(WorkbenchError, ValueError, RecursionError):
        text = tree.text(name).strip()
        fields = json.loads(text) if has_suffix(name, ".json") else {"label": text}
        if isinstance(fields, dict):
            return dict(_flattened(fields))
    return {}


def _flattened(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the texts and whole numbers at any depth. That of {"meta": {"split": …}} is named `meta_split`."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}_")
        elif isinstance(value, str | int):
            yield prefix + key, str(value)


def _label(fields: dict[str, str]) -> str | None:
    """Return the one class among a sample's fields, or None."""
    label = next((fields[key] for key in _LABEL_FIELDS if key in fields), "")
    return label if label and "\n" not in label else None


def _item(path: str, fields: dict[str, str], split: RowSplit) -> Item:
    """Make a sample's item. Raises ValueError, with the reason, if it has no class, or a split that is not known."""
    label = _label(fields)
    if label is None:
        raise ValueError("it does not hold exactly one class")
    if isinstance(split, ValueError):
        raise split
    groups = {key: as_group(value) for key, value in fields.items() if may_name_groups(key)}
    return Item(path, None if label == "-1" else label, split, group_cells=groups or None)
