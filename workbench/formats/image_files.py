"""Images that are files: what every layout of folders boils down to, and a few photos with no labels."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from workbench._util import files
from workbench.data import annotations, depth
from workbench.data.catalog import Catalog, Skipped
from workbench.data.class_map import NO_CLASS, ClassMap
from workbench.data.dataset import ListedDataset
from workbench.data.features import Features
from workbench.data.groups import group_of_file
from workbench.data.origin import Call
from workbench.data.schema import IMAGENET
from workbench.data.splits import UNSPLIT, split_number
from workbench.errors import counted, listed
from workbench.formats import mask_values, orientation
from workbench.formats.listing import Item, Listing
from workbench.formats.tree import Tree, is_image_file, read_file
from workbench.image import masks
from workbench.image.stored import StoredImage

NOT_AN_IMAGE = "not an image"
_JPEG = (".jpg", ".jpeg", ".jfif")  # which is neither deep nor transparent


class FileCatalog(Catalog):
    def __init__(self, tree: Tree, listing: Listing) -> None:
        self.tree, self.items, self.format = tree, listing.items, listing.format
        self.used = listing.used
        items, boxed = self.items, [item.objects for item in self.items if item.objects is not None]
        present = {item.class_name for item in items} | {name for objects in boxed for name in objects.names}
        unordered = sorted(filter(None, present - set(listing.class_names)), key=files.natural)
        schema = replace(
            IMAGENET,
            holds_photos=True,
            box_keys=annotations.BOX_KEYS if boxed else (),
            mask_key=annotations.MASK if any(item.mask for item in items) else None,
            carried=tuple(dict.fromkeys(key for item in items for key in item.columns or ())),
        )
        classes = ClassMap.of([*dict.fromkeys(listing.class_names), *unordered])
        super().__init__(tree.path, Call("open_dataset", str(tree.path), {}), schema, classes)
        places: dict[str | None, int] = {name: place for place, name in enumerate(classes.names)}
        self.class_indices = np.array([places.get(item.class_name, NO_CLASS) for item in items], np.int32)
        self.splits = np.array([split_number(item.split) for item in items], np.int8)
        if not self.splits.any():
            self.splits[:] = UNSPLIT  # `train` alone is not yet a split
        self.faults, self.guesses, self.notes = list(listing.faults), list(listing.guesses), list(listing.notes)
        self.notes += listing.doubts
        self.doubts = list(listing.doubts)
        if flat := sum(objects.flat for objects in boxed):
            self.notes.append(f"Left out {counted(flat, 'box')} with no area.")
        if listing.unlisted is not None:
            self._account_for_the_rest(listing, listing.unlisted)
        self._mask_values = mask_values.find(tree, [item.mask for item in items if item.mask])
        self._annotations = orientation.Annotations(items, tree.read)
        self.notes += self._mask_values.notes()
        depth.settle(self, [index for index, item in enumerate(items) if not item.path.lower().endswith(_JPEG)])

    def image(self, index: int) -> StoredImage:
        return self.schema.image_of(self.tree.read(self.items[index].path))

    def name(self, index: int) -> str:
        return files.printable(self.items[index].path)

    def file(self, index: int) -> Path | None:
        """Where the image is, unless it lies inside another file."""
        name = self.items[index].path
        if self.tree.is_packed(name):
            return None
        return files.any_path(name) if isinstance(self.tree, _Scattered) else self.tree.path / name

    def details(self, index: int) -> Features:
        item, schema = self.items[index], self.schema
        features: Features = {str(schema.filename_key): [self.name(index).encode()]}
        if item.class_name is not None:
            features[str(schema.label_key)] = [int(self.class_indices[index])]
        if item.group is not None:
            features[annotations.GROUP] = [item.group.encode()]
        for key, value in (item.columns or {}).items():
            features[key] = [value.encode() if isinstance(value, str) else value]
        return features

    def features(self, index: int) -> Features:
        item = self.items[index]
        photo = self.tree.read(item.path)
        features = {str(self.schema.image_key): [photo], **self.details(index)}
        if item.objects is not None:
            features |= annotations.box_features(self._annotations.boxes(item, photo), item.objects.names)
            features |= item.objects.flags
        if item.mask is not None:
            mask = self._mask_values.numbers(self._annotations.mask(item, photo))
            features[annotations.MASK] = [masks.encode(mask)]
        return features

    @cached_property
    def filenames(self) -> list[str | None]:  # type: ignore[override]
        return [self.name(index) for index in range(len(self))]

    @cached_property
    def groups(self) -> list[str | None]:
        return [item.group or group_of_file(name) for item, name in zip(self.items, self.filenames, strict=True)]

    @cached_property
    def channels(self) -> int:
        return self.look_for_color()

    def _account_for_the_rest(self, listing: Listing, reason: str) -> None:
        tree, taken = self.tree, listing.used | {path for item in self.items for path in (item.path, item.mask)}
        images, others = ([files.printable(n) for n in names if n not in taken] for names in (tree.images, tree.others))
        self.faults += tree.faults
        self.ignored += tree.ignored + [Skipped(name, NOT_AN_IMAGE) for name in others]
        self.ignored += [Skipped(name, reason) for name in images]
        if images:
            self.notes.append(f"Ignored {counted(len(images), 'image')}, such as {images[0]}: {reason}.")
        if others:
            self.notes.append(f"Did not read {counted(len(others), 'other file')}: {listed(others, 3)}.")


class ImageFiles(ListedDataset):
    """Image files, and all images under folders, with no labels."""

    def __init__(self, paths: files.PathLike | Iterable[files.PathLike]) -> None:
        self._paths = files.existing_paths(paths)
        given = [str(path) for path in self._paths]
        self._call = Call("open_dataset", given if len(given) > 1 else given[0], {})

    def _list(self) -> FileCatalog:
        trees = {path: Tree(path) for path in self._paths if files.is_folder(path)}
        paths = [
            file
            for path in self._paths
            for file in (map(path.joinpath, trees[path].images) if path in trees else [path])
        ]
        if not paths:
            raise next(iter(trees.values())).no_images()
        source = FileCatalog(_Scattered(paths), Listing("images", [Item(str(path)) for path in paths], unlisted=None))
        source.path = self._paths[0]
        for folder, tree in trees.items():
            source.ignored += tree.ignored + [Skipped(files.printable(name), NOT_AN_IMAGE) for name in tree.others]
            source.faults += [Skipped(str(folder / name), reason) for name, reason in tree.faults]
        return source


class _Scattered(Tree):
    """Files from anywhere, by their whole paths."""

    def __init__(self, paths: list[Path]) -> None:
        super().__init__(Path(), only=())
        self._paths = {str(path): path.absolute() for path in paths}
        for name, path in self._paths.items():
            if not files.is_remote(path):
                self.remember(name)

    def read(self, name: str, most: int | None = None) -> bytes:
        return read_file(self._paths[name], most, self._stamps.get(name))


def fits(path: Path) -> bool:
    return files.is_file(path) and is_image_file(path)


def read_photo(path: Path) -> StoredImage:
    return StoredImage(read_file(path), is_photo=True)
