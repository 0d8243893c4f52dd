"""Examples through a recipe, with a cache of decoded pixels. Preview and training both come here."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np
import psutil
from numpy.typing import NDArray

from workbench import pictures
from workbench.augment.recipe import Drawn, Recipe
from workbench.augment.step import Image, Params
from workbench.errors import BadPicture, WorkbenchError
from workbench.pictures import Picture, Pixels
from workbench.records.example import Example
from workbench.records.reader import Records

CACHE_SHARE = 0.25  # of the memory that is free when a loader is made
_ENTRY_BYTES = 400  # what Python spends on each cached image beside its pixels
_SLAB_BYTES = 16 << 20
_SPARE_BATCHES = 8
_ALIGNMENT = 64  # bytes. TensorFlow takes such an array as it is, and copies any other under the GIL


class Loader:
    """Runs recipes on the examples of one dataset.

    Pixels are cached ahead of every step, or each epoch would see the first epoch's draws. The
    cache takes images until it is full and drops none: every epoch needs them all, so keeping
    the same ones is the best there is.
    """

    def __init__(self, records: Records, *, channels: int | None = None, cache_bytes: int | None = None) -> None:
        self.store, self.channels = records._store, channels or records.layout.channels
        self._room = int(CACHE_SHARE * psutil.virtual_memory().available) if cache_bytes is None else cache_bytes
        self._cache: dict[int, tuple[tuple[int, int], dict[int, Pixels]]] = {}
        self._slab: Pixels = np.empty(0, np.uint8)
        self._lock, self._buffers = threading.Lock(), _Buffers()

    def run(
        self, recipe: Recipe, index: int, seed: int, epoch: int, forced: dict[int, Params | None] | None = None
    ) -> tuple[Image, list[Drawn]]:
        picture: Picture | None = None

        def source(shrink: int) -> Pixels:
            if (pixels := levels.get(shrink)) is None:
                stored = Example(self.store, index)._picture() if picture is None else picture
                pixels = pictures.with_channels(pictures.decode(stored, shrink=shrink), self.channels)
                if (kept := self._reserve(pixels.size)) is not None:
                    kept[:] = pixels.reshape(-1)
                    self._cache.setdefault(index, (size, levels))[1][shrink] = kept.reshape(pixels.shape)
            return pixels

        try:
            if (entry := self._cache.get(index)) is None:
                picture = Example(self.store, index)._picture()
                entry = pictures.size_of(picture), {}
            size, levels = entry
            return recipe._run(source, (*size, self.channels), (seed, epoch, index), forced)
        except BadPicture as error:
            raise BadPicture(
                f"Record {index} of {self.store.path} has no usable image: {error}. "
                "wb.convert(records, out, skip_bad=True) saves the valid records."
            ) from error

    def batch(
        self, recipe: Recipe, indices: Sequence[int], seed: int, epoch: int, shape: Sequence[int]
    ) -> NDArray[np.float32]:
        batch = self._buffers.take((len(indices), *shape))
        for row, index in enumerate(indices):
            image = self.run(recipe, index, seed, epoch)[0]
            if image.shape != batch.shape[1:]:
                raise WorkbenchError(
                    f"The recipe gave record {index} the shape {image.shape} and others {batch.shape[1:]}. "
                    "End it with a Resize or a crop."
                )
            batch[row] = image
        return batch

    def _reserve(self, size: int) -> Pixels | None:
        """Room in the cache. It comes in slabs, which the system maps far faster than many small arrays."""
        with self._lock:
            if size > len(self._slab):
                if size > self._room:
                    return None
                self._slab = np.empty(size * max(1, min(_SLAB_BYTES, self._room) // (size + _ENTRY_BYTES)), np.uint8)
                self._room -= len(self._slab)
            self._room -= _ENTRY_BYTES
            kept, self._slab = self._slab[:size], self._slab[size:]
            return kept


class _Buffers:
    """Memory for batches, used again once nothing refers to it. Fresh pages cost as much as filling them."""

    def __init__(self) -> None:
        self._spare: deque[NDArray[np.uint8]] = deque(maxlen=_SPARE_BATCHES)

    def take(self, shape: Sequence[int]) -> NDArray[np.float32]:
        count = math.prod(shape)
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = np.empty(0, np.uint8)
        if len(memory) < 4 * count + _ALIGNMENT:
            memory = np.empty(4 * count + _ALIGNMENT, np.uint8)
        # Through a memoryview, so that every view of the batch keeps `values` alive, and not just `memory`.
        values = np.frombuffer(memory.data, np.float32, count, -memory.ctypes.data % _ALIGNMENT)
        weakref.finalize(values, self._spare.append, memory)
        return values.reshape(shape)


def epoch_order(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """A whole shuffle for each epoch, from the generator whose stream NumPy never changes."""
    return np.random.RandomState([seed, epoch, 2]).permutation(count).astype(np.int64)
