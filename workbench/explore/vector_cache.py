"""Embeddings on the disk, by the content of their images. Files are only ever added, so processes can share them."""

import io
import os
import zipfile
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from workbench._util import cache, files
from workbench.errors import WorkbenchError
from workbench.image.stored import StoredImage
from workbench.models.weights import PRESET, local_preset

_VERSION = 1  # raise it when the features change

Vectors = dict[int, NDArray[np.float16]]


def key_of(image: StoredImage) -> int:
    return int(cache.digest((image.digest, image.shape, image.is_photo, image.value_range)), 16)


class VectorCache:
    def __init__(self, preset: str | None, side: int) -> None:
        weights: object = preset or PRESET
        if preset and not preset.startswith("hf://") and (own := local_preset(preset)):
            weights = [(path.resolve(), files.stamp(path)) for path in sorted(own.iterdir()) if path.is_file()]
        self._folder = cache.entries() / f"vectors-{cache.digest((_VERSION, weights, side))}"

    def read(self, keys: NDArray[np.uint64]) -> Vectors:
        """Those that are there."""
        found: Vectors = {}
        wanted = set(keys.tolist())
        for path in self._folder.glob("*.npz"):
            with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
                if not wanted.isdisjoint(own := stored["keys"].tolist()):
                    pairs = zip(own, stored["vectors"], strict=True)
                    found |= {key: vector.copy() for key, vector in pairs if key in wanted}
                    os.utime(self._folder)
        return found

    def write(self, vectors: Vectors) -> None:
        """This only saves time, so it may fail."""
        if not vectors:
            return
        np.savez(content := io.BytesIO(), keys=np.array(list(vectors), np.uint64), vectors=list(vectors.values()))
        with suppress(WorkbenchError):
            files.write_bytes(self._folder / f"{cache.digest(list(vectors))}.npz", content.getvalue())
