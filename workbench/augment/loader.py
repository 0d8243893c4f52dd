"""Loader and Batches: a dataset through a recipe into NumPy batches, with no framework.

Preview, training, evaluation and prediction all come here. Examples are fetched by index, so every
epoch is a perfect shuffle with no buffer.
"""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util import capacity
from workbench._util.threads import ordered_map
from workbench.augment.annotations import Targets
from workbench.augment.chain import Applied, Chain, Forced, Key, Partner, Result, follow, shares
from workbench.augment.libraries.imported import Imported
from workbench.augment.recipe import Recipe
from workbench.augment.steps.step import enabled_steps
from workbench.augment.traits import is_repeatable
from workbench.data.catalog import prepared_image
from workbench.data.classes import NO_CLASS
from workbench.data.dataset import Dataset
from workbench.data.example import Example
from workbench.errors import CorruptImage, WorkbenchError, check_number, warn
from workbench.image.pixels import Image, Pixels, Shape, with_channels
from workbench.image.preparation import Preparation

_MAX_THREADS = 16  # each holds a batch, and past this the GIL is the limit
_CACHE_SHARE = 0.25  # of the memory that is free when a loader is made
_ENTRY_BYTES = 400  # what Python spends on each cached image beside its pixels
_SPARE_BATCHES = 8
_ALIGNMENT = 64  # bytes. TensorFlow takes such an array as it is, and copies any other under the GIL


class PixelCache:
    """Decoded images. Once it is full, it keeps what it has. Every epoch reads all images, so evicting cannot help."""

    def __init__(self, most_bytes: int | None = None) -> None:
        self._room = _CACHE_SHARE * capacity.free_memory()  # bytes
        if most_bytes is not None:
            self._room = min(self._room, most_bytes)
        self._lock = threading.Lock()
        self.shapes: dict[int, Shape] = {}  # by example, at full size
        self.pixels: dict[tuple[int, int], Pixels] = {}  # by example and shrink

    def offer(self, index: int, shape: Shape, shrink: int, pixels: Pixels) -> None:
        """Store an image, if there is room."""
        with self._lock:
            if pixels.nbytes > self._room:
                return
            self._room -= pixels.nbytes + _ENTRY_BYTES
        self.pixels[index, shrink] = pixels.copy()  # they may be a view of a whole file
        self.shapes[index] = shape


class Loader:
    """Runs recipes on the examples of one dataset. Each image first goes through the `preparations`, if any."""

    def __init__(
        self,
        data: Dataset,
        *,
        channels: int | None = None,
        preparations: Sequence[Preparation] = (),
        cache_bytes: int | None = None,
    ) -> None:
        self.catalog = data._catalog
        self.channels = channels or self.catalog.channels
        # Cache ahead of every step, or each epoch would see the first epoch's random numbers.
        self.cache = PixelCache(cache_bytes)
        self._indices = data.indices
        self._load = partial(prepared_image, self.catalog, preparations)

    def run(self, chain: Chain, key: Key, forced: Forced | None = None, out: Image | None = None) -> Result:
        """Run a chain on the example that the key names. A CorruptImage has the decoder's own error as its cause."""
        index = key.example
        stored = None  # it is read only if the cache lacks its shape or its pixels

        def reduced(shrink: int) -> Pixels:
            pixels = self.cache.pixels.get((index, shrink))
            if pixels is None:
                pixels = with_channels((stored or self._load(index)).decode(shrink), self.channels)
                self.cache.offer(index, shape, shrink, pixels)
            return pixels

        try:
            shape = self.cache.shapes.get(index, ())
            if not shape:
                stored = self._load(index)
                shape = (*stored.shape[:2], self.channels)
            return chain.run(reduced, shape, key, forced, self, out)
        except CorruptImage as error:
            raise CorruptImage(
                f"Example {index} ({self.catalog.name(index)}) of {self.catalog.path} is corrupt: {error}. "
                "wb.convert(data, out, skip_bad=True) saves the valid ones."
            ) from error

    def label(self, index: int) -> int:
        return int(self.catalog.class_indices[index])

    def probabilities(self, index: int, result: Result) -> NDArray[np.float32]:
        """Return each class's share of an image."""
        by_class = np.zeros(len(self.catalog.classes), np.float32)
        for example, share in shares(index, result.applied).items():
            if self.label(example) != NO_CLASS:
                by_class[self.label(example)] += share
        return by_class

    def targets(self, index: int, applied: Sequence[Applied], box_method: str = "corners") -> Targets:
        """Return an example's boxes and mask, after these steps."""

        def stored(index: int) -> Targets:
            example = Example(self.catalog, index)
            mask = example.mask
            if mask is not None and self.catalog.has_white_foreground:
                mask = np.minimum(mask, 1)  # so that 255 is free for new area
            return Targets.of(example.boxes, mask, box_method)

        return follow(stored, index, applied)

    def partner(self, chain: Chain, key: Key, fraction: float) -> Partner:
        """Run a chain on another example of this loader's dataset, which a `fraction` from 0 to 1 picks."""
        # Pick among all but the last example. If that gives the example itself, take the last one instead.
        index = int(self._indices[int(fraction * (len(self._indices) - 1))])
        if index == key.example:
            index = int(self._indices[-1])
        name = "no label" if self.label(index) == NO_CLASS else self.catalog.classes.names[self.label(index)]
        return Partner(index, name, self.run(chain, key._replace(example=index)))

    def output_shape(self, chain: Chain) -> Shape:
        # Another library's pipeline may count on the size that this dataset's images have.
        if any(isinstance(step, Imported) for step in enabled_steps(chain.steps)):
            for index in self._indices.tolist():
                with suppress(CorruptImage):
                    return self.run(chain, Key(example=index)).image.shape
        return chain.output_shape(self.channels)


class Batch(NamedTuple):
    images: NDArray[np.float32]
    labels: NDArray[Any]  # class indices, or a row of probabilities each
    indices: NDArray[np.int64]
    faults: dict[int, str]  # by index: why its image is black, if corrupt ones are skipped


class Batches:
    """The batches of a dataset. A seed of None keeps its order.

    Labels are probabilities if the recipe mixes examples. The evaluation of such a recipe asks for them with
    `as_probabilities`. A batch repeats its first examples until its size is a multiple of `multiple_of`.
    """

    def __init__(
        self,
        data: Dataset,
        recipe: Recipe,
        *,
        batch_size: int,
        seed: int | None,
        loader: Loader | None = None,
        threads: int | None = None,
        skip_corrupt: bool = False,
        as_probabilities: bool = False,
        multiple_of: int = 1,
        chain_type: type[Chain] = Chain,
    ) -> None:
        check_number("batch_size", batch_size, 1, 1 << 20, whole=True)
        self._chain = chain_type(recipe)
        self.loader = loader or Loader(data)
        self.shape = self.loader.output_shape(self._chain)
        self.has_probabilities = as_probabilities or self._chain.mixes
        self.steps = math.ceil(len(data) / batch_size)
        self.threads = threads or min(capacity.cores(), _MAX_THREADS)
        self.error: Exception | None = None  # kept, since a framework may pass on only its text
        self.on_batch: Callable[[int], None] = lambda step: None
        self._batch_size = batch_size
        self._multiple_of = multiple_of
        self._seed = seed or 0
        self._skip_corrupt = skip_corrupt
        self._indices = data.indices
        self._labels = data._class_indices
        self._order = lru_cache(2)(partial(epoch_order, len(data), seed))
        self._spare_memory: deque[NDArray[np.uint8]] = deque(maxlen=_SPARE_BATCHES)
        for step in enabled_steps(recipe):
            if not is_repeatable(step):
                self.threads = 1
                warn(
                    f"{step!r:.200} keeps its own random state, so batches are made in one thread, and a preview or a "
                    "resumed run cannot repeat them. Let it take its random numbers from a seed: function(image, "
                    "seed)."
                )

    def load(self, epoch: int, step: int) -> Batch:
        """Make one batch. It is the same in any thread, and in any order."""
        start = step * self._batch_size
        positions = self._order(epoch)[start : start + self._batch_size]
        positions = np.resize(positions, math.ceil(len(positions) / self._multiple_of) * self._multiple_of)
        labels = self.no_labels(len(positions)) if self.has_probabilities else self._labels[positions]
        batch = Batch(self._empty_images(len(positions)), labels, self._indices[positions], {})
        try:
            for row, index in enumerate(batch.indices.tolist()):
                self._fill(batch, row, Key(self._seed, epoch, index))
        except Exception as error:
            self.error = error
            raise
        self.on_batch(step)
        return batch

    def epoch(self, number: int = 0) -> Generator[Batch, None, None]:
        """Yield an epoch's batches. Threads work ahead until this is exhausted or closed."""
        with ordered_map(partial(self.load, number), range(self.steps), self.threads) as batches:
            yield from batches

    def no_labels(self, count: int) -> NDArray[Any]:
        """Return zeros of the labels' type and shape."""
        if self.has_probabilities:
            return np.zeros((count, len(self.loader.catalog.classes)), np.float32)
        return np.zeros(count, np.int32)

    def _fill(self, batch: Batch, row: int, key: Key) -> None:
        out = batch.images[row]
        try:
            result = self.loader.run(self._chain, key, None, out)
        except CorruptImage as error:
            if not self._skip_corrupt:
                raise
            batch.faults[key.example] = str(error.__cause__)
            out[:] = 0
            return
        if result.image is not out:
            raise WorkbenchError(
                f"The recipe gave example {key.example} the shape {result.image.shape} and others {self.shape}. "
                "End it with a Resize or a crop."
            )
        if self.has_probabilities:
            batch.labels[row] = self.loader.probabilities(key.example, result)

    def _empty_images(self, count: int) -> NDArray[np.float32]:
        """Return memory for a batch, which is used again once nothing refers to it.

        A large batch would otherwise get fresh pages from the system, which makes a cached epoch a quarter slower.
        """
        image_size = math.prod(self.shape)
        try:
            memory = self._spare_memory.pop()
        except IndexError:
            most_images = min(self._batch_size, len(self._indices)) + self._multiple_of
            memory = np.empty(4 * most_images * image_size + _ALIGNMENT, np.uint8)
        # `memory.data` is a memoryview. So views of the batch refer to `values`, which is freed only after all of them.
        values = np.frombuffer(memory.data, np.float32, count * image_size, offset=-memory.ctypes.data % _ALIGNMENT)
        weakref.finalize(values, self._spare_memory.append, memory)
        return values.reshape(count, *self.shape)


def epoch_order(count: int, seed: int | None, epoch: int) -> NDArray[np.int64]:
    """Shuffle all positions for an epoch, with the generator whose stream NumPy never changes. None keeps the order."""
    if seed is None:
        return np.arange(count)
    return np.random.RandomState([seed, epoch, 2]).permutation(count)
