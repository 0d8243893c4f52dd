"""YOLO: a text file for each image. A line is a class number, then a box's center, width and height in fractions."""

import re
from typing import Any

from workbench._util import documents
from workbench.data import class_files
from workbench.data.class_map import ClassMap
from workbench.data.splits import split_names
from workbench.errors import WorkbenchError, listed
from workbench.formats import names, split_lists
from workbench.formats.finder import Finder
from workbench.formats.listing import FRACTIONS, Item, Listing, Objects
from workbench.formats.tree import Tree

MAX_CLASSES = 100_000
_SLACK = 0.05  # by which rounding, or a box over the edge, takes a fraction past 0 or 1
_LINE = re.compile(r"\s*\d+(\.0*)?([ \t,]+[-+.\deE]+){4}")


def read(tree: Tree, only: str | None = None) -> Listing | None:
    texts = [name for name in tree.with_suffix(".txt") if not class_files.is_names_file(name.rpartition("/")[2])]
    stems = {names.stem(name).casefold() for name in texts}
    partners = names.Partners(path for path in tree.images if stems and names.stem(path).casefold() in stems)
    paired = {name: images for name in texts if (images := partners.of(name))}
    starts = (start for name in list(paired)[:2000] if (start := tree.start_of(name, 256).strip()))
    if not any(_LINE.match(start) for start, _ in zip(starts, range(20), strict=False)):
        return None
    listing = Listing("YOLO", [], used=set(paired), unlisted="its folder has no label files")
    settings = _settings(tree, listing, only)
    classes = _class_names(tree, listing, settings)
    found: dict[str, Objects] = {}
    notes: dict[str, None] = {}
    for name, images in paired.items():
        try:
            if len(images) > 1:
                raise ValueError(f"its image could be {listed(images)}")
            if images[0] in found:
                raise ValueError(f"{images[0]} has another label file too")
            found[images[0]] = _objects(tree.text(name), classes, "kpt_shape" in settings, notes)
        except (ValueError, WorkbenchError) as error:
            listing.refuse(name, error, images[0])
    if len(listing.faults) > 1 and not any(objects.names for objects in found.values()):
        name, reason = listing.faults[0]
        raise WorkbenchError(
            f"The text files in {tree.path} are named for its images, but none is in YOLO's format ({name}: {reason}). "
            f"Convert them to YOLO, COCO or Pascal VOC, or do without them: wb.ImageFolder({str(tree.path)!r}) takes "
            "the folders for classes, or with labels=None none."
        )
    label_folders = set(map(names.folder_of, paired))
    for name in texts:
        if name not in paired and names.folder_of(name) in label_folders and _LINE.match(tree.start_of(name, 256)):
            listing.refuse(name, "there is no image for it", name)
    # An image with no label file shows none of the classes.
    folders = set(map(names.folder_of, found))
    for path in tree.images:
        if names.folder_of(path) in folders and path not in listing.used:
            objects = found.get(path) or Objects(FRACTIONS)
            listing.items.append(Item(path, objects.class_name, objects=objects))
    if bare := len(listing.items) - len(found):
        listing.notes.append(f"{bare:,} of the images have no label file, and so no boxes.")
    if not classes:
        highest = max((int(name) for objects in found.values() for name in objects.names), default=-1)
        listing.class_names = list(map(str, range(highest + 1)))
    listing.notes += notes
    if splits := _splits(settings, [item.path for item in listing.items]):
        listing.split_as(splits)
    split_lists.apply(listing, Finder(tree))
    return listing


def _settings(tree: Tree, listing: Listing, only: str | None) -> dict[str, Any]:
    """data.yaml, under whatever name."""
    candidates = [only] if only else tree.with_suffix(".yaml", ".yml")
    found = {
        name: documents.parse_data(tree.text(name), tree.path / name)
        for name in candidates
        if re.search(r"(?m)^[\s{]*\W?names\W?\s*:", tree.start_of(name))
    }
    lists = [class_files.as_list(class_files.names_in(one, tree.path / name)) for name, one in found.items()]
    if any(one != lists[0] for one in lists):
        raise WorkbenchError(
            f"In {tree.path}, {listed(found)} name the classes differently. Give one in the place of the folder."
        )
    listing.used.update(found)
    return next(iter(found.values()), {})


def _class_names(tree: Tree, listing: Listing, settings: dict[str, Any]) -> dict[int, str]:
    beside = [name for name in tree.others if class_files.is_names_file(name.rpartition("/")[2])]
    beside = [name for name in beside if not name.endswith(".pbtxt")] + tree.with_suffix(".labels")
    lists = [class_files.parse_names(tree.text(name), tree.path / name, [], is_bare=True) for name in beside]
    if settings:
        lists = [class_files.names_in(settings, tree.path)]
    elif any(one != lists[0] for one in lists):
        raise WorkbenchError(f"In {tree.path}, {listed(beside)} name the classes differently. Keep the right one.")
    listing.used.update(beside)
    given = lists[0] if lists else {}
    named = ClassMap.by_label(
        dict(sorted(given.items()) if isinstance(given, dict) else enumerate(given)), has_names=True
    )
    listing.class_names = named.names
    return dict(zip(map(int, named.labels), named.names, strict=True))


def _objects(text: str, classes: dict[int, str], has_keypoints: bool, notes: dict[str, None]) -> Objects:
    objects = Objects(FRACTIONS)
    for number, line in enumerate(text.replace(",", " ").split("\n"), 1):
        if not line.strip():
            continue
        try:
            label, *values = map(float, line.split())
        except ValueError:
            raise ValueError(f"line {number} holds more than numbers") from None
        if len(values) == 5 or (len(values) > 4 and has_keypoints):
            notes["The numbers after each box are left out."], values = None, values[:4]
        if len(values) < 4 or len(values) % 2:
            raise ValueError(f"line {number} is neither a box nor an outline; key points need kpt_shape in data.yaml")
        if not all(-_SLACK <= value <= 1 + _SLACK for value in values):
            raise ValueError(f"line {number} is not in fractions of the image")
        if not label.is_integer() or (label not in classes if classes else not 0 <= label < MAX_CLASSES):
            raise ValueError(f"line {number} has the class {label:g}, which has no name")
        name = classes.get(int(label), str(int(label)))
        if len(values) == 4:
            x, y, width, height = values
            objects.add(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        else:
            notes["Each outline becomes the box around it."] = None
            objects.add(name, min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    return objects


def _splits(settings: dict[str, Any], images: list[str]) -> dict[str, str]:
    """By the folders that data.yaml gives. Their beginnings are often those of another machine."""
    folders, found = set(map(names.folder_of, images)), dict[str, str]()
    for key, split in split_names(key for key in ("train", "val", "valid", "test") if key in settings).items():
        for entry in settings[key] if isinstance(settings[key], list) else [settings[key]]:
            parts = [part for part in re.split(r"[\\/]", entry) if part.strip(".")] if isinstance(entry, str) else []
            ends = ("/".join(parts[start:]) for start in range(len(parts)))
            matches = ([folder for folder in folders if f"/{end}/" in f"/{folder}/"] for end in ends)
            if len(own := next(filter(None, matches), [])) < len(folders):
                found = dict.fromkeys(own, str(split)) | found
    return {path: found[names.folder_of(path)] for path in images if names.folder_of(path) in found}
