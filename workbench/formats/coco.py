"""COCO: a JSON file of images, categories and annotations. A box is x, y, width and height in pixels."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec

from workbench.data.classes import normalized, told_apart
from workbench.data.groups import as_group
from workbench.data.schema import IS_CROWD, OBJECT, SOURCE_ID
from workbench.errors import WorkbenchError, brief, counted, listed
from workbench.formats.finder import the_one
from workbench.formats.inventory import Inventory
from workbench.formats.listing import BOX_FORMATS, Corners, Item, Listing, Objects, box_choices, frame_of
from workbench.formats.names import folder_of, stem_of, words

# COCO's own numbers are kept, so that results can be scored against the annotations.
CATEGORY_ID = f"{OBJECT}category_id"
SECTION = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[')

_Id = int | str
_GROUP_FIELDS = ("patient_id", "subject_id", "video_id", "seq_id")
_NULL = msgspec.Raw(b"null")
_LONGEST_EMPTY = 6  # JSON of up to this many bytes is taken as empty, such as null or [[]]


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str = ""
    coco_url: str | None = None  # LVIS has no file names
    height: float | None = None
    width: float | None = None
    patient_id: Any = None
    subject_id: Any = None
    video_id: Any = None
    seq_id: Any = None  # a camera trap's burst


class _Category(msgspec.Struct):
    id: _Id
    name: str | int
    supercategory: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id | None = None
    category_id: _Id | None = None
    bbox: tuple[float, ...] | None = None
    iscrowd: int | bool | None = 0
    segmentation: msgspec.Raw = _NULL  # left unparsed, since it is by far the largest part
    keypoints: msgspec.Raw = _NULL
    segments_info: "list[_Annotation] | None" = None  # a panoptic annotation holds all of an image's objects


class _CocoFile(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read(inventory: Inventory) -> list[Listing]:
    """Return a listing for each COCO file."""
    tree = inventory.tree
    names = [name for name in inventory.documents(".json") if SECTION.search(tree.start_of(name))]
    # COCO itself has captions and key points for the same images, beside its instances.
    others = [name for name in names if "instances" not in words(stem_of(name))]
    has_instances = others != names
    if has_instances:
        tasks = {"captions", "keypoints", "panoptic", "stuff", "info"}
        inventory.pass_over([name for name in others if tasks & set(words(name))], "only the instances are read")
    listings = []
    for name in names:
        text = "" if name in inventory.used else tree.text(name)
        if {"images", "annotations", "categories"} <= set(SECTION.findall(text)):
            try:
                listings.append(_listing(inventory, name, msgspec.json.decode(text, type=_CocoFile, strict=False)))
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                raise WorkbenchError(
                    f"{tree.path / name} is not valid COCO: {error}. Fix it, or export it again."
                ) from error
            inventory.used.add(name)
    segment_folders = {name.removesuffix(".json") for name in names if "panoptic" in name}
    segment_maps = [path for path in tree.images if segment_folders and folder_of(path) in segment_folders]
    inventory.pass_over(segment_maps, "panoptic masks are not read")
    return listings


def _listing(inventory: Inventory, name: str, document: _CocoFile) -> Listing:
    by_image: dict[str, list[_Annotation]] = defaultdict(list)
    for annotation in document.annotations:
        segments = annotation.segments_info
        by_image[str(annotation.image_id)] += [annotation] if segments is None else segments
    categories = _categories(document)
    for kind, entries in (("image", document.images), ("category", categories)):
        if len({str(entry.id) for entry in entries}) < len(entries):
            raise ValueError(f"it gives one id to more than one {kind}")
    # Two categories whose names differ only in how an accent is encoded were meant as one.
    distinct = told_apart({str(category.id): str(category.name).strip() for category in categories})
    classes = {category_id: normalized(class_name) for category_id, class_name in distinct.items()}

    items: dict[str, Item] = {}
    paths = inventory.finder.choose([image.file_name or image.coco_url or "" for image in document.images], name)
    inventory.check_one_image_each(f"the file names in {name}", paths)
    box_format = inventory.options.box_format or _box_format(inventory, name, document, by_image)
    _, to_corners = BOX_FORMATS[box_format]
    for image, candidates in zip(document.images, paths, strict=True):
        annotations = by_image.pop(str(image.id), [])
        try:
            path = the_one(candidates)
            if path in items:
                raise ValueError("it is listed twice")
            items[path] = _item(path, image, annotations, classes, to_corners)
        except ValueError as error:
            inventory.refuse(f"{image.file_name or image.id} (in {name})", error, *candidates[:1])
    for image_id, orphans in by_image.items():
        reason = f"it has {counted(len(orphans), 'annotation')} but is not listed"
        inventory.refuse(f"image_id {image_id} (in {name})", reason)
    for kind in ("segmentation", "keypoints"):
        if any(len(getattr(annotation, kind)) > _LONGEST_EMPTY for annotation in document.annotations):
            inventory.note("info", f"The boxes are read, but not the {kind}.")
    return Listing("coco", list(items.values()), [name], list(classes.values()))


def _categories(document: _CocoFile) -> list[_Category]:
    """Return the categories in order. Roboflow lists the parent of all categories as one of them, which is dropped."""
    used = {str(annotation.category_id) for annotation in document.annotations}
    parents = {str(category.supercategory) for category in document.categories}
    kept = [
        category
        for category in document.categories
        if category.supercategory != "none" or str(category.id) in used or str(category.name) not in parents
    ]
    return sorted(kept, key=lambda category: (isinstance(category.id, str), category.id))


def _box_format(inventory: Inventory, name: str, document: _CocoFile, by_image: dict[str, list[_Annotation]]) -> str:
    """Return COCO's own format, or ask if many boxes leave their images and all would fit as two corners."""
    overflows = []
    for image in document.images:
        height, width = frame_of(image.height, image.width) or (math.inf, math.inf)
        for annotation in by_image.get(str(image.id), ()):
            if annotation.bbox and len(annotation.bbox) == 4:
                left, top, third, fourth = annotation.bbox
                fits_as_corners = left < third <= width + 1 and top < fourth <= height + 1
                if not fits_as_corners:
                    return "xywh"
                overflows.append(left + third > 1.05 * width or top + fourth > 1.05 * height)
    if sum(overflows) <= max(2, len(overflows) / 10):
        return "xywh"
    problem = f"many boxes in {name} go over the edge of their image, but all would fit if they were two corners."
    raise inventory.question(problem, *box_choices(["xyxy", "xywh"]))


def _item(
    path: str,
    image: _Image,
    annotations: list[_Annotation],
    classes: dict[str, str],
    to_corners: Callable[..., Corners],
) -> Item:
    objects = Objects(frame_of(image.height, image.width))
    columns = {SOURCE_ID: str(image.id)}
    labels = set()  # of the whole image, as camera-trap datasets have them
    for annotation in annotations:
        category_id = str(annotation.category_id)
        if category_id not in classes:
            raise ValueError(f"its category {brief(annotation.category_id)} is not among the categories")
        box = annotation.bbox or ()
        if len(box) == 4:
            number = int(category_id) if category_id.isdecimal() else -1
            flags = {IS_CROWD: int(annotation.iscrowd or 0), CATEGORY_ID: number}
            objects.add(classes[category_id], to_corners(*box), flags)
        elif box or len(annotation.segmentation) > _LONGEST_EMPTY:
            raise ValueError("an annotation has no bbox of four numbers")
        else:
            labels.add(classes[category_id])
    if labels and len(labels.union(objects.names)) > 1:
        raise ValueError(f"it has several labels: {listed(sorted(labels.union(objects.names)))}")
    groups = {key: as_group(str(getattr(image, key))) for key in _GROUP_FIELDS if getattr(image, key) is not None}
    if labels and not objects.names:
        return Item(path, labels.pop(), columns=columns, group_cells=groups or None)
    return Item(path, objects=objects, columns=columns, group_cells=groups or None)
