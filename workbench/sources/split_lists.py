"""Text files such as train.txt and test.txt, with an image on each line."""

from collections.abc import Iterable
from itertools import chain

from workbench.data.splits import split_names
from workbench.errors import counted
from workbench.sources import names
from workbench.sources.finder import Finder
from workbench.sources.listing import Listing

_MOST_LISTS = 20  # that are searched for the images' IDs


def apply(listing: Listing, finder: Finder, candidates: Iterable[str] | None = None) -> None:
    """Split a listing as the tree's lists say, and else as its folders do. Lists that contradict stay unused."""
    tree, own = finder.tree, {item.path for item in listing.items}
    if candidates is None:
        candidates = (name for name in tree.with_suffix(".txt", ".lst", ".csv") if name not in listing.used)
    stems = {name: names.stem(name) for name in candidates if not names.is_prose(name)}
    image_stems = set(map(names.stem, tree.images)) if stems else set()
    by_stem = split_names(set(stems.values()) - image_stems)
    flagged = next(((name, flags) for name in stems if (flags := _flagged(finder, name))), None)
    if flagged:
        listing.split_as(flagged[1])
        listing.used.add(flagged[0])
        listing.guesses.append(f"The splits are those of {flagged[0]}, with 1 taken for train and 0 for test.")
        return
    splits: dict[str, str] = {}
    read, missing, clashes = [], [], set()
    # trainval.txt stands only for what train.txt and val.txt leave open.
    for name in sorted((name for name in stems if by_stem.get(stems[name])), key=_is_union):
        lines = [line.strip().strip(",") for line in tree.text(name).split("\n") if line.strip(" \t,")]
        cells = [line if finder.candidates(line) else line.replace(",", " ").split()[0] for line in lines]
        found = finder.choose(cells, name)
        if sum(isinstance(path, str) for path in found) < max(1, len(found) / 10):
            continue
        read.append(name)
        for number, (cell, path) in enumerate(zip(cells, found, strict=True)):
            if not isinstance(path, str):
                missing += [(f"{cell} (in {name})", path)] if number or not cell.isidentifier() else []  # or a header
            elif splits.setdefault(path, split := str(by_stem[stems[name]])) != split and not _is_union(name):
                clashes.add(path)
                splits[path] = max(splits[path], split, key=("train", "validation", "test").index)
    if len(clashes) > len(splits) / 10:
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


def _is_union(name: str) -> bool:
    return "trainval" in "".join(names.words(names.stem(name)))
