"""The loader's memory: decoded pixels, and room for batches."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench._util import limits
from workbench.image.pixels import Pixels

CACHE_SHARE = 0.25  # of the memory that is free when a loader is made
_ENTRY_BYTES = 400  # what Python spends on each cached image beside its pixels
_SLAB_BYTES = 16 << 20
_SPARE_BATCHES = 8
_ALIGNMENT = 64  # bytes. TensorFlow takes such an array as it is, and copies any other under the GIL


class PixelCache:
    """Takes images until it is full and drops none: every epoch needs them all, so no other choice is better."""

    def __init__(self, most_bytes: int | None = None) -> None:
        share = int(CACHE_SHARE * limits.free_memory())
        self._room = share if most_bytes is None else min(most_bytes, share)
        self.shapes: dict[int, tuple[int, ...]] = {}  # by example, at full size
        self.pixels: dict[tuple[int, int], Pixels] = {}  # by example and shrink
        self._slab: Pixels = np.empty(0, np.uint8)
        self._lock = threading.Lock()

    def offer(self, index: int, shape: tuple[int, ...], shrink: int, pixels: Pixels) -> None:
        """Room comes in slabs, which the system maps far faster than many small arrays."""
        size = pixels.size
        with self._lock:
            if size > len(self._slab):
                if size > self._room:
                    return
                self._slab = np.empty(size * max(1, min(_SLAB_BYTES, self._room) // (size + _ENTRY_BYTES)), np.uint8)
                self._room -= len(self._slab)
            self._room -= _ENTRY_BYTES
            kept, self._slab = self._slab[:size].reshape(pixels.shape), self._slab[size:]
        kept[:] = pixels
        self.shapes[index], self.pixels[index, shrink] = shape, kept


class Buffers:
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
