"""Files that give the splits: train.txt and test.txt with an image on each line, or splits.json with lists."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from workbench._util import documents
from workbench.data.splits import SPLITS, split_names
from workbench.errors import CorruptImage, WorkbenchError, counted
from workbench.formats import names
from workbench.formats.finder import Finder
from workbench.formats.listing import Listing

SPLIT_WORDS = re.compile(r"split|partition", re.IGNORECASE)
_MOST_LISTS = 20  # that are searched for the images' IDs
_DOCUMENTS = (".json", ".yaml", ".yml")


class _SplitList(NamedTuple):
    file: str
    split: str
    cells: list[str]  # each names an image
    is_union: bool  # as trainval.txt is, which stands only for what train.txt and val.txt leave open


def named_for_splits(files: Iterable[str]) -> list[str]:
    """Return the files with names such as `test.txt` or `splits.json`."""
    stems = {name: names.stem(name) for name in files}
    by_stem = split_names(set(stems.values()))
    return [name for name, stem in stems.items() if by_stem[stem] or SPLIT_WORDS.search(stem)]


def held_out(first: str | None, second: str | None) -> str | None:
    """Return the split for an image that is listed in two: test before validation, and validation before train."""
    return max(first, second, key=(None, *SPLITS).index)


def apply(listing: Listing, finder: Finder, candidates: Iterable[str] | None = None) -> None:
    """Split a listing as the tree's lists say, and else as its folders do. What two lists name is held out.

    Lists of several folds, and lists that leave nothing to train on, stay unused.
    """
    tree, own = finder.tree, {item.path for item in listing.items}
    if candidates is None:
        others = named_for_splits(tree.with_suffix(*_DOCUMENTS))
        candidates = (name for name in tree.with_suffix(".txt", ".lst", ".csv") + others if name not in listing.used)
    stems = {name: names.stem(name) for name in candidates if not names.is_prose(name)}
    image_stems = set(map(names.stem, tree.images)) if stems else set()
    by_stem = split_names(set(stems.values()) - image_stems)
    flagged = next(((name, flags) for name in stems if (flags := _flagged(finder, name))), None)
    if flagged:
        listing.split_as(flagged[1])
        listing.used.add(flagged[0])
        listing.guesses.append(f"The splits are those of {flagged[0]}, with 1 taken for train and 0 for test.")
        return
    lists = [
        split_list
        for name, stem in stems.items()
        if stem in by_stem and not _is_second_copy(name, stems)
        for split_list in _lists_in(name, by_stem[stem], finder)
    ]
    splits: dict[str, str] = {}
    read: dict[str, None] = {}
    missing: list[tuple[str, CorruptImage]] = []
    clashes = set()
    lists_of_split: Counter[str] = Counter()
    for name, split, cells, is_union in sorted(lists, key=lambda split_list: split_list.is_union):
        paths = finder.choose(cells, name)
        if sum(isinstance(path, str) for path in paths) < max(1, len(paths) / 10):
            continue
        read[name] = None
        lists_of_split[split] += not is_union
        for number, (cell, path) in enumerate(zip(cells, paths, strict=True)):
            if not isinstance(path, str):
                missing += [(f"{cell} (in {name})", path)] if number or not cell.isidentifier() else []  # or a header
            elif splits.setdefault(path, split) != split and not is_union:
                clashes.add(path)
                splits[path] = str(held_out(splits[path], split))
    are_folds = len(clashes) > len(splits) / 10 and lists_of_split["train"] > 1
    leaves_no_training = lists_of_split["train"] > 0 and "train" not in splits.values()
    if are_folds or leaves_no_training:
        listing.split_as({})
        return
    listing.split_as(splits)
    listing.used.update(read)
    for name, reason in missing:
        listing.refuse(name, reason)
    if read:
        listing.notes.append(f"The splits are those of {', '.join(read)}.")
    if clashes:
        listing.guesses.append(f"{counted(len(clashes), 'image')} in two lists, such as {min(clashes)}, are held out.")
    if read and (loose := own - splits.keys()):
        listing.notes.append(f"No list names {counted(len(loose), 'image')}, such as {min(loose)}.")


def _is_second_copy(name: str, files: Iterable[str]) -> bool:
    """Food-101 has each of its lists a second time, as JSON."""
    return name.lower().endswith(_DOCUMENTS) and f"{name.rpartition('.')[0]}.txt" in files


def _lists_in(name: str, split: str | None, finder: Finder) -> Iterator[_SplitList]:
    """Yield a file's lists. `split` is the one that its name stands for."""
    if name.lower().endswith(_DOCUMENTS):
        # A file that stays unused leads to a question, if it may hold splits.
        with suppress(WorkbenchError, ValueError, RecursionError):
            yield from _lists_in_document(name, split, finder)
    elif split:
        lines = [line.strip().strip(",") for line in finder.tree.text(name).split("\n") if line.strip(" \t,")]
        cells = [line if finder.candidates(line) else line.replace(",", " ").split()[0] for line in lines]
        yield _SplitList(name, split, cells, _is_union(names.stem(name)))


def _lists_in_document(name: str, split: str | None, finder: Finder) -> Iterator[_SplitList]:
    """Yield the lists under keys that are named for splits, or the one list that the file is.

    {"train": ["cat/1.jpg", "dog/1.jpg"],
     "test": [["cat/2.jpg", 0], {"file": "dog/2.jpg", "label": 1}]}
    """
    text = finder.tree.text(name)
    document = json.loads(text) if name.lower().endswith(".json") else documents.parse_data(text, name)
    if isinstance(document, dict) and any(split_names(map(str, document)).values()):
        by_key = split_names(map(str, document))
        parts = [(str(key), by_key[str(key)], entries) for key, entries in document.items()]
    else:
        parts = [(names.stem(name), split, document)]
    for title, part_split, entries in parts:
        if part_split and isinstance(entries, list):
            cells = [_image_cell(entry, finder) for entry in entries]
            yield _SplitList(name, part_split, list(filter(None, cells)), _is_union(title))


def _image_cell(entry: object, finder: Finder) -> str | None:
    """Return the text in an entry that names its image. A bare number may be a position, so it names none."""
    values = list(entry.values()) if isinstance(entry, dict) else entry
    texts = [value for value in (values if isinstance(values, list) else [values]) if isinstance(value, str)]
    return next(filter(finder.candidates, texts), texts[0] if texts else None)


def _flagged(finder: Finder, name: str) -> dict[str, str]:
    """A file such as train_test_split.txt has a 1 or a 0 for each image, or for its ID in a list beside it."""
    if [word for word in names.words(names.stem(name)) if word in ("train", "test")] != ["train", "test"]:
        return {}
    tree = finder.tree
    flags = _pairs(tree.text(name))
    if set(flags.values()) != {"0", "1"}:
        return {}
    beside = [one for one in tree.with_suffix(".txt") if names.folder_of(one) == names.folder_of(name) and one != name]
    lists = (_pairs(tree.text(one)) for one in beside[:_MOST_LISTS] if not names.is_prose(one))
    with_paths = (one for one in lists if one.keys() == flags.keys() and len(set(one.values())) == len(one))
    for cells in chain(with_paths, [{key: key for key in flags}]):
        paths = finder.choose([cells[key] for key in flags], name)
        found = {
            path: "train" if flag == "1" else "test"
            for path, flag in zip(paths, flags.values(), strict=True)
            if isinstance(path, str)
        }
        if len(found) > 0.9 * len(flags):
            return found
    return {}


def _pairs(text: str) -> dict[str, str]:
    """The first word of each line, with the rest."""
    rows = (line.split(None, 1) for line in text.split("\n"))
    return {row[0]: row[1].strip() for row in rows if len(row) == 2}


def _is_union(title: str) -> bool:
    return "trainval" in "".join(names.words(title))
