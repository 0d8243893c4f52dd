"""Pascal VOC: an XML file for each image. Its pixels count from 1, and a box includes its last one."""

import re
from typing import Any
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException, ElementTree

from workbench.data.schema import DIFFICULT
from workbench.data.splits import is_split_name
from workbench.errors import CorruptImage, WorkbenchError, listed
from workbench.formats import split_lists
from workbench.formats.listing import Item, Listing, Objects, frame_of
from workbench.formats.masks import masks_of_other_images
from workbench.formats.names import Finder, Partners, folder_of, is_prose, stem_of, words
from workbench.formats.tree import Tree

MAX_XML = 16 << 20  # bytes


def read(tree: Tree) -> Listing | None:
    xml_files = [name for name in tree.with_suffix(".xml") if not is_prose(name)]
    if not any(re.search(r"<annotation[\s>]", tree.start_of(name)) for name in xml_files[:50]):
        return None
    segmentations = {path for path in tree.images if "segmentation" in words(folder_of(path))}
    class_masks = [path for path in tree.images if "/SegmentationClass/" in f"/{path}"]
    all_masks = segmentations | masks_of_other_images(tree)
    partners = Partners(path for path in tree.images if path not in all_masks)
    finder = Finder(tree)
    mask_of = {image: mask for mask in class_masks for image in partners.of(mask)[:1]}
    listing = Listing("Pascal VOC", unlisted="it has no XML file")
    origins: dict[str, str] = {}  # the XML file of each image
    for name in xml_files:
        images = partners.of(name)
        try:
            root = _parse(tree, name)
            if root.tag != "annotation":
                continue
            # The name inside is often from before the files were renamed, so it comes second.
            images = images or finder.candidates(root.findtext("filename", "").strip())
            if len(images) != 1:
                raise ValueError(f"its image could be {listed(images, 3)}" if images else "there is no image for it")
            image = images[0]
            if origins.setdefault(image, name) != name:
                raise ValueError(f"{origins[image]} is for the same image")
            objects = _objects(root)
            listing.items.append(Item(image, objects.class_name, objects=objects, mask=mask_of.get(image)))
        except (ValueError, CorruptImage) as error:
            listing.refuse(name, error, images[0] if len(images) == 1 else None)
        listing.used.add(name)
    annotated = origins.keys() | listing.used
    listing.items += [Item(image, mask=mask) for image, mask in mask_of.items() if image not in annotated]
    instance_masks = segmentations.difference(class_masks)
    if instance_masks:
        listing.note("info", f"Of the masks, only SegmentationClass is read, and not {folder_of(min(instance_masks))}.")
        listing.used |= instance_masks
    image_sets = [name for name in tree.with_suffix(".txt") if "imagesets/" in name.lower()]
    main_sets = [name for name in image_sets if "/main/" in name.lower() and is_split_name(stem_of(name))]
    split_lists.apply(listing, finder, main_sets)
    if main_sets:  # the other lists are of one class or one task each
        listing.used.update(image_sets)
    return listing


def _parse(tree: Tree, name: str) -> Any:
    data = tree.read(name, MAX_XML + 1)
    if len(data) > MAX_XML:
        raise ValueError(f"it is past the limit of {MAX_XML:,} bytes for one image's XML")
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
