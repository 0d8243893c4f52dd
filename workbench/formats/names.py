"""What the names of files and folders say: a role, a split, or which image is meant."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache

from workbench._util import files
from workbench.data.splits import split_names
from workbench.errors import CorruptImage, listed
from workbench.formats.tree import Tree, is_image_file

IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "pngimages", "leftimg"}
MASK_WORDS = {
    "mask", "masks", "gt", "gtfine", "groundtruth", "truth", "seg", "segs", "segmentation", "segmentations",
    "segmentationclass", "trimap", "trimaps", "label", "labels", "labelids", "annotation", "annotations", "annot",
    "anno", "ann", "target", "targets", "matte", "mattes",
}  # fmt: skip
_PLAIN_WORDS = {
    "photo", "photos", "picture", "pictures", "pics", "jpg", "jpeg", "png", "rgb", "frames", "data", "dataset", "files",
    "raw", "all", "original", "originals", "input", "inputs", "dir", "unlabeled", "unlabelled", "xml", "xmls", "txt",
    "ground", "bit", "obj",
}  # fmt: skip
_ROLE_WORDS = IMAGE_WORDS | MASK_WORDS | _PLAIN_WORDS
_NUMBER = re.compile(r"0*([0-9]+?)(\.0*)?")
_PART = re.compile(r"(^|[\W_])(part|batch|fold|chunk|shard)[\W_]*\d+$", re.IGNORECASE)
_BATCH = re.compile(
    r"(part|batch|fold|chunk|shard|set|run|session|day|week|take|round|cam|camera|vid|video|clip|seq|sequence|scene"
    r"|task|job|patient|subject|case|study|slide)[\W_]*\d[\W\d_]*|(19|20)\d\d([\W_]?\d\d){0,5}",
    re.IGNORECASE,
)
_PROSE = re.compile(
    r"licen[cs]e|read[\W_]?me|credit|attribution|copyright|citation|notice|checksum|md5|sha\d|submission|changelog",
    re.I,
)


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def folders_of(paths: Iterable[str]) -> set[str]:
    return set(map(folder_of, paths))


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """Split a name into words in lower case: `trainImages_2` has "train" and "images"."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?<=.)(?=annot$)", " ", name)
    return tuple(re.findall(r"[^\W\d_]+", spaced.lower()))


def has_word(name: str, wanted: set[str]) -> bool:
    return not wanted.isdisjoint(words(name))


def _has_only(name: str, allowed: set[str]) -> bool:
    return bool(words(name)) and allowed.issuperset(words(name))


def is_structural(folder: str) -> bool:
    """Tell whether a folder is named for its kind of files (`images`) or as a part (`part_1`), and so is no class."""
    return _has_only(folder, IMAGE_WORDS | _PLAIN_WORDS) or _PART.search(folder) is not None


def is_role(folder: str) -> bool:
    """Tell whether a folder is structural, or is named only for masks or annotations."""
    return is_structural(folder) or _has_only(folder, _ROLE_WORDS)


def is_batch(folder: str) -> bool:
    """Tell whether a folder says when or of whom its images were taken: `session_2`, `patient07`, `2024-05-01`."""
    return _BATCH.fullmatch(folder) is not None


def is_prose(path: str) -> bool:
    """Tell whether a file is no annotation, even if it names every image, as a license or sample submission may."""
    return _PROSE.search(base_name(path)) is not None


def without_sidecars(tree: Tree, paths: Collection[str]) -> list[str]:
    """Leave out the files that are named after an image, as `cat_1.json` is after `cat_1.jpg`."""
    image_stems = set(map(stem_of, tree.images)) if paths else ()
    return [path for path in paths if stem_of(path) not in image_stems]


def splits_by_path(paths: Collection[str]) -> dict[str, str]:
    """Return the split that each file is named for, or else the nearest folder above it. Others are left out."""
    splits = split_names(part for path in paths for part in path.split("/"))
    return {path: str(splits[part]) for path in paths for part in path.split("/") if splits[part]}


def splits_by_folder(paths: Sequence[str]) -> dict[str, str | None]:
    """Return the split that a folder above each file is named for. Empty unless most have one, and they differ."""
    folders = {folder: folder.split("/") for folder in folders_of(paths)}
    shared = len(posixpath.commonprefix(list(folders.values())))
    by_name = split_names({part for parts in folders.values() for part in parts[shared:]})
    by_folder = {
        folder: next(filter(None, map(by_name.get, parts[shared:])), None) for folder, parts in folders.items()
    }
    splits = [by_folder[folder_of(path)] for path in paths]
    if len(set(splits) - {None}) > 1 and splits.count(None) <= len(splits) / 2:
        return dict(zip(paths, splits, strict=True))
    return {}


class Partners:
    """Finds the image that a file of annotations, or a mask, is named after."""

    def __init__(self, images: Iterable[str]) -> None:
        self._by_key: dict[object, list[str]] = defaultdict(list)
        for image in images:
            for key in self._keys(image, stem_of(image)):
                self._by_key[key].append(image)

    def of(self, path: str, stem: str | None = None) -> list[str]:
        """Return up to three images with this `stem`, which is by default that of the `path`."""
        keys = self._keys(path, stem_of(path) if stem is None else stem)
        return next(filter(None, map(self._by_key.get, keys)), [])[:3]

    def _keys(self, path: str, stem: str) -> tuple[object, ...]:
        """Look in the matching folder (`images/train` for `labels/train`), then in one of that name, then anywhere."""
        folder = folder_of(path)
        stem = stem.casefold()
        return (_without_roles(folder), stem), (base_name(folder), stem), stem


@lru_cache(4096)
def _without_roles(folder: str) -> tuple[str, ...]:
    parts = (part for part in folder.split("/") if not _has_only(part, _ROLE_WORDS))
    return tuple(
        word for part in parts for word in (*words(part), *re.findall(r"\d+", part)) if word not in _ROLE_WORDS
    )


class Finder:
    """Finds the image that a table's cell names: by its path, the end of its path, its stem or its number.

    Only a table that the user has named `may_leave` the tree, by an absolute path or by `..`.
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
        images = self._by_end.get(key) or self._by_end.get(key.lstrip("/"))
        images = images or self._by_foreign_path(key) or self._by_number(key)
        if 1 < len(images) < 10:  # the disk may tell A.jpg from a.jpg
            return [image for image in images if base_name(path) in base_name(image)] or images
        return images

    def choose(self, cells: Sequence[str], document: str) -> list[str | CorruptImage]:
        """Return an image for each cell, or why there is none. Of namesakes, take the one nearest the `document`."""
        candidates = {cell: self.candidates(cell) for cell in dict.fromkeys(cells)}
        # Thousands of cells may get the very same list of namesakes, so each list is gone through only once.
        lists = {id(images): images for images in candidates.values()}
        uses = Counter(map(id, candidates.values()))
        hits: Counter[str] = Counter()
        for key, images in lists.items():
            for image in images:
                hits[folder_of(image)] += uses[key]
        scores = {folder: _nearness(folder, document, count >= len(candidates)) for folder, count in hits.items()}
        chosen: dict[int, str | CorruptImage] = {}
        for key, images in lists.items():
            if len(images) > 1:
                best = max(scores[folder_of(image)] for image in images)
                images = [image for image in images if scores[folder_of(image)] == best]
            if len(images) == 1:
                chosen[key] = images[0]
            else:
                reason = f"it could be {listed(images, 3)}; give root=" if images else "there is no such image"
                chosen[key] = CorruptImage(reason)
        return [chosen[id(candidates[cell])] for cell in cells]

    def _is_on_disk(self, path: str) -> bool:
        absolute = os.path.join(self._root, path)
        return os.path.isfile(absolute) and is_image_file(absolute)

    def _by_foreign_path(self, key: str) -> list[str]:
        """Match a path from another machine, which has more folders than this tree, or other ones."""
        parts = key.split("/")
        for start in range(1, len(parts)):
            from_top = "/" + "/".join(parts[start:])
            if from_top in self._by_end:
                return self._by_end[from_top]
        return self._by_end.get(parts[-1], []) if len(parts) > 1 and parts[-2] not in self._folder_names else []

    def _by_number(self, key: str) -> list[str]:
        """Match `7` or `7.0` to 000007.jpg. A spreadsheet drops the zeros, and pandas makes a float of it."""
        number = _NUMBER.fullmatch(base_name(key))
        return self._by_end.get(f"{key.removesuffix(number[0])}#{number[1]}", []) if number else []

    @cached_property
    def _by_end(self) -> dict[str, list[str]]:
        """Index the images by every end of their paths.

        `a/007.jpg` is under `007.jpg`, `007` and `#7`, under these after `a/`, and under these after `/a/`.
        """
        by_end = defaultdict(list)
        for path in self.tree.images:
            *folders, name = _folded(path).split("/")
            stem = stem_of(name)
            ends = {name, stem}
            if stem.isdecimal():
                ends.add(f"#{stem.lstrip('0') or 0}")
            for start in range(len(folders) + 1):
                above = "".join(f"{folder}/" for folder in folders[start:])
                for end in ends:
                    by_end[above + end].append(path)
                    if not start:
                        by_end[f"/{above}{end}"].append(path)
        return by_end

    @cached_property
    def _folder_names(self) -> set[str]:
        return {part for folder in folders_of(self.tree.images) for part in _folded(folder).split("/")}


def _nearness(folder: str, document: str, has_all_images: bool) -> tuple[bool, ...]:
    """Score how likely a document is about a folder's images. The surest sign comes first.

    Kaggle has train/1.jpg and test/1.jpg beside train.csv, and Roboflow has a table in each of those folders.
    """
    document_folder = folder_of(document)
    split = splits_by_path([document]).get(document)
    is_under_document = bool(document_folder) and f"{folder}/".startswith(f"{document_folder}/")
    is_same_split = split is not None and split in split_names(folder.split("/")).values()
    is_named_alike = bool(set(_folded(folder).split("/")) & set(re.split(r"[\W_]", _folded(stem_of(document)))))
    return not has_word(folder, MASK_WORDS), is_under_document, is_same_split, is_named_alike, has_all_images


def _folded(path: str) -> str:
    return files.printable(path).casefold()
