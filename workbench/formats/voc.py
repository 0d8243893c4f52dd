"""Pascal VOC: an XML file for each image. Its pixels count from 1, and a box includes its last one."""

import re
from typing import Any
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException, ElementTree

from workbench.data import annotations
from workbench.data.splits import is_split_name
from workbench.errors import CorruptImage, WorkbenchError, listed
from workbench.formats import mask_files, names, split_lists
from workbench.formats.finder import Finder
from workbench.formats.listing import Item, Listing, Objects, frame_of
from workbench.formats.tree import Tree

MAX_XML = 16 << 20  # bytes
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SIGN = re.compile(r"<annotation[\s>]")


def read(tree: Tree) -> Listing | None:
    found = [name for name in tree.with_suffix(".xml") if not names.is_prose(name)]
    if not any(_SIGN.search(tree.start_of(name)) for name in found[:50]):
        return None
    masks = [path for path in tree.images if "/SegmentationClass/" in f"/{path}"]
    photos = [path for path in tree.images if not set(names.words(names.folder_of(path))) & {"segmentation"}]
    other_masks = mask_files.of_other_images(tree)
    partners, finder = names.Partners(path for path in photos if path not in other_masks), Finder(tree)
    mask_of = {image: mask for mask in masks for image in partners.of(mask)[:1]}
    listing, origins = Listing("Pascal VOC", [], unlisted="it has no XML file"), dict[str, str]()
    for name in found:
        images = partners.of(name)
        try:
            root = _parse(tree, name)
            if root.tag != "annotation":
                continue
            # The name inside is often from before the files were renamed, so it comes second.
            images = images or finder.candidates((root.findtext("filename") or "").strip())
            if len(images) != 1:
                raise ValueError(f"its image could be {listed(images, 3)}" if images else "there is no image for it")
            if origins.setdefault(images[0], name) != name:
                raise ValueError(f"{origins[images[0]]} is for the same image")
            objects = _objects(root)
            listing.items.append(Item(images[0], objects.class_name, objects=objects, mask=mask_of.get(images[0])))
        except (ValueError, CorruptImage) as error:
            listing.refuse(name, error, images[0] if len(images) == 1 else None)
        listing.used.add(name)
    annotated = origins.keys() | listing.used
    listing.items += [Item(image, mask=mask) for image, mask in mask_of.items() if image not in annotated]
    if instances := set(tree.images) - set(photos) - set(masks):
        listing.notes.append(
            f"Of the masks, only SegmentationClass is read, and not {names.folder_of(min(instances))}."
        )
        listing.used |= instances
    sets = [name for name in tree.with_suffix(".txt") if "imagesets/" in name.lower()]
    main = [name for name in sets if "/main/" in name.lower() and is_split_name(names.stem(name))]
    split_lists.apply(listing, finder, main or None)
    listing.used.update(sets if main else [])  # the other lists are of one class or one task each
    return listing


def _parse(tree: Tree, name: str) -> Any:
    if len(data := tree.read(name, MAX_XML + 1)) > MAX_XML:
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
    for one in root.findall("object"):  # and not the parts inside an object, such as a person's hands
        name, corners = (one.findtext("name") or "").strip(), [one.findtext(f"bndbox/{key}") for key in _CORNERS]
        if not name or None in corners:
            raise ValueError("an object lacks its name or its bndbox")
        left, top, right, bottom = map(float, corners)
        is_difficult = (one.findtext("difficult") or "").strip().lower() in ("1", "true")
        objects.add(name, left - 1, top - 1, right, bottom, {annotations.DIFFICULT: int(is_difficult)})
    return objects
