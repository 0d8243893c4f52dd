"""`embed`: a pretrained model's features of each image, and what they tell of a dataset."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files, shown_as
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks, ordered_map
from workbench.data.catalog import Catalog
from workbench.data.class_map import NO_CLASS
from workbench.data.dataset import Dataset, Remark
from workbench.data.example import Example
from workbench.errors import CorruptImage, WorkbenchError, brief, check_number, counted, listed, warn
from workbench.explore import alignment, label_noise, neighbors
from workbench.explore.neighbors import Neighbors, Rows
from workbench.explore.vector_cache import VectorCache, Vectors, key_of
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.viz import markup, plots

SIDE, SMALL_SIDE = 288, 128  # pixels that the model sees: of photos, and of images with a side of 64 or less
LEAST_IN_A_CLASS = 5  # with fewer, the others cannot vouch for an image
_SAVED_EVERY = 512  # images
_CANDIDATES = 5  # of each image's neighbours, that may be its copies


class Embeddings:
    """`vectors` has a row for each example of `data`, which is the dataset without its corrupt images."""

    def __init__(
        self, data: Dataset, vectors: Rows, keys: NDArray[np.uint64], notes: list[str], preset: str | None = None
    ) -> None:
        self.data, self.vectors, self.notes, self._keys = data, vectors, notes, keys
        self.preset = preset
        self._found: dict[str, Any] = {}

    def similar(self, example: Example | int, count: int = 12) -> Dataset:
        """The examples that look most like one of them, the nearest first. A number is an example's `index`."""
        check_number("count", count, 1, whole=True)
        position, indices = self._position_of(example), self.data.indices
        lengths = np.maximum(np.linalg.norm(self._points, axis=1), 1e-6)
        cosines = self._points @ self._points[position] / (lengths * lengths[position])
        others = [at for at in np.argsort(-cosines, kind="stable")[: count + 1].tolist() if at != position][:count]
        return self.data._remarked({int(indices[at]): Remark(f"similarity {cosines[at]:.2f}") for at in others})

    def suspect_labels(self, *, progress: Watcher = None) -> Dataset:
        """The examples whose label is more likely wrong than right, the worst first, with `.suggestions`."""
        return self._once("suspects", lambda: self._suspects(progress))

    def outliers(self, *, progress: Watcher = None) -> Dataset:
        """The examples that look like no others, the farthest first."""
        scores, indices = self._once("isolation", lambda: self._isolation(progress)), self.data.indices
        far = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > neighbors.OUTLYING)]
        return self.data._remarked({int(indices[at]): Remark("unlike the others") for at in far})

    def copies(self, *, progress: Watcher = None) -> list[tuple[int, int, str]]:
        """Pairs of indices that show one image, and how they differ: "mirrored and cropped", say."""
        return list(self._once("copies", lambda: self._copies(progress)))

    def map(self, *, mistakes: Dataset | None = None, progress: Watcher = None) -> "Map":
        """Look-alikes lie together. `mistakes`, such as `evaluation.worst`, is one more way to colour it."""
        return Map(self._once("map", lambda: neighbors.layout(self._points, progress)), self, mistakes)

    def __len__(self) -> int:
        return len(self.vectors)

    def __repr__(self) -> str:
        return f"Embeddings of {counted(len(self), 'image')}, with {self.vectors.shape[1]:,} values each"

    def _repr_html_(self) -> str:
        ways = "See .map(), .suspect_labels(), .outliers(), .copies() and .similar(example)."
        return markup.paragraph(self, bold=True) + markup.notices(self.notes) + markup.paragraph(ways, muted=True)

    @cached_property
    def _points(self) -> Rows:
        return neighbors.directions(self.vectors, centered=True)

    def _once(self, name: str, find: Callable[[], Any]) -> Any:
        if name not in self._found:
            self._found[name] = find()
        return self._found[name]

    def _neighbors(self, progress: Watcher) -> Neighbors:
        return self._once("near", lambda: _nearest(self.vectors, progress))

    def _isolation(self, progress: Watcher) -> Rows:
        """Identical images count once."""
        _, distinct, as_which = np.unique(self._keys, return_index=True, return_inverse=True)
        if len(distinct) < 3 * neighbors.NEIGHBORS:
            return np.zeros(len(self), np.float32)
        if len(distinct) == len(self):
            return neighbors.isolation(self._neighbors(progress))
        return neighbors.isolation(_nearest(self.vectors[distinct], progress))[as_which]

    def _position_of(self, example: object) -> int:
        index = example.index if isinstance(example, Example) else example
        for position in np.flatnonzero(self.data.indices == index).tolist() if isinstance(index, Integral) else ():
            if not isinstance(example, Example) or example.digest == self.data[position].digest:
                return int(position)
        raise WorkbenchError(
            f"{brief(example)} is not among the embedded examples. Give one of them, or embed both datasets as one: "
            "wb.embed([first, second])."
        )

    def _suspects(self, progress: Watcher) -> Dataset:
        given, names = self.data._class_indices, self.data._catalog.classes.names
        if len(classes := checkable_classes(self.data)) < 2:
            raise WorkbenchError(
                f"Labels are checked against each other, which takes two classes of at least {LEAST_IN_A_CLASS} "
                f"images, and {self.data.path} has {len(classes)}. Embed a dataset with more labelled images."
            )
        if rare := [names[place] for place in np.setdiff1d(given, [*classes, NO_CLASS])]:
            warn(f"The labels of {listed(rare)} are not checked: each has fewer than {LEAST_IN_A_CLASS} images.")
        positions = np.flatnonzero(np.isin(given, classes))
        labels = np.searchsorted(classes, given[positions])
        # An image that is there many times under one label counts once.
        pairs = np.column_stack([self._keys[positions], labels.astype(np.uint64)])
        _, distinct, as_which = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
        points = self._points[positions[distinct]]
        near = neighbors.nearest(points, progress)
        with stage(progress, "Checking the labels", label_noise.ROUNDS, delay=PATIENCE) as advance:
            believed = label_noise.beliefs(points, labels[distinct], near, advance)[as_which.ravel()]
        own = believed[range(len(labels)), labels]
        believed[range(len(labels)), labels] = 0
        remarks, indices = {}, self.data.indices[positions]
        for at in np.argsort(own, kind="stable")[: np.count_nonzero(own < 0.5)]:
            name = names[classes[believed[at].argmax()]]
            remarks[int(indices[at])] = Remark(f"{name}? {believed[at].max():.0%}", name)
        return self.data._remarked(remarks)

    def _copies(self, progress: Watcher) -> list[tuple[int, int, str]]:
        source, indices = self.data._catalog, self.data.indices.tolist()
        marked = lru_cache(256)(lambda position: alignment.both_ways(source.image(indices[position])))

        def change(pair: tuple[int, int]) -> str | None:
            first, second = pair
            if self._keys[first] == self._keys[second]:
                return "unchanged"
            return alignment.change_between(marked(first)[0], marked(second))

        near = self._neighbors(progress).positions[:, :_CANDIDATES].tolist()
        pairs = sorted({(min(one, other), max(one, other)) for one, others in enumerate(near) for other in others})
        found = []
        looking = stage(progress, "Looking for copies", len(pairs), delay=PATIENCE)
        with looking as advance, ordered_map(change, pairs) as changes:
            for (first, second), words in zip(pairs, changes, strict=True):
                if words:
                    found.append((indices[first], indices[second], words))
                advance()
        return found


@dataclass(frozen=True, repr=False, eq=False)
class Map:
    """`points` has an x and a y from 0 to 1 for each embedded example. In a notebook, it opens the browser on them."""

    points: Rows
    _embeddings: Embeddings
    _mistakes: Dataset | None

    def plot(self) -> plots.Plot:
        """As an image, coloured by class, with `.save(path)`."""
        data = self._embeddings.data
        names = [*data._catalog.classes.names, "no label"]
        present, groups = np.unique(data._class_indices % len(names), return_inverse=True)
        return plots.scatter(self.points, groups, [names[place] for place in present])

    def __len__(self) -> int:
        return len(self.points)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.array(self.points, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"A map of {counted(len(self), 'image')}"

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(shown_as.map_panel(self._embeddings.data, embeddings=self._embeddings, mistakes=self._mistakes))


def embed(data: DatasetLike, preset: files.PathLike | None = None, *, progress: Watcher = None) -> Embeddings:
    """Run a pretrained model on each image: by default ResNet-18, or else a keras-hub preset or a folder of weights.

    The results are cached by the images' content, so a job that was cancelled goes on where it was.
    """
    data, preset = open_dataset(data, progress=progress), os.fspath(preset) if preset else None
    if not len(data) or not data._has_images:
        raise WorkbenchError(f"There are no images to embed in {data.path}, or in this selection of it.")
    source, side = data._catalog, SIDE if data._typical_side() > 64 else SMALL_SIDE
    keys, cache = _keys(source, list(dict.fromkeys(data.indices.tolist())), progress), VectorCache(preset, side)
    vectors = cache.read(np.array(list(keys.values()), np.uint64))
    if missing := {key: index for index, key in keys.items() if key not in vectors}:
        vectors |= _computed(source, missing, preset, side, cache, progress)

    valid = [index for index, key in keys.items() if key in vectors]
    if not valid:
        raise WorkbenchError(f"Every image in {data.path} is corrupt. wb.audit says why.")
    notes = []
    if corrupt := np.setdiff1d(data.indices, valid).tolist():
        notes.append(f"Left out {counted(len(corrupt), 'corrupt image')}: {listed(map(source.name, corrupt), 3)}.")
        warn(notes[0])
    own = [keys[index] for index in valid]
    rows = np.array([vectors[key] for key in own], np.float32)
    return Embeddings(
        data if len(valid) == len(data) else data.select(valid), rows, np.array(own, np.uint64), notes, preset
    )


def check_embeddings(space: object, data: Dataset) -> Embeddings:
    """The part of them that is about `data`. They must have been made from these images, with these labels."""
    if not isinstance(space, Embeddings):
        raise WorkbenchError(f"embeddings is {brief(space)}. Give what wb.embed returns.")
    own, theirs = data._catalog, space.data._catalog
    if own is not theirs and not _is_same(own, theirs):
        raise WorkbenchError(f"These embeddings are of {space.data.path} as it was then. Embed {data.path} itself.")
    is_wanted = np.isin(space.data.indices, data.indices)
    for index in np.setdiff1d(data.indices, space.data.indices).tolist():
        if _decodes(own, index):
            raise WorkbenchError(f"These embeddings lack example {index} of {data.path}. Embed all of it.")
    if is_wanted.all():
        return space
    return Embeddings(space.data.select(is_wanted), space.vectors[is_wanted], space._keys[is_wanted], [], space.preset)


def checkable_classes(data: Dataset) -> NDArray[np.intp]:
    given = data._class_indices
    return np.flatnonzero(np.bincount(given[given != NO_CLASS]) >= LEAST_IN_A_CLASS)


def _nearest(vectors: Rows, progress: Watcher) -> Neighbors:
    return neighbors.nearest(neighbors.directions(vectors, centered=False), progress)


def _is_same(one: Catalog, other: Catalog) -> bool:
    labels = [(source.classes.names, source.class_indices.tolist()) for source in (one, other)]
    return labels[0] == labels[1] and one.checksum() == other.checksum()


def _decodes(source: Catalog, index: int) -> bool:
    try:
        source.image(index).thumbnail(SMALL_SIDE)
    except CorruptImage:
        return False
    return True


def _keys(source: Catalog, indices: list[int], progress: Watcher) -> dict[int, int]:
    """By index, but for images that cannot be read."""
    keys = {}
    with stage(progress, "Reading", len(indices), delay=PATIENCE) as advance:
        for index in indices:
            with suppress(CorruptImage):
                keys[index] = key_of(source.image(index))
            advance()
    return keys


def _computed(
    source: Catalog, indices: dict[int, int], preset: str | None, side: int, cache: VectorCache, progress: Watcher
) -> Vectors:
    """`indices` has an example for each key."""
    from workbench.models import features

    def load(batch: range) -> dict[int, Any]:
        images = {}
        for key in (keys[at] for at in batch):
            with suppress(CorruptImage):
                images[key] = source.image(indices[key]).thumbnail(2 * side)
        return images

    keys, saved, unsaved = list(indices), Vectors(), Vectors()
    batches = chunks(len(keys), features.BATCH_SIZE)
    with stage(progress, "Embedding", len(keys)) as advance:
        extract = features.Extractor(preset, side)
        try:
            with ordered_map(load, batches) as loaded:
                for batch, images in zip(batches, loaded, strict=True):
                    # Rounded as the cache stores them, so that a second call gives the same.
                    unsaved |= zip(images, extract(list(images.values())).astype(np.float16), strict=True)
                    if len(unsaved) >= _SAVED_EVERY:
                        cache.write(unsaved)
                        saved.update(unsaved)
                        unsaved = {}
                    advance(len(batch))
        finally:
            cache.write(unsaved)
    return saved | unsaved
