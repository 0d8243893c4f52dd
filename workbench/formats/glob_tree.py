"""The tree of the images that some globs choose, with the tables and annotations around them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from workbench._util import files
from workbench.formats.finder import Finder
from workbench.formats.globs import Glob, name_in, patterns_in
from workbench.formats.names import is_companion
from workbench.formats.options import ReadOptions
from workbench.formats.registry import FORMATS
from workbench.formats.tree import Tree, has_suffix, matcher
from workbench.tfrecord import manifest

UNMATCHED = "it is not among the chosen images"


def tree_of_globs(globs: Sequence[Glob], options: ReadOptions) -> Tree:
    """List the images that some globs match, and the files that may be about them, from the folder that holds all.

    That may be a home folder, which takes long to list. So at first only the folders above the matches are.
    """
    patterns = [str(glob.pattern) for glob in globs]
    if any(glob.root.is_absolute() or ".." in glob.root.parts for glob in globs):
        globs = [glob.absolute() for glob in globs]
    ancestors = [{root, *root.parents} for root in {glob.root for glob in globs}]
    top = max(set.intersection(*ancestors), key=lambda folder: len(folder.parts))
    if options.format == "folders" and len(ancestors) == 1 and all(glob.is_one_folder for glob in globs):
        top = top.parent  # so that the one folder is a class
    is_recursive = dict.fromkeys(set.union(*ancestors).difference(top.parents), False)
    for glob in globs:
        is_recursive[glob.root] = is_recursive[glob.root] or not glob.is_flat
    ignore = patterns_in(top, options.ignore)
    tree = Tree(top, _entries(top, is_recursive), ignore)
    # A table above the matches may list the images in other folders too. They must not count as missing.
    if not is_recursive[top] and _has_table(tree):
        tree = Tree(top, _entries(top, {top: True}), ignore)
    tree.keep_images(matcher([name_in(top, path) for glob in globs for path in glob.images]), UNMATCHED)
    tree.title = " and ".join(patterns) if len(patterns) <= 2 else str(top)
    return tree


def _entries(top: Path, is_recursive: Mapping[Path, bool]) -> list[files.Entry]:
    """List the files in some folders, and those in their subfolders where `is_recursive` says so."""
    entries = {}
    for folder in is_recursive:
        prefix = "" if folder == top else f"{name_in(top, folder)}/"
        for entry in _walk(folder, is_recursive=is_recursive[folder]):
            entries[prefix + entry.name] = entry._replace(name=prefix + entry.name)
    return [entries[name] for name in sorted(entries, key=lambda name: name.split("/"))]


def _walk(folder: Path, *, is_recursive: bool) -> Iterator[files.Entry]:
    return files.walk(folder, lambda subfolder: is_recursive, unless=manifest.NAME)


def _has_table(tree: Tree) -> bool:
    finder = Finder(tree)
    tables = [name for name in FORMATS["tables"].files(tree) if not is_companion(name)]
    return any(has_suffix(name, ".xlsx", ".parquet") or finder.is_named_in(tree.start_of(name)) for name in tables)
