"""`embed`: a pretrained model's features of each image, and what they show about a dataset."""

import io
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import cache, files, shown_as
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks, map_all, ordered_map
from workbench.data.catalog import Catalog
from workbench.data.classes import NO_CLASS
from workbench.data.dataset import Dataset
from workbench.data.example import Example, Remark
from workbench.errors import CorruptImage, WorkbenchError, brief, check_number, counted, listed, warn
from workbench.explore import alignment, neighbors
from workbench.explore.label_errors import true_class_beliefs
from workbench.explore.neighbors import Neighbors, Rows
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image.pixels import Pixels
from workbench.models.weights import PRESET, local_preset
from workbench.viz import markup, plots
from workbench.viz.display import Block, Displayed

SIDE = 288  # pixels, the size at which the model sees photos
SMALL_SIDE = 128  # the size for datasets whose typical image has a side of 64 or less
LEAST_IN_A_CLASS = 5  # with fewer, the others cannot confirm an image's label
_SAVED_EVERY = 512  # images
_CANDIDATES = 5  # how many of each image's nearest neighbors are checked for being its copies
_CACHE_VERSION = 1  # raise it when the features change

Vectors = dict[int, NDArray[np.float16]]  # by the key of an image's content


class Embeddings:
    """A pretrained model's features of each image, as `wb.embed` returns them.

    Attributes:
        data: The dataset, without its corrupt images.
        vectors: A float32 row for each example of `data`.
        notes: Sentences on what was left out.
        preset: The model's preset, or None for ResNet-18.

    Example:
        >>> wb.embed(records[:8]).vectors.shape
        (8, 1792)
    """

    def __init__(
        self, data: Dataset, vectors: Rows, keys: NDArray[np.uint64], notes: list[str], preset: str | None = None
    ) -> None:
        self.data = data
        self.vectors = vectors
        self.notes = notes
        self.preset = preset
        self._keys = keys  # the same for identical images
        self._results: dict[Callable[..., Any], Any] = {}

    def similar(self, example: Example | int, count: int = 12) -> Dataset:
        """Find the examples that look most like one of them, by the cosine between their vectors.

        Args:
            example: One of the embedded examples, or its `index`.
            count: How many to find, from 1 up.

        Returns:
            A selection from the dataset, the nearest first.

        Example:
            >>> len(wb.embed(records[:8]).similar(records[0], count=3))
            3
        """
        check_number("count", count, 1, whole=True)
        position = self._position_of(example)
        lengths = np.maximum(np.linalg.norm(self._points, axis=1), 1e-6)
        cosines = self._points @ self._points[position] / (lengths * lengths[position])
        order = np.argsort(-cosines, kind="stable")
        remarks = {row: Remark(f"similarity {cosines[row]:.2f}") for row in order[order != position][:count]}
        return self._select(remarks, f"most similar to example {self.data.indices[position]}")

    def suspect_labels(self, *, progress: Watcher = None) -> Dataset:
        """Find the examples whose label is more likely wrong than right. It needs two classes of five images or more.

        Args:
            progress: A function that gets each `Progress`, None for a bar, or False for silence.

        Returns:
            A selection from the dataset, the worst first. Its `.suggestions` has a better class for each.

        Example:
            >>> suspects = wb.embed(records).suspect_labels()
            >>> len(suspects.suggestions) == len(suspects)
            True
        """
        return self._once(_find_suspects, progress)

    def outliers(self, *, progress: Watcher = None) -> Dataset:
        """Find the examples that look like no others. It needs at least 30 different images.

        Args:
            progress: A function that gets each `Progress`, None for a bar, or False for silence.

        Returns:
            A selection from the dataset, the farthest first.

        Example:
            >>> len(wb.embed(records[:8]).outliers())
            0
        """
        return self._once(_find_outliers, progress)

    def copies(self, *, progress: Watcher = None) -> list[tuple[int, int, str]]:
        """Find the pairs of examples that show one image, even if it was mirrored, cropped or recolored.

        Args:
            progress: A function that gets each `Progress`, None for a bar, or False for silence.

        Returns:
            For each pair, the two indices and how they differ, such as (3, 41, "mirrored and cropped").

        Example:
            >>> wb.embed(wb.Arrays([records[0].image] * 2, ["a", "b"])).copies()
            [(0, 1, 'unchanged')]
        """
        return list(self._once(_find_copies, progress))

    def map(self, *, mistakes: Dataset | None = None, progress: Watcher = None) -> "Map":
        """Arrange the images in two dimensions, so that similar ones are close together. It needs the explore extra.

        Args:
            mistakes: Examples to highlight, such as `evaluation.worst`.
            progress: A function that gets each `Progress`, None for a bar, or False for silence.

        Returns:
            A `Map`, which a notebook opens in the browser panel.

        Example:
            >>> wb.embed(records[:8]).map().points.shape
            (8, 2)
        """
        return Map(self._once(_lay_out, progress), self, mistakes)

    def __len__(self) -> int:
        return len(self.vectors)

    def __repr__(self) -> str:
        return f"Embeddings of {counted(len(self), 'image')}, with {self.vectors.shape[1]:,} values each"

    def _repr_html_(self) -> str:
        hint = "See .map(), .suspect_labels(), .outliers(), .copies() and .similar(example)."
        return markup.paragraph(self, bold=True) + markup.notices(self.notes) + markup.paragraph(hint, muted=True)

    @cached_property
    def _points(self) -> Rows:
        return neighbors.directions(self.vectors, centered=True)

    def _once(self, find: Callable[["Embeddings", Watcher], Any], progress: Watcher) -> Any:
        """Call `find`, or return what it gave before."""
        if find not in self._results:
            self._results[find] = find(self, progress)
        return self._results[find]

    def _select(self, remarks: dict[Any, Remark], reason: str = "") -> Dataset:
        """Select examples by their row in `vectors`, each with a remark."""
        indices = self.data.indices
        return self.data._remarked({int(indices[row]): remark for row, remark in remarks.items()}, reason)

    def _position_of(self, example: object) -> int:
        index = example.index if isinstance(example, Example) else example
        if isinstance(index, Integral) and index in self.data.indices:
            position = int(np.argmax(self.data.indices == index))
            if not isinstance(example, Example) or example.digest == self.data[position].digest:
                return position
        raise WorkbenchError(
            f"{brief(example)} is not among the embedded examples. Give one of them, or embed both datasets as one: "
            "wb.embed([first, second])."
        )


@dataclass(frozen=True, repr=False, eq=False)
class Map(Displayed):
    """A dataset laid out in two dimensions, as `Embeddings.map` returns it. A notebook opens the browser panel on it.

    Attributes:
        points: An x and a y from 0 to 1 for each embedded example.

    Example:
        >>> wb.embed(records[:8]).map()
        A map of 8 images
    """

    points: Rows
    _embeddings: Embeddings
    _mistakes: Dataset | None

    def plot(self) -> plots.Plot:
        """Draw the map, with a color for each class.

        Returns:
            An image, which a notebook shows and `.save(path)` writes.

        Example:
            >>> wb.embed(records[:8]).map().plot().save("map.png")
        """
        data = self._embeddings.data
        names = [*data.class_names, "no label"]
        classes = np.where(data._class_indices == NO_CLASS, len(names) - 1, data._class_indices)
        present, groups = np.unique(classes, return_inverse=True)
        return plots.scatter(self.points, groups, [names[index] for index in present])

    def _blocks(self) -> list[Block]:
        return [self.plot()]

    def __repr__(self) -> str:
        return f"A map of {counted(len(self.points), 'image')}"

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(shown_as.map_panel(self._embeddings.data, embeddings=self._embeddings, mistakes=self._mistakes))


def embed(data: DatasetLike, preset: files.PathLike | None = None, *, progress: Watcher = None) -> Embeddings:
    """Run a pretrained model on each image, to find wrong labels, outliers, copies and look-alikes.

    It needs the pretrained extra. The results are cached by the images' content, so a cancelled job continues where
    it was. Corrupt images are left out with a warning.

    Args:
        data: Any dataset, or its path.
        preset: A keras-hub preset or a folder of weights. By default ResNet-18, which is downloaded once (47 MB).
        progress: A function that gets each `Progress`, None for a bar, or False for silence.

    Returns:
        The `Embeddings`, with a vector for each image.

    Example:
        >>> wb.embed(records[:8])
        Embeddings of 8 images, with 1,792 values each
    """
    data = open_dataset(data, progress=progress)
    preset = os.fspath(preset) if preset else None
    if not len(data) or not data._has_images:
        raise WorkbenchError(f"There are no images to embed in {data.path}, or in this selection of it.")
    side = SIDE if data._typical_side() > 64 else SMALL_SIDE
    keys = _content_keys(data, progress)
    folder = _cache_folder(preset, side)
    vectors = _read_cache(folder, set(keys.values()))
    missing = {key: index for index, key in keys.items() if key not in vectors}
    if missing:
        vectors |= _compute(data._catalog, missing, preset, side, folder, progress)

    valid = {index: key for index, key in keys.items() if key in vectors}
    if not valid:
        raise WorkbenchError(f"Every image in {data.path} is corrupt. wb.audit says why.")
    notes = []
    corrupt = list(map(data._catalog.name, np.setdiff1d(data.indices, list(valid)).tolist()))
    if corrupt:
        notes.append(f"Left out {counted(len(corrupt), 'corrupt image')}: {listed(corrupt, 3)}.")
        warn(notes[0])
    if len(valid) < len(data):
        data = data.select(list(valid))
    rows = np.array([vectors[key] for key in valid.values()], np.float32)
    return Embeddings(data, rows, np.fromiter(valid.values(), np.uint64), notes, preset)


def check_embeddings(embeddings: object, data: Dataset) -> Embeddings:
    """Return the embeddings of `data` from among these. They must be of the same images, with the same labels."""
    if not isinstance(embeddings, Embeddings):
        raise WorkbenchError(f"embeddings is {brief(embeddings)}. Give what wb.embed returns.")
    if not _is_same(data._catalog, embeddings.data._catalog):
        raise WorkbenchError(
            f"These embeddings are of another dataset, or of an earlier state of it: {embeddings.data.path}. Embed "
            f"{data.path} itself."
        )
    for index in np.setdiff1d(data.indices, embeddings.data.indices).tolist():
        with suppress(CorruptImage):  # only a corrupt image may be missing
            data._catalog.image(index).thumbnail(SMALL_SIDE)
            raise WorkbenchError(f"These embeddings lack example {index} of {data.path}. Embed all of it.")
    is_wanted = np.isin(embeddings.data.indices, data.indices)
    if is_wanted.all():
        return embeddings
    return Embeddings(
        embeddings.data.select(is_wanted),
        embeddings.vectors[is_wanted],
        embeddings._keys[is_wanted],
        [],
        embeddings.preset,
    )


def checkable_classes(data: Dataset) -> NDArray[np.intp]:
    """Return the indices of the classes that have enough images for their labels to be checked."""
    labels = data._class_indices
    return np.flatnonzero(np.bincount(labels[labels != NO_CLASS]) >= LEAST_IN_A_CLASS)


def _is_same(first: Catalog, second: Catalog) -> bool:
    """Tell whether two catalogs have the same images with the same labels."""
    return first is second or (
        first.classes.names == second.classes.names
        and np.array_equal(first.class_indices, second.class_indices)
        and first.checksum() == second.checksum()
    )


# What the embeddings tell


def _lay_out(embeddings: Embeddings, progress: Watcher) -> Rows:
    return neighbors.layout(embeddings._points, progress)


def _find_neighbors(embeddings: Embeddings, progress: Watcher, rows: Any = slice(None)) -> Neighbors:
    return neighbors.nearest(neighbors.directions(embeddings.vectors[rows], centered=False), progress)


def _find_outliers(embeddings: Embeddings, progress: Watcher) -> Dataset:
    """Select the examples that are far from their neighbors. Identical images count once."""
    _, distinct, inverse = np.unique(embeddings._keys, return_index=True, return_inverse=True)
    if len(distinct) < 3 * neighbors.NEIGHBORS:
        return embeddings._select({})
    if len(distinct) == len(embeddings):  # then the search for copies can use the same neighbors
        scores = neighbors.isolation(embeddings._once(_find_neighbors, progress))
    else:
        scores = neighbors.isolation(_find_neighbors(embeddings, progress, distinct))[inverse]
    rows = sorted(np.flatnonzero(scores > neighbors.OUTLYING), key=scores.__getitem__, reverse=True)
    return embeddings._select(dict.fromkeys(rows, Remark("unlike the others")), "unlike all others")


def _find_suspects(embeddings: Embeddings, progress: Watcher) -> Dataset:
    """Select the examples whose label has a probability under one half, and suggest the likeliest class for each."""
    class_indices = embeddings.data._class_indices
    names = embeddings.data.class_names
    classes = checkable_classes(embeddings.data)
    if len(classes) < 2:
        raise WorkbenchError(
            f"Labels are checked against each other, which needs two classes of at least {LEAST_IN_A_CLASS} images, "
            f"and {embeddings.data.path} has {len(classes)}. Embed a dataset with more labelled images."
        )
    rare = [names[index] for index in np.setdiff1d(class_indices, [*classes, NO_CLASS])]
    if rare:
        warn(f"The labels of {listed(rare)} are not checked: each has fewer than {LEAST_IN_A_CLASS} images.")
    rows = np.flatnonzero(np.isin(class_indices, classes))
    labels = np.searchsorted(classes, class_indices[rows])
    # An image that is there many times under one label counts once.
    pairs = np.column_stack([embeddings._keys[rows], labels.astype(np.uint64)])
    _, distinct, inverse = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
    beliefs = true_class_beliefs(embeddings._points[rows[distinct]], labels[distinct], progress)[inverse.ravel()]
    belief_in_label = beliefs[range(len(labels)), labels]
    beliefs[range(len(labels)), labels] = 0  # so that only another class can be suggested
    remarks = {}
    for suspect in sorted(np.flatnonzero(belief_in_label < 0.5), key=belief_in_label.__getitem__):
        name = names[classes[beliefs[suspect].argmax()]]
        remarks[rows[suspect]] = Remark(f"{name}? {beliefs[suspect].max():.0%}", name)
    return embeddings._select(remarks, "whose label may be wrong")


def _find_copies(embeddings: Embeddings, progress: Watcher) -> list[tuple[int, int, str]]:
    """Lay each image over its nearest neighbors, and return the pairs that show the same."""
    indices = embeddings.data.indices.tolist()

    @lru_cache(256)
    def corners(row: int) -> tuple[alignment.Corners, alignment.Corners]:
        return alignment.both_ways(embeddings.data._catalog.image(indices[row]))

    def difference(pair: tuple[int, int]) -> str | None:
        first, second = pair
        if embeddings._keys[first] == embeddings._keys[second]:
            return "unchanged"
        unmirrored, _ = corners(first)
        return alignment.change_between(unmirrored, corners(second))

    nearest = embeddings._once(_find_neighbors, progress).positions[:, :_CANDIDATES].tolist()
    pairs = sorted({(min(row, other), max(row, other)) for row, others in enumerate(nearest) for other in others})
    differences = map_all(difference, pairs, progress, "Looking for copies")
    return [
        (indices[first], indices[second], words)
        for (first, second), words in zip(pairs, differences, strict=True)
        if words
    ]


# Computing the vectors, and their cache. Its files are only ever added, so processes can share it.


def _content_keys(data: Dataset, progress: Watcher) -> dict[int, int]:
    """Return a key of each image's content, by its index. An image that cannot be read has none."""
    keys = {}
    with stage(progress, "Reading", len(data), delay=PATIENCE) as advance:
        for index in data.indices.tolist():
            with suppress(CorruptImage):
                image = data._catalog.image(index)
                reading = image.is_photo, image.value_range, image.background
                keys[index] = int(cache.digest((image.digest, image.shape, reading)), 16)
            advance()
    return keys


def _compute(
    catalog: Catalog, indices: dict[int, int], preset: str | None, side: int, folder: Path, progress: Watcher
) -> Vectors:
    """Run the model, and add the vectors to the cache in `folder`. `indices` has an example for each key."""
    from workbench.models.architectures import Extractor

    def load(batch: range) -> dict[int, Pixels]:
        images = {}
        for key in keys[batch.start : batch.stop]:
            with suppress(CorruptImage):
                images[key] = catalog.image(indices[key]).thumbnail(2 * side)
        return images

    keys = list(indices)
    saved = Vectors()
    unsaved = Vectors()
    batches = chunks(len(keys), Extractor.BATCH_SIZE)
    with stage(progress, "Embedding", len(keys)) as advance:
        extract = Extractor(preset, side)
        try:
            with ordered_map(load, batches) as loaded:
                for batch, images in zip(batches, loaded, strict=True):
                    # Round them as the cache stores them, so that a second call gives the same vectors.
                    unsaved |= zip(images, extract(list(images.values())).astype(np.float16), strict=True)
                    if len(unsaved) >= _SAVED_EVERY:
                        _write_cache(folder, unsaved)
                        saved |= unsaved
                        unsaved = {}
                    advance(len(batch))
        finally:
            _write_cache(folder, unsaved)
    return saved | unsaved


def _cache_folder(preset: str | None, side: int) -> Path:
    """Return the folder for the vectors that these weights give at this image size."""
    weights: object = preset or PRESET
    local = local_preset(preset) if preset and not preset.startswith("hf://") else None
    if local:  # the user may change these files
        weights = [(path.resolve(), files.stamp(path)) for path in sorted(local.iterdir()) if path.is_file()]
    return cache.entries() / f"vectors-{cache.digest((_CACHE_VERSION, weights, side))}"


def _read_cache(folder: Path, wanted: set[int]) -> Vectors:
    vectors = Vectors()
    for path in folder.glob("*.npz"):
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
            keys = stored["keys"].tolist()
            if not wanted.isdisjoint(keys):
                pairs = zip(keys, stored["vectors"], strict=True)
                vectors |= {key: vector.copy() for key, vector in pairs if key in wanted}
                os.utime(folder)  # the cache drops what has not been used for longest
    return vectors


def _write_cache(folder: Path, vectors: Vectors) -> None:
    if vectors:
        content = io.BytesIO()
        np.savez(content, keys=np.array(list(vectors), np.uint64), vectors=list(vectors.values()))
        with suppress(WorkbenchError):  # the cache only saves time
            files.write_bytes(folder / f"{cache.digest(list(vectors))}.npz", content.getvalue())
