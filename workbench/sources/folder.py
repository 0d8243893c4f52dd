"""Images in a folder for each class."""

from pathlib import Path

from workbench._util import files
from workbench.data.dataset import ListedDataset
from workbench.data.origin import Call
from workbench.data.source import Skipped
from workbench.data.splits import split_names
from workbench.errors import WorkbenchError, counted
from workbench.sources.image_files import FileSource, Item, find_images, is_image_file, no_images, walk_sources

_NO_CLASS = "an image outside any class folder"


class ImageFolder(ListedDataset):
    """`path/class/…` or `path/split/class/…`, with any folders inside a class."""

    def __init__(self, path: files.PathLike) -> None:
        self._path = files.existing_path(path)
        self._call = Call("ImageFolder", str(self._path), {})
        if not self._path.is_dir():
            raise WorkbenchError(
                f"{self._path} is a file. Give the folder that holds one folder for each class, "
                "and unpack it first if it is an archive."
            )

    @property
    def path(self) -> Path:
        return self._path

    def _list(self) -> FileSource:
        found, ignored, unreadable = find_images(self.path)
        if not found:
            raise no_images(self.path, ignored, unreadable)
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
                items.append(Item(path, files.printable(rest[0]), split))
            else:
                ignored.append(Skipped(files.printable(path), _NO_CLASS))
        if not items:
            raise no_classes(self.path)
        if loose := [name for name, reason in ignored if reason == _NO_CLASS]:
            notes.append(f"Ignored {counted(len(loose), 'image')} outside the class folders, such as {loose[0]}.")
        source = FileSource(self.path, self._call, self.path, items)
        source.ignored, source.faults, source.notes = ignored, unreadable, notes
        return source


def fits(path: Path) -> bool:
    entries = walk_sources(path) if path.is_dir() else ()
    return any(entry.is_file and "/" in entry.name and is_image_file(entry.path) for entry in entries)


def no_classes(path: Path) -> WorkbenchError:
    return WorkbenchError(
        f"The images at {path} are not in class folders. Choose the folder above, "
        "sort them into one folder for each class, or give their labels in a table with wb.ImageList."
    )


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
