"""What the names of files and folders say: a role, a split, or that a file holds no labels."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

from workbench.data.splits import split_names, split_of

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
# Words in the names of files and folders that training or plotting leaves beside a dataset.
OUTPUT_WORDS = {
    "submission", "submissions", "submit", "sub", "pred", "preds", "prediction", "predictions", "output", "outputs",
    "results", "runs", "plots", "figures", "gradcam", "wandb", "mlruns", "logs", "venv",
}  # fmt: skip
SPLIT_WORDS = re.compile(r"split|partition", re.IGNORECASE)
_ROLE_WORDS = IMAGE_WORDS | MASK_WORDS | _PLAIN_WORDS
# Such as `part_1`, or a camera's `100APPLE`.
_PART = re.compile(r"(?i:(^|[\W_])(part|batch|fold|chunk|shard)[\W_]*\d+$)|^[1-9]\d\d[A-Z_][A-Z\d_]{4}$")
_BATCH = re.compile(
    r"(part|batch|fold|chunk|shard|set|run|session|day|week|take|round|cam|camera|vid|video|clip|seq|sequence|scene"
    r"|task|job|patient|subject|case|study|slide|tile)[\W_]*\d[\W\d_]*|(19|20)\d\d([\W_]?\d\d){0,5}",
    re.IGNORECASE,
)
# Files that come with many datasets and never label them, though they may name every image.
_COMPANION = re.compile(
    r"(licen[cs]es?|read[ _-]?me|credits?|attributions?|authors|copyright|citation|notice|changelog|checksums?"
    r"|(md5|sha\d+)(sums?)?|((train|training|test|run|error|download)[ _-]?)?log"
    r"|(stage_?\d_)?sample[ _-]?(submission|solution)([ _-]?(v|stage_?)?\d+)?"
    r"|(my[ _-]?)?submission([ _-](format|example|sample|template|final)|[\W_]*v?\d+\)?)?|dvc\.lock)(\..*)?"
    r"|.*\.(md5|sha\d+|sfv|bak|orig|cache|dvc|html?|ipynb|py|log|out|err|pdf"
    r"|xmp|aae|aux\.xml|[tjp][fg]w|prj|cr[23]|nef|arw|dng|raf|orf)",
    re.IGNORECASE,
)

Thing = TypeVar("Thing")


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def folders_of(paths: Iterable[str]) -> set[str]:
    return set(map(folder_of, paths))


def shared_depth(folder: str, other: str) -> int:
    """Count the folders at the start of two paths that are the same."""
    return len(posixpath.commonprefix([folder.split("/"), other.split("/")])) if folder else 0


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


def is_companion(path: str) -> bool:
    """Tell by its whole name that a file holds no labels, as with LICENSE.txt and sample_submission.csv."""
    return _COMPANION.fullmatch(base_name(path)) is not None


def named_after(images: Iterable[str], names: Collection[str]) -> set[str]:
    """Return the names that have an image's stem, as `1.txt` and `1.jpg.txt` have that of `1.jpg`."""
    stems = {stem_of(path).casefold() for path in images} if names else set()
    return {name for name in names if stem_of(name).casefold() in stems or stem_of(stem_of(name)).casefold() in stems}


@lru_cache(4096)
def without_roles(folder: str) -> tuple[str, ...]:
    """Return a folder's words and numbers without its role: `images/train` and `labels/train` both give "train"."""
    parts = (part for part in folder.split("/") if not _has_only(part, _ROLE_WORDS))
    return tuple(
        word for part in parts for word in (*words(part), *re.findall(r"\d+", part)) if word not in _ROLE_WORDS
    )


def splits_by_path(paths: Collection[str]) -> dict[str, str]:
    """Return the split that each file is named for, or else the nearest folder above it. Others are left out."""
    splits = split_names(part for path in paths for part in path.split("/"))
    return {path: str(splits[part]) for path in paths for part in path.split("/") if splits[part]}


def splits_by_folder(paths: Sequence[str]) -> dict[str, str | None]:
    """Return each file's split by its folders' names. Empty unless most files have one, and there are two or more."""
    folders = {folder: folder.split("/") for folder in folders_of(paths)}
    wrapper_depth = len(posixpath.commonprefix(list(folders.values())))
    by_name = split_names({part for parts in folders.values() for part in parts[wrapper_depth:]})
    by_folder = {
        folder: next(filter(None, map(by_name.get, parts[wrapper_depth:])), None) for folder, parts in folders.items()
    }
    splits = [by_folder[folder_of(path)] for path in paths]
    if len(set(splits) - {None}) > 1 and splits.count(None) <= len(splits) / 2:
        return dict(zip(paths, splits, strict=True))
    return {}


def series_of(name: str) -> str:
    """Return what is left of a path without its split: `folds/train1` and `folds/test1` both give "folds 1"."""
    parts = re.findall(r"[^\W\d_]+|\d+", name.lower())
    return " ".join(part for part in parts if not split_of(part))


def spread(things: Sequence[Thing], most: int) -> Sequence[Thing]:
    """Take up to `most` things, evenly spaced."""
    return things[:: len(things) // most + 1]


def preferred(things: list[Thing], *tests: Callable[[Thing], object]) -> list[Thing]:
    """Narrow some things down by each test in turn. A test that none passes is skipped."""
    for test in tests:
        things = list(filter(test, things)) or things
    return things
