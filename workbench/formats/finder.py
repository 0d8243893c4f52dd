"""Which image is meant: by a table's cell, or by the name of an annotation or a mask."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

from workbench._util import files
from workbench.data.splits import split_names, split_of
from workbench.errors import listed
from workbench.formats.names import (
    MASK_WORDS,
    base_name,
    folder_of,
    folders_of,
    has_word,
    preferred,
    shared_depth,
    splits_by_path,
    stem_of,
    without_roles,
)
from workbench.formats.tree import Tree, has_image_suffix, is_image_file

_NUMBER = re.compile(r"0*([0-9]+?)(\.0*)?")


def the_one(images: Sequence[str]) -> str:
    """Return the only image that a name stands for. Raises ValueError, with the reason, for none or several."""
    if len(images) != 1:
        raise ValueError(f"its image could be {listed(images, 3)}" if images else "there is no such image")
    return images[0]


class Partners:
    """Finds the image that a file of annotations, or a mask, is named after.

    `unwanted` images are found too, or their annotations would go to other images of the same names.
    """

    def __init__(self, images: Iterable[str], unwanted: Iterable[str] = ()) -> None:
        self._unwanted = set(unwanted)
        self._images = [*images, *sorted(self._unwanted)]
        self._by_key: dict[object, list[str]] = defaultdict(list)
        for image in self._images:
            for key in self._keys(image, stem_of(image)):
                self._by_key[key].append(image)

    def of(self, path: str, stem: str | None = None) -> list[str]:
        """Return up to three images with this `stem`, which is by default that of the `path`."""
        stem = stem_of(path) if stem is None else stem
        keys = self._keys(path, stem)
        if has_image_suffix(stem):  # as in 1.jpg.txt
            keys += self._keys(path, stem_of(stem))
        images = next(filter(None, map(self._by_key.get, keys)), [])[:3]
        folder = without_roles(folder_of(path))
        is_elsewhere = bool(images) and without_roles(folder_of(images[0])) != folder
        if is_elsewhere and folder in self._folders_with_own_names:
            return []  # if cat/3.jpg is missing, cat/3.xml is not about dog/3.jpg
        return _wanted(preferred(images, _is_no_mask), self._unwanted) if len(images) > 1 else images

    @cached_property
    def _folders_with_own_names(self) -> set[tuple[str, ...]]:
        """The images' folders, if names recur across them. Then a name alone does not identify an image."""
        pairs = {(without_roles(folder_of(image)), stem_of(image)) for image in self._images}
        names_recur = len({stem for _, stem in pairs}) < len(pairs)
        return {folder for folder, _ in pairs if folder} if names_recur else set()

    def _keys(self, path: str, stem: str) -> tuple[object, ...]:
        """Look in the matching folder (`images/train` for `labels/train`), then in one of that name, then anywhere."""
        folder = folder_of(path)
        stem = stem.casefold()
        return (without_roles(folder), stem), (base_name(folder), stem), stem


class Finder:
    """Finds the image that a table's cell names: by its path, the end of its path, its stem or its number.

    Unwanted images are found too, so that their rows are neither faults nor given to other images of the same names.
    With `may_leave`, a cell may point outside the tree, by an absolute path or by `..`. That is allowed only for a
    table that the user has named.
    """

    def __init__(self, tree: Tree, *, may_leave: bool = False) -> None:
        self.tree = tree
        self._may_leave = may_leave and not files.is_remote(tree.path)
        self._root = str(tree.path.absolute())

    def candidates(self, cell: str) -> list[str]:
        if not cell or "\0" in cell or len(cell) > 4096:
            return []
        path = posixpath.normpath(cell.replace("\\", "/"))
        if self._may_leave and self._is_on_disk(path):
            name = path.removeprefix(self._root.replace("\\", "/") + "/")
            self.tree.remember(name)
            return [name]
        key = _folded(path)
        images = self._ending_in(key) or self._ending_in(key.lstrip("/"))
        images = images or self._by_foreign_path(key) or self._by_number(key)
        if 1 < len(images) < 10:  # if there are both A.jpg and a.jpg, prefer the cell's own spelling
            return [image for image in images if base_name(path) in base_name(image)] or images
        return images

    def is_named_in(self, text: str) -> bool:
        """Tell whether a text names any image, whichever way its lines are divided into cells."""
        leading_paths = re.findall(r"(?m)^.{1,300}?\.\w{3,4}\b", text)  # which may hold spaces
        return any(map(self.candidates, {*re.split(r'[,;|"\t\n]', text), *text.split(), *leading_paths}))

    def choose(self, cells: Sequence[str], document: str) -> list[list[str]]:
        """Return the images that each cell may name. If several match, keep those nearest the `document`."""
        candidates = {cell: self.candidates(cell) for cell in dict.fromkeys(cells)}
        # Thousands of cells may share one list object, so each list is processed only once, under its id.
        lists = {id(images): images for images in candidates.values()}
        cells_per_list = Counter(map(id, candidates.values()))
        cells_per_folder: Counter[str] = Counter()
        for list_id, images in lists.items():
            for image in images:
                cells_per_folder[folder_of(image)] += cells_per_list[list_id]
        scores = {
            folder: _nearness(folder, document, count >= len(candidates)) for folder, count in cells_per_folder.items()
        }
        rejections: Counter[str] = Counter()
        for list_id, images in lists.items():
            if len(images) > 1:
                best = max(scores[folder_of(image)] for image in images)
                nearest = [image for image in images if scores[folder_of(image)] == best]
                rejections.update(folder_of(image) for image in images if scores[folder_of(image)] < best)
                lists[list_id] = _wanted(nearest, self.tree.unwanted_images)
        # The document is not about a folder that most of its cells reject. So if train/3.jpg is missing, its row
        # does not label test/3.jpg.
        rejected = {folder for folder, count in rejections.items() if count > cells_per_folder[folder] / 2}
        if rejected:
            lists = {
                list_id: [image for image in images if folder_of(image) not in rejected]
                for list_id, images in lists.items()
            }
        return [lists[id(candidates[cell])] for cell in cells]

    @property
    def _images(self) -> list[str]:
        return self.tree.images + sorted(self.tree.unwanted_images)

    def _is_on_disk(self, path: str) -> bool:
        absolute = os.path.join(self._root, path)
        return os.path.isfile(absolute) and is_image_file(absolute)

    def _by_foreign_path(self, key: str) -> list[str]:
        """Match a path from another machine, which has more folders than this tree, or other ones."""
        parts = key.split("/")
        for start in range(1, len(parts)):
            from_top = posixpath.join("/", self._top, *parts[start:])
            if from_top in self._by_end:
                return self._by_end[from_top]
        if len(parts) < 2 or parts[-2] in self.folder_names:
            return []
        folder, name = parts[-2:]
        split = split_of(folder)
        if not split:
            return self._ending_in(name)
        # train/1.jpg is not test/1.jpg, even if there is no other image of that name.
        return [path for path in self._ending_in(name) if split_of(base_name(folder_of(path))) in (None, split)]

    def _by_number(self, key: str) -> list[str]:
        """Match `7` or `7.0` to 000007.jpg. A spreadsheet drops the zeros, and pandas makes a float of it."""
        number = _NUMBER.fullmatch(base_name(key))
        if not number:
            return []
        folder = key.removesuffix(number[0])
        return self._ending_in(f"{folder}#{number[1]}")

    def _ending_in(self, key: str) -> list[str]:
        return (self._by_end if "/" in key else self._by_name).get(key, [])

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Index the images by their names: `a/007.jpg` is under `007.jpg`, `007` and `#7`."""
        by_name = defaultdict(list)
        for path in self._images:
            name = _folded(base_name(path))
            stem = stem_of(name)
            for key in {name, stem, f"#{stem.lstrip('0') or 0}" if stem.isdecimal() else stem}:
                by_name[key].append(path)
        return by_name

    @cached_property
    def _by_end(self) -> dict[str, list[str]]:
        """Index the images by those names with their folders: `a/007.jpg` is under `a/007`, `/a/007` and more."""
        by_end = defaultdict(list)
        for name, paths in self._by_name.items():
            for path in paths:
                for prefix in _prefixes_of(folder_of(path)):
                    by_end[prefix + name].append(path)
        return by_end

    @cached_property
    def _top(self) -> str:
        """The folder that holds all the files, such as a zip's top one."""
        folders = folders_of([*self._images, *self.tree.others])
        return _folded("/".join(posixpath.commonprefix([folder.split("/") for folder in folders])))

    @cached_property
    def folder_names(self) -> set[str]:
        return {part for folder in folders_of(self._images) for part in _folded(folder).split("/")}


@lru_cache(4096)
def _prefixes_of(folder: str) -> set[str]:
    """Return what may stand before a file's name in a cell: for `a/b`, that is `/a/b/`, `a/b/` or `b/`."""
    whole = posixpath.join("/", _folded(folder), "")
    return {whole, *(whole[index + 1 :] for index, character in enumerate(whole[:-1]) if character == "/")}


def _wanted(images: list[str], unwanted: set[str]) -> list[str]:
    """Among images that fit equally well, keep the wanted ones. If there are none, any one will do: it is dropped."""
    return [image for image in images if image not in unwanted] or images[:1]


def _is_no_mask(path: str) -> bool:
    return not has_word(base_name(folder_of(path)), MASK_WORDS)


def _nearness(folder: str, document: str, has_all_images: bool) -> tuple[int, ...]:
    """Score how likely a document is about a folder's images. The surest sign comes first.

    Kaggle has train/1.jpg and test/1.jpg beside train.csv, and Roboflow has a table in each of those folders.
    """
    depth = shared_depth(folder, folder_of(document))
    below = folder.split("/")[depth:]  # the names of the folders that hold both say nothing
    split = splits_by_path([document]).get(document)
    is_same_split = split is not None and split in split_names(below).values()
    is_named_alike = not set(map(_folded, below)).isdisjoint(re.split(r"[\W_]", _folded(stem_of(document))))
    return not has_word("/".join(below), MASK_WORDS), depth, is_same_split, is_named_alike, has_all_images


def _folded(path: str) -> str:
    return files.printable(path).casefold()
