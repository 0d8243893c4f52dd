"""Images in a folder for each class."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from workbench import files
from workbench.errors import WorkbenchError, counted
from workbench.records import manifest
from workbench.records.manifest import Skipped
from workbench.records.naming import split_names
from workbench.sources.listing import Listing, Source, is_picture_file, list_files

_OWN_SIBLING = re.compile(r"\..*\.workbench-(partial|previous|lock)")
_NO_CLASS = "an image outside any class folder"


class ImageFolder(Source):
    """`path/class/…` or `path/split/class/…`, with any folders inside a class."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = files.existing_path(path)
        if not self.path.is_dir():
            raise WorkbenchError(
                f"{self.path} is a file. Give the folder that holds one folder for each class, "
                "and unpack it first if it is an archive."
            )

    def __repr__(self) -> str:
        return f"ImageFolder({str(self.path)!r})"

    def _list(self) -> Listing:
        found, ignored, bad = find_pictures(self.path)
        if not found:
            raise WorkbenchError(
                f"There are no images in {self.path} ({counted(len(ignored), 'other file')}). "
                "Put them in one folder for each class, such as roses/1.jpg."
            )
        paths = [path.split("/") for path in found]
        top, notes = _depth_of_classes(paths), []
        if top:
            notes.append(f"The classes were found inside {files.printable('/'.join(paths[0][:top]))}.")
        splits = _ready_made_splits([parts[top:] for parts in paths])
        items = []
        for path, parts in zip(found, paths, strict=True):
            rest, split = parts[top:], splits.get(parts[top])
            if split:  # an archive often repeats the split's name: train/train/roses
                rest = rest[2:] if len(rest) > 3 and rest[0] == rest[1] else rest[1:]
            if len(rest) > 1 and (split or not splits):
                items.append((path, files.printable(rest[0]), split))
            else:
                ignored.append(Skipped(files.printable(path), _NO_CLASS))
        if not items:
            raise WorkbenchError(
                f"The images in {self.path} are not in class folders. Choose the folder above it, "
                "sort them into one folder for each class, or give their labels in a table with wb.ImageList."
            )
        if loose := [name for name, reason in ignored if reason == _NO_CLASS]:
            notes.append(f"Ignored {counted(len(loose), 'image')} outside the class folders, such as {loose[0]}.")
        return list_files(str(self.path.absolute()), items, ignored, bad, notes)


def find_pictures(root: Path) -> tuple[list[str], list[Skipped], list[Skipped]]:
    """The images under a folder in a fixed order, the other files, and folders that cannot be read."""
    found: list[str] = []
    ignored: list[Skipped] = []
    bad: list[Skipped] = []

    def entries(folder: str, prefix: str) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as listed:
                yield from sorted(listed, key=lambda entry: entry.name)
        except OSError as error:
            bad.append(Skipped(files.printable(prefix or "."), f"the folder cannot be read ({error.strerror})"))

    def walk(folder: str, prefix: str, above: tuple[Path, ...], hidden: bool) -> None:
        for entry in entries(folder, prefix):
            name, is_hidden = prefix + entry.name, hidden or files.is_litter(entry.name)
            if is_hidden and _OWN_SIBLING.fullmatch(entry.name):
                continue
            if os.path.isdir(entry):
                real = Path(entry).resolve()
                if entry.is_symlink() and (is_hidden or any(one.is_relative_to(real) for one in above)):
                    ignored.append(Skipped(files.printable(name), "a link that is hidden or leads in a circle"))
                elif not os.path.isfile(real / manifest.NAME):  # an earlier output is no part of the source
                    walk(entry.path, f"{name}/", (*above, real), is_hidden)
            elif is_hidden:
                ignored.append(Skipped(files.printable(name), "a hidden or system file"))
            elif is_picture_file(entry.path):
                found.append(name)
            else:
                ignored.append(Skipped(files.printable(name), "not an image"))

    walk(str(root), "", (root.resolve(),), False)
    return found, ignored, bad


def _depth_of_classes(paths: list[list[str]]) -> int:
    """How many lone folders, such as a zip's top folder, lie above the classes or splits."""
    depth = 0
    while all(len(parts) > depth + 2 and parts[depth] == paths[0][depth] for parts in paths):
        depth += 1
    return depth


def _ready_made_splits(paths: list[list[str]]) -> dict[str, str]:
    """The split of each top folder that is one. A lone `train` among other names is a class."""
    tops = split_names({parts[0] for parts in paths if len(parts) > 1})
    nested = {parts[0] for parts in paths if len(parts) > 2}
    splits = {name: split for name, split in tops.items() if split}
    others = tops.keys() - splits.keys()
    is_split = nested & splits.keys() and (not others or len(set(splits.values())) > 1)
    return splits if is_split else {}
