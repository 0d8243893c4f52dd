"""YOLO: a text file for each image. A line is a class number, then a box's center, width and height in fractions."""

import re
from collections.abc import Collection
from typing import Any

from workbench._util import documents
from workbench.data.class_names import Names, as_list, is_names_file, names_in, numbered, parse_names
from workbench.data.classes import ClassMap
from workbench.data.splits import split_names
from workbench.errors import WorkbenchError, counted, listed
from workbench.formats.finder import the_one
from workbench.formats.inventory import Inventory
from workbench.formats.listing import FRACTIONS, Item, Listing, Objects, from_center
from workbench.formats.names import base_name, folder_of, folders_of, splits_by_folder, splits_by_path

MAX_CLASSES = 100_000
SETTINGS = re.compile(r"(?m)^[\s{]*\W?(names|nc)\W?\s*:")  # in data.yaml, under whatever name it has
_SLACK = 0.05  # by which rounding, or a box over the edge, takes a fraction past 0 or 1
_LINE = re.compile(r"\s*\d+(\.0*)?([ \t,]+[-+.\deE]+){4}")


def read(inventory: Inventory) -> list[Listing]:
    tree = inventory.tree
    texts = inventory.unread(".txt", ".names", ".labels")

    def has_boxes(name: str) -> bool:
        return _LINE.match(tree.start_of(name, 256)) is not None

    label_files = [name for name in texts if name in inventory.sidecars]
    if not any(map(has_boxes, label_files[:2000])):
        return []
    names_files = [name for name in texts if is_names_file(base_name(name)) or name.endswith(".labels")]
    names_files = [name for name in names_files if tree.start_of(name, 256).strip() and not has_boxes(name)]
    label_files = [name for name in label_files if name not in names_files]
    settings = _settings(inventory)
    classes = _class_names(inventory, settings, names_files)

    objects_of: dict[str, Objects] = {}
    faults = {}
    for name in label_files:
        try:
            image = the_one(inventory.partners.of(name))
            if image in objects_of:
                raise ValueError(f"{image} has another label file too")
            objects_of[image] = _objects(tree.text(name), classes, "kpt_shape" in settings, inventory)
        except (ValueError, WorkbenchError) as error:
            faults[name] = error
    box_names = {name for objects in objects_of.values() for name in objects.names}
    if len(faults) > 1 and not box_names:
        name, reason = faults.popitem()
        problem = f"the text files are named for the images, but none is in YOLO's format ({name}: {reason})."
        raise inventory.question(problem, inventory.without(label_files))
    for name, reason in faults.items():
        inventory.refuse(name, reason, *inventory.partners.of(name)[:1])
    inventory.used.update(label_files)
    label_folders = folders_of(label_files)
    for name in inventory.unread(".txt"):
        if folder_of(name) in label_folders and has_boxes(name):
            inventory.refuse(name, "there is no image for it", name)

    image_folders = folders_of(objects_of)
    paths = [path for path in inventory.photos() if folder_of(path) in image_folders]
    splits = _splits(inventory, settings, paths)
    if len(paths) > len(objects_of):
        inventory.note(
            "info",
            f"There is no label file for {counted(len(paths) - len(objects_of), 'image')}, so they have no boxes.",
        )
    items = [Item(path, None, split, objects_of.get(path) or Objects(FRACTIONS)) for path, split in splits.items()]
    if not classes:
        highest = max(map(int, box_names), default=-1)
        classes = {label: str(label) for label in range(highest + 1)}
    return [Listing("yolo", items, label_files, list(classes.values()))]


def _settings(inventory: Inventory) -> dict[str, Any]:
    """Read data.yaml. If there are several, they must name the same classes and splits."""
    tree = inventory.tree
    names = [name for name in inventory.documents(".yaml", ".yml") if SETTINGS.search(tree.start_of(name))]
    settings = {name: documents.parse_data(tree.text(name), tree.path / name) for name in names}
    with_names = {name: names_in(data, tree.path / name) for name, data in settings.items() if "names" in data}
    _check_same_names(inventory, with_names)
    inventory.used.update(names)
    return settings[min(with_names or names)] if names else {}


def _class_names(inventory: Inventory, settings: dict[str, Any], names_files: list[str]) -> dict[Any, str]:
    """Return the name of each class number: from data.yaml, else from a file of names, else from the count `nc`."""
    tree = inventory.tree
    count = str(settings.get("nc"))
    names: Names = list(map(str, range(min(int(count), MAX_CLASSES)))) if count.isdecimal() else []
    if "names" in settings:
        names = names_in(settings, tree.path)
    elif names_files:
        by_file = {name: parse_names(tree.text(name), tree.path / name, [], is_bare=True) for name in names_files}
        _check_same_names(inventory, by_file)
        names = by_file[names_files[0]]
    inventory.used.update(names_files)
    by_label = numbered(names, ()) or {}
    return dict(zip(by_label, ClassMap.by_label(by_label, has_names=True).names, strict=True))


def _check_same_names(inventory: Inventory, by_file: dict[str, Names]) -> None:
    if len({tuple(as_list(names)) for names in by_file.values()}) > 1:
        choices = inventory.one_of({f"The names in {name!r}": [name] for name in by_file})
        raise inventory.question(f"{listed(by_file)} name the classes differently.", *choices)


def _objects(text: str, classes: dict[int, str], has_keypoints: bool, inventory: Inventory) -> Objects:
    objects = Objects(FRACTIONS)
    for number, line in enumerate(text.replace(",", " ").split("\n"), 1):
        if not line.strip():
            continue
        try:
            label, *values = map(float, line.split())
        except ValueError:
            raise ValueError(f"line {number} holds more than numbers") from None
        if len(values) == 5 or (len(values) > 4 and has_keypoints):
            inventory.note("info", "The numbers after each box are left out.")
            values = values[:4]
        if len(values) < 4 or len(values) % 2:
            raise ValueError(f"line {number} is neither a box nor an outline; key points need kpt_shape in data.yaml")
        if not all(-_SLACK <= value <= 1 + _SLACK for value in values):
            raise ValueError(f"line {number} is not in fractions of the image")
        if not label.is_integer() or int(label) not in (classes or range(MAX_CLASSES)):
            raise ValueError(f"line {number} has the class {label:g}, which has no name")
        if len(values) == 4:
            corners = from_center(*values)
        else:
            inventory.note("info", "Each outline becomes the box around it.")
            corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        objects.add(classes.get(int(label), str(int(label))), corners)
    return objects


def _splits(inventory: Inventory, settings: dict[str, Any], images: list[str]) -> dict[str, str | None]:
    """Return the images of the dataset, each with its split. data.yaml names a folder or a list for each split."""
    folders = folders_of(images)
    lists = inventory.documents(".txt")
    splits: dict[str, str | None] = {}
    for key, split in split_names(key for key in ("train", "val", "valid", "test") if key in settings).items():
        entries = settings[key]
        for entry in map(str, entries if isinstance(entries, list) else [entries]):
            matching = _matching(entry, folders)
            if matching == folders and split != "train":  # a folder that is missing, or one folder for every split
                continue
            members = [path for path in images if folder_of(path) in matching]
            named_lists = _matching(entry, lists) if entry.endswith(".txt") else set()
            for name in named_lists:
                lines = inventory.tree.text(name).split("\n")
                members = [paths[0] for paths in inventory.finder.choose(list(map(str.strip, lines)), name) if paths]
                inventory.used.add(name)
            splits |= dict.fromkeys(members, split)
    if "train" not in splits.values() or len(set(splits.values())) < 2:
        return dict.fromkeys(images)
    inventory.pass_over(splits_by_path(lists), "not named in data.yaml")
    # A folder that data.yaml does not name is left out, unless its own name says that it is held out.
    by_folder = splits_by_folder(images)
    splits = {path: split for path, split in by_folder.items() if split not in (None, "train")} | splits
    inventory.pass_over([path for path in images if path not in splits], "not named in data.yaml")
    return {path: splits[path] for path in images if path in splits}


def _matching(path: str, candidates: Collection[str]) -> set[str]:
    """Return the folders or files that hold the longest end of a path. Its beginning is often from another machine."""
    parts = [part for part in re.split(r"[\\/]", path) if part.strip(".")]
    for start in range(len(parts)):
        end = "/".join(parts[start:])
        matching = {name for name in candidates if f"/{end}/" in f"/{name}/"}
        if matching:
            return matching
    return set()
