"""A reading must account for the files that it was handed. Where it cannot, it stops and asks."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress

import numpy as np

from workbench.data.groups import subject_names
from workbench.data.splits import SPLITS, is_split_name
from workbench.errors import WorkbenchError, counted, listed
from workbench.formats import class_folders, filenames, masks
from workbench.formats.class_folders import CLASS_FOLDERS, UNLABELLED, Location
from workbench.formats.image_files import FileCatalog
from workbench.formats.names import IMAGE_WORDS, folder_of, folders_of, is_batch, is_role
from workbench.formats.tree import Tree
from workbench.formats.unread import UnreadFiles

_ENOUGH = 20  # images, for one large class to be a sign of anything
_MOST_FOLDERS = 20  # that are searched for a second set of masks
_MOST_SHOWN = 4  # folders in a call that a message spells out


def check(catalog: FileCatalog, format: str) -> None:
    """Raise where the reading may be wrong, and note a doubt where it may only be incomplete.

    `format` is the value of that option which reads the dataset in the same way, with no questions.
    """
    path = catalog.path
    unread = UnreadFiles(catalog)
    left_out = catalog.listing.unused(catalog.tree.images)
    problem = (
        _unread_labels(unread)
        or _unused_masks(catalog)
        or _odd_classes(catalog)
        or _few_annotated(catalog, left_out)
        or unshared_classes(catalog)
        or _one_class(catalog)
    )
    if problem:
        raise WorkbenchError(
            f"It is not clear how to read {path}. Read as {catalog.format}, {problem}. Say which is meant: "
            f"wb.ImageFolder({str(path)!r}) takes the folders for classes (or labels='filenames', or labels=None), "
            "and wb.ImageList(table) takes the labels in a table.",
            advice='Or open it with {format="folders"}, or with coco, voc, yolo, masks, tables, filenames or '
            "unlabelled.",
        )
    if catalog.format == CLASS_FOLDERS:
        _check_unnamed_masks(catalog.tree)
        _check_inner_folders(catalog)
    elif catalog.format == masks.FORMAT:
        _check_second_masks(catalog, left_out)
    split_files = unread.split_files()
    if split_files:
        raise WorkbenchError(
            f"In {path}, {listed(split_files, 3)} may give the official splits, but it is not clear which image is in "
            "which, so test images could be trained on. List each split's images in one train.txt, val.txt and "
            "test.txt, or give wb.ImageList a table with a split_column.",
            advice=f'To ignore those files and split anew, open it with {{format="{format}"}}.',
        )
    archived = unread.archived_classes()
    if archived:
        raise WorkbenchError(
            f"In {path}, the images in {listed(archived, 3)}, beside the class folders, would be left out. Unpack "
            "what is a class.",
            advice='To leave them out, open it with {format="folders"}.',
        )
    _note_losses(catalog, unread.boxes(), left_out)


def _note_losses(catalog: FileCatalog, box_files: list[str], left_out: list[str]) -> None:
    if box_files:
        catalog.note(
            "doubt",
            f"The classes are the folders, and {counted(len(box_files), 'file')} of what may be boxes or "
            f"outlines went unread: {listed(box_files, 2)}. Those are read from COCO, Pascal VOC and YOLO.",
        )
    # Unlike a test set in a folder of its own, images among the labelled ones were likely meant to have labels.
    folders = folders_of(catalog.listing.paths())
    unlabelled = [path for path in left_out if folder_of(path) in folders]
    count = len(catalog)
    if unlabelled and len(unlabelled) >= count:
        catalog.note(
            "doubt",
            f"Read as {catalog.format}, only {count:,} of the {count + len(unlabelled):,} images in their folders are "
            f"taken, and not {unlabelled[0]}, for one. Check that no labels are missing.",
        )


# Each of these returns the end of a sentence that says what is wrong, or None.


def _unread_labels(unread: UnreadFiles) -> str | None:
    label_files = unread.labels()
    return f"it leaves out what look like labels or annotations: {listed(label_files, 3)}" if label_files else None


def _unused_masks(catalog: FileCatalog) -> str | None:
    """Find masks that were left out, or were taken for images."""
    if len({item.mask for item in catalog.items}) > 1:
        return None
    candidates = masks.named_like_masks(catalog.tree.images)
    if masks.are_masks(catalog.tree, candidates):
        return f"it does not use what look like masks: {listed(candidates, 3)}"
    return None


def _odd_classes(catalog: FileCatalog) -> str | None:
    """Find class folders with names such as `images` or `train`."""
    if catalog.format != CLASS_FOLDERS:
        return None
    classes = catalog.classes.names
    odd = [name for name in classes if name.lower() in IMAGE_WORDS | {"annotations"}]
    if [name.lower() for name in odd] == ["image"] and sum(not is_role(name) for name in classes) > 1:
        catalog.note("guess", f"The folder {odd.pop()!r} is taken for a class like the others.")
    splits = list(filter(is_split_name, classes))
    for name in splits:
        # A lone `train` may be one of several vehicles, but then it is small or has no folders inside.
        paths = [item.path for item in catalog.items if item.class_name == name]
        if len(splits) > 1 or (len(folders_of(paths)) > 1 and len(paths) > len(catalog) / 2):
            odd.append(name)
    return f"its classes would be {listed(classes, 6)}, and {listed(odd[:1])} is no name for one" if odd else None


def _few_annotated(catalog: FileCatalog, left_out: list[str]) -> str | None:
    """Find class folders of which the annotations cover only a part."""
    if catalog.format in (CLASS_FOLDERS, UNLABELLED) or not left_out:
        return None
    used_masks = {item.mask for item in catalog.items}
    class_of = class_folders.folder_classes([path for path in catalog.tree.images if path not in used_masks])
    in_classes = [path for path in left_out if path in class_of]
    kept = catalog.listing.item_classes()
    dropped = {class_of[path] for path in in_classes} - kept
    if dropped and kept and catalog.format == masks.FORMAT:  # as when the healthy have no masks
        return f"it leaves out the class {min(dropped)!r}, whose images have no masks"
    if len(in_classes) > len(catalog) + len(catalog.faults):
        count = counted(len(in_classes), "image")
        return f"it leaves out {count} in what look like class folders, such as {in_classes[0]}"
    return None


def unshared_classes(catalog: FileCatalog) -> str | None:
    """Find a split that has none of the training split's classes."""
    classes = {}
    for number, split in enumerate(SPLITS):
        counts = catalog.class_counts(np.flatnonzero(catalog.splits == number))
        classes[split] = list(compress(catalog.classes.names, counts))
    trained = classes.pop("train")
    for split, names in classes.items():
        if trained and names and set(trained).isdisjoint(names):
            return f"the splits share no class: train has {listed(trained, 3)}, and {split} has {listed(names, 3)}"
    return None


def _one_class(catalog: FileCatalog) -> str | None:
    """Find a class that holds nearly all the images."""
    if catalog.format not in (CLASS_FOLDERS, filenames.FORMAT) or len(catalog) < _ENOUGH:
        return None
    [(name, count)] = Counter(item.class_name for item in catalog.items).most_common(1)
    if count > 0.95 * len(catalog):
        return f"{count:,} of its {len(catalog):,} images would be in the one class {name!r}"
    return None


# Masks that no name gives away


def _check_second_masks(catalog: FileCatalog, left_out: list[str]) -> None:
    if len(left_out) < len(catalog) / 2:
        return
    path = str(catalog.path)
    for folder in sorted(folders_of(left_out))[:_MOST_FOLDERS]:
        images = [image for image in left_out if folder_of(image) == folder]
        if masks.look_like_masks(catalog.tree, images):
            raise WorkbenchError(
                f"{path} seems to have two sets of masks, such as {catalog.items[0].mask} and {images[0]}. Say which "
                f"is meant: wb.open_dataset({path!r}, format='masks') takes the first, and wb.ImageList(table) those "
                "that a table names in a column 'mask'.",
                advice='Or open it with {format="masks"}.',
            )


def _check_unnamed_masks(tree: Tree) -> None:
    unnamed = {} if masks.named_like_masks(tree.images) else masks.unnamed_masks(tree)
    if unnamed:
        path = str(tree.path)
        raise WorkbenchError(
            f"In {path}, {listed(unnamed, 2)} look like the masks of the images with the same names. Say which is "
            f"meant: wb.open_dataset({path!r}, format='masks') takes them for masks, and wb.ImageFolder({path!r}) "
            "for a class.",
            advice='Or open it with {format="masks"} or {format="folders"}.',
        )


# Folders inside class folders, which may be the real classes or a second copy of the dataset


def _check_inner_folders(catalog: FileCatalog) -> None:
    """Raise where another level may hold the classes. Otherwise note the folders that were passed over."""
    tree = catalog.tree
    by_image = class_folders.locations(tree.images)
    locations = list(by_image.values())
    subjects = subject_names({name for location in locations for name in location.inside})
    counts: Counter[tuple[str, str]] = Counter()  # of the images, by class and inner folder
    inner: dict[str, set[str]] = {location.class_name: set() for location in locations}
    for location in locations:
        folders = [name for name in location.inside if name not in subjects]
        if folders:
            # Take the first that could be a class, as `mug` is in `webcam/images/mug` and `webcam/train/mug`.
            folder = next(filter(_may_be_class, folders), folders[0])
            counts[location.class_name, folder] += 1
            inner[location.class_name].add(folder)
    _check_nested_copy(tree, locations, inner)
    _check_shared_names(tree, locations, inner, counts)
    _check_beside_splits(tree, by_image)
    passed_over = {f"{outer}/{name}": count for (outer, name), count in counts.items() if _may_be_class(name)}
    if sum(passed_over.values()) > len(locations) / 2 and len(passed_over) > len(inner):
        catalog.note(
            "guess",
            f"The outer folders are taken for the classes, and not those inside them: {listed(sorted(passed_over), 4)}."
            " For the inner ones, give a list of the outer folders. If each holds one subject's images, give "
            'group_column="folder".',
        )


@lru_cache(4096)
def _may_be_class(folder: str) -> bool:
    return not (is_role(folder) or is_split_name(folder) or is_batch(folder))


def _check_nested_copy(tree: Tree, locations: list[Location], inner: dict[str, set[str]]) -> None:
    """Ask about `copy/cat` and `copy/dog` beside `cat` and `dog`."""
    plain_classes = {name for name, folders in inner.items() if inner.keys().isdisjoint(folders - {name})}
    for name, folders in inner.items():
        repeated = (folders & plain_classes) - {name}
        if len(repeated) > max(1, len(folders) / 2):
            copy = tree.path / next(location.folder for location in locations if location.class_name == name)
            raise _question(
                tree,
                f"{name!r} would be a class, but it holds folders named like the others: "
                f"{listed(sorted(repeated), 4)}. If it is a copy of the dataset, open it alone: "
                f"wb.open_dataset({str(copy)!r})",
                "takes it for a class",
            )


def _check_shared_names(
    tree: Tree, locations: list[Location], inner: dict[str, set[str]], counts: Counter[tuple[str, str]]
) -> None:
    """Ask about `art/cat` and `art/dog` beside `photo/cat` and `photo/dog`."""
    uses = Counter(name for _, name in counts)
    shared = {name for name, count in uses.items() if count > max(1, len(inner) / 2)}
    image_count = sum(count for (_, name), count in counts.items() if name in shared)
    if len(shared) > 1 and image_count > len(locations) / 2 and any(map(_may_be_class, shared)):
        outer = [location.folder for location in locations]
        raise _question(
            tree,
            f"The folders {listed(inner, 4)} hold the same folders, {listed(sorted(shared), 4)}, so either level "
            f"may be the classes. For the inner ones, merge the outer folders by class name: {_merge_call(tree, outer)}"
            + (", or one split's at a time to keep the splits" if len(folders_of(outer)) > 1 else ""),
            "keeps the outer ones",
        )


def _check_beside_splits(tree: Tree, by_image: dict[str, Location]) -> None:
    """Ask about `extra/cat` beside `train/cat` and `test/cat`."""
    classes = {location.class_name for location in by_image.values()}
    splits = folders_of(location.folder for location in by_image.values())
    parents = folders_of(splits)
    extra: Counter[str] = Counter()
    for path in tree.images:
        if path not in by_image:
            outer, _, name = folder_of(path).rpartition("/")
            if outer and name in classes and folder_of(outer) in parents:
                extra[outer] += 1
    if extra:
        raise _question(
            tree,
            f"Beside its splits, {listed(extra, 3)} would be left out, with {counted(extra.total(), 'image')} in "
            f"class folders. To train on them too, use {_merge_call(tree, [*sorted(splits), *extra])}",
            "leaves them out",
        )


def _merge_call(tree: Tree, folders: Iterable[str]) -> str:
    paths = [str(tree.path / name) for name in dict.fromkeys(folders)]
    if len(paths) > _MOST_SHOWN:
        return f"wb.open_dataset([{paths[0]!r}, {paths[1]!r}, …]), with all {len(paths):,}"
    return f"wb.open_dataset({paths})"


def _question(tree: Tree, problem: str, what_folders_do: str) -> WorkbenchError:
    unpack = " (unpack it first)" if tree.is_packed(tree.images[0]) else ""
    return WorkbenchError(
        f"It is not clear how to read {tree.path}. {problem}{unpack}. "
        f"wb.ImageFolder({str(tree.path)!r}) {what_folders_do}.",
        advice='So does {format="folders"}.',
    )
