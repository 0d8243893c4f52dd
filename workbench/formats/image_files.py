"""The catalog of images that are files, which every layout ends in. Also loose photos with no labels."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from workbench._util import files
from workbench.data import depth
from workbench.data.catalog import Catalog, Skipped
from workbench.data.classes import NO_CLASS, ClassMap, normalized
from workbench.data.dataset import ListedDataset
from workbench.data.features import Features
from workbench.data.groups import GroupColumn, group_of_file, path_groups
from workbench.data.origin import Call
from workbench.data.schema import BOX_KEYS, GROUP, IMAGENET, MASK, box_features
from workbench.data.splits import UNSPLIT, split_number
from workbench.errors import counted, listed
from workbench.formats.listing import Item, Listing
from workbench.formats.masks import mask_values
from workbench.formats.orientation import UprightAnnotations
from workbench.formats.tree import Tree, has_suffix, is_image_file, read_file
from workbench.image import masks
from workbench.image.stored import StoredImage

_MOST_ENCODINGS = 3  # guesses that are shown, since there may be a text file for each image


class FileCatalog(Catalog):
    def __init__(self, tree: Tree, listing: Listing) -> None:
        items = listing.items
        self.tree = tree
        self.listing = listing
        self.items = items
        self.format = listing.format
        boxed = [item.objects for item in items if item.objects]
        mask_paths = [item.mask for item in items if item.mask]
        schema = replace(
            IMAGENET,
            holds_photos=True,
            box_keys=BOX_KEYS if boxed else (),
            mask_key=MASK if mask_paths else None,
            carried=tuple(dict.fromkeys(key for item in items for key in item.columns or ())),
        )
        class_names = list(dict.fromkeys([*listing.class_names, *sorted(listing.present_classes(), key=files.natural)]))
        super().__init__(tree.path, Call("open_dataset", str(tree.path), {}), schema, ClassMap.of(class_names))
        indices: dict[str | None, int] = {name: index for index, name in enumerate(class_names)}
        self.class_indices = np.array([indices.get(item.class_name, NO_CLASS) for item in items], np.int32)
        self.splits = np.array([split_number(item.split) for item in items], np.int8)
        if not self.splits.any():
            self.splits[:] = UNSPLIT  # `train` alone is not yet a split
        self.faults += listing.faults
        self.all_notes += listing.notes
        empty_count = sum(objects.empty_count for objects in boxed)
        if empty_count:
            self.note("info", f"Left out {counted(empty_count, 'box')} with no area.")
        if listing.unlisted:
            self._note_unused_files(listing, listing.unlisted)
        self._annotations = UprightAnnotations(tree, items)
        self._mask_values = mask_values(tree, mask_paths)
        if self._mask_values.note:
            self.note("info", self._mask_values.note)
        # A JPEG is neither deep nor transparent.
        depth.settle(self, [n for n, item in enumerate(items) if not has_suffix(item.path, ".jpg", ".jpeg", ".jfif")])

    def image(self, index: int) -> StoredImage:
        return self.schema.image_of(self.tree.read(self.items[index].path))

    def name(self, index: int) -> str:
        return files.printable(self.items[index].path)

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
        if item.objects:
            corners = self._annotations.boxes(item.path, item.objects, photo)
            features |= box_features(corners, item.box_names)
            features |= item.objects.flags
        if item.mask:
            mask = self._annotations.mask(item.path, item.mask, photo)
            features[MASK] = [masks.encode(self._mask_values.numbers(mask))]
        return features

    @cached_property
    def filenames(self) -> list[str | None]:
        return [files.printable(item.path) for item in self.items]

    @cached_property
    def groups(self) -> list[str | None]:
        return [item.group or group_of_file(name) for item, name in zip(self.items, self.filenames, strict=True)]

    @cached_property
    def channels(self) -> int:
        return self.look_for_color()

    def _note_unused_files(self, listing: Listing, reason: str) -> None:
        images = list(map(files.printable, listing.unused(self.tree.images)))
        others = listing.unused(self.tree.others)
        self.faults += self.tree.faults
        self.ignored += self.tree.ignored_with(others) + [Skipped(name, reason) for name in images]
        if images:
            self.note("info", f"Ignored {counted(len(images), 'image')}, such as {images[0]}: {reason}.")
        if others:
            names = listed(map(files.printable, others), 3)
            self.note("info", f"Did not read {counted(len(others), 'other file')}: {names}.")


def open_listing(tree: Tree, listing: Listing, group_column: GroupColumn = None) -> FileCatalog:
    """Make a catalog with normalized class names, and with the groups that are asked for or found."""
    listing.class_names = list(map(normalized, listing.class_names))
    listing.rename_classes({name: normalized(name) for name in listing.item_classes()})
    catalog = FileCatalog(tree, listing)
    catalog.note("guess", *tree.guesses[:_MOST_ENCODINGS])
    cells = [item.group_cells or {} for item in listing.items]
    for title in dict.fromkeys(title for row in cells for title in row):
        catalog.group_columns[title] = [row.get(title) for row in cells]
    catalog.group_columns |= path_groups(catalog.filenames, catalog.classes.names)
    if group_column is None and any(item.group for item in listing.items):
        return catalog
    return catalog.grouped_by(group_column)


class ImageFiles(ListedDataset):
    """Image files, and all images under folders, with no labels."""

    def __init__(self, paths: files.PathLike | Iterable[files.PathLike]) -> None:
        self._paths = files.existing_paths(paths)
        self._call = Call("open_dataset", as_argument(self._paths), {})

    def _list(self) -> FileCatalog:
        trees = {path: Tree(path) for path in self._paths if files.is_folder(path)}
        images: list[Path] = []
        for path in self._paths:
            images += map(path.joinpath, trees[path].images) if path in trees else [path]
        if not images:
            raise trees[self._paths[0]].no_images()
        catalog = FileCatalog(_ScatteredFiles(images), Listing("images", [Item(str(path)) for path in images]))
        catalog.path = self._paths[0]
        for folder, tree in trees.items():
            catalog.ignored += tree.ignored_with(tree.others)
            catalog.faults += [Skipped(str(folder / name), reason) for name, reason in tree.faults]
        return catalog


class _ScatteredFiles(Tree):
    """Files from anywhere, named by their paths as the user gave them."""

    def __init__(self, paths: list[Path]) -> None:
        super().__init__(Path(), only=())
        self._paths = {str(path): path.absolute() for path in paths}
        for name, path in self._paths.items():
            if not files.is_remote(path):
                self.remember(name)

    def file(self, name: str) -> Path:
        return files.any_path(name)

    def read(self, name: str, most: int | None = None) -> bytes:
        return read_file(self._paths[name], most, self._stamps.get(name))


def as_argument(paths: list[Path]) -> str | list[str]:
    """Return paths as a call shows them: one alone, or several in a list."""
    return list(map(str, paths)) if len(paths) > 1 else str(paths[0])


def fits(path: Path) -> bool:
    return files.is_file(path) and is_image_file(path)


def read_photo(path: Path) -> StoredImage:
    return StoredImage(read_file(path), is_photo=True)
