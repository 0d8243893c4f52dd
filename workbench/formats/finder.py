"""Find the image that a table's cell, or an annotation, names."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from workbench._util import files
from workbench.data.splits import split_names
from workbench.errors import CorruptImage, listed
from workbench.formats import names
from workbench.formats.tree import Tree, is_image_file

_NUMBER = re.compile(r"0*([0-9]+?)(\.0*)?")


class Finder:
    """Matches a name to an image by its path, the end of its path, its name without suffix, or its number.

    Only a table that the user has named `may_leave` the tree, by an absolute path or by `..`.
    """

    def __init__(self, tree: Tree, *, may_leave: bool = False) -> None:
        self.tree, self._may_leave = tree, may_leave and not files.is_remote(tree.path)
        self._root = str(tree.path.absolute())

    def candidates(self, cell: str) -> list[str]:
        if not cell or "\0" in cell or len(cell) > 4096:
            return []
        path = posixpath.normpath(cell.replace("\\", "/"))
        if self._may_leave and (found := self._on_disk(path)):
            return [found]
        key = _folded(path)
        found_all = self._by_end.get(key) or self._by_end.get(key.lstrip("/")) or self._by_longer(key)
        if not found_all and (number := _NUMBER.fullmatch(key.rpartition("/")[2])):
            # A spreadsheet drops the zeros of 000007, and pandas makes 7.0 of it.
            found_all = self._by_end.get(f"{key[: -len(number[0])]}#{number[1]}", [])
        if 1 < len(found_all) < 10:  # as on a disk that tells A.jpg from a.jpg
            last = path.rpartition("/")[2]
            return [one for one in found_all if last in one.rpartition("/")[2]] or found_all
        return found_all

    def choose(self, cells: Sequence[str], document: str) -> list[str | CorruptImage]:
        """One image for each cell. Of namesakes, take the one that the `document` with these cells is about."""
        options = {cell: self.candidates(cell) for cell in dict.fromkeys(cells)}
        # Thousands of cells may get one and the same list of namesakes, which is then gone through once.
        lists, uses = {id(some): some for some in options.values()}, Counter(map(id, options.values()))
        hits: Counter[str] = Counter()
        for key, some in lists.items():
            for found in some:
                hits[names.folder_of(found)] += uses[key]
        scores = {folder: _nearness(folder, document, count >= len(options)) for folder, count in hits.items()}
        chosen: dict[int, str | CorruptImage] = {}
        for key, some in lists.items():
            if len(some) > 1:
                best = max(scores[names.folder_of(found)] for found in some)
                some = [found for found in some if scores[names.folder_of(found)] == best]
            reason = f"it could be {listed(some, 3)}; give root=" if some else "there is no such image"
            chosen[key] = some[0] if len(some) == 1 else CorruptImage(reason)
        return [chosen[id(options[cell])] for cell in cells]

    def _on_disk(self, path: str) -> str | None:
        whole = os.path.join(self._root, path)
        if not (os.path.isfile(whole) and is_image_file(whole)):
            return None
        name = path.removeprefix(self._root.replace("\\", "/") + "/")
        self.tree.remember(name)
        return name

    def _by_longer(self, key: str) -> list[str]:
        """For a path from another machine, which has more folders than lie here, or other ones."""
        parts = key.split("/")
        for start in range(1, len(parts)):
            if found := self._by_end.get("/" + "/".join(parts[start:])):
                return found
        return self._by_end.get(parts[-1], []) if len(parts) > 1 and parts[-2] not in self._folders else []

    @cached_property
    def _by_end(self) -> dict[str, list[str]]:
        """Every end of each image's path. The whole of it stands after a slash too, and a number after a #."""
        by_end = defaultdict(list)
        for path in self.tree.images:
            *folders, name = _folded(path).split("/")
            bare = names.stem(name)
            ends = {name, bare, f"#{bare.lstrip('0') or 0}"} if bare.isdecimal() else {name, bare}
            for start in range(len(folders) + 1):
                above = "".join(f"{folder}/" for folder in folders[start:])
                for end in ends:
                    by_end[above + end].append(path)
                    if not start:
                        by_end[f"/{above}{end}"].append(path)
        return by_end

    @cached_property
    def _folders(self) -> set[str]:
        return {part for folder in set(map(names.folder_of, self.tree.images)) for part in _folded(folder).split("/")}


def _nearness(folder: str, document: str, has_all: bool) -> tuple[bool, ...]:
    """Kaggle has train/1.jpg and test/1.jpg beside train.csv, and Roboflow a table in each of those folders."""
    beside, parts = names.folder_of(document), folder.split("/")
    own = next(filter(None, reversed(split_names(document.split("/")).values())), None)
    return (
        not set(names.words(folder)) & names.MASK_WORDS,
        bool(beside) and f"{folder}/".startswith(f"{beside}/"),
        own is not None and own in split_names(parts).values(),
        bool(set(_folded(folder).split("/")) & set(re.split(r"[\W_]", _folded(names.stem(document))))),
        has_all,
    )


def _folded(path: str) -> str:
    return files.printable(path).casefold()
