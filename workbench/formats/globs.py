"""A glob as a source. Its matches are either datasets to merge, or some of the images in one tree."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from workbench._util import files
from workbench.formats.finder import Finder
from workbench.formats.names import is_companion
from workbench.formats.registry import FORMATS
from workbench.formats.tree import Tree, are_strays, has_image_suffix, has_suffix, is_image_file, is_tree, matcher
from workbench.tfrecord import manifest
from workbench.tfrecord.discovery import without_sidecars

UNMATCHED = "it is not among the chosen images"


class Glob(NamedTuple):
    """What a pattern matches. At most one of `images` and `datasets` is filled."""

    pattern: Path
    root: Path  # the folder above the first wildcard
    images: Sequence[Path] = ()  # image files and their folders, as for `pets/*/*.jpg` or `pets/[cd]*`
    datasets: Sequence[Path] = ()  # such as shards, archives, or a folder for each site

    @classmethod
    def of(cls, path: Path) -> Self:
        """Match a pattern. A plain path stands for the one dataset of that name."""
        matches = files.matches_of(path)
        if not matches:
            return cls(path, path.parent, datasets=[files.existing_path(path)])
        root = files.root_of_glob(path)
        sources = [match for match in matches if not _is_companion_file(match)] or matches
        images = list(filter(is_image_file, sources))
        others = sorted(set(sources).difference(images), key=lambda match: files.natural(str(match)))
        folders = [match for match in others if files.is_folder(match) and not manifest.is_converted(match)]
        if folders and path in (root / "*", root / "**", root / "**/*") and not any(map(manifest.is_converted, others)):
            return cls(path, root, datasets=[root])
        are_previews = not folders and are_strays([image.name for image in images]) and any(map(_is_dataset, others))
        if (images and not are_previews) or any(map(holds_images, folders)):
            return cls(path, root, images=images + folders)
        return cls(path, root, datasets=without_sidecars(others))

    @classmethod
    def of_listed(cls, path: Path) -> Self:
        """Stand for one image file or one folder of images, as a glob that the shell has expanded gives them."""
        return cls(path, path if files.is_folder(path) else path.parent, images=[path])

    def absolute(self) -> Self:
        return self._replace(root=self.root.absolute(), images=[path.absolute() for path in self.images])

    @property
    def is_flat(self) -> bool:
        """Whether all matches are image files directly in the root, as those of `*.jpg` are."""
        return all(path.parent == self.root and has_image_suffix(path.name) for path in self.images)


def holds_images(folder: Path) -> bool:
    """Tell whether a folder has images directly in it."""
    return any(map(is_image_file, files.children(folder)))


def are_on_one_drive(globs: Sequence[Glob]) -> bool:
    return len({(type(root), root.absolute().anchor) for root in {glob.root for glob in globs}}) == 1


def tree_of_globs(globs: Sequence[Glob], ignore: Sequence[str]) -> Tree:
    """List the images that some globs match, and the files that may be about them, from the folder that holds all.

    That may be a home folder, which takes long to list. So only the way to the matches is listed at first.
    """
    if any(glob.root.is_absolute() for glob in globs):
        globs = [glob.absolute() for glob in globs]
    ways = [{root, *root.parents} for root in {glob.root for glob in globs}]
    top = max(set.intersection(*ways), key=lambda folder: len(folder.parts))
    is_deep = dict.fromkeys(set.union(*ways).difference(top.parents), False)
    for glob in globs:
        is_deep[glob.root] = is_deep[glob.root] or not glob.is_flat
    ignore = [*ignore, *(pattern.removeprefix(f"{top.as_posix()}/") for pattern in ignore)]
    tree = Tree(top, _entries(top, is_deep), ignore)
    # A table on the way may list the images in other folders too. They must not count as missing.
    if not is_deep[top] and _has_table(tree):
        tree = Tree(top, _entries(top, {top: True}), ignore)
    tree.keep_images(matcher([_name_in(top, path) for glob in globs for path in glob.images]), UNMATCHED)
    tree.title = " and ".join(str(glob.pattern) for glob in globs) if len(globs) <= 2 else str(top)
    return tree


def _entries(top: Path, is_deep: Mapping[Path, bool]) -> list[files.Entry]:
    """List the files in some folders, and those in their subfolders where `is_deep` says so."""
    entries = {}
    for folder in is_deep:
        prefix = "" if folder == top else f"{_name_in(top, folder)}/"
        for entry in _walk(folder, is_deep=is_deep[folder]):
            entries[prefix + entry.name] = entry._replace(name=prefix + entry.name)
    return [entries[name] for name in sorted(entries, key=lambda name: name.split("/"))]


def _walk(folder: Path, *, is_deep: bool) -> Iterator[files.Entry]:
    return files.walk(folder, lambda subfolder: is_deep, unless=manifest.NAME)


def _name_in(top: Path, path: Path) -> str:
    return "/".join(path.parts[len(top.parts) :])


def _has_table(tree: Tree) -> bool:
    finder = Finder(tree)
    tables = [name for name in FORMATS["tables"].files(tree) if not is_companion(name)]
    return any(has_suffix(name, ".xlsx", ".parquet") or finder.is_named_in(tree.start_of(name)) for name in tables)


def _is_companion_file(path: Path) -> bool:
    """Tell a license or a camera's raw file from an image or a folder with such a name, as `log.jpg` and `log` have."""
    return not has_image_suffix(path.name) and is_companion(path.name) and files.is_file(path)


def _is_dataset(path: Path) -> bool:
    tree = Tree.of_file(path)
    return is_tree(path) or any(format.open and format.files(tree) for format in FORMATS.values())
