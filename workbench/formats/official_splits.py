"""The splits that a dataset comes with: from columns, from the names of tables and lists, or from its folders."""

import re
from collections import defaultdict
from collections.abc import Iterable

from workbench.data.splits import SPLITS, is_split_name, split_names
from workbench.errors import listed
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Item, Listing
from workbench.formats.names import base_name, splits_by_folder, splits_by_path, words

Splits = dict[str, str | None]  # by an image's path


def assign_splits(inventory: Inventory, items: list[Item], stated: list[Listing], inferred: Listing | None) -> None:
    """Split as the files say, and else as the folders do."""
    paths = {item.path for item in items}
    by_file = _stated_splits(inventory, stated, paths)
    by_folder = splits_by_folder(list(paths))
    if inferred and inferred.format == "folders":
        by_folder |= {item.path: item.split for item in inferred.items}
    if not any(by_folder.values()) and not by_file:
        by_folder = _splits_by_first_word(paths)
    # A table that is named `train`, with nothing held out beside it, may well list the images of all the folders.
    first, second = (by_file, by_folder) if set(by_file.values()) - {"train"} else (by_folder, by_file)
    splits = [first.get(item.path) or second.get(item.path) for item in items]
    if len(set(splits)) > 1:  # one name alone is no split
        for item, split in zip(items, splits, strict=True):
            item.split = split


def _stated_splits(inventory: Inventory, listings: list[Listing], paths: set[str]) -> Splits:
    """Hold out what two files name. Ask if they are several series of lists, as for folds, that differ."""
    names = [inventory.inside(listing.files[0]) for listing in listings]
    by_name = splits_by_path([name for name, listing in zip(names, listings, strict=True) if len(listing.files) == 1])
    by_series: dict[str, Splits] = defaultdict(dict)
    files_of: dict[str, list[str]] = defaultdict(list)
    lists: list[str] = []  # the files that give nothing but splits
    for name, listing in zip(names, listings, strict=True):
        named_for = by_name.get(name)
        splits = [(item.path, item.split or named_for) for item in listing.items if item.split or named_for]
        splits = [(path, split) for path, split in splits if path in paths]
        if splits:
            _hold_out(by_series[_series_of(name)], splits)
            files_of[_series_of(name)] += listing.files
            lists += [] if listing.is_labelled() else listing.files
    complete = [series for series, splits in by_series.items() if len(set(splits.values())) > 1]
    pairs = {pair for series in complete for pair in by_series[series].items()}
    if len(pairs) > 1.1 * len(dict(pairs)):
        sets = {f"The splits in {listed(files_of[series], 3)}": files_of[series] for series in complete}
        problem = "several sets of files may give the official splits, as for folds or tasks, and they differ."
        raise inventory.question(problem, *inventory.one_of(sets))
    merged: Splits = {}
    for splits_of_series in by_series.values():
        _hold_out(merged, splits_of_series.items())
    if lists and len(merged) == len(paths) and "train" in by_name.values() and "train" not in merged.values():
        problem = f"{listed(lists, 3)} may give the official splits, but they leave nothing to train on."
        raise inventory.question(problem, inventory.without(lists, "Leave them out, and split anew"))
    if lists and set(merged.values()) - {"train"}:
        inventory.note("info", f"The splits are those of {listed(lists, 4)}. An image in two of them is held out.")
    return merged


def _splits_by_first_word(paths: set[str]) -> Splits:
    """Read names such as `train_1.jpg` and `test_1.jpg`, if every image has one."""
    splits: Splits = {}
    for path in paths:
        [(word, split)] = split_names(words(base_name(path))[:1] or [""]).items()
        if not is_split_name(word):
            return {}
        splits[path] = split
    return splits


def _hold_out(splits: Splits, more: Iterable[tuple[str, str | None]]) -> None:
    """Add splits. Test comes before validation, and validation before train."""
    for path, split in more:
        if split:
            splits[path] = max(split, splits.get(path) or split, key=SPLITS.index)


def _series_of(name: str) -> str:
    """Return what the lists of one fold share: `folds/train1.txt` and `folds/test1.txt` give "folds 1"."""
    parts = re.findall(r"[a-z]+|\d+", name.rpartition(".")[0].lower())
    return " ".join(part for part, split in split_names(parts).items() if not split)
