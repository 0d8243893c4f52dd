"""Finding the copies of an image: exact, near or mirrored. The split planner and the audit both ask here."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import compress
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util import cache, files
from workbench._util.disjoint_sets import DisjointSets, repeated_positions
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks, map_all
from workbench.data.catalog import Images
from workbench.data.classes import NO_CLASS
from workbench.errors import CorruptImage, WorkbenchError
from workbench.image import codec
from workbench.image.fingerprint import WIDE_FINGERPRINT, CloseUps, look_alikes, wide_fingerprint
from workbench.image.pixels import Shape
from workbench.image.stored import StoredImage

ImageAt = Callable[[int], StoredImage]

# The most similar pairs are compared first. So after this many failed comparisons, an image has no more copies.
_MOST_MISSES = 4
# Look-alikes that were saved in the same way are frames of one scene, and not copies, if there are more than
# _MOST_COPIES of them and they are more than _SCENE_SHARE of their class.
_MOST_COPIES = 8
_SCENE_SHARE = 0.1
_NEARLY_ALL = 0.75  # of a class
_CLOSE_UPS_IN_MEMORY = 64 << 20  # bytes, beyond which they go to a temporary file
_CACHED_FROM = 5_000  # images
_CACHE_VERSION = 2  # raise it when fingerprints change


class _Match(NamedTuple):
    """Two images that look the same from close up."""

    first: int
    second: int
    distance: float


def find_copies(
    prints: NDArray,
    classes: NDArray[np.int32],
    image_at: ImageAt,
    progress: Watcher,
    original_at: ImageAt | None = None,
) -> NDArray[np.int64]:
    """Return a number for each image, which it shares with its copies. The images' order makes no difference.

    `prints` has the images' fingerprints. A conversion also gives `original_at`: it may encode all images alike,
    which hides how the originals were saved.
    """
    digests = prints["digest"]
    sets = DisjointSets(len(prints))
    # A corrupt image has the digest 0, and is a copy of no other.
    sets.join_equal(np.where(digests == 0, np.arange(len(prints), dtype=np.uint64), digests))
    distinct = np.unique(digests, return_index=True)[1]
    distinct = distinct[prints["terms"][distinct].any(axis=1)]  # an image with no detail looks like no other
    pairs = look_alikes(prints["terms"][distinct], progress)
    pairs[:, :2] = distinct[pairs[:, :2]]
    first, second, is_mirrored = pairs.T
    pairs = pairs[(is_mirrored == 0) | (classes[first] == classes[second])]  # a `b` is no copy of a `d`
    if len(pairs):
        links = _confirmed(pairs, len(prints), image_at, progress)
        class_sizes = np.bincount(classes - NO_CLASS)[classes - NO_CLASS]  # counted from NO_CLASS, which is -1
        for link in _without_scenes(links, class_sizes, original_at or image_at):
            sets.join(link.first, link.second)
    return sets.labels()


def with_stretched_copies(
    copies: NDArray[np.int64], prints: NDArray, classes: NDArray[np.int32], original_at: ImageAt, progress: Watcher
) -> NDArray[np.int64]:
    """Add to the `copies` among cropped or padded images those that only the originals show. `prints` are theirs."""
    sets = DisjointSets(len(copies))
    sets.join_equal(copies)
    for members in repeated_positions(find_copies(prints, classes, original_at, progress)):
        # Originals of one size were cropped alike, so they have been compared already.
        if len({original_at(member).shape[:2] for member in members}) > 1:
            for member in members:
                sets.join(members[0], member)
    return sets.labels()


def fingerprints(images: Images, progress: Watcher) -> NDArray[np.void]:
    """Return a row of WIDE_FINGERPRINT for each image. Those of a large dataset are kept in the cache."""
    catalog, indices, preparations = images
    if len(indices) < _CACHED_FROM:
        return _fingerprints(images, progress)
    key = _CACHE_VERSION, catalog.checksum(), catalog.schema, preparations, xxhash.xxh3_64_hexdigest(indices.tobytes())
    path = cache.entries() / f"fingerprints-{cache.digest(key)}" / "rows.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    prints = _fingerprints(images, progress)
    with suppress(OSError, WorkbenchError), files.replacing(path) as draft:  # the cache only saves time
        np.save(draft, prints)
    cache.prune({path.parent})
    return prints


def _fingerprints(images: Images, progress: Watcher) -> NDArray[np.void]:
    prints = np.zeros(len(images.indices), WIDE_FINGERPRINT)

    def fill_row(position: int) -> None:
        with suppress(CorruptImage):  # the job that needs the image names it
            prints[position] = wide_fingerprint(images.load(position))

    map_all(fill_row, range(len(prints)), progress, "Fingerprinting images", at_a_time=32)
    return prints


def _confirmed(pairs: NDArray[np.int64], count: int, image_at: ImageAt, progress: Watcher) -> list[_Match]:
    """Look closer at pairs, the most similar first. The work grows with the images, and not with the pairs."""
    links = []
    linked = DisjointSets(count)
    misses = Counter[tuple[int, int]]()  # by image, and by whether it was mirrored
    with ExitStack() as stack:
        file = stack.enter_context(SpooledTemporaryFile(_CLOSE_UPS_IN_MEMORY))
        close_ups = CloseUps(image_at, np.unique(pairs[:, :2]).tolist(), file, progress)
        advance = stack.enter_context(stage(progress, "Comparing similar images", len(pairs), delay=PATIENCE))
        for block in chunks(len(pairs), 1000):
            for first, second, is_mirrored in pairs[block].tolist():
                both = (first, is_mirrored), (second, is_mirrored)
                if max(map(misses.__getitem__, both)) >= _MOST_MISSES or linked.root(first) == linked.root(second):
                    continue
                distance = close_ups.distance(first, second, is_mirrored=is_mirrored)
                if distance is None:
                    misses.update(both)
                else:
                    linked.join(first, second)
                    links.append(_Match(first, second, distance))
            advance(len(block))
    return links


def _without_scenes(links: list[_Match], class_sizes: NDArray[np.int64], image_at: ImageAt) -> list[_Match]:
    """Drop the links among frames of a fixed camera. Frames that are far more alike than the rest stay linked.

    `class_sizes` has the size of each image's class.
    """
    kept: list[_Match] = []
    while links:
        sets = DisjointSets(len(class_sizes))
        for link in links:
            sets.join(link.first, link.second)
        roots = sets.labels()[[link.first for link in links]]
        is_lone_pair = np.bincount(roots)[roots] == 1
        kept += compress(links, is_lone_pair)
        closest = []
        for positions in repeated_positions(roots):
            members = [links[position] for position in positions]
            usual_distance = np.percentile([link.distance for link in members], 75)
            images = np.unique([(link.first, link.second) for link in members])
            if usual_distance > 0 and _is_scene(images, class_sizes[images].mean(), image_at):
                closest += [link for link in members if link.distance < usual_distance / 2]
            else:
                kept += members
        links = closest
    return kept


def _is_scene(images: NDArray[np.int64], class_size: float, image_at: ImageAt) -> bool:
    """Tell whether some look-alikes are frames of a scene, and not versions of one photo.

    Versions differ in size, format or quality, while a camera saves all its frames alike. A few frames, such as a
    burst, count as copies anyway. Look-alikes that fill nearly a whole class never do, or it could not be split.
    """
    if len(images) > 2 and len(images) >= _NEARLY_ALL * class_size:
        return True
    most_copies = max(_MOST_COPIES, _SCENE_SHARE * class_size)
    if len(images) <= most_copies:
        return False
    ways_of_saving = Counter(_way_of_saving(image_at(position)) for position in images.tolist())
    return max(ways_of_saving.values()) > most_copies


def _way_of_saving(image: StoredImage) -> tuple[Shape, bytes]:
    return image.shape, codec.encoder_settings(image.content) if isinstance(image.content, bytes) else b""
