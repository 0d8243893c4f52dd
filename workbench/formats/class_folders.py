"""Images in a folder for each class, perhaps inside a folder for each split. Or with no labels at all."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from workbench._util import files
from workbench.data.splits import is_split_name, split_names
from workbench.errors import WorkbenchError, counted, listed
from workbench.formats import split_lists
from workbench.formats.listing import Item, Listing
from workbench.formats.names import (
    IMAGE_WORDS,
    Finder,
    folder_of,
    folders_of,
    has_word,
    is_batch,
    is_role,
    is_structural,
    words,
)
from workbench.formats.tree import Tree, is_image_file, walk_sources

CLASS_FOLDERS = "class folders"
UNLABELLED = "images with no labels"


class Location(NamedTuple):
    """Where an image lies among class folders."""

    class_name: str
    split: str | None
    folder: str  # the path of its class's folder
    inside: list[str]  # the folders between that and the image


def read(tree: Tree) -> Listing | None:
    """Read class folders, or return None if all the folders have names such as `images` or `train`."""
    if all(is_structural(name) or split for name, split in _class_candidates(tree).items()):
        return None
    listing = require(tree)
    _join_spellings(listing)
    return listing


def last_resort(tree: Tree) -> Listing:
    """Take even folders such as `part_1` and `part_2` for classes, since nothing else labels the images."""
    classes = _class_candidates(tree)
    if len(classes) < 2 or any(split or has_word(name, IMAGE_WORDS) for name, split in classes.items()):
        return unlabelled(tree)
    listing = require(tree)
    listing.note(
        "guess",
        f"The folders {listed(classes, 4)} are taken for classes, though they may only hold parts of the images. "
        "wb.ImageFolder(path, labels=None) does without classes.",
    )
    return listing


def require(tree: Tree) -> Listing:
    """Take the folders for classes, with the splits of any lists beside them."""
    listing = folders_only(tree)
    if not any(item.split for item in listing.items) and split_lists.may_give_splits(tree, tree.others):
        split_lists.apply(listing, Finder(tree))
    return listing


def folders_only(tree: Tree) -> Listing:
    """Take the folders for classes, and read no other file."""
    items = [Item(path, location.class_name, location.split) for path, location in locations(tree.images).items()]
    if not items:
        raise no_classes(tree.path)
    listing = Listing(CLASS_FOLDERS, items, unlisted="an image outside any class folder")
    folders = _folder_parts(tree.images)
    above = "/".join(folders[0][: _wrapper_depth(folders)])
    if above:
        listing.note("info", f"The classes were found inside {files.printable(above)}.")
    return listing


def unlabelled(tree: Tree) -> Listing:
    listing = Listing(UNLABELLED, list(map(Item, tree.images)))
    listing.assign_splits()
    return listing


def fits(path: Path) -> bool:
    """Tell whether a path is a folder with images in its subfolders."""
    entries = walk_sources(path) if files.is_folder(path) else ()
    return any(entry.is_file and "/" in entry.name and is_image_file(path / entry.name) for entry in entries)


def no_classes(path: Path) -> WorkbenchError:
    return WorkbenchError(
        f"The images at {path} are not in class folders, and nothing else labels them. Choose the folder above, or "
        "give their labels in a table with wb.ImageList. wb.ImageFolder(path, labels='filenames') takes classes from "
        "their names, and labels=None does without.",
        advice='Or open them with {format="filenames"} or {format="unlabelled"}.',
    )


def folder_classes(images: Sequence[str]) -> dict[str, str]:
    """Return the class of each image that lies in what looks like a class folder. Empty unless there are several."""
    class_of = {path: location.class_name for path, location in locations(images).items()}
    splits = split_names(set(class_of.values()))
    classes = {name for name in splits if not (is_structural(name) or is_split_name(name))}
    if len(classes) < 2 or all(splits.values()):
        return {}
    return {path: name for path, name in class_of.items() if name in classes}


def locations(images: Sequence[str]) -> dict[str, Location]:
    """Locate those of the images that lie in a class's folder."""
    by_folder = _locations_of_folders(images)
    located = {path: by_folder.get(folder_of(path)) for path in images}
    return {path: location for path, location in located.items() if location}


def _class_candidates(tree: Tree) -> dict[str, str | None]:
    """Return the names of the would-be classes, each with the split that it is named for, if any."""
    return split_names(sorted({location.class_name for location in _locations_of_folders(tree.images).values()}))


def _join_spellings(listing: Listing) -> None:
    """Make one class of `train/cat` and `test/Cat`. Two spellings side by side in one split stay two classes."""
    spellings: dict[str, dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for item in sorted(listing.items, key=lambda item: item.split != "train"):
        name = str(item.class_name)
        spellings[name.casefold()][name].add(item.split)
    new_names: dict[str, str] = {}
    for splits_of in spellings.values():
        first, *others = splits_of
        share_no_split = sum(map(len, splits_of.values())) == len(set().union(*splits_of.values()))
        if share_no_split and len(first) > 1:
            new_names |= dict.fromkeys(others, first)
    if new_names:
        listing.rename_classes(new_names)
        listing.note(
            "guess",
            f"The folders {listed(new_names, 3)} are taken for {listed(new_names.values(), 3)}, as another split "
            "spells them. wb.ImageFolder keeps them apart.",
        )


def _folder_parts(images: Sequence[str]) -> list[list[str]]:
    """Split the path of each folder that holds images. Folders are few, so rules on them are quick on any dataset."""
    return [folder.split("/") for folder in folders_of(images) if folder]


def _locations_of_folders(images: Sequence[str]) -> dict[str, Location]:
    folders = _folder_parts(images)
    top = _wrapper_depth(folders)
    unwrapped = [parts[top:] for parts in folders]
    outer_splits = _splits_above_classes(unwrapped)
    inner_splits = {} if outer_splits else _splits_inside_classes(unwrapped)
    # An archive often repeats the split's name, as in train/train/roses. These top folders hold something else too.
    not_only_repeated = {name for name, *below in unwrapped if below[:1] != [name]}
    by_folder = {}
    for parts in folders:
        name, *below = parts[top:]
        split = outer_splits.get(name)
        depth = top
        if split:
            is_wrapped = len(below) > 1 and (below[0] == name or below[0] in IMAGE_WORDS)
            depth += 2 if is_wrapped or name not in not_only_repeated else 1
        if depth < len(parts) and (split or not outer_splits):
            class_name, *inside = parts[depth:]
            if inner_splits:
                split = inner_splits[inside[0]]
            class_folder = "/".join(parts[: depth + 1])
            by_folder["/".join(parts)] = Location(files.printable(class_name), split, class_folder, inside)
    return by_folder


def _wrapper_depth(folders: list[list[str]]) -> int:
    """Count the lone folders, such as a zip's top folder, that lie above the classes or splits."""
    return len(posixpath.commonprefix([parts[:-1] for parts in folders]))


def _splits_above_classes(folders: list[list[str]]) -> dict[str, str]:
    """Return the split of each top folder that is one. A lone `train` among other names is a class."""
    tops = split_names({parts[0] for parts in folders})
    splits = {name: split for name, split in tops.items() if split}
    has_subfolders = any(len(parts) > 1 and parts[0] in splits for parts in folders)
    return splits if has_subfolders and (len(splits) == len(tops) or len(set(splits.values())) > 1) else {}


def _splits_inside_classes(folders: list[list[str]]) -> dict[str, str | None]:
    """Return the split of each inner folder, if all are like `chair/train` and `chair/test`."""
    inner = {parts[1] if len(parts) > 1 else "" for parts in folders}
    return split_names(inner) if len(inner) > 1 and all(map(is_split_name, inner)) else {}


def reconcile_with_boxes(tree: Tree, listing: Listing, format: str) -> None:
    """Compare the classes of boxes with their images' folders. If they agree, each fills the other's gaps. Else ask."""
    class_of = {
        path: name
        for path, name in folder_classes(tree.images).items()
        if "segmentation" not in words(name) and not is_role(name)
    }
    classes = set(class_of.values())
    boxed = [item for item in listing.items if item.path in class_of and item.box_names]
    if not boxed or len(classes) < 2 or all(map(is_batch, classes)):
        return
    box_names: dict[str, set[str]] = defaultdict(set)  # in each class folder
    for item in boxed:
        box_names[class_of[item.path]].update(item.box_names)
    only_name = {folder: min(names) for folder, names in box_names.items() if len(names) == 1}
    without_boxes = classes - box_names.keys()
    is_one_to_one = len(set(only_name.values())) == len(classes)
    if is_one_to_one and all(name == folder or name not in classes for folder, name in only_name.items()):
        if format == "yolo" and all(map(str.isdecimal, listing.class_names)):
            _name_the_numbers(listing, {number: folder for folder, number in only_name.items()})
        else:
            class_of = {path: only_name[folder] for path, folder in class_of.items()}
        _label_images_without_boxes(listing, class_of)
    elif not without_boxes and all(class_of[item.path] in item.box_names for item in boxed):
        _label_images_without_boxes(listing, class_of)
    elif without_boxes or len(only_name) == len(box_names) or folder_of(boxed[0].path) in folders_of(listing.used):
        folder = min(without_boxes or (name for name in classes if box_names[name] != {name}))
        problem = "have no boxes" if without_boxes else f"have boxes of {listed(sorted(box_names[folder]), 3)}"
        path = str(tree.path)
        raise WorkbenchError(
            f"In {path}, the folders {listed(sorted(classes), 4)} and the boxes give different classes: the "
            f"images in {folder!r} {problem}. Say which is meant: wb.ImageFolder({path!r}) takes the folders, "
            f"and wb.open_dataset({path!r}, format={format!r}) the boxes.",
            advice=f'Or open it with {{format="folders"}} or {{format="{format}"}}.',
        )
    else:
        listing.note("guess", f"The classes are those of the boxes, and not the folders {listed(sorted(classes), 4)}.")


def _name_the_numbers(listing: Listing, names: dict[str, str]) -> None:
    listing.rename_classes(names)
    listing.class_names = [names[number] for number in listing.class_names if number in names]
    listing.note("guess", f"The boxes' class numbers are named for their folders: {listed(listing.class_names, 4)}.")


def _label_images_without_boxes(listing: Listing, class_of: dict[str, str]) -> None:
    for item in listing.items:
        if item.path in class_of and not item.box_names:
            item.class_name = class_of[item.path]
    unlisted = listing.unused(class_of)
    if unlisted:
        listing.items += [Item(path, class_of[path]) for path in unlisted]
        listing.assign_splits()
        listing.note("info", f"Kept {counted(len(unlisted), 'image')} with a class folder but no boxes: {unlisted[0]}.")
