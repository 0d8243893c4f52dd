"""YOLO: a text file for each image. A line is a class number, then a box's center, width and height in fractions."""

import re
from collections.abc import Collection
from typing import Any

from workbench._util import documents
from workbench.data.class_names import Names, as_list, is_names_file, names_in, numbered, parse_names
from workbench.data.classes import ClassMap
from workbench.data.splits import split_names
from workbench.errors import WorkbenchError, counted, listed
from workbench.formats.inventory import Inventory
from workbench.formats.listing import FRACTIONS, Item, Listing, Objects, from_center
from workbench.formats.names import base_name, folder_of, folders_of, shared_depth, splits_by_folder, splits_by_path
from workbench.formats.tree import Tree

MAX_CLASSES = 100_000
SETTINGS = re.compile(r"(?m)^[\s{]*\W?(names|nc)\W?\s*:")  # in data.yaml, under whatever name it has
_SLACK = 0.05  # how far a fraction may be below 0 or above 1, from rounding or a box over the edge
_LINE = re.compile(r"\s*\d+(\.0*)?([ \t,]+[-+.\deE]+){4}")


def read(inventory: Inventory) -> list[Listing]:
    tree = inventory.tree
    texts = inventory.unread(".txt", ".names", ".labels")
    label_files = [name for name in texts if name in inventory.sidecars]
    if not any(_has_boxes(tree, name) for name in label_files[:2000]):
        return []
    names_files = [name for name in texts if is_names_file(base_name(name)) or name.endswith(".labels")]
    names_files = [name for name in names_files if tree.start_of(name, 256).strip() and not _has_boxes(tree, name)]
    label_files = [name for name in label_files if name not in names_files]
    in_other_formats = {image for name in inventory.used & inventory.sidecars for image in inventory.partners.of(name)}
    settings, names_by_file = _settings(inventory)
    names_by_file = names_by_file or _names_in_files(inventory, names_files)
    inventory.used.update(names_files)
    classes_in = _classes_by_folder(inventory, folders_of(label_files), names_by_file, settings)

    objects_of = _read_label_files(inventory, label_files, classes_in, "kpt_shape" in settings)

    image_folders = folders_of(objects_of)
    in_other_formats -= objects_of.keys()
    paths = [path for path in inventory.photos() if folder_of(path) in image_folders and path not in in_other_formats]
    splits = _splits(inventory, settings, paths)
    if len(paths) > len(objects_of):
        inventory.note(
            "info",
            f"There is no label file for {counted(len(paths) - len(objects_of), 'image')}, so they have no boxes.",
        )
    items = [Item(path, None, split, objects_of.get(path) or Objects(FRACTIONS)) for path, split in splits.items()]
    class_names = list(dict.fromkeys(name for classes in classes_in.values() for name in classes.values()))
    if not class_names:
        highest = max((int(name) for objects in objects_of.values() for name in objects.names), default=-1)
        class_names = list(map(str, range(highest + 1)))
    return [Listing("yolo", items, label_files, class_names)]


def _has_boxes(tree: Tree, name: str) -> bool:
    return _LINE.match(tree.start_of(name, 256)) is not None


def _read_label_files(
    inventory: Inventory, label_files: list[str], classes_in: dict[str, dict[Any, str]], has_keypoints: bool
) -> dict[str, Objects]:
    """Return each image's boxes. A file that is invalid or has no image is a fault. If none is valid, ask."""
    objects_of = {}
    faults = {}
    images_of = {name: inventory.partners.of(name) for name in label_files}
    for image, name in inventory.files_by_image("label files", images_of).items():
        try:
            objects_of[image] = _objects(
                inventory.tree.text(name), classes_in[folder_of(name)], has_keypoints, inventory
            )
        except (ValueError, WorkbenchError) as error:
            faults[name] = error
    if len(faults) > 1 and not any(objects.names for objects in objects_of.values()):
        name, reason = faults.popitem()
        problem = f"the text files are named for the images, but none is in YOLO's format ({name}: {reason})."
        raise inventory.question(problem, inventory.without(label_files))
    for name, reason in faults.items():
        inventory.refuse(name, reason, *images_of[name])
    inventory.used.update(label_files)
    for name in inventory.unread(".txt"):
        if folder_of(name) in classes_in and _has_boxes(inventory.tree, name):
            inventory.refuse(name, "there is no image for it", name)
    return objects_of


def _settings(inventory: Inventory) -> tuple[dict[str, Any], dict[str, Names]]:
    """Read data.yaml, or the first of several. Also return the class names in each one that has any."""
    tree = inventory.tree
    names = [name for name in inventory.documents(".yaml", ".yml") if SETTINGS.search(tree.start_of(name))]
    settings = {name: documents.parse_data(tree.text(name), tree.path / name) for name in names}
    with_names = {name: names_in(data, tree.path / name) for name, data in settings.items() if "names" in data}
    inventory.used.update(names)
    first = settings[min(with_names or names)] if names else {}
    return first, with_names


def _names_in_files(inventory: Inventory, names_files: list[str]) -> dict[str, Names]:
    tree = inventory.tree
    return {name: parse_names(tree.text(name), tree.path / name, [], is_bare=True) for name in names_files}


def _classes_by_folder(
    inventory: Inventory, folders: set[str], names_by_file: dict[str, Names], settings: dict[str, Any]
) -> dict[str, dict[Any, str]]:
    """Name the class numbers in each folder of label files: by the nearest file of names, or else by the count `nc`.

    Exports that lie side by side may each have their own order. Any other difference between the files is a question.
    """
    if not names_by_file:
        count = str(settings.get("nc"))
        numbers = range(min(int(count), MAX_CLASSES)) if count.isdecimal() else ()
        return dict.fromkeys(sorted(folders), _by_number(list(map(str, numbers))))
    orders = {name: tuple(as_list(names)) for name, names in names_by_file.items()}
    file_of = {}
    for folder in sorted(folders):
        depths = {name: shared_depth(folder, folder_of(name)) for name in names_by_file}
        deepest = max(depths.values())
        nearest = [name for name, depth in depths.items() if depth == deepest]
        if len({orders[name] for name in nearest}) > 1:
            raise _which_names(inventory, nearest)
        file_of[folder] = nearest[0]
    unused_orders = set(orders.values()) - {orders[name] for name in file_of.values()}
    if unused_orders:
        raise _which_names(inventory, list(names_by_file))
    classes_of = {name: _by_number(names_by_file[name]) for name in set(file_of.values())}
    return {folder: classes_of[name] for folder, name in file_of.items()}


def _which_names(inventory: Inventory, names_files: list[str]) -> WorkbenchError:
    choices = inventory.one_of({f"The names in {name!r}": [name] for name in names_files})
    return inventory.question(f"{listed(names_files)} name the classes differently.", *choices)


def _by_number(names: Names) -> dict[Any, str]:
    by_label = numbered(names, ()) or {}
    return dict(zip(by_label, ClassMap.by_label(by_label, has_names=True).names, strict=True))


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
    """Return the candidates that best match a path. Leading folders are dropped until one does."""
    parts = [part for part in re.split(r"[\\/]", path) if part.strip(".")]
    for start in range(len(parts)):
        end = "/".join(parts[start:])
        matching = {name for name in candidates if f"/{end}/" in f"/{name}/"}
        if matching:
            return matching
    return set()
