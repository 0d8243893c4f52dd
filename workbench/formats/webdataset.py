"""WebDataset: tar files in which `KEY.jpg` has its class in `KEY.cls`, or in `KEY.json`."""

import json
from contextlib import suppress

from workbench.errors import WorkbenchError, listed
from workbench.formats import names
from workbench.formats.listing import Item, Listing
from workbench.formats.tree import Tree

_SUFFIXES = (".cls", ".class", ".cls2", ".label")
_KEYS = ("label", "cls", "class", "class_name", "category")


def read(tree: Tree) -> Listing | None:
    if not (found := tree.with_suffix(*_SUFFIXES) or tree.with_suffix(".json")):
        return None
    images = {_key(path): path for path in tree.images}
    label_files = {_key(name): name for name in found if _key(name) in images}
    if len(images) < len(tree.images) or not label_files or _label(tree, next(iter(label_files.values()))) is None:
        return None
    listing = Listing("WebDataset", [], used=set(label_files.values()), unlisted="it has no class file")
    for key, name in label_files.items():
        if (label := _label(tree, name)) is None:
            listing.refuse(name, "it holds no single class", images[key])
        else:
            listing.items.append(Item(images[key], None if label == "-1" else label))
    for name in found:
        if _key(name) not in images and name.lower().endswith(_SUFFIXES):
            listing.refuse(name, "there is no image for it", name)
    if rest := [name for name in tree.others if _key(name) in images and name not in listing.used]:
        listing.notes.append(f"Left out each sample's {listed(sorted({name[len(_key(name)) :] for name in rest}))}.")
        listing.used.update(rest)
    listing.split_as({})
    return listing


def _key(path: str) -> str:
    return f"{names.folder_of(path)}/{names.stem(path)}".lstrip("/")


def _label(tree: Tree, name: str) -> str | None:
    with suppress(WorkbenchError, ValueError, RecursionError):
        label: object = tree.text(name).strip()
        if name.lower().endswith(".json"):
            fields = json.loads(str(label))
            label = next((fields[key] for key in _KEYS if key in fields), None) if isinstance(fields, dict) else None
        return str(label) if isinstance(label, str | int) and label != "" and "\n" not in str(label) else None
    return None
