"""The closer look at images whose fingerprints are alike: small versions of them, compared pixel by pixel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import ordered_map
from workbench.image.pixels import with_channels
from workbench.image.stored import StoredImage

_SIDE = 48  # pixels, unless the image has fewer
_IN_MEMORY = 64 << 20  # bytes of close-ups. More go to a temporary file
_MEAN = np.full((1, 3), 1 / 3)


class CloseUps:
    """Frames from a fixed camera are each like dozens of others, so each image is decoded once and then kept."""

    def __init__(self, image_at: Callable[[int], StoredImage], file: IO[bytes]) -> None:
        self._image_at = image_at
        self._file = file
        self._stored: dict[int, tuple[int, int]] = {}  # offset and side, by position

    def take(self, positions: list[int], progress: Watcher) -> None:
        with (
            stage(progress, "Reading similar images", len(positions), delay=PATIENCE) as advance,
            ordered_map(self._close_up, positions) as taken,
        ):
            for position, pixels in zip(positions, taken, strict=True):
                self._stored[position] = self._file.tell(), len(pixels)
                with files.explained("write a temporary file"):
                    self._file.write(pixels.tobytes())
                advance()

    def distance(self, first: int, second: int) -> float | None:
        """Return the largest difference between two copies of one photo, or None if these are different photos."""
        side = min(self._stored[first][1], self._stored[second][1])
        pixels = self._at_side(first, side)
        difference = cv2.transform(cv2.absdiff(pixels, self._at_side(second, side)), _MEAN)
        spread = float(cv2.meanStdDev(pixels.reshape(side, -1))[1][0, 0])
        # Two handwritten ones agree on average, but not along their strokes.
        strays = np.count_nonzero(difference >= 0.5 * spread)
        if strays > side * side / 100 or difference.mean() >= 0.12 * spread:
            return None
        return float(difference.max())

    def _at_side(self, position: int, side: int) -> NDArray[np.uint16]:
        offset, stored_side = self._stored[position]
        if side != stored_side:
            return self._close_up(position, side)
        self._file.seek(offset)
        return np.frombuffer(self._file.read(side * side * 3 * 2), np.uint16).reshape(side, side, 3)

    def _close_up(self, position: int, most: int = _SIDE) -> NDArray[np.uint16]:
        """Shrink an image, in 256ths of a level, since rounding would blur what sets two faint images apart."""
        image = self._image_at(position)
        side = min(most, *image.shape[:2])
        fine = with_channels(image.thumbnail(4 * side), 3).astype(np.uint16) << 8
        return np.asarray(cv2.resize(fine, (side, side), interpolation=cv2.INTER_AREA))


@contextmanager
def close_ups(image_at: Callable[[int], StoredImage], positions: list[int], progress: Watcher) -> Iterator[CloseUps]:
    with SpooledTemporaryFile(_IN_MEMORY) as file:
        taken = CloseUps(image_at, file)
        taken.take(positions, progress)
        yield taken
