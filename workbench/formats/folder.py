"""Images in a folder for each class, with the class in their names, or with no labels."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from workbench._util import files
from workbench.data.dataset import ListedDataset
from workbench.data.group_finding import GroupColumn
from workbench.data.origin import Call
from workbench.data.splits import is_split_name, split_names
from workbench.errors import WorkbenchError, brief, listed
from workbench.formats import archives, filenames, names, split_lists
from workbench.formats.finder import Finder
from workbench.formats.image_files import FileCatalog
from workbench.formats.listing import Item, Listing
from workbench.formats.opening import open_listing
from workbench.formats.tree import Tree, is_image_file, walk_sources

CLASS_FOLDERS, UNLABELLED = "class folders", "images with no labels"


class Place(NamedTuple):
    """Where an image lies among class folders."""

    class_name: str
    split: str | None
    folder: str  # that of its class, from the top
    inside: list[str]  # the folders between that and the image


class ImageFolder(ListedDataset):
    """A folder or an archive, read just as `labels` says, whatever else lies in it.

    "folders" is `path/class/…` or `path/split/class/…`, with any folders inside a class. "filenames" takes the
    class from before or after the number in each name, as in `cat.12.jpg`. None is for images with no labels.

    Folders that are named like a subject, as in `benign/patient_001`, are groups, which each stay in one split.
    `group_column="folder"` makes groups of the folders inside the classes whatever their names, and False of none.
    """

    def __init__(
        self, path: files.PathLike, *, labels: str | None = "folders", group_column: GroupColumn = None
    ) -> None:
        self._path, self._labels = files.existing_path(path), labels
        self._group_column = group_column
        options: dict[str, object] = {} if labels == "folders" else {"labels": labels}
        options["group_column"] = group_column
        self._call = Call("ImageFolder", str(self._path), options)
        if labels is None:
            self._call = Call("open_dataset", str(self._path), {"format": "unlabelled", "group_column": group_column})
        if labels not in ("folders", "filenames", None):
            raise WorkbenchError(f"labels is {brief(labels)}, but it must be 'folders', 'filenames' or None.")
        if not files.is_folder(self._path) and not archives.fits(self._path):
            raise WorkbenchError(f"{self._path} is a file. Give the folder that holds one folder for each class.")

    @property
    def path(self) -> Path:
        return self._path

    def _list(self) -> FileCatalog:
        if not (tree := Tree(self.path)).images:
            raise tree.no_images()
        if self._labels == "filenames":
            listing = filenames.insist(tree)
        else:
            listing = _as_folders(tree) if self._labels else unlabelled(tree)
        return open_listing(tree, listing, self._group_column)


def read(tree: Tree) -> Listing | None:
    """Class folders, with the splits of any lists beside them. None if the folders only hold the images."""
    if all(names.is_structural(name) or split for name, split in split_names(_classes(tree)).items()):
        return None
    listing = insist(tree)
    _join_spellings(listing)
    return listing


def last_resort(tree: Tree) -> Listing:
    """Where nothing else labels the images, even folders such as `part_1` and `part_2` are classes."""
    classes = split_names(_classes(tree))
    if len(classes) < 2 or any(split or set(names.words(name)) & names.IMAGE_WORDS for name, split in classes.items()):
        return unlabelled(tree)
    listing = insist(tree)
    listing.guesses.append(
        f"The folders {listed(classes, 4)} are taken for classes, though they may only hold parts of the images. "
        "wb.ImageFolder(path, labels=None) does without classes."
    )
    return listing


def insist(tree: Tree) -> Listing:
    listing = _as_folders(tree)
    if not any(item.split for item in listing.items) and split_lists.named_for_splits(tree.others):
        split_lists.apply(listing, Finder(tree))
    return listing


def unlabelled(tree: Tree) -> Listing:
    listing = Listing(UNLABELLED, [Item(path) for path in tree.images])
    listing.split_as({})
    return listing


def class_folders(images: Sequence[str]) -> dict[str, str]:
    """The class of each image that lies in what looks like a class folder. Empty unless there are several."""
    class_of = {path: place.class_name for path, place in places(images).items()}
    classes = split_names(set(class_of.values()))
    is_all_splits = all(classes.values())
    wanted = {name for name in classes if not (names.is_structural(name) or is_split_name(name) or is_all_splits)}
    return {path: name for path, name in class_of.items() if name in wanted} if len(wanted) > 1 else {}


def places(images: Sequence[str]) -> dict[str, Place]:
    """Those of the images that lie in a class's folder."""
    by_folder = _places_of_folders(images)
    return {path: place for path in images if (place := by_folder.get(names.folder_of(path)))}


def fits(path: Path) -> bool:
    entries = walk_sources(path) if files.is_folder(path) else ()
    return any(entry.is_file and "/" in entry.name and is_image_file(path / entry.name) for entry in entries)


def no_classes(path: Path) -> WorkbenchError:
    return WorkbenchError(
        f"The images at {path} are not in class folders, and nothing else labels them. Choose the folder above, or "
        "give their labels in a table with wb.ImageList. wb.ImageFolder(path, labels='filenames') takes classes from "
        "their names, and labels=None does without.",
        advice='Or open them with {format="filenames"} or {format="unlabelled"}.',
    )


def _classes(tree: Tree) -> list[str]:
    return sorted({place.class_name for place in _places_of_folders(tree.images).values()})


def _as_folders(tree: Tree) -> Listing:
    items = [Item(path, place.class_name, place.split) for path, place in places(tree.images).items()]
    if not items:
        raise no_classes(tree.path)
    paths = _folders(tree.images)
    above = "/".join(paths[0][: _depth_of_classes(paths)])
    notes = [f"The classes were found inside {files.printable(above)}."] if above else []
    return Listing(CLASS_FOLDERS, items, unlisted="an image outside any class folder", notes=notes)


def _join_spellings(listing: Listing) -> None:
    """`train/cat` and `test/Cat` are one class. `a` and `A`, side by side in one split, are two."""
    spellings: dict[str, dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for item in sorted(listing.items, key=lambda item: item.split != "train"):
        spellings[str(item.class_name).casefold()][str(item.class_name)].add(item.split)
    joined: dict[str | None, str] = {}
    for splits in spellings.values():
        first, *others = splits
        is_apart = sum(map(len, splits.values())) == len(set().union(*splits.values()))
        if others and is_apart and len(first) > 1:
            joined |= dict.fromkeys(others, first)
    if joined:
        listing.items = [one._replace(class_name=joined.get(one.class_name, one.class_name)) for one in listing.items]
        listing.guesses.append(
            f"The folders {listed(joined, 3)} are taken for {listed(joined.values(), 3)}, as another split spells "
            "them. wb.ImageFolder keeps them apart."
        )


def _folders(images: Sequence[str]) -> list[list[str]]:
    """Each folder that holds images, as its parts. They are few, so the rules below are quick on any dataset."""
    return [folder.split("/") for folder in dict.fromkeys(map(names.folder_of, images)) if folder]


def _places_of_folders(images: Sequence[str]) -> dict[str, Place]:
    paths = _folders(images)
    top = _depth_of_classes(paths)
    splits = _ready_made_splits([parts[top:] for parts in paths])
    inner = {} if splits else _splits_in_classes([parts[top:] for parts in paths])
    has_others = {parts[top] for parts in paths if parts[top + 1 : top + 2] != [parts[top]]}
    found = {}
    for parts in paths:
        at, split = top, splits.get(parts[top])
        if split:  # an archive often repeats the split's name: train/train/roses
            is_wrapped = len(parts) > top + 2 and (parts[top + 1] == parts[top] or parts[top + 1] in names.IMAGE_WORDS)
            at += 2 if is_wrapped or parts[top] not in has_others else 1
        if at < len(parts) and (split or not splits):
            name, *inside = parts[at:]
            split = inner[inside[0]] if inner else split
            found["/".join(parts)] = Place(files.printable(name), split, "/".join(parts[: at + 1]), inside)
    return found


def _depth_of_classes(paths: list[list[str]]) -> int:
    """How many lone folders, such as a zip's top folder, lie above the classes or splits."""
    depth = 0
    while paths and all(len(parts) > depth + 1 and parts[depth] == paths[0][depth] for parts in paths):
        depth += 1
    return depth


def _ready_made_splits(paths: list[list[str]]) -> dict[str, str]:
    """The split of each top folder that is one. A lone `train` among other names is a class."""
    tops = split_names({parts[0] for parts in paths})
    nested = {parts[0] for parts in paths if len(parts) > 1}
    splits = {name: split for name, split in tops.items() if split}
    others = tops.keys() - splits.keys()
    is_split = nested & splits.keys() and (not others or len(set(splits.values())) > 1)
    return splits if is_split else {}


def _splits_in_classes(paths: list[list[str]]) -> dict[str, str | None]:
    """As in `chair/train` and `chair/test`."""
    inner = {parts[1] if len(parts) > 1 else "" for parts in paths}
    return split_names(inner) if len(inner) > 1 and all(map(is_split_name, inner)) else {}
