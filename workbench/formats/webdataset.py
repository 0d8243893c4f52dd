"""WebDataset: tar files in which `KEY.jpg` has its class in `KEY.cls`, or in `KEY.json`."""

import json
import re
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress

from workbench.data.groups import as_group, may_name_groups
from workbench.data.splits import split_names
from workbench.errors import Choice, WorkbenchError, listed
from workbench.formats.finder import the_one
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Item, Listing
from workbench.formats.tables.split_columns import unknown_split
from workbench.formats.tree import Tree, has_suffix

_LABEL_SUFFIXES = (".cls", ".class", ".cls2", ".label")
_LABEL_FIELDS = ("label", "cls", "class", "class_name", "category")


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
    splits = _splits(inventory, {fields.get("split", "") for fields in fields_of.values()} - {""})
    items = []
    for key, fields in fields_of.items():
        name = label_files[key]
        try:
            items.append(_item(the_one(samples[key]), fields, splits))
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


def _splits(inventory: Inventory, names: set[str]) -> dict[str, str | None]:
    """Return the split that each name stands for. Ask if names that stand for none leave nothing to train on."""
    if inventory.options.split_column is False:
        return {}
    splits = split_names(names)
    unknown = sorted(name for name, split in splits.items() if not split)
    if unknown and "train" not in splits.values():
        problem = f'the samples\' "split" is {listed(unknown, 4)}, and it is not clear which splits those are.'
        raise inventory.question(problem, Choice("Use no splits from the samples", {"split_column": False}))
    return splits


def _fields(tree: Tree, name: str) -> dict[str, str]:
    """Return the texts and whole numbers that a file has about its sample. A class file has only a label."""
    with suppress(WorkbenchError, ValueError, RecursionError):
        text = tree.text(name).strip()
        fields = json.loads(text) if has_suffix(name, ".json") else {"label": text}
        if isinstance(fields, dict):
            return {key: str(value) for key, value in fields.items() if isinstance(value, str | int)}
    return {}


def _label(fields: dict[str, str]) -> str | None:
    """Return the one class among a sample's fields, or None."""
    label = next((fields[key] for key in _LABEL_FIELDS if key in fields), "")
    return label if label and "\n" not in label else None


def _item(path: str, fields: dict[str, str], splits: dict[str, str | None]) -> Item:
    """Make a sample's item. Raises ValueError, with the reason, if it has no class, or a split that is not known."""
    label = _label(fields)
    if label is None:
        raise ValueError("it does not hold exactly one class")
    split = fields.get("split", "")
    if split in splits and not splits[split]:
        raise unknown_split(split)
    groups = {key: as_group(value) for key, value in fields.items() if may_name_groups(key)}
    return Item(path, None if label == "-1" else label, splits.get(split), group_cells=groups or None)
