"""Images in a folder for each class, perhaps inside a folder for each split. Or with no labels at all."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

from workbench._util import files
from workbench.data.path_groups import subject_names
from workbench.data.splits import is_split_name, split_names, without_split
from workbench.errors import listed
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Item, Listing
from workbench.formats.names import (
    IMAGE_WORDS,
    base_name,
    folder_of,
    folders_of,
    is_batch,
    is_role,
    is_structural,
    stem_of,
)

CLASS_FOLDERS = "class folders"
Namesakes = list[tuple[str, str]]  # pairs of images with matching names, such as sharp/1.png and blurred/1.png
_MOST_SETS = 6  # with more sets of images than this, none is taken for versions or masks of another


class Location(NamedTuple):
    """Where an image is among class folders."""

    class_name: str
    split: str | None
    inside: tuple[str, ...]  # the folders between the class's and the image


def read(inventory: Inventory) -> list[Listing]:
    """Use the outermost folders that are not splits as the classes."""
    located = locations(inventory.photos())
    items = [Item(path, location.class_name, location.split) for path, location in located.items()]
    return [Listing("folders", items)] if items else []


def read_subfolders(inventory: Inventory) -> list[Listing]:
    """Take the innermost folders that may be classes, as `cat` is in `art/cat/images`."""
    images = inventory.photos()
    folders = {folder: files.printable(inventory.inside(folder)).split("/") for folder in folders_of(images)}
    subjects = subject_names({name for names in folders.values() for name in names})
    not_classes = subjects | IMAGE_WORDS | {""}
    classes = {
        folder: [name for name in names if not (name in not_classes or is_split_name(name) or is_batch(name))]
        for folder, names in folders.items()
    }
    items = [Item(path, classes[folder_of(path)][-1]) for path in images if classes[folder_of(path)]]
    listing = Listing("subfolders", items)
    splits = split_names(listing.classes())
    if all(splits.values()) and len(set(splits.values())) > 1:  # as with `cats_train` and `cats_test`
        listing.rename({name: without_split(name) for name in splits})
    return [listing] if listing.items else []


def read_unlabelled(inventory: Inventory) -> list[Listing]:
    return [Listing("unlabelled", [Item(path) for path in inventory.tree.images if path not in inventory.used])]


@lru_cache(4096)
def may_be_class(folder: str) -> bool:
    return bool(folder) and not (is_role(folder) or is_split_name(folder) or is_batch(folder))


def folder_classes(images: Sequence[str]) -> dict[str, str]:
    """Return the class of each image that is in what looks like a class folder. Empty unless there are several."""
    class_of = {path: location.class_name for path, location in locations(images).items()}
    splits = split_names(set(class_of.values()))
    classes = {name for name in splits if not (is_structural(name) or is_split_name(name))}
    if len(classes) < 2 or all(splits.values()):
        return {}
    return {path: name for path, name in class_of.items() if name in classes}


def locations(images: Sequence[str]) -> dict[str, Location]:
    """Locate those of the images that are in a class's folder."""
    by_folder = _locations_of_folders(images)
    located = {path: by_folder.get(folder_of(path)) for path in images}
    return {path: location for path, location in located.items() if location}


def namesakes(images: Sequence[str]) -> list[Namesakes]:
    """Find two sets of images whose files have the same names or numbers, and pair their files. Return all such pairs.

    A set is a class folder, or all files with one ending. `1.jpg`, `1.png` and `1_b.jpg` are in three sets.
    """
    stems = {path: stem_of(path) for path in images}
    present = set(stems.values())
    scenes = {path: _scene_of(stem, present) for path, stem in stems.items()}
    endings = {path: base_name(path).removeprefix(scene) for path, scene in scenes.items()}
    # The sets are first the endings, then each class's endings, and then the classes, whose files match by number.
    pairs = _pairs((path, endings[path], (folder_of(path), scenes[path])) for path in images)
    located = locations(images).items()
    if len({location.class_name for _, location in located}) <= _MOST_SETS:
        pairs += _pairs((path, (name, endings[path]), (split, scenes[path])) for path, (name, split, _) in located)
        pairs += _pairs((path, name, (split, _first_number(path))) for path, (name, split, _) in located)
    return pairs


def _pairs(images: Iterable[tuple[str, object, object]]) -> list[Namesakes]:
    """Pair the sets that have the same keys. An image is given as (path, set, key). No key may repeat in a set."""
    sets: dict[object, dict[object, str]] = defaultdict(dict)
    repeating = set()
    for path, set_name, key in images:
        if sets[set_name].setdefault(key, path) != path:
            repeating.add(set_name)
    unique = [paths for set_name, paths in sets.items() if set_name not in repeating]
    if len(unique) > _MOST_SETS:
        return []
    paired = []
    for first, second in permutations(unique, 2):
        pairs = [(path, second[key]) for key, path in first.items() if key in second]
        if len(pairs) >= max(2, 0.9 * len(first)):
            paired.append(pairs)
    return paired


def join_spellings(inventory: Inventory, listing: Listing) -> None:
    """Make one class of `train/cat` and `test/Cat`. Two spellings side by side in one split stay two classes."""
    splits_of = defaultdict(set)
    for item in listing.items:
        splits_of[str(item.class_name)].add(item.split)
    first_spellings: dict[str, str] = {}
    new_names = {}
    for name in sorted(splits_of, key=lambda name: "train" not in splits_of[name]):
        first = first_spellings.setdefault(name.casefold(), name)
        if len(name) > 1 and splits_of[first].isdisjoint(splits_of[name]):
            new_names[name] = first
    if new_names:
        listing.rename(new_names)
        inventory.note(
            "guess",
            f"The folders {listed(new_names, 3)} are read as {listed(new_names.values(), 3)}, which is their spelling "
            "in another split. wb.ImageFolder keeps them apart.",
        )


def _scene_of(stem: str, stems: set[str]) -> str:
    """Shorten `1_mask` to `1`, if another image has the stem `1`."""
    last_separator = stem.replace("-", "_").rfind("_")
    return stem[:last_separator] if last_separator > 0 and stem[:last_separator] in stems else stem


def _first_number(path: str) -> str:
    match = re.search(r"\d+", stem_of(path))
    return match[0] if match else path


def _locations_of_folders(images: Sequence[str]) -> dict[str, Location]:
    """Locate each folder that holds images. Folders are few, so rules on them are quick on any dataset."""
    folders = [folder.split("/") for folder in folders_of(images) if folder]
    # Skip the folders that wrap the whole dataset, such as a zip's top one.
    wrapper_depth = len(posixpath.commonprefix([parts[:-1] for parts in folders]))
    unwrapped = [parts[wrapper_depth:] for parts in folders]
    outer_splits = _splits_above_classes(unwrapped)
    inner_splits = {} if outer_splits else _splits_inside_classes(unwrapped)
    # An archive often repeats a split's name, as in train/train/roses.
    only_repeated = set(outer_splits) - {name for name, *below in unwrapped if below[:1] != [name]}
    by_folder = {}
    for folder, (name, *below) in zip(folders, unwrapped, strict=True):
        split = outer_splits.get(name)
        if not outer_splits:
            below = [name, *below]
        elif not split:
            continue
        elif name in only_repeated or (len(below) > 1 and below[0] in (name, *IMAGE_WORDS)):
            below = below[1:]  # skip the middle folder of train/train/roses or train/images/roses
        if below:
            class_name, *inside = below
            split = inner_splits[inside[0]] if inner_splits else split
            by_folder["/".join(folder)] = Location(files.printable(class_name), split, tuple(inside))
    return by_folder


def _splits_above_classes(folders: list[list[str]]) -> dict[str, str]:
    """Return the split of each top folder that is one. A lone `train` among other names is a class."""
    tops = split_names({parts[0] for parts in folders})
    splits = {name: split for name, split in tops.items() if split}
    has_subfolders = any(len(parts) > 1 and parts[0] in splits for parts in folders)
    are_convincing = len(splits) == len(tops) or len(set(splits.values())) > 1
    return splits if has_subfolders and are_convincing else {}


def _splits_inside_classes(folders: list[list[str]]) -> dict[str, str | None]:
    """Return the split of each inner folder, if all are like `chair/train` and `chair/test`."""
    inner = {parts[1] if len(parts) > 1 else "" for parts in folders}
    return split_names(inner) if len(inner) > 1 and all(map(is_split_name, inner)) else {}
