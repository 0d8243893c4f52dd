"""The tree of the images that some globs choose, with the tables and annotations around them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from workbench._util import files
from workbench.formats.finder import Finder
from workbench.formats.globs import Glob, name_in
from workbench.formats.names import is_companion
from workbench.formats.options import ReadOptions
from workbench.formats.registry import FORMATS
from workbench.formats.tree import (
    Tree,
    has_suffix,
    matcher,
)
from workbench.tfrecord import manifest

UNMATCHED = "it is not among the chosen images"


def tree_of_globs(globs: Sequence[Glob], options: ReadOptions) -> Tree:
    """List the images that some globs match, and the files that may be about them, from the folder that holds all.

    That may be a home folder, which takes long to list. So only the way to the matches is listed at first.
    """
    patterns = [str(glob.pattern) for glob in globs]
    if any(glob.root.is_absolute() or ".." in glob.root.parts for glob in globs):
        globs = [glob.absolute() for glob in globs]
    ways = [{root, *root.parents} for root in {glob.root for glob in globs}]
    top = max(set.intersection(*ways), key=lambda folder: len(folder.parts))
    if options.format == "folders" and len(ways) == 1 and all(glob.is_one_folder for glob in globs):
        top = top.parent  # so that the one folder is a class
    is_deep = dict.fromkeys(set.union(*ways).difference(top.parents), False)
    for glob in globs:
        is_deep[glob.root] = is_deep[glob.root] or not glob.is_flat
    ignore = [*options.ignore, *(pattern.removeprefix(f"{top.as_posix()}/") for pattern in options.ignore)]
    tree = Tree(top, _entries(top, is_deep), ignore)
    # A table on the way may list the images in other folders too. They must not count as missing.
    if not is_deep[top] and _has_table(tree):
        tree = Tree(top, _entries(top, {top: True}), ignore)
    tree.keep_images(matcher([name_in(top, path) for glob in globs for path in glob.images]), UNMATCHED)
    tree.title = " and ".join(patterns) if len(patterns) <= 2 else str(top)
    return tree


def _entries(top: Path, is_deep: Mapping[Path, bool]) -> list[files.Entry]:
    """List the files in some folders, and those in their subfolders where `is_deep` says so."""
    entries = {}
    for folder in is_deep:
        prefix = "" if folder == top else f"{name_in(top, folder)}/"
        for entry in _walk(folder, is_deep=is_deep[folder]):
            entries[prefix + entry.name] = entry._replace(name=prefix + entry.name)
    return [entries[name] for name in sorted(entries, key=lambda name: name.split("/"))]


def _walk(folder: Path, *, is_deep: bool) -> Iterator[files.Entry]:
    return files.walk(folder, lambda subfolder: is_deep, unless=manifest.NAME)


def _has_table(tree: Tree) -> bool:
    finder = Finder(tree)
    tables = [name for name in FORMATS["tables"].files(tree) if not is_companion(name)]
    return any(has_suffix(name, ".xlsx", ".parquet") or finder.is_named_in(tree.start_of(name)) for name in tables)
