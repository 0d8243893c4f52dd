"""COCO: a JSON file of images, categories and annotations. A box is x, y, width and height in pixels."""

import re
from collections import defaultdict
from typing import Any

import msgspec

from workbench.data import annotations
from workbench.data.class_map import normalized, told_apart
from workbench.data.splits import split_names
from workbench.errors import WorkbenchError, brief, counted, listed
from workbench.formats import names
from workbench.formats.finder import Finder
from workbench.formats.listing import Item, Listing, Objects, frame_of
from workbench.formats.tree import Tree

_Id = int | str
_SIGN = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[')
_NOTHING = msgspec.Raw(b"null")


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str = ""
    coco_url: str | None = None  # LVIS has no file names
    height: float | None = None
    width: float | None = None


class _Category(msgspec.Struct):
    id: _Id
    name: str | int
    supercategory: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id
    category_id: _Id | None = None
    bbox: tuple[float, ...] | None = None
    iscrowd: int | bool | None = 0
    segmentation: msgspec.Raw = _NOTHING  # as it stands in the file, since it is by far the largest part
    keypoints: msgspec.Raw = _NOTHING


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read(tree: Tree, only: str | None = None) -> Listing | None:
    found = [name for name in tree.with_suffix(".json") if only in (None, name)]
    image_stems = set(map(names.stem, tree.images)) if found else set()
    found = [name for name in found if names.stem(name) not in image_stems and is_coco(tree, name)]
    # COCO itself has captions and key points for the same images, beside its instances.
    instances = [name for name in found if "instances" in names.words(names.stem(name))]
    listing, finder = Listing("COCO", [], unlisted="the annotations do not list it"), Finder(tree)
    if instances and (others := [name for name in found if re.search("caption|keypoint|panoptic|stuff|info", name)]):
        listing.notes.append(f"Only the instances are read, and not {listed(others, 3)}.")
        listing.used.update(set(others) - set(instances))
    documents = {name: one for name in found if name not in listing.used and (one := _parse(tree, name))}
    if not documents:
        return None
    by_path = split_names(part for name in documents for part in name.split("/"))
    splits: dict[str, str] = {}
    origins: dict[str, str] = {}
    for name, document in documents.items():
        split = next(filter(None, map(by_path.get, reversed(name.split("/")))), None)
        for item in _items(name, document, finder, listing):
            if origins.setdefault(item.path, name) != name:
                raise WorkbenchError(
                    f"{tree.path} has two sets of annotations for {item.path}: {origins[item.path]} and {name}. "
                    "Give the JSON file to read in the place of the folder, or a list of them."
                )
            listing.items.append(item)
            splits |= {item.path: split} if split else {}
    listing.used.update(documents)
    listing.split_as(splits)
    return listing


def is_coco(tree: Tree, name: str) -> bool:
    """By its beginning."""
    return _SIGN.search(tree.start_of(name)) is not None


def _parse(tree: Tree, name: str) -> _File | None:
    """None for JSON of another kind."""
    text = tree.text(name)
    if not {"images", "annotations", "categories"} <= set(_SIGN.findall(text)):
        return None
    try:
        return msgspec.json.decode(text, type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise WorkbenchError(f"{tree.path / name} is not valid COCO: {error}. Fix it, or export it again.") from error


def _items(name: str, document: _File, finder: Finder, listing: Listing) -> list[Item]:
    by_image, wanted = defaultdict(list), {str(one.category_id) for one in document.annotations}
    for one in document.annotations:
        by_image[str(one.image_id)].append(one)
    # Roboflow lists the parent of all categories as one of them.
    parents = {str(category.supercategory) for category in document.categories}
    categories = [one for one in document.categories if str(one.id) in wanted or str(one.name) not in parents]
    categories.sort(key=lambda one: (isinstance(one.id, str), one.id))
    for kind, ids in (("image", document.images), ("category", categories)):
        if len({str(one.id) for one in ids}) < len(ids):
            raise WorkbenchError(f"{finder.tree.path / name} gives one id to more than one {kind}. Export it again.")
    # Two categories whose names differ only in how an accent is encoded were meant as one.
    named = told_apart({str(category.id): str(category.name).strip() for category in categories})
    classes = {category_id: normalized(name) for category_id, name in named.items()}
    listing.class_names = [*listing.class_names, *classes.values()]

    items, seen = [], set()
    paths = finder.choose([image.file_name or image.coco_url or "" for image in document.images], name)
    for image, path in zip(document.images, paths, strict=True):
        own, where = by_image.pop(str(image.id), []), f"{image.file_name or image.id} (in {name})"
        try:
            if not isinstance(path, str) or path in seen:
                raise ValueError("it is listed twice" if path in seen else path)
            items.append(_item(path, image, own, classes))
            seen.add(path)
        except ValueError as error:
            listing.refuse(where, error, path if isinstance(path, str) else None)
    for image_id, own in by_image.items():
        listing.refuse(
            f"image_id {image_id} (in {name})", f"it has {counted(len(own), 'annotation')} but is not listed"
        )
    for kind in ("segmentation", "keypoints"):
        note = f"The boxes are read, and the {kind} left out."
        if note not in listing.notes and any(len(getattr(one, kind)) > 6 for one in document.annotations):
            listing.notes.append(note)
    return items


def _item(path: str, image: _Image, own: list[_Annotation], classes: dict[Any, str]) -> Item:
    objects, labels = Objects(frame_of(image.height, image.width)), set()
    for one in own:
        if (name := classes.get(str(one.category_id))) is None:
            raise ValueError(f"its category {brief(one.category_id)} is not among the categories")
        if one.bbox and len(one.bbox) == 4:
            x, y, width, height = one.bbox
            objects.add(name, x, y, x + width, y + height, {annotations.IS_CROWD: int(one.iscrowd or 0)})
        elif one.bbox or len(one.segmentation) > 6:
            raise ValueError("an annotation has no bbox of four numbers")
        else:
            labels.add(name)  # of the whole image, as camera-trap datasets have them
    if labels and len(labels | set(objects.names)) > 1:
        raise ValueError(f"it has several labels: {listed(sorted(labels | set(objects.names)))}")
    return Item(path, labels.pop()) if labels and not objects.names else Item(path, objects.class_name, objects=objects)
