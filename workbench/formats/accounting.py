"""A reading must account for what it was handed. Where it cannot, it stops and asks."""

from collections import Counter
from itertools import combinations

import numpy as np

from workbench.data.class_map import NO_CLASS
from workbench.data.splits import SPLITS, is_split_name
from workbench.errors import WorkbenchError, counted, listed
from workbench.formats import filenames, folder, levels, mask_files, masks, names
from workbench.formats.image_files import FileCatalog
from workbench.formats.unread import Unread

NEARLY_ALL = 0.95
_ENOUGH = 20  # images, for one class to be a sign of anything
_MOST_FOLDERS = 20  # that are searched for a second set of masks


def check(source: FileCatalog, format: str) -> None:
    """Raise where the reading may be wrong, and add a doubt where it may only be incomplete.

    `format` is the value of that option which reads the source in the same way, with no questions.
    """
    unread = Unread(source)
    if found := unread.labels():
        seen = f"it leaves out what look like labels or annotations: {listed(found, 3)}"
        raise question(source.path, f"Read as {source.format}, {seen}")
    for finding in (_unused_masks, _odd_classes, _few_annotated, unshared_classes, _one_class):
        if wrong := finding(source):
            raise question(source.path, f"Read as {source.format}, {wrong}")
    if source.format == folder.CLASS_FOLDERS:
        _check_unnamed_masks(source)
        levels.check(source)
    elif source.format == masks.FORMAT:
        _check_second_masks(source)
    if lists := unread.split_files():
        raise WorkbenchError(
            f"In {source.path}, {listed(lists, 3)} may give the official splits, but it is not clear which image is in "
            "which, so test images could be trained on. List each split's images in one train.txt, val.txt and "
            "test.txt, or give wb.ImageList a table with a split_column.",
            advice=f'To ignore those files and split anew, open it with {{format="{format}"}}.',
        )
    if packed := unread.packed_classes():
        raise WorkbenchError(
            f"In {source.path}, the images in {listed(packed, 3)}, beside the class folders, would be left out. Unpack "
            "what is a class.",
            advice='To leave them out, open it with {format="folders"}.',
        )
    doubts = [*unread.doubts(), *_many_left_out(source)]
    source.notes += doubts
    source.doubts += doubts


def question(path: object, seen: str) -> WorkbenchError:
    return WorkbenchError(
        f"It is not clear how to read {path}. {seen}. Say which is meant: wb.ImageFolder({str(path)!r}) takes the "
        "folders for classes (or labels='filenames', or labels=None), and wb.ImageList(table) takes the labels in "
        "a table.",
        advice='Or open it with {format="folders"}, or with coco, voc, yolo, masks, tables, filenames or unlabelled.',
    )


def unshared_classes(source: FileCatalog) -> str | None:
    labelled = source.class_indices != NO_CLASS
    classes = {
        name: set(source.class_indices[labelled & (source.splits == n)].tolist()) for n, name in enumerate(SPLITS)
    }
    for (first, own), (second, theirs) in combinations(classes.items(), 2):
        if first == "train" and own and theirs and not own & theirs:
            both = (listed((source.classes.names[place] for place in sorted(some)), 3) for some in (own, theirs))
            return f"the splits share no class: {first} has {next(both)}, and {second} has {next(both)}"
    return None


def _left_out(source: FileCatalog) -> list[str]:
    """The images that the reading says nothing of."""
    taken = source.used | {path for item in source.items for path in (item.path, item.mask)}
    return [path for path in source.tree.images if path not in taken]


def _check_second_masks(source: FileCatalog) -> None:
    """A set that no name gives away may be the one that is wanted."""
    left, path = _left_out(source), str(source.path)
    folders = sorted(set(map(names.folder_of, left))) if len(left) >= len(source) / 2 else []
    for folder_name in folders[:_MOST_FOLDERS]:
        own = [one for one in left if names.folder_of(one) == folder_name]
        if mask_files.look_like_masks(source.tree, own):
            raise WorkbenchError(
                f"{path} seems to have two sets of masks, such as {source.items[0].mask} and {own[0]}. Say which is "
                f"meant: wb.open_dataset({path!r}, format='masks') takes the first, and wb.ImageList(table) those "
                "that a table names in a column 'mask'.",
                advice='Or open it with {format="masks"}.',
            )


def _check_unnamed_masks(source: FileCatalog) -> None:
    tree, path = source.tree, str(source.path)
    if not mask_files.candidates(tree.images) and (found := mask_files.unnamed(tree)):
        raise WorkbenchError(
            f"In {path}, {listed(found, 2)} look like the masks of the images with the same names. Say which is "
            f"meant: wb.open_dataset({path!r}, format='masks') takes them for masks, and wb.ImageFolder({path!r}) "
            "for a class.",
            advice='Or open it with {format="masks"} or {format="folders"}.',
        )


def _unused_masks(source: FileCatalog) -> str | None:
    """Masks that were left out, or were taken for images."""
    taken = {item.mask for item in source.items}
    if len(taken) > 1 or not (found := mask_files.candidates(source.tree.images)):
        return None
    if len(found) < len(source.tree.images) and masks.are_masks(source.tree, found):
        return f"it does not use what look like masks: {listed(found, 3)}"
    return None


def _many_left_out(source: FileCatalog) -> list[str]:
    """Unlike a test set in a folder of its own, images among the labelled ones were likely meant to be labelled."""
    folders = {names.folder_of(item.path) for item in source.items}
    left = [path for path in _left_out(source) if names.folder_of(path) in folders]
    if not left or len(left) < len(source):
        return []
    return [
        f"Read as {source.format}, only {len(source):,} of the {len(source) + len(left):,} images in their folders are "
        f"taken, and not {left[0]}, for one. Check that no labels are missing."
    ]


def _odd_classes(source: FileCatalog) -> str | None:
    if source.format != folder.CLASS_FOLDERS:
        return None
    classes, counts = source.classes.names, Counter(item.class_name for item in source.items)
    odd = [name for name in classes if name.lower() in names.IMAGE_WORDS | {"annotations"}]
    if [name.lower() for name in odd] == ["image"] and sum(not names.is_role(name) for name in classes) > 1:
        source.guesses.append(f"The folder {odd.pop()!r} is taken for a class like the others.")
    if len(splits := [name for name in classes if is_split_name(name)]) > 1:
        odd += splits
    for name in splits:  # a lone `train` may be one of several vehicles, but then it holds no classes of its own
        inner = {names.folder_of(item.path) for item in source.items if item.class_name == name}
        odd += [name] if len(inner) > 1 and counts[name] > len(source) / 2 else []
    return f"its classes would be {listed(classes, 6)}, and {listed(odd[:1])} is no name for one" if odd else None


def _few_annotated(source: FileCatalog) -> str | None:
    if source.format in (folder.CLASS_FOLDERS, folder.UNLABELLED):
        return None
    taken_masks = {item.mask for item in source.items}
    in_folders = folder.class_folders([path for path in source.tree.images if path not in taken_masks])
    left = [path for path in _left_out(source) if path in in_folders]
    kept = {item.class_name for item in source.items}
    dropped = {in_folders[path] for path in left} - kept
    if dropped and source.format == masks.FORMAT and kept != {None}:  # as when the healthy have no masks
        return f"it leaves out the class {min(dropped)!r}, whose images have no masks"
    if len(left) > len(source) + len(source.faults):
        return f"it leaves out {counted(len(left), 'image')} in what look like class folders, such as {left[0]}"
    return None


def _one_class(source: FileCatalog) -> str | None:
    if source.format not in (folder.CLASS_FOLDERS, filenames.FORMAT) or len(source) < _ENOUGH:
        return None
    counts = np.bincount(source.class_indices)
    if counts.max() > NEARLY_ALL * len(source):
        name = source.classes.names[counts.argmax()]
        return f"{counts.max():,} of its {len(source):,} images would be in the one class {name!r}"
    return None
