"""COCO: a JSON file of images, categories and annotations. A box is x, y, width and height in pixels."""

import re
from collections import defaultdict
from typing import Any

import msgspec

from workbench.data.classes import normalized, told_apart
from workbench.data.schema import IS_CROWD
from workbench.errors import WorkbenchError, brief, counted, listed
from workbench.formats.listing import Item, Listing, Objects, frame_of, from_top_left
from workbench.formats.names import Finder, splits_by_path, stem_of, without_sidecars, words
from workbench.formats.tree import Tree

_Id = int | str
_SECTION = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[')
_NULL = msgspec.Raw(b"null")
_LONGEST_EMPTY = 6  # bytes of JSON that hold nothing, such as null or [[]]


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
    segmentation: msgspec.Raw = _NULL  # left unparsed, since it is by far the largest part
    keypoints: msgspec.Raw = _NULL


class _CocoFile(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read(tree: Tree, only: str | None = None) -> Listing | None:
    """Read all COCO files in a tree, or `only` that one."""
    candidates = without_sidecars(tree, [name for name in tree.with_suffix(".json") if only in (None, name)])
    coco_files = [name for name in candidates if is_coco(tree, name)]
    listing = Listing("COCO", unlisted="the annotations do not list it")
    # COCO itself has captions and key points for the same images, beside its instances.
    instances = {name for name in coco_files if "instances" in words(stem_of(name))}
    other_tasks = [name for name in coco_files if re.search("caption|keypoint|panoptic|stuff|info", name)]
    if instances and other_tasks:
        listing.note("info", f"Only the instances are read, and not {listed(other_tasks, 3)}.")
        listing.used = set(other_tasks) - instances
    parsed = {name: _parse(tree, name) for name in coco_files if name not in listing.used}
    documents = {name: document for name, document in parsed.items() if document}
    if not documents:
        return None
    finder = Finder(tree)
    origins: dict[str, str] = {}  # the file that annotates each image
    for name, document in documents.items():
        for item in _items(name, document, finder, listing):
            if origins.setdefault(item.path, name) != name:
                raise WorkbenchError(
                    f"{tree.path} has two sets of annotations for {item.path}: {origins[item.path]} and {name}. "
                    "Give the JSON file to read in the place of the folder, or a list of them."
                )
            listing.items.append(item)
    listing.used.update(documents)
    splits = splits_by_path(documents)
    listing.assign_splits({path: splits[name] for path, name in origins.items() if name in splits})
    return listing


def is_coco(tree: Tree, name: str) -> bool:
    """Judge a JSON file by its beginning."""
    return _SECTION.search(tree.start_of(name)) is not None


def _parse(tree: Tree, name: str) -> _CocoFile | None:
    """Parse a file, or return None if it is JSON of another kind."""
    text = tree.text(name)
    if not {"images", "annotations", "categories"} <= set(_SECTION.findall(text)):
        return None
    try:
        return msgspec.json.decode(text, type=_CocoFile, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise WorkbenchError(f"{tree.path / name} is not valid COCO: {error}. Fix it, or export it again.") from error


def _items(name: str, document: _CocoFile, finder: Finder, listing: Listing) -> list[Item]:
    """Return one file's items, and add its classes, faults and notes to the listing."""
    categories = _categories(document)
    for kind, entries in (("image", document.images), ("category", categories)):
        if len({str(entry.id) for entry in entries}) < len(entries):
            raise WorkbenchError(f"{finder.tree.path / name} gives one id to more than one {kind}. Export it again.")
    # Two categories whose names differ only in how an accent is encoded were meant as one.
    distinct = told_apart({str(category.id): str(category.name).strip() for category in categories})
    classes = {category_id: normalized(class_name) for category_id, class_name in distinct.items()}
    listing.class_names = [*listing.class_names, *classes.values()]

    by_image = defaultdict(list)
    for annotation in document.annotations:
        by_image[str(annotation.image_id)].append(annotation)
    items: dict[str, Item] = {}
    paths = finder.choose([image.file_name or image.coco_url or "" for image in document.images], name)
    for image, path in zip(document.images, paths, strict=True):
        image_annotations = by_image.pop(str(image.id), [])
        try:
            if not isinstance(path, str):
                raise ValueError(path)
            if path in items:
                raise ValueError("it is listed twice")
            items[path] = _item(path, image, image_annotations, classes)
        except ValueError as error:
            listing.refuse(f"{image.file_name or image.id} (in {name})", error, path)
    for image_id, orphans in by_image.items():
        reason = f"it has {counted(len(orphans), 'annotation')} but is not listed"
        listing.refuse(f"image_id {image_id} (in {name})", reason)
    for kind in ("segmentation", "keypoints"):
        if any(len(getattr(annotation, kind)) > _LONGEST_EMPTY for annotation in document.annotations):
            listing.note("info", f"The boxes are read, and the {kind} left out.")
    return list(items.values())


def _categories(document: _CocoFile) -> list[_Category]:
    """Return the categories in order. Roboflow lists the parent of all categories as one of them, which is dropped."""
    used = {str(annotation.category_id) for annotation in document.annotations}
    parents = {str(category.supercategory) for category in document.categories}
    kept = [
        category for category in document.categories if str(category.id) in used or str(category.name) not in parents
    ]
    return sorted(kept, key=lambda category: (isinstance(category.id, str), category.id))


def _item(path: str, image: _Image, image_annotations: list[_Annotation], classes: dict[str, str]) -> Item:
    objects = Objects(frame_of(image.height, image.width))
    labels = set()  # of the whole image, as camera-trap datasets have them
    for annotation in image_annotations:
        name = classes.get(str(annotation.category_id))
        if name is None:
            raise ValueError(f"its category {brief(annotation.category_id)} is not among the categories")
        box = annotation.bbox or ()
        if len(box) == 4:
            objects.add(name, from_top_left(*box), {IS_CROWD: int(annotation.iscrowd or 0)})
        elif box or len(annotation.segmentation) > _LONGEST_EMPTY:
            raise ValueError("an annotation has no bbox of four numbers")
        else:
            labels.add(name)
    if labels:
        labels.update(objects.names)
        if len(labels) > 1:
            raise ValueError(f"it has several labels: {listed(sorted(labels))}")
        if not objects.names:
            return Item(path, labels.pop())
    return Item(path, objects.class_name, objects=objects)
