"""WebDataset: tar files in which `KEY.jpg` has its class in `KEY.cls`, or in `KEY.json`."""

import json
import re
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress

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
    if not keys or _label(tree, label_files[keys[0]]) is None:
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
        label = _label(tree, name)
        try:
            if label is None:
                raise ValueError("it does not hold exactly one class")
            items.append(Item(the_one(samples[key]), None if label == "-1" else label))
        except ValueError as error:
            inventory.refuse(name, error, *samples[key])
        inventory.used.add(name)
    if class_files:
        rest = [name for name in tree.others if _key(name, label_files) in label_files]
        inventory.pass_over(rest, "a sample's class is in its class file")
    return [Listing("webdataset", items, [label_files[key] for key in keys])]


def _key(path: str, keys: Container[str]) -> str:
    """Return a file's sample. Its key ends at the first dot of the name, unless a label file has a longer one."""
    whole = path.rpartition(".")[0]
    return whole if whole in keys else re.sub(r"\.[^/]*$", "", path)


def _label(tree: Tree, name: str) -> str | None:
    """Return the one class that a file holds, or None."""
    with suppress(WorkbenchError, ValueError, RecursionError):
        text = tree.text(name).strip()
        fields = json.loads(text) if has_suffix(name, ".json") else {"label": text}
        if isinstance(fields, dict):
            label = next((fields[key] for key in _LABEL_FIELDS if key in fields), None)
            if isinstance(label, str | int) and "\n" not in str(label):
                return str(label) or None
    return None
