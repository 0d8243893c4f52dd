"""A reading must account for what it was handed. Where it cannot, it stops and asks."""

import re
from collections import Counter
from itertools import combinations

import numpy as np

from workbench._util import files
from workbench.data.class_map import NO_CLASS
from workbench.data.splits import SPLITS, is_split_name
from workbench.errors import WorkbenchError, counted, listed
from workbench.sources import filenames, folder, masks, names
from workbench.sources.image_files import NOT_AN_IMAGE, FileSource
from workbench.sources.tables import cells
from workbench.sources.tree import TEXT_SUFFIXES

NEARLY_ALL = 0.95
_ENOUGH = 20  # images, for one class to be a sign of anything
_BINARY_SUFFIXES = (".mat", ".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".xls", ".xlsx", ".parquet", ".geojson")
_LABEL_WORDS = re.compile(r"label|annot|ground.?truth|(?<![a-z])gt(?![a-z])|bbox|boxes|polygon|regions|categor", re.I)
_MOST_READ = 100  # files that are searched for the names of images


def check(source: FileSource) -> None:
    for finding in (_unused_labels, _unused_masks, _odd_classes, _few_annotated, unshared_classes, _one_class):
        if seen := finding(source):
            raise question(source.path, f"Read as {source.format}, {seen}")


def question(path: object, seen: str) -> WorkbenchError:
    return WorkbenchError(
        f"It is not clear how to read {path}. {seen}. Say which is meant: wb.ImageFolder({str(path)!r}) takes the "
        "folders for classes (or labels='filenames', or labels=None), and wb.ImageList(table) takes the labels in "
        "a table.",
        advice='Or open it with {format="folders"}, or with coco, voc, yolo, masks, tables, filenames or unlabelled.',
    )


def unshared_classes(source: FileSource) -> str | None:
    labelled = source.class_indices != NO_CLASS
    classes = {
        name: set(source.class_indices[labelled & (source.splits == n)].tolist()) for n, name in enumerate(SPLITS)
    }
    for (first, own), (second, theirs) in combinations(classes.items(), 2):
        if first == "train" and own and theirs and not own & theirs:
            both = (listed((source.classes.names[place] for place in sorted(some)), 3) for some in (own, theirs))
            return f"the splits share no class: {first} has {next(both)}, and {second} has {next(both)}"
    return None


def _unused_labels(source: FileSource) -> str | None:
    tree, ignored = source.tree, {name for name, reason in source.ignored if reason == NOT_AN_IMAGE}
    # Food-101 has each of its lists a second time, as JSON.
    read = {name.rpartition(".")[0] for name in tree.others if files.printable(name) not in ignored}
    unused = [name for name in tree.with_suffix(*TEXT_SUFFIXES, *_BINARY_SUFFIXES) if not names.is_prose(name)]
    if not (unused := [name for name in unused if name.rpartition(".")[0] not in read]):
        return None
    stems = set(map(names.stem, tree.images))
    found = [name for name in unused if names.stem(name) in stems]  # a file for each image
    if len(found) < len(tree.images) / 4 and not any(name.lower().endswith((".xml", ".json")) for name in found):
        image_names = {path.rpartition("/")[2] for path in tree.images} | {one for one in stems if not one.isdecimal()}
        found = [name for name in unused[:_MOST_READ] if _may_label_all(source, name, image_names)]
    return f"it leaves out what look like labels or annotations: {listed(found, 3)}" if found else None


def _may_label_all(source: FileSource, name: str, image_names: set[str]) -> bool:
    """A table has been looked at already. If it says nothing of classes, it may lie beside class folders."""
    is_named = bool(_LABEL_WORDS.search(name) or is_split_name(names.stem(name)))
    is_stray_table = source.format == folder.CLASS_FOLDERS and name.lower().endswith(cells.SUFFIXES)
    if not name.lower().endswith(TEXT_SUFFIXES):
        return is_named and not is_stray_table
    text, count = source.tree.start_of(name), len(source.tree.images)
    has_rows = name.lower().endswith((".csv", ".tsv")) and text.count("\n") >= min(100, count / 2)
    if source.format == folder.UNLABELLED and (is_named or has_rows):
        return True
    mentions = len(image_names.intersection(re.split(r"""[\s,;:|"'<>\[\]{}/\\]+""", text)))
    if is_named:
        return mentions > 0
    is_telling = source.format != folder.CLASS_FOLDERS or (not is_stray_table and bool(_LABEL_WORDS.search(text)))
    return is_telling and mentions >= max(2, min(100, count / 4))


def _unused_masks(source: FileSource) -> str | None:
    """Masks that were left out, or were taken for images."""
    taken = {item.mask for item in source.items}
    if len(taken) > 1 or not (found := masks.candidates(source.tree.images)):
        return None
    if len(found) < len(source.tree.images) and masks.are_masks(source.tree, found):
        return f"it does not use what look like masks: {listed(found, 3)}"
    return None


def _odd_classes(source: FileSource) -> str | None:
    if source.format != folder.CLASS_FOLDERS:
        return None
    classes, counts = source.classes.names, Counter(item.class_name for item in source.items)
    odd = [name for name in classes if name.lower() in names.IMAGE_WORDS | {"annotations"}]
    if len(splits := [name for name in classes if is_split_name(name)]) > 1:
        odd += splits
    for name in splits:  # a lone `train` may be one of several vehicles, but then it holds no classes of its own
        inner = {names.folder_of(item.path) for item in source.items if item.class_name == name}
        odd += [name] if len(inner) > 1 and counts[name] > len(source) / 2 else []
    return f"its classes would be {listed(classes, 6)}, and {listed(odd[:1])} is no name for one" if odd else None


def _few_annotated(source: FileSource) -> str | None:
    if source.format in (folder.CLASS_FOLDERS, folder.UNLABELLED):
        return None
    used = {path for item in source.items for path in (item.path, item.mask)}
    left = [path for path in folder.class_folders(source.tree.images) if path not in used]
    if len(left) > len(source) + len(source.faults):
        return f"it leaves out {counted(len(left), 'image')} in what look like class folders, such as {left[0]}"
    return None


def _one_class(source: FileSource) -> str | None:
    if source.format not in (folder.CLASS_FOLDERS, filenames.FORMAT) or len(source) < _ENOUGH:
        return None
    counts = np.bincount(source.class_indices)
    if counts.max() > NEARLY_ALL * len(source):
        name = source.classes.names[counts.argmax()]
        return f"{counts.max():,} of its {len(source):,} images would be in the one class {name!r}"
    return None
