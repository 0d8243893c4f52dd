"""Merge what the formats say about the images. Columns that agree, complete or rename each other become one.

Where they differ, the user is asked. "Ours" is what has been merged so far, and "theirs" is the listing being added.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields
from enum import Enum, auto
from itertools import product

import numpy as np

from workbench.data.classes import normalized
from workbench.data.path_groups import subject_names
from workbench.data.splits import SPLITS, is_split_name, split_of
from workbench.errors import Choice, WorkbenchError, listed
from workbench.formats.inventory import Inventory
from workbench.formats.listing import FRACTIONS, Item, Listing, Objects
from workbench.formats.names import (
    IMAGE_WORDS,
    base_name,
    folders_of,
    has_word,
    is_batch,
    series_of,
    splits_by_folder,
    splits_by_path,
    words,
)

Pairs = dict[tuple[str, str], str]  # from (our class, their class) to an image that has these two

_COLUMNS = [field.name for field in fields(Item) if field.name != "split"]
# The name of a patient or a recording has a serial number. That of a site is like `hospital_north` or `Center2`.
_SOURCE = re.compile(
    r"(?i)[\W_]\d{3}|\d{4}|^(site|hospital|clinic|institution|region|scanner|vendor)[\W_]"
    r"|^(site|hospital|clinic|cent(er|re)|city|domain|region|source)[\W_]*(\d+|[a-z])$"
)
_LEAST_GROUPS = 3  # one for each split

Splits = dict[str, str | None]  # by an image's path


class Relation(Enum):
    SAME = auto()
    RENAMED = auto()
    CONFLICT = auto()


def reconcile(inventory: Inventory, stated: list[Listing], inferred: Listing | None) -> Listing:
    """Merge the listings that files state, and then the one that is inferred from the images' paths."""
    merger = _Merger(inventory)
    for listing in filter(None, [*stated, inferred]):
        names = {item.class_name for item in listing.items}.union(listing.class_names)
        listing.rename({name: normalized(name) for name in names if name and name != normalized(name)})
    for listing in filter(Listing.is_labelled, stated):
        merger.add_stated(listing)
    if inferred and not merger.add_inferred(inferred):
        inferred = None
    for listing in stated:
        if not listing.is_labelled():
            merger.complete(listing.items)
    for item in merger.merged.items:
        item.settle_class()
    assign_splits(inventory, merger.merged.items, stated, inferred)
    return merger.merged


class _Merger:
    def __init__(self, inventory: Inventory) -> None:
        self.merged = Listing("", [])
        self._inventory = inventory
        self._sources: list[Listing] = []
        self._by_path: dict[str, Item] = {}

    def add_stated(self, listing: Listing) -> None:
        pairs = self._pairs(listing)
        relation = self._relation(pairs, listing)
        if relation is Relation.CONFLICT:
            ours, theirs = _first_difference(pairs)
            raise self._which_file(listing, pairs[ours, theirs], f"is {ours!r} in one and {theirs!r} in the other")
        for item in listing.items:
            if item.path in self._by_path and _boxes_differ(self._by_path[item.path].objects, item.objects):
                raise self._which_file(listing, item.path, "has different boxes in the two")
        if relation is Relation.RENAMED:
            self._rename(listing, pairs, prefers_ours=True)
        self._add(listing)

    def add_inferred(self, listing: Listing) -> bool:
        """Add the classes that the paths give. Return False if they are not classes, or the files override them."""
        classes = self.merged.classes()
        has_boxes = self.merged.names_boxes()
        has_only_masks = self.merged.format == "masks" and not classes
        if has_only_masks and listing.format == "folders" and not self._are_classes_beside_masks(listing):
            return False
        pairs = self._pairs(listing)
        relation = self._relation(pairs, listing)
        is_unrelated = classes and not pairs and classes.isdisjoint(listing.classes())
        # If the boxes rename only some of the folders, it is not clear whether the other folders are classes.
        is_partial = has_boxes and relation is Relation.RENAMED and len(pairs) < len(listing.classes())
        if relation is Relation.CONFLICT or is_unrelated or is_partial:
            self._check_files_overrule(listing, pairs)
            if classes & listing.classes():  # the files correct some of the folders' labels
                self._add(listing)
                return True
            self._inventory.note("guess", f"The folders {listing.preview()} are not used as classes.")
            return False
        if relation is Relation.RENAMED:
            self._rename(listing, pairs, prefers_ours=has_boxes or self.merged.format != "tables")
        self._add(listing)
        return True

    def complete(self, items: list[Item]) -> None:
        """Fill the empty columns of the merged images from these items."""
        for item in items:
            earlier = self._by_path.get(item.path, item)
            if earlier is not item:
                for name in _COLUMNS:
                    setattr(earlier, name, getattr(earlier, name) or getattr(item, name))

    def _add(self, listing: Listing) -> None:
        merged = self.merged
        for item in listing.items:
            earlier = self._by_path.setdefault(item.path, item)
            # A table may list an image again with another class. That mistake stays, for the audit to show.
            has_other_class = (
                item.class_name and earlier.class_name not in (None, item.class_name) and not earlier.objects
            )
            if earlier is item or (has_other_class and listing.files) or self._inventory.named:
                merged.items.append(item)
        self.complete(listing.items)
        merged.format = merged.format or listing.format
        merged.class_names = list(dict.fromkeys([*merged.class_names, *listing.class_names]))
        self._sources.append(listing)

    def _pairs(self, listing: Listing) -> Pairs:
        """Pair our class of each image with the listing's. Boxes of several classes agree with any one of those."""
        pairs: Pairs = {}
        for item in listing.items:
            if item.path in self._by_path:
                ours = self._by_path[item.path].classes
                shared = ours & item.classes
                of_image = [(name, name) for name in shared] or product(ours, item.classes)
                pairs |= dict.fromkeys(of_image, item.path)
        return pairs

    def _relation(self, pairs: Pairs, listing: Listing) -> Relation:
        renamed = {name for ours, theirs in pairs if ours != theirs for name in (ours, theirs)}
        if not renamed:
            return Relation.SAME
        is_one_to_one = len(pairs) == len({ours for ours, _ in pairs}) == len({theirs for _, theirs in pairs})
        swaps_names = renamed & self.merged.classes() & listing.classes()
        return Relation.RENAMED if is_one_to_one and not swaps_names else Relation.CONFLICT

    def _rename(self, listing: Listing, pairs: Pairs, *, prefers_ours: bool) -> None:
        """Give two listings one set of names. With `prefers_ours`, ours are kept, unless only ours are numbers."""
        our_name, their_name = _first_difference(pairs)
        if prefers_ours and (their_name.isdecimal() or not our_name.isdecimal()):
            listing.rename({theirs: ours for ours, theirs in pairs})
        else:
            self.merged.rename(dict(pairs.keys()))
        self._inventory.note(
            "guess", f"The classes have two sets of names, and {our_name!r} is the same as {their_name!r}."
        )

    def _check_files_overrule(self, folders: Listing, pairs: Pairs) -> None:
        """Ask, unless the user has chosen the files, or the folders only store the images and are not classes."""
        inventory = self._inventory
        if inventory.options.format or inventory.options.label_column is not None:
            return
        source = next(listing for listing in self._sources if listing.classes())
        unlabelled = [item.path for item in folders.items if item.path not in self._by_path]
        would_lose_most = len(unlabelled) > len(self._by_path)
        would_lose_training = not pairs and any(item.split == "train" for item in folders.items)
        if not would_lose_most and not would_lose_training and self._are_storage(folders, source, pairs):
            return

        origin = "folders" if folders.format == "folders" else "file names"
        ours, theirs = _first_difference(pairs)
        if ours:
            problem = f"{pairs[ours, theirs]} is {theirs!r} by its path and is labelled {ours!r}"
        else:
            problem = f"{unlabelled[0]} has no label"
        raise inventory.question(
            f"the {origin} and {listed(source.files, 1)} give different classes: {problem}.",
            Choice(f"The {origin}: {folders.preview()}", {"format": folders.format}),
            Choice(f"The labels: {source.preview()}", {"format": source.format}),
        )

    def _are_storage(self, folders: Listing, source: Listing, pairs: Pairs) -> bool:
        """Tell whether folders that differ from the labels in `source` are batches, samples or scenes."""
        names = folders.classes()
        batches = subject_names(names).union(filter(is_batch, names))
        is_one_for_each_image = len(names) == len(folders.items) > _LEAST_GROUPS
        if not pairs or len(batches) > len(names) / 2 or is_one_for_each_image:
            return True
        # A scene has objects of several classes, none named as its folder is. Its annotations are kept elsewhere.
        are_scenes = source.names_boxes() and len(pairs) > len(names) and names.isdisjoint(self.merged.classes())
        annotation_folders = folders_of(self._inventory.sidecars.intersection(source.files))
        return are_scenes and annotation_folders.isdisjoint(folders_of(self._by_path))

    def _are_classes_beside_masks(self, folders: Listing) -> bool:
        """Tell whether the folders of images with masks are classes. Patients and sites become groups instead."""
        names = folders.classes()
        example = folders.items[0]
        above = self._inventory.inside(example.path).partition(f"{example.class_name}/")[0]
        is_inside_images = has_word(f"{above} {example.class_name}", IMAGE_WORDS)  # as Cityscapes' cities are
        have_masks = any(item.path in self._by_path for item in folders.items)
        if is_inside_images or not have_masks or len(names) > len(folders.items) / 2:
            return False
        sources = [name for name in names if is_batch(name) or _SOURCE.search(name)]
        if len(sources) <= len(names) / 2:
            self._inventory.note("guess", f"The folders {folders.preview()} are used as the images' classes.")
            return True
        if len(names) >= _LEAST_GROUPS:
            note = f"The folders {folders.preview()} are used as groups. Each group stays in one split."
            self._inventory.note("guess", note)
            self.complete([Item(item.path, group=item.class_name) for item in folders.items])
        return False

    def _which_file(self, listing: Listing, path: str, problem: str) -> WorkbenchError:
        """Ask which of two listings to keep. The answer holds for their files of the other splits too."""
        earlier = next(source for source in self._sources if any(item.path == path for item in source.items))
        both = earlier, listing
        file_sets = [self._with_other_splits(source.files) for source in both]
        if not set(file_sets[0]).isdisjoint(file_sets[1]):  # such as train.csv and test.csv
            file_sets = [list(source.files) for source in both]
        choices = self._inventory.one_of({f"The labels in {listed(files, 1)}": files for files in file_sets})
        for source in both:
            may_number_splits = source.format == "tables" and {"0"} < source.classes() <= set("012")
            if may_number_splits:
                choices.append(Choice(f"{source.files[0]!r} gives the splits", {"splits_from": source.files[0]}))
        first, second = (listed(source.files, 1) for source in both)
        return self._inventory.question(f"{first} and {second} disagree: {path} {problem}.", *choices)

    def _with_other_splits(self, files: Sequence[str]) -> list[str]:
        """Add a table's siblings, such as `val_kinds.csv` to `train_kinds.csv`. Per-image files have none."""
        if len(files) > 1:
            return list(files)
        documents = self._inventory.used.intersection(self._inventory.tree.others) - self._inventory.sidecars
        siblings = [name for name in sorted(documents) if series_of(name) == series_of(files[0])]
        return list(dict.fromkeys([*files, *siblings]))


def _first_difference(pairs: Pairs) -> tuple[str, str]:
    return min(((ours, theirs) for ours, theirs in pairs if ours != theirs), default=("", ""))


def _boxes_differ(first: Objects | None, second: Objects | None) -> bool:
    """Compare two annotations of one image. Their corners can be compared only if they are in the same units."""
    if not first or not second:
        return False
    if len(first.corners) != len(second.corners):
        return True
    tolerance = 0.01 if first.frame == FRACTIONS else 1.5
    are_close = np.allclose(sorted(first.corners), sorted(second.corners), atol=tolerance)
    return first.frame == second.frame and not are_close


# The splits that a dataset comes with: from columns, from the names of tables and lists, or from its folders


def assign_splits(inventory: Inventory, items: list[Item], stated: list[Listing], inferred: Listing | None) -> None:
    """Split as the files say, and else as the folders do."""
    paths = {item.path for item in items}
    by_file = _stated_splits(inventory, stated, paths)
    by_folder = splits_by_folder(list(paths))
    if inferred and inferred.format == "folders":
        by_folder |= {item.path: item.split for item in inferred.items}
    if not any(by_folder.values()) and not by_file:
        by_folder = _splits_by_first_word(paths)
    # A lone train.csv may list the images of every split, so the folders overrule it.
    if set(by_file.values()) <= {"train"}:
        splits = [by_folder.get(item.path) or by_file.get(item.path) for item in items]
    else:
        splits = [by_file.get(item.path) or by_folder.get(item.path) for item in items]
    if len(set(splits)) > 1:  # one name alone is no split
        for item, split in zip(items, splits, strict=True):
            item.split = split


def _stated_splits(inventory: Inventory, listings: list[Listing], paths: set[str]) -> Splits:
    """Collect the splits that the listings state in a column, or by the name of their one file."""
    names = [inventory.inside(listing.files[0]) for listing in listings]
    by_name = splits_by_path([name for name, listing in zip(names, listings, strict=True) if len(listing.files) == 1])
    by_series: dict[str, Splits] = defaultdict(dict)
    files_of: dict[str, list[str]] = defaultdict(list)
    split_lists: list[str] = []  # the files that give nothing but splits
    for name, listing in zip(names, listings, strict=True):
        splits = [(item.path, item.split or by_name.get(name)) for item in listing.items if item.path in paths]
        if not any(split for _, split in splits):
            continue
        series = series_of(name.rpartition(".")[0])
        _add_splits(by_series[series], splits)
        files_of[series] += listing.files
        if not listing.is_labelled():
            split_lists += listing.files
    _check_series_agree(inventory, by_series, files_of)

    merged: Splits = {}
    for splits_of_series in by_series.values():
        _add_splits(merged, splits_of_series.items())
    is_all_held_out = len(merged) == len(paths) and "train" not in merged.values()
    if split_lists and is_all_held_out and "train" in by_name.values():
        problem = f"{listed(split_lists, 3)} may give the official splits, but they leave nothing to train on."
        raise inventory.question(problem, inventory.without(split_lists, "Leave them out, and split again"))
    if split_lists and set(merged.values()) - {"train"}:
        inventory.note(
            "info",
            f"The splits are those of {listed(split_lists, 4)}. An image that is in two of them is not used for "
            "training.",
        )
    return merged


def _check_series_agree(inventory: Inventory, by_series: dict[str, Splits], files_of: dict[str, list[str]]) -> None:
    """Ask if several series of files each split the images, and over a tenth of the images differ between them."""
    complete = [series for series, splits in by_series.items() if len(set(splits.values())) > 1]
    assignments = {(path, split) for series in complete for path, split in by_series[series].items()}
    images = {path for path, _ in assignments}
    if len(assignments) > 1.1 * len(images):
        sets = {f"The splits in {listed(files_of[series], 3)}": files_of[series] for series in complete}
        problem = "several sets of files may give the official splits, as for folds or tasks, and they differ."
        raise inventory.question(problem, *inventory.one_of(sets))


def _splits_by_first_word(paths: set[str]) -> Splits:
    """Read names such as `train_1.jpg` and `test_1.jpg`, if every image has one."""
    splits: Splits = {}
    for path in paths:
        word = next(iter(words(base_name(path))), "")
        if not is_split_name(word):
            return {}
        splits[path] = split_of(word)
    return splits


def _add_splits(splits: Splits, more: Iterable[tuple[str, str | None]]) -> None:
    """Add more splits. If an image gets two, test wins over validation, and validation over train."""
    for path, split in more:
        if split:
            splits[path] = max(split, splits.get(path) or split, key=SPLITS.index)
