"""WebDataset: tar files in which `KEY.jpg` has its class in `KEY.cls`, or in `KEY.json`."""

import json
import re
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress

from workbench.data.groups import as_group, may_name_groups
from workbench.data.splits import split_of
from workbench.errors import WorkbenchError, listed
from workbench.formats.finder import the_one
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Item, Listing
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
    items = []
    for key in label_files if class_files else keys:  # a JSON file with no image is not a fault
        name = label_files[key]
        details = _fields(tree, f"{key}.json") if class_files and f"{key}.json" in inventory.sidecars else {}
        details = {field: value for field, value in details.items() if field not in _LABEL_FIELDS}
        try:
            items.append(_item(the_one(samples[key]), details | _fields(tree, name)))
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


def _item(path: str, fields: dict[str, str]) -> Item:
    """Make a sample's item. Raises ValueError, with the reason, if the fields hold no class."""
    label = _label(fields)
    if label is None:
        raise ValueError("it does not hold exactly one class")
    split = fields.get("split", "")
    groups = {key: as_group(value) for key, value in fields.items() if may_name_groups(key)}
    return Item(path, None if label == "-1" else label, split_of(split), group_cells=groups or None)
