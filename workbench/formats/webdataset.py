"""WebDataset: tar files in which `KEY.jpg` has its class in `KEY.cls`, or in `KEY.json`."""

import json
from contextlib import suppress

from workbench.errors import WorkbenchError, listed
from workbench.formats.listing import Item, Listing
from workbench.formats.names import folder_of, stem_of
from workbench.formats.tree import Tree, has_suffix

_LABEL_SUFFIXES = (".cls", ".class", ".cls2", ".label")
_LABEL_FIELDS = ("label", "cls", "class", "class_name", "category")


def read(tree: Tree) -> Listing | None:
    class_files = tree.with_suffix(*_LABEL_SUFFIXES)
    candidates = class_files or tree.with_suffix(".json")
    if not candidates:
        return None
    images = {_key(path): path for path in tree.images}
    label_files = {_key(name): name for name in candidates if _key(name) in images}
    if len(images) < len(tree.images) or not label_files or _label(tree, next(iter(label_files.values()))) is None:
        return None
    listing = Listing("WebDataset", used=set(label_files.values()), unlisted="it has no class file")
    for key, name in label_files.items():
        label = _label(tree, name)
        if label is None:
            listing.refuse(name, "it holds no single class", images[key])
        else:
            listing.items.append(Item(images[key], None if label == "-1" else label))
    for name in class_files:
        if _key(name) not in images:
            listing.refuse(name, "there is no image for it", name)
    rest = [name for name in tree.others if _key(name) in images and name not in listing.used]
    if rest:
        suffixes = {name.removeprefix(_key(name)) for name in rest}
        listing.note("info", f"Left out each sample's {listed(sorted(suffixes))}.")
        listing.used.update(rest)
    listing.assign_splits()
    return listing


def _key(path: str) -> str:
    return f"{folder_of(path)}/{stem_of(path)}".lstrip("/")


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
