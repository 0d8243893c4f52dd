"""A glob as a source. Its matches are either the images of one tree, or datasets that are merged."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from workbench._util import files
from workbench.formats.image_files import tree_of_files
from workbench.formats.names import is_companion
from workbench.formats.registry import FORMATS
from workbench.formats.tree import UNWANTED, Tree, are_strays, has_image_suffix, is_image_file, is_tree, matcher
from workbench.tfrecord import manifest
from workbench.tfrecord.discovery import without_sidecars

UNMATCHED = "the glob does not match it"


class Glob:
    """What a pattern matches. At most one of `images` and `datasets` is filled, and neither for a plain path."""

    def __init__(self, pattern: files.PathLike) -> None:
        self.pattern = str(pattern)
        self.images: list[Path] = []  # image files and their folders, as for `pets/*/*.jpg` or `pets/*`
        self.datasets: list[Path] = []  # such as shards, archives, or a folder for each site
        matches = files.matches_of(pattern)
        sources = [path for path in matches if not _is_companion_file(path)]
        images = list(filter(_is_image_or_plain_folder, sources))
        others = sorted(set(sources).difference(images), key=lambda path: files.natural(str(path)))
        if others and _are_previews(images, others):
            self.datasets = without_sidecars(others)
        elif (images and others) or any(map(_is_or_holds_image, images)):
            self.images = images
        else:
            self.datasets = without_sidecars(sources or matches)

    @cached_property
    def root(self) -> Path:
        """The folder above the first wildcard."""
        return files.root_of_glob(self.pattern)

    @property
    def is_flat(self) -> bool:
        """Whether all matches are image files directly in the root, as those of `*.jpg` are."""
        return all(path.parent == self.root and has_image_suffix(path.name) for path in self.images)


def globs_of(patterns: Sequence[files.PathLike]) -> list[Glob]:
    """Match several patterns. If one is absolute, all are made so, or their folders could not be compared."""
    paths = list(map(files.any_path, patterns))
    if any(path.is_absolute() for path in paths):
        return [Glob(path.absolute()) for path in paths]
    return list(map(Glob, patterns))


def tree_of_globs(globs: list[Glob], ignore: Sequence[str]) -> Tree:
    """List the images that some globs match, and the files around them that may give labels, splits or groups.

    `ignore` has paths as the globs spell them, or from the folder that has a glob's first wildcard in it.
    """
    tree = tree_of_files([path for glob in globs for path in glob.images])
    tree.title = " and ".join(glob.pattern for glob in globs)
    matched = set(tree.images)
    names = dict.fromkeys(tree.images + _files_around(globs))
    from_roots = [str(glob.root / pattern) for glob in globs for pattern in ignore]
    is_unwanted = matcher([*ignore, *from_roots])

    # Each file is sorted again, now together with those around the matches.
    tree.images = []
    tree.ignored = []
    for name in names:
        if is_unwanted(name):
            tree.leave_out(name, UNWANTED)
        elif name in matched:
            tree.images.append(name)
        elif has_image_suffix(name):
            tree.leave_out(name, UNMATCHED)
        else:
            tree.link(name, files.any_path(name))
            tree.others.append(name)
    return tree


def _files_around(globs: list[Glob]) -> list[str]:
    """List the files under the globs' roots. A root that several globs share is listed once."""
    roots = dict.fromkeys((glob.root, glob.is_flat) for glob in globs)
    return [name for root, is_flat in roots for name in _files_under(root, is_flat=is_flat)]


def _files_under(root: Path, *, is_flat: bool) -> list[str]:
    # `*.jpg` may be asked of a home folder, whose subfolders take long to list.
    entries = files.walk(root, lambda folder: not is_flat, unless=manifest.NAME)
    return [str(root / entry.name) for entry in entries if entry.is_file]


def _is_companion_file(path: Path) -> bool:
    """Tell a license or a camera's raw file from an image or a folder with such a name, as `log.jpg` and `log` have."""
    return is_companion(path.name) and not has_image_suffix(path.name) and files.is_file(path)


def _is_image_or_plain_folder(path: Path) -> bool:
    return is_image_file(path) or (files.is_folder(path) and not manifest.is_converted(path))


def _is_or_holds_image(path: Path) -> bool:
    """Tell whether a match is an image, or a folder with images directly in it."""
    return not files.is_folder(path) or any(map(is_image_file, files.children(path)))


def _are_previews(images: list[Path], others: list[Path]) -> bool:
    """Tell whether these are just a few images beside records, arrays or archives, which hold the real dataset."""
    if not are_strays([path.name for path in images]) or any(map(files.is_folder, images)):
        return False
    return any(map(_is_dataset, others))


def _is_dataset(path: Path) -> bool:
    tree = Tree(path.parent, [path.name])
    return is_tree(path) or any(format.open and format.files(tree) for format in FORMATS.values())
