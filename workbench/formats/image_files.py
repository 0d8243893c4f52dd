"""FileCatalog: the catalog for every format whose images are files. Also lists loose photos with no labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from workbench._util import files
from workbench.data import depth
from workbench.data.catalog import Catalog, Skipped
from workbench.data.classes import NO_CLASS, ClassMap
from workbench.data.features import Features
from workbench.data.origin import Call
from workbench.data.path_groups import group_of_file, path_groups
from workbench.data.schema import BOX_KEYS, GROUP, IMAGENET, MASK, box_features
from workbench.data.splits import UNSPLIT, split_number
from workbench.errors import counted
from workbench.formats.listing import Listing, Objects
from workbench.formats.masks import mask_values
from workbench.formats.orientation import UprightAnnotations
from workbench.formats.tree import Tree, has_suffix, read_file
from workbench.image import masks
from workbench.image.stored import StoredImage


class FileCatalog(Catalog):
    def __init__(self, tree: Tree, listing: Listing, title: str) -> None:
        items = listing.items
        self.tree = tree
        self.items = items
        self.format = title
        self.filenames = [files.printable(item.path) for item in items]
        boxed = [item.objects for item in items if item.objects]
        mask_paths = [mask for item in items for mask in item.masks]
        schema = replace(
            IMAGENET,
            holds_photos=True,
            box_keys=BOX_KEYS if boxed else (),
            mask_key=MASK if mask_paths else None,
            carried=tuple(dict.fromkeys(key for item in items for key in item.columns or ())),
        )
        class_names = list(dict.fromkeys([*listing.class_names, *sorted(listing.classes(), key=files.natural)]))
        super().__init__(tree.path, Call("open_dataset", str(tree.path), {}), schema, ClassMap.of(class_names))
        indices: dict[str | None, int] = {name: index for index, name in enumerate(class_names)}
        self.class_indices = np.array([indices.get(item.class_name, NO_CLASS) for item in items], np.int32)
        self.splits = np.array([split_number(item.split) for item in items], np.int8)
        if not self.splits.any():
            self.splits[:] = UNSPLIT  # `train` alone is not yet a split
        self.faults = tree.faults
        self.ignored = tree.ignored
        cells = [item.group_cells or {} for item in items]
        for title in dict.fromkeys(title for row in cells for title in row):
            self.group_columns[title] = [row.get(title) for row in cells]
        self.group_columns |= path_groups(self.filenames, self.example_classes)
        empty_count = sum(objects.empty_count for objects in boxed)
        if empty_count:
            self.note("info", f"Left out {counted(empty_count, 'box')} with no area.")
        self._flag_keys = list(dict.fromkeys(key for objects in boxed for key in objects.flags))
        self._annotations = UprightAnnotations(tree, items)
        self._mask_values = mask_values(tree, mask_paths)
        if self._mask_values.note:
            self.note("info", self._mask_values.note)
        # A JPEG is neither deep nor transparent.
        non_jpegs = [index for index, item in enumerate(items) if not has_suffix(item.path, ".jpg", ".jpeg", ".jfif")]
        depth.settle(self, non_jpegs)

    def image(self, index: int) -> StoredImage:
        return self.schema.image_of(self.tree.read(self.items[index].path))

    def file(self, index: int) -> Path | None:
        return self.tree.file(self.items[index].path)

    def details(self, index: int) -> Features:
        item = self.items[index]
        features: Features = {str(self.schema.filename_key): [self.name(index).encode()]}
        if item.class_name is not None:
            features[str(self.schema.label_key)] = [int(self.class_indices[index])]
        if item.group is not None:
            features[GROUP] = [item.group.encode()]
        for key, value in (item.columns or {}).items():
            features[key] = [value.encode() if isinstance(value, str) else value]
        return features

    def features(self, index: int) -> Features:
        item = self.items[index]
        photo = self.tree.read(item.path)
        features = {str(self.schema.image_key): [photo], **self.details(index)}
        if self.schema.box_keys:  # an image with no boxes has the same features, as empty lists
            objects = item.objects or Objects()
            features |= box_features(self._annotations.boxes(item.path, objects, photo), objects.names)
            features |= {key: objects.flags.get(key, [0] * len(objects.names)) for key in self._flag_keys}
        if item.masks:
            layers = [self._mask_values.numbers(self._annotations.mask(item.path, mask, photo)) for mask in item.masks]
            features[MASK] = [masks.encode(np.max(layers, axis=0))]
        return features

    @cached_property
    def groups(self) -> list[str | None]:
        return [item.group or group_of_file(name) for item, name in zip(self.items, self.filenames, strict=True)]

    @cached_property
    def channels(self) -> int:
        return self.look_for_color()


def tree_of_files(paths: list[Path]) -> Tree:
    """List image files from anywhere, and all images under folders. They are named as they are given."""
    tree = Tree(Path(), only=())
    for path in paths:
        images = [path]
        if files.is_folder(path):
            inner = Tree(path)
            images = list(map(path.joinpath, inner.images))
            tree.ignored += inner.ignored_with(inner.others)
            tree.faults += [Skipped(str(path / name), reason) for name, reason in inner.faults]
        for image in images:
            tree.link(str(image), image)
            tree.images.append(str(image))
    if not tree.images:
        raise inner.no_images()
    return tree


def as_argument(paths: Sequence[files.PathLike]) -> str | list[str]:
    """Return paths as a call shows them: one alone, or several in a list."""
    return list(map(str, paths)) if len(paths) > 1 else str(paths[0])


def read_photo(path: Path) -> StoredImage:
    return StoredImage(read_file(path), is_photo=True)
