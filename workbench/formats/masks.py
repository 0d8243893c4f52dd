"""Images with a mask for each: in a folder beside theirs, or among them with a word added to the name."""

import re

from workbench.errors import counted, listed
from workbench.formats import folder, mask_files, names, split_lists
from workbench.formats.finder import Finder
from workbench.formats.listing import Item, Listing
from workbench.formats.tree import Tree

FORMAT = "images and masks"

_IMAGE_MARK = re.compile(r"[\s._-]+(image|img|rgb|sat|leftImg8bit)$|^(image|img)[\W_]+", re.IGNORECASE)
_SERIAL = re.compile(r"[\W_]\d{3}|\d{4}")  # in the name of a patient or a recording
_LEAST_GROUPS = 3  # for there to be one for each split


def read(tree: Tree, *, insists: bool = False) -> Listing | None:
    found = mask_files.candidates(tree.images) or (mask_files.unnamed(tree) if insists else {})
    if not found or len(found) == len(tree.images):
        return None
    if not insists and not are_masks(tree, found):
        return None
    further = mask_files.further(tree.images, found)
    photos = [path for path in tree.images if path not in found and path not in further]
    unmarked = {f"{names.folder_of(path)}/{_IMAGE_MARK.sub('', names.stem(path))}.x": path for path in photos}
    partners, loosely = names.Partners(photos), names.Partners(unmarked)
    listing, mask_of = Listing(FORMAT, [], unlisted="it has no mask"), dict[str, str]()
    for mask, stem in found.items():
        images = partners.of(mask, stem) or partners.of(mask) or [unmarked[one] for one in loosely.of(mask, stem)]
        if not images and mask in further:
            continue
        further.discard(mask)
        if len(images) != 1:
            listing.refuse(mask, f"its image could be {listed(images)}" if images else "this mask has no image", mask)
        elif mask_of.setdefault(images[0], mask) != mask:
            listing.refuse(mask, f"{images[0]} has the mask {mask_of[images[0]]} too", mask)
    if not mask_of:
        return None
    listing.items = [Item(path, mask=mask_of[path]) for path in photos if path in mask_of]
    if further:
        # A whole second set is another rendering. A few are further objects, which their images' masks then lack.
        (listing.notes if len(further) >= len(mask_of) else listing.doubts).append(
            f"An image takes one mask, such as {listing.items[0].mask}. Left out "
            f"{counted(len(further), 'further mask')}: {listed(sorted(further), 2)}."
        )
        listing.used |= further
    _use_folders(listing, _folders(mask_of))
    split_lists.apply(listing, Finder(tree))
    return listing


def are_masks(tree: Tree, found: dict[str, str]) -> bool:
    photos = [path for path in tree.images if path not in found]
    return mask_files.look_like_masks(tree, list(found)) and not _are_classes(photos, list(found))


def _are_classes(photos: list[str], found: list[str]) -> bool:
    """Flat drawings look like masks, and `label` or `mask` may be one class beside others, or beside `no_mask`."""
    classes = folder.class_folders(photos + found)
    own, others = ({classes.get(path) for path in paths} - {None} for paths in (found, photos))
    return (
        bool(own)
        and not own & others
        and (len(others) > 1 or any(re.match("(?i)no|without|un", str(one)) for one in others))
    )


def _folders(mask_of: dict[str, str]) -> dict[str, str]:
    """As in `benign/images` and `malignant/images`. A folder for each image, or each city, is no class."""
    classes = folder.class_folders(list(mask_of))
    is_above_both = all(f"/{name}/" in f"/{mask_of[path]}" for path, name in classes.items())
    is_first = all(
        not set(names.words(path.partition(f"{name}/")[0])) & names.IMAGE_WORDS for path, name in classes.items()
    )
    return classes if is_above_both and is_first and 2 * len(set(classes.values())) <= len(classes) else {}


def _use_folders(listing: Listing, folders: dict[str, str]) -> None:
    """They are classes, unless they are numbered as patients are."""
    own = sorted(set(folders.values()))
    if sum(names.is_batch(name) or bool(_SERIAL.search(name)) for name in own) <= len(own) / 2:
        listing.items = [item._replace(class_name=folders.get(item.path)) for item in listing.items]
        if own:
            listing.guesses.append(f"The folders {listed(own, 4)} are taken for the images' classes.")
    elif len(own) >= _LEAST_GROUPS:
        listing.items = [item._replace(group=folders.get(item.path)) for item in listing.items]
        listing.guesses.append(f"The folders {listed(own, 3)} are taken for groups, which each stay in one split.")
    else:
        listing.guesses.append(f"The folders {listed(own)} are not taken for classes.")
