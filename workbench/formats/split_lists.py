"""Files that give the splits: train.txt and test.txt with an image on each line, or splits.json with lists."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from workbench._util import documents
from workbench.data.splits import SPLITS, split_names
from workbench.errors import WorkbenchError, counted
from workbench.formats.listing import Listing
from workbench.formats.names import Finder, folder_of, is_prose, stem_of, without_sidecars, words
from workbench.formats.tree import Tree, has_suffix

SPLIT_WORDS = re.compile(r"split|partition", re.IGNORECASE)
_MOST_LISTS = 20  # that are searched for the images' IDs
_MOST_DOCUMENTS = 100  # that are searched for lists of splits, whatever their names
_SPLIT_KEY = re.compile(r'(train|val|test)\w{0,20}"?\s*:\s*[\[-]', re.IGNORECASE)  # with a list, in JSON or YAML
_DOCUMENTS = (".json", ".yaml", ".yml")


class _SplitList(NamedTuple):
    file: str
    split: str
    cells: list[str]  # each names an image
    is_union: bool  # as trainval.txt is, which only counts for the images that train.txt and val.txt leave out


def may_give_splits(tree: Tree, paths: list[str]) -> list[str]:
    """Return the files with names such as `test.txt` or `splits.json`, or with content such as `"test": [`."""
    splits = split_names(set(map(stem_of, paths)))
    candidates = without_sidecars(tree, [path for path in paths if has_suffix(path, *_DOCUMENTS)])[:_MOST_DOCUMENTS]
    with_lists = {path for path in candidates if _SPLIT_KEY.search(tree.start_of(path))}
    return [path for path in paths if splits[stem_of(path)] or SPLIT_WORDS.search(stem_of(path)) or path in with_lists]


def held_out(first: str | None, second: str | None) -> str | None:
    """Return the split for an image that is listed in two: test before validation, and validation before train."""
    return max(first, second, key=(None, *SPLITS).index)


def apply(listing: Listing, finder: Finder, candidates: Sequence[str] = ()) -> None:
    """Split a listing as the tree's lists say, and else as its folders do. `candidates` limits the files to try."""
    tree = finder.tree
    if not candidates:
        texts = tree.with_suffix(".txt", ".lst", ".csv") + may_give_splits(tree, tree.with_suffix(*_DOCUMENTS))
        candidates = [name for name in texts if name not in listing.used]
    candidates = [name for name in candidates if not is_prose(name)]
    for name in candidates:
        splits = _splits_from_flags(finder, name)
        if splits:
            listing.assign_splits(splits)
            listing.used.add(name)
            listing.note("guess", f"The splits are those of {name}, with 1 taken for train and 0 for test.")
            return
    list_files = without_sidecars(tree, candidates)
    by_stem = split_names(map(stem_of, list_files))
    lists: list[_SplitList] = []
    candidate_set = set(candidates)
    for name in list_files:
        split = by_stem[stem_of(name)]
        if not has_suffix(name, *_DOCUMENTS):
            if split:
                lists.append(_list_in_text(name, split, finder))
        elif f"{name.rpartition('.')[0]}.txt" not in candidate_set:  # Food-101 repeats each list as JSON
            # A file that stays unused leads to a question, if it may hold splits.
            with suppress(WorkbenchError, ValueError, RecursionError):
                lists += _lists_in_document(name, split, finder)
    _apply_lists(listing, finder, lists)


def _apply_lists(listing: Listing, finder: Finder, lists: list[_SplitList]) -> None:
    """Hold out what two lists name. Lists of several folds, or with nothing to train on, stay unused."""
    splits: dict[str, str] = {}
    used_files: dict[str, None] = {}  # as an ordered set
    missing = []
    clashes = set()
    list_counts: Counter[str] = Counter()
    for name, split, cells, is_union in sorted(lists, key=lambda split_list: split_list.is_union):
        paths = finder.choose(cells, name)
        if sum(isinstance(path, str) for path in paths) < max(1, len(paths) / 10):
            continue
        used_files[name] = None
        list_counts[split] += not is_union
        for number, (cell, path) in enumerate(zip(cells, paths, strict=True)):
            if not isinstance(path, str):
                if number or not cell.isidentifier():  # the first line may be a header
                    missing.append((f"{cell} (in {name})", path))
            elif splits.setdefault(path, split) != split and not is_union:
                clashes.add(path)
                splits[path] = str(held_out(splits[path], split))
    are_folds = len(clashes) > len(splits) / 10 and list_counts["train"] > 1
    leaves_no_training = list_counts["train"] and "train" not in splits.values()
    if not used_files or are_folds or leaves_no_training:
        listing.assign_splits()
        return
    listing.assign_splits(splits)
    listing.used.update(used_files)
    for name, reason in missing:
        listing.refuse(name, reason)
    listing.note("info", f"The splits are those of {', '.join(used_files)}.")
    if clashes:
        listing.note("guess", f"{counted(len(clashes), 'image')} in two lists, such as {min(clashes)}, are held out.")
    unlisted = listing.paths() - splits.keys()
    if unlisted:
        listing.note("info", f"No list names {counted(len(unlisted), 'image')}, such as {min(unlisted)}.")


def _list_in_text(name: str, split: str, finder: Finder) -> _SplitList:
    """Read a file with an image on each line, perhaps followed by its label."""
    lines = [line.strip().strip(",") for line in finder.tree.text(name).split("\n") if line.strip(" \t,")]
    cells = [line if finder.candidates(line) else line.replace(",", " ").split()[0] for line in lines]
    return _SplitList(name, split, cells, _is_union(stem_of(name)))


def _lists_in_document(name: str, file_split: str | None, finder: Finder) -> Iterator[_SplitList]:
    """Yield the lists under keys that are named for splits, or else the one list that the file is.

    {"train": ["cat/1.jpg", "dog/1.jpg"],
     "test": [["cat/2.jpg", 0], {"file": "dog/2.jpg", "label": 1}]}
    """
    text = finder.tree.text(name)
    document = json.loads(text) if has_suffix(name, ".json") else documents.parse_data(text, name)
    if isinstance(document, dict):
        splits = split_names(map(str, document))
    else:
        splits = {stem_of(name): file_split}
        document = {stem_of(name): document}
    for key, entries in document.items():
        split = splits[str(key)]
        if split and isinstance(entries, list):
            cells = [_image_cell(entry, finder) for entry in entries]
            yield _SplitList(name, split, list(filter(None, cells)), _is_union(str(key)))


def _image_cell(entry: object, finder: Finder) -> str | None:
    """Return the text in an entry that names its image. A bare number may be a position, so it names none."""
    if isinstance(entry, dict):
        entry = list(entry.values())
    texts = [value for value in (entry if isinstance(entry, list) else [entry]) if isinstance(value, str)]
    return next(chain(filter(finder.candidates, texts), texts), None)


def _splits_from_flags(finder: Finder, name: str) -> dict[str, str]:
    """Read a file with a 1 or a 0 for each image, or for its ID in a list beside it. Any other file gives nothing.

    train_test_split.txt    images.txt
    1 0                     1 albatross/0046.jpg
    2 1                     2 albatross/0009.jpg
    """
    if [word for word in words(stem_of(name)) if word in ("train", "test")] != ["train", "test"]:
        return {}
    tree = finder.tree
    flags = _by_first_word(tree.text(name))
    if set(flags.values()) != {"0", "1"}:
        return {}
    beside = [other for other in tree.with_suffix(".txt") if folder_of(other) == folder_of(name) and other != name]
    lists = (_by_first_word(tree.text(other)) for other in beside[:_MOST_LISTS] if not is_prose(other))
    for cells in chain(lists, [{key: key for key in flags}]):
        if cells.keys() != flags.keys() or len(set(cells.values())) < len(cells):
            continue
        paths = finder.choose([cells[key] for key in flags], name)
        splits = {
            path: "train" if flag == "1" else "test"
            for path, flag in zip(paths, flags.values(), strict=True)
            if isinstance(path, str)
        }
        if len(splits) > 0.9 * len(flags):
            return splits
    return {}


def _by_first_word(text: str) -> dict[str, str]:
    """Map the first word of each line to the rest of it."""
    rows = (line.split(None, 1) for line in text.split("\n"))
    return {row[0]: row[1].strip() for row in rows if len(row) == 2}


def _is_union(title: str) -> bool:
    return "trainval" in "".join(words(title))
