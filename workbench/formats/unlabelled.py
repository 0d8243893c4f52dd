"""`open_images`: whatever a model is asked about, where labels do not matter."""

from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import Any

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.data.dataset import Dataset
from workbench.data.example import Example
from workbench.formats import arrays, binary, image_files, layouts, record_files
from workbench.formats.detect import open_dataset
from workbench.formats.tables import image_list
from workbench.formats.tree import Tree
from workbench.tfrecord import manifest


def open_images(given: Any, channels: int, progress: Watcher) -> Dataset:
    """A folder stands for all images under it, whatever its layout. The rest is as for `open_dataset`.

    The model's `channels` tell one color image with its channels first from three gray ones.
    """
    if isinstance(given, Example):
        given = [given.image]
    elif channels == 3 and arrays.may_be_planes(given):
        given = [given]
    things = list(given) if isinstance(given, Iterator | Set) or _is_column(given) else given
    paths = things if isinstance(things, list | tuple) else [things]
    if paths and all(map(files.is_path, paths)) and not all(map(_holds_a_dataset, files.existing_paths(paths))):
        return image_files.ImageFiles(paths)._listed()
    return open_dataset(things, progress=progress)


def _is_column(thing: Any) -> bool:
    """Such as file names in an array, or in a column of a table."""
    if isinstance(thing, str | Dataset) or not isinstance(thing, Iterable) or image_list.is_frame(thing):
        return False
    return files.is_path(next(iter(thing), None))


def _holds_a_dataset(path: Path) -> bool:
    if manifest.is_converted(path):
        return True
    if files.is_folder(path):
        return not Tree(path).images
    signs = (layouts.fits, image_list.fits, record_files.fits, binary.fits)
    return not image_files.fits(path) and any(fits(path) for fits in signs)
