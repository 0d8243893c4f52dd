"""What the names of files and folders say: a role, a split, or which image a file belongs to."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from workbench.data.splits import split_names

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


def stem(name: str) -> str:
    last = name.rpartition("/")[2]
    return last.rpartition(".")[0] or last


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?<=.)(?=annot$)", " ", name)
    return tuple(re.findall(r"[^\W\d_]+", spaced.lower()))


def is_structural(folder: str) -> bool:
    """Whether a folder is named for the kind of its files, or as one of several parts, and so for no class."""
    own = set(words(folder))
    return bool(own and own <= IMAGE_WORDS | _PLAIN_WORDS) or _PART.search(folder) is not None


def is_role(folder: str) -> bool:
    """Whether a folder is named for images, masks or annotations, and for nothing else."""
    own = set(words(folder))
    return is_structural(folder) or bool(own and own <= IMAGE_WORDS | MASK_WORDS | _PLAIN_WORDS)


def is_batch(folder: str) -> bool:
    """As `session_2`, `patient07` and `2024-05-01` are, which say when or of whom images were taken."""
    return _BATCH.fullmatch(folder) is not None


def is_prose(name: str) -> bool:
    """A licence may name every image, and a sample submission has labels that mean nothing."""
    return _PROSE.search(name.rpartition("/")[2]) is not None


def splits_by_folder(paths: Sequence[str]) -> list[str | None]:
    """For each file, the split that a folder above it is named for, if nearly all have one and not all the same."""
    folders = {folder: folder.split("/") for folder in dict.fromkeys(map(folder_of, paths))}
    shared = len(posixpath.commonprefix(list(folders.values())))
    named = split_names({part for parts in folders.values() for part in parts[shared:]})
    of = {folder: next(filter(None, map(named.get, parts[shared:])), None) for folder, parts in folders.items()}
    splits = [of[folder_of(path)] for path in paths]
    return splits if len(set(splits) - {None}) > 1 and splits.count(None) <= len(splits) / 2 else [None] * len(paths)


class Partners:
    """Finds the image that a file of annotations, or a mask, is named after."""

    def __init__(self, images: Iterable[str]) -> None:
        self._by_place: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_folder: dict[tuple[str, str], list[str]] = defaultdict(list)
        for image in images:
            folder, own_stem = folder_of(image), stem(image)
            self._by_folder[folder.rpartition("/")[2], own_stem.casefold()].append(image)
            self._by_place[_place(folder, own_stem)].append(image)
            self._by_stem[own_stem.casefold()].append(image)

    def of(self, name: str, own_stem: str | None = None) -> list[str]:
        """Those in the matching folder, as `images/train` is to `labels/train`, else in its namesake, else anywhere."""
        own_stem = stem(name) if own_stem is None else own_stem
        found = (
            self._by_place.get(_place(folder_of(name), own_stem))
            or self._by_folder.get((folder_of(name).rpartition("/")[2], own_stem.casefold()))
            or self._by_stem.get(own_stem.casefold(), [])
        )
        return found[:3]


def _place(folder: str, own_stem: str) -> tuple[str, ...]:
    return (*_without_roles(folder), own_stem.casefold())


@lru_cache(4096)
def _without_roles(folder: str) -> tuple[str, ...]:
    roles = IMAGE_WORDS | MASK_WORDS | _PLAIN_WORDS
    parts = (part for part in folder.split("/") if not words(part) or not set(words(part)) <= roles)
    return tuple(one for part in parts for one in (*words(part), *re.findall(r"\d+", part)) if one not in roles)
