"""Which images are copies of one another, exact or near. The audit and the split planner both ask here."""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util import cache, files
from workbench._util.disjoint_sets import DisjointSets, sharing
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks, ordered_map
from workbench.data.catalog import Catalog
from workbench.errors import CorruptImage, WorkbenchError
from workbench.image.close_ups import close_ups
from workbench.image.fingerprint import FINGERPRINT, fingerprint
from workbench.image.look_alikes import look_alikes
from workbench.image.preparation import Preparation
from workbench.image.stored import StoredImage

ImageAt = Callable[[int], StoredImage]

_MOST_MISSES = 4  # closer looks at one image that find another photo. Its copies would have come first
# More look-alikes than this, which also make up this share of their class, are one scene and not one photo.
_MOST_COPIES = 8
_SCENE_SHARE = 1 / 3
_CACHED_FROM = 5_000  # images
_CACHE_VERSION = 1  # raise it when fingerprints change


class _Link(NamedTuple):
    """Two images that look the same from close up."""

    first: int
    second: int
    distance: float


def find_copies(prints: NDArray, classes: NDArray[np.int32], image_at: ImageAt, progress: Watcher) -> NDArray[np.int64]:
    """Return a label for each image, which it shares with its copies. The images' order makes no difference."""
    digests = prints["digest"]
    sets = DisjointSets(len(prints))
    sets.join_equal(np.where(digests == 0, np.arange(len(prints), dtype=np.uint64), digests))
    distinct = np.unique(digests, return_index=True)[1]
    distinct = distinct[prints["terms"][distinct].any(axis=1)]
    pairs = distinct[look_alikes(prints["terms"][distinct], progress)]
    if len(pairs):
        links = _confirmed(pairs, len(prints), image_at, progress)
        _, kinds, counts = np.unique(classes, return_inverse=True, return_counts=True)
        for link in _without_scenes(links, counts[kinds]):
            sets.join(link.first, link.second)
    return sets.labels()


def fingerprints(
    source: Catalog, indices: NDArray[np.int64], progress: Watcher, preparations: Sequence[Preparation] = ()
) -> NDArray[np.void]:
    """Return a row of FINGERPRINT for each example. Those of a large dataset are kept in the cache."""
    image_at = partial(prepared_image, source, preparations)
    if len(indices) < _CACHED_FROM:
        return _fingerprints(image_at, indices, progress)
    key = _CACHE_VERSION, source.checksum(), source.schema, preparations, xxhash.xxh3_64_hexdigest(indices.tobytes())
    path = cache.entries() / f"fingerprints-{cache.digest(key)}" / "rows.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    prints = _fingerprints(image_at, indices, progress)
    content = io.BytesIO()
    np.save(content, prints)
    with suppress(WorkbenchError):  # the cache only saves time
        files.write_bytes(path, content.getvalue())
    cache.prune({path.parent})
    return prints


def prepared_image(source: Catalog, preparations: Sequence[Preparation], index: int) -> StoredImage:
    image = source.image(index)
    for preparation in preparations:
        image = preparation.apply(image)
    return image


def _fingerprints(image_at: ImageAt, indices: NDArray[np.int64], progress: Watcher) -> NDArray[np.void]:
    prints = np.zeros(len(indices), FINGERPRINT)

    def take(positions: range) -> int:
        for position in positions:
            with suppress(CorruptImage):  # the job that needs the image names it
                prints[position] = fingerprint(image_at(int(indices[position])))
        return len(positions)

    with (
        stage(progress, "Fingerprinting images", len(indices), delay=PATIENCE) as advance,
        ordered_map(take, chunks(len(indices), 32)) as counts,
    ):
        for count in counts:
            advance(count)
    return prints


def _confirmed(pairs: NDArray[np.int64], count: int, image_at: ImageAt, progress: Watcher) -> list[_Link]:
    """Look closer at pairs, the most similar first. The work grows with the images, and not with the pairs."""
    links = []
    linked = DisjointSets(count)
    misses = Counter[int]()
    with (
        close_ups(image_at, np.unique(pairs).tolist(), progress) as closer,
        stage(progress, "Comparing similar images", len(pairs), delay=PATIENCE) as advance,
    ):
        for block in chunks(len(pairs), 1000):
            for first, second in pairs[block].tolist():
                if max(misses[first], misses[second]) >= _MOST_MISSES or linked.root(first) == linked.root(second):
                    continue
                distance = closer.distance(first, second)
                if distance is None:
                    misses.update((first, second))
                else:
                    linked.join(first, second)
                    links.append(_Link(first, second, distance))
            advance(len(block))
    return links


def _without_scenes(links: list[_Link], class_sizes: NDArray[np.int64]) -> list[_Link]:
    """Drop the links among frames of a fixed camera, but for those that are far closer than the scene's others.

    `class_sizes` has the size of each image's class.
    """
    kept = []
    while links:
        sets = DisjointSets(len(class_sizes))
        for link in links:
            sets.join(link.first, link.second)
        roots = sets.labels()[[link.first for link in links]]
        kept += [links[position] for position in np.flatnonzero(np.bincount(roots)[roots] == 1)]
        closest = []
        for positions in sharing(roots):
            members = [links[position] for position in positions]
            usual_distance = np.percentile([link.distance for link in members], 75)
            class_size = class_sizes[[link.first for link in members]].mean()
            image_count = len(members) + 1
            if usual_distance > 0 and image_count > max(_MOST_COPIES, _SCENE_SHARE * class_size):
                closest += [link for link in members if link.distance < usual_distance / 2]
            else:
                kept += members
        links = closest
    return kept
