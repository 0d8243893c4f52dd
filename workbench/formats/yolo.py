"""YOLO: a text file for each image. A line is a class number, then a box's center, width and height in fractions."""

import re
from itertools import islice
from typing import Any

from workbench._util import documents
from workbench.data.classes import ClassMap, as_list, is_names_file, names_in, numbered, parse_names
from workbench.data.splits import split_names
from workbench.errors import WorkbenchError, listed
from workbench.formats import split_lists
from workbench.formats.listing import FRACTIONS, Item, Listing, Objects, from_center
from workbench.formats.names import Finder, Partners, base_name, folder_of, folders_of, stem_of
from workbench.formats.tree import Tree

MAX_CLASSES = 100_000
_SLACK = 0.05  # by which rounding, or a box over the edge, takes a fraction past 0 or 1
_LINE = re.compile(r"\s*\d+(\.0*)?([ \t,]+[-+.\deE]+){4}")


def read(tree: Tree, only: str | None = None) -> Listing | None:
    """Read a YOLO dataset. `only` names its data.yaml."""
    texts = [name for name in tree.with_suffix(".txt") if not is_names_file(base_name(name))]
    stems = {stem_of(name).casefold() for name in texts}
    partners = Partners(path for path in tree.images if stems and stem_of(path).casefold() in stems)
    images_of = {name: partners.of(name) for name in texts}
    label_files = [name for name in texts if images_of[name]]
    starts = filter(None, (tree.start_of(name, 256).strip() for name in label_files[:2000]))
    if not any(map(_LINE.match, islice(starts, 20))):
        return None
    listing = Listing("YOLO", used=set(label_files), unlisted="its folder has no label files")
    settings = _settings(tree, listing, only)
    classes = _class_names(tree, listing, settings)
    objects_of: dict[str, Objects] = {}
    for name in label_files:
        image, *other_images = images_of[name]
        try:
            if other_images:
                raise ValueError(f"its image could be {listed(images_of[name])}")
            if image in objects_of:
                raise ValueError(f"{image} has another label file too")
            objects_of[image] = _objects(tree.text(name), classes, "kpt_shape" in settings, listing)
        except (ValueError, WorkbenchError) as error:
            listing.refuse(name, error, image)
    box_names = {name for objects in objects_of.values() for name in objects.names}
    if len(listing.faults) > 1 and not box_names:
        name, reason = listing.faults[0]
        raise WorkbenchError(
            f"The text files in {tree.path} are named for its images, but none is in YOLO's format ({name}: {reason}). "
            f"Convert them to YOLO, COCO or Pascal VOC, or do without them: wb.ImageFolder({str(tree.path)!r}) takes "
            "the folders for classes, or with labels=None none."
        )
    label_folders = folders_of(label_files)
    for name in texts:
        if not images_of[name] and folder_of(name) in label_folders and _LINE.match(tree.start_of(name, 256)):
            listing.refuse(name, "there is no image for it", name)
    image_folders = folders_of(objects_of)
    for path in tree.images:
        if folder_of(path) in image_folders and path not in listing.used:
            objects = objects_of.get(path) or Objects(FRACTIONS)  # with no label file, it shows none of the classes
            listing.items.append(Item(path, objects.class_name, objects=objects))
    without_file = len(listing.items) - len(objects_of)
    if without_file:
        listing.note("info", f"{without_file:,} of the images have no label file, and so no boxes.")
    listing.class_names = list(classes.values() or map(str, range(max(map(int, box_names), default=-1) + 1)))
    splits = _splits(settings, listing.paths())
    if splits:
        listing.assign_splits(splits)
    split_lists.apply(listing, Finder(tree))
    return listing


def _settings(tree: Tree, listing: Listing, only: str | None) -> dict[str, Any]:
    """Read data.yaml, under whatever name it has."""
    candidates = [only] if only else tree.with_suffix(".yaml", ".yml")
    settings = {
        name: documents.parse_data(tree.text(name), tree.path / name)
        for name in candidates
        if re.search(r"(?m)^[\s{]*\W?names\W?\s*:", tree.start_of(name))
    }
    lists = {tuple(as_list(names_in(settings[name], tree.path / name))) for name in settings}
    if len(lists) > 1:
        raise WorkbenchError(
            f"In {tree.path}, {listed(settings)} name the classes differently. Give one in the place of the folder."
        )
    listing.used.update(settings)
    return next(iter(settings.values()), {})


def _class_names(tree: Tree, listing: Listing, settings: dict[str, Any]) -> dict[Any, str]:
    """Return the name of each class number, from data.yaml or else from a file of names."""
    sources = [name for name in tree.others if is_names_file(base_name(name)) and not name.endswith(".pbtxt")]
    sources += tree.with_suffix(".labels")
    lists = [parse_names(tree.text(name), tree.path / name, [], is_bare=True) for name in sources]
    if settings:
        lists = [names_in(settings, tree.path)]
    if any(names != lists[0] for names in lists):
        raise WorkbenchError(f"In {tree.path}, {listed(sources)} name the classes differently. Keep the right one.")
    listing.used.update(sources)
    by_label = numbered(lists[0] if lists else [], ()) or {}
    return dict(zip(by_label, ClassMap.by_label(by_label, has_names=True).names, strict=True))


def _objects(text: str, classes: dict[int, str], has_keypoints: bool, listing: Listing) -> Objects:
    objects = Objects(FRACTIONS)
    for number, line in enumerate(text.replace(",", " ").split("\n"), 1):
        if not line.strip():
            continue
        try:
            label, *values = map(float, line.split())
        except ValueError:
            raise ValueError(f"line {number} holds more than numbers") from None
        if len(values) == 5 or (len(values) > 4 and has_keypoints):
            listing.note("info", "The numbers after each box are left out.")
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
            listing.note("info", "Each outline becomes the box around it.")
            corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        objects.add(classes.get(int(label), str(int(label))), corners)
    return objects


def _splits(settings: dict[str, Any], images: list[str]) -> dict[str, str]:
    """Return each image's split, by the folders that data.yaml gives."""
    folders = folders_of(images)
    by_folder: dict[str, Any] = {}
    for key, split in split_names(key for key in ("train", "val", "valid", "test") if key in settings).items():
        entries = settings[key]
        for entry in entries if isinstance(entries, list) else [entries]:
            matching = _matching_folders(entry, folders) if isinstance(entry, str) else []
            if len(matching) < len(folders):
                by_folder = dict.fromkeys(matching, split) | by_folder
    return {path: by_folder[folder_of(path)] for path in images if folder_of(path) in by_folder}


def _matching_folders(path: str, folders: set[str]) -> list[str]:
    """Return the folders that hold the longest end of a path. Its beginning is often from another machine."""
    parts = [part for part in re.split(r"[\\/]", path) if part.strip(".")]
    for start in range(len(parts)):
        end = "/".join(parts[start:])
        matching = [folder for folder in folders if f"/{end}/" in f"/{folder}/"]
        if matching:
            return matching
    return []
