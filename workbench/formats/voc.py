"""Pascal VOC: an XML file for each image. Its pixels count from 1, and a box includes its last one."""

import re
from collections.abc import Set
from typing import Any
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException, ElementTree

from workbench.data.schema import DIFFICULT
from workbench.data.splits import is_split_name
from workbench.errors import CorruptImage, WorkbenchError
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Item, Listing, Objects, frame_of
from workbench.formats.names import spread, stem_of
from workbench.formats.tree import Tree

MAX_XML = 16 << 20  # bytes
_TASKS = ("Main", "Segmentation")  # the folders in ImageSets whose splits can be read


def read(inventory: Inventory) -> list[Listing]:
    tree = inventory.tree
    names = inventory.unread(".xml")
    if not any(_is_voc(tree, name) for name in spread(names, 50)):
        return []
    images_of = {}
    objects_in = {}
    for name in names:
        images = inventory.partners.of(name)
        try:
            root = _parse(tree, name)
            if root.tag == "annotation":
                # The name inside is often from before the files were renamed, so it comes second.
                filename = root.findtext("filename", "").strip()
                if not images and stem_of(filename) != stem_of(name):
                    images = inventory.finder.candidates(filename)
                objects_in[name] = _objects(root)
                images_of[name] = images
        except (ValueError, CorruptImage) as error:
            if images or _is_voc(tree, name):
                inventory.refuse(name, error, name, *images[:1])
    file_of = inventory.files_by_image("XML files", images_of)
    inventory.used.update(file_of.values())

    instance_masks = [path for path in tree.images if "SegmentationObject/" in path]
    inventory.pass_over(instance_masks, "of the masks, only SegmentationClass is read")
    others = _images_of_other_tasks(inventory, file_of.keys())
    inventory.pass_over(sorted(others), "not in the task's lists")
    items = [Item(image, objects=objects_in[name]) for image, name in file_of.items() if image not in others]
    return [Listing("voc", items, list(file_of.values()))]


def _images_of_other_tasks(inventory: Inventory, images: Set[str]) -> Set[str]:
    """Return the images outside the task that ImageSets has splits for. Its lists are left to be read as tables."""
    image_sets = [name for name in inventory.unread(".txt") if "imagesets/" in name.lower()]
    split_lists = [name for name in image_sets if is_split_name(stem_of(name))]
    by_task = {task: [name for name in split_lists if f"/{task.lower()}/" in name.lower()] for task in _TASKS}
    if all(by_task.values()):
        choices = inventory.one_of({f"The task in ImageSets/{task}": names for task, names in by_task.items()})
        raise inventory.question("ImageSets has splits for two tasks: boxes in Main, and Segmentation.", *choices)
    main, segmentation = by_task.values()
    if main or segmentation:
        other_lists = [name for name in image_sets if name not in main + segmentation]
        inventory.pass_over(other_lists, "such lists are for one class or another task")
    stems = {stem for name in segmentation for stem in inventory.tree.text(name).split()}
    return {path for path in images if stems and stem_of(path) not in stems}


def _is_voc(tree: Tree, name: str) -> bool:
    return re.search(r"<annotation[\s>]", tree.start_of(name)) is not None


def _parse(tree: Tree, name: str) -> Any:
    data = tree.read(name, MAX_XML + 1)
    if len(data) > MAX_XML:
        raise ValueError(f"it is over the limit of {MAX_XML:,} bytes for one image's XML")
    try:
        return ElementTree.fromstring(data.lstrip())
    except DefusedXmlException:
        raise WorkbenchError(
            f"{tree.path / name} declares XML entities, which are never expanded. Remove them."
        ) from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"it is not valid XML ({error})") from error


def _objects(root: Any) -> Objects:
    objects = Objects(frame_of(root.findtext("size/height"), root.findtext("size/width")))
    for element in root.findall("object"):  # and not the parts inside an object, such as a person's hands
        name = element.findtext("name", "").strip()
        corners = [element.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
        if not name or None in corners:
            raise ValueError("an object lacks its name or its bndbox")
        left, top, right, bottom = map(float, corners)
        is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        objects.add(name, (left - 1, top - 1, right, bottom), {DIFFICULT: int(is_difficult)})
    return objects
