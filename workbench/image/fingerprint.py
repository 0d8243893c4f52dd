"""Fingerprints, which stay the same when an image is resized or saved again, and a search for similar ones."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import IO

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks, map_all, ordered_map
from workbench.image import codec, warp
from workbench.image.pixels import Pixels, Shape, with_channels
from workbench.image.stored import StoredImage

TERMS = 64  # the lowest frequencies of the cosine transform
FINGERPRINT = np.dtype([("digest", "u8"), ("terms", "i1", TERMS)])  # all zeros where there is no image
# With the terms of the central square too, an image is recognized after it has been cropped to that square.
WIDE_FINGERPRINT = np.dtype([*FINGERPRINT.descr, ("center", "i1", TERMS)])
FREQUENCIES = 10  # along each side, enough to hold all the terms
Spectrum = NDArray[np.float32]  # FREQUENCIES × FREQUENCIES

_LOWEST = sorted(np.ndindex(FREQUENCIES, FREQUENCIES), key=lambda term: np.hypot(*term))[1 : TERMS + 1]
_ROWS, _COLUMNS = np.array(_LOWEST).T
# Photos have most of their energy in the lowest terms. Evening that out makes unrelated photos unlike.
_WEIGHTS = np.hypot(_ROWS, _COLUMNS).astype(np.float32)
MIRROR = np.where(_COLUMNS % 2, -1, 1).astype(np.float32)  # what swapping left and right multiplies the terms by
_SAMPLES = 48  # along the shorter side. More would not change the terms
_FLAT = 0.5  # gray levels. An image whose weighted terms are all smaller has no pattern to recognize

ALIKE = 0.99  # the cosine above which two images are compared closely. A resized or recompressed copy has about 0.999
_TABLES = 12
_NEIGHBORS = 3  # in each table, a row is compared with this many that follow it
_MOST_UNLIKE_BITS = 11  # of 64 random ones. At a cosine of 0.99, three differ on average
_MOST_PRODUCTS = 200_000  # multiplications in one matrix product
_BLOCK = 1 << 16  # pairs

_CLOSE_UP_SIDE = 48  # pixels of a close-up, unless the image has fewer
_MEAN = np.full((1, 3), 1 / 3)


def fingerprint(image: StoredImage) -> tuple[int, NDArray[np.int8]]:
    """Return one row of FINGERPRINT, or raise CorruptImage."""
    return image.digest, terms_of(spectrum_of(image))


def wide_fingerprint(image: StoredImage) -> tuple[int, NDArray[np.int8], NDArray[np.int8]]:
    """Return one row of WIDE_FINGERPRINT, or raise CorruptImage."""
    gray = gray_copy(image)
    shape = image.shape
    return image.digest, terms_of(spectrum(gray, shape)), terms_of(spectrum(gray, shape, of_center=True))


def spectrum_of(image: StoredImage) -> Spectrum:
    return spectrum(gray_copy(image), image.shape)


def gray_copy(image: StoredImage) -> NDArray[np.uint8]:
    """Decode an image as far as its fingerprint needs, or raise CorruptImage."""
    if not isinstance(image.content, bytes):  # at full size, as the conversion that wrote these pixels took them
        return gray_of(image.decode())
    checked = codec.storable(image.content, upright=image.is_photo)
    if checked is not None:
        return checked.gray
    return gray_of(image.decode(warp.shrink_for(_SAMPLES / min(image.shape[:2]))))


def gray_of(pixels: Pixels) -> NDArray[np.uint8]:
    """Turn one image, or a stack of them, into gray levels with no axis for channels."""
    return with_channels(pixels.reshape(-1, *pixels.shape[-2:]), 1).reshape(pixels.shape[:-1])


def spectrum(gray: NDArray[np.uint8], shape: Shape, *, of_center: bool = False) -> Spectrum:
    """Return the low frequencies of a gray copy, or of a stack of them. It may be smaller than the image's `shape`.

    With `of_center`, only the central square counts, which is what a crop to one side keeps.
    """
    shrink = warp.shrink_for(_SAMPLES / min(gray.shape[-2:]))
    if shrink > 1 and gray.ndim > 2:
        return np.array([spectrum(layer, shape, of_center=of_center) for layer in gray])
    if shrink > 1:
        gray = warp.reduce(gray[..., None], shrink)[..., 0]
    stretch = 2 ** round(math.log2(shape[0] / gray.shape[-2]))  # the image's pixels for each one of the copy
    height, width = shape[:2]
    kept_side = min(height, width) if of_center else max(height, width)
    return _cosines(height, stretch, kept_side) @ gray @ _cosines(width, stretch, kept_side).T


def terms_of(spectra: Spectrum) -> NDArray[np.int8]:
    """Round one spectrum, or a stack of them, to terms that brightness and contrast do not change."""
    terms = spectra[..., _ROWS, _COLUMNS] * _WEIGHTS
    largest = np.abs(terms).max(axis=-1, keepdims=True)
    largest[largest < _FLAT] = np.inf
    return np.rint(terms * (127 / largest)).astype(np.int8)


def directions(terms: NDArray[np.int8]) -> NDArray[np.float32]:
    """Scale rows of terms to length 1, so that the product of two is their cosine. Rows of zeros stay."""
    vectors = terms.astype(np.float32)
    vectors /= np.maximum(1, np.sqrt(np.einsum("ij,ij->i", vectors, vectors)))[:, None]
    return vectors


@lru_cache(4096)
def _cosines(length: int, stretch: int, kept_side: int) -> NDArray[np.float32]:
    """Return each frequency's weights for the samples along one side of an image, or its central `kept_side` pixels.

    A sample stands for a stretch of the image, and the last stretch may be shorter. Integrating over the true
    stretches gives the same terms at any resolution.
    """
    margin = max(0, length - kept_side) / 2
    edges = np.append(np.arange(0, length, stretch), length)
    edges = np.clip((edges - margin) / (length - 2 * margin), 0, 1)
    frequencies = np.arange(FREQUENCIES)[:, None]
    return np.diff(edges * np.sinc(frequencies * edges)).astype(np.float32)


def look_alikes(terms: NDArray[np.int8], progress: Watcher, least_cosine: float = ALIKE) -> NDArray[np.int64]:
    """Return pairs of rows that point the same way, the most similar pair first.

    A pair has a third number, which is 1 if one of its images has to be mirrored for that, and otherwise 0.

    Each table sorts the rows by which side of some random planes they lie on, and compares neighbors only. Similar
    rows meet in at least one table, at a cost of n log n.
    """
    count = len(terms)
    if count < 2:
        return np.zeros((0, 3), np.int64)
    random = np.random.RandomState(0)
    folded = directions(terms)
    np.abs(folded, out=folded, where=MIRROR < 0)  # so that it is the same for an image and its mirror image
    is_above = _heights(folded, random.standard_normal((TERMS, 64))) > 0
    signatures = np.packbits(is_above.T.ravel()).view(np.uint64)

    def neighbors_in_table(planes: NDArray) -> NDArray[np.int64]:
        order = _sorted_by_planes(folded, planes)
        return _neighbors(order, signatures[order])

    tables = list(random.standard_normal((_TABLES, TERMS, count.bit_length())))
    pairs = np.concatenate(map_all(neighbors_in_table, tables, progress, "Looking for copies"))
    pairs.sort()
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]  # np.unique is ten times slower here
    rows = np.column_stack(np.divmod(pairs, count))
    cosines = np.zeros((len(rows), 2), np.float32)  # as they are, and mirrored
    for block in chunks(len(rows), _BLOCK):
        products = directions(terms[rows[block, 0]]) * directions(terms[rows[block, 1]])
        cosines[block, 0] = products.sum(axis=1)
        cosines[block, 1] = np.einsum("ij,j->i", products, MIRROR)
    alike, is_mirrored = np.nonzero(cosines > least_cosine)
    ranking = np.argsort(-cosines[alike, is_mirrored], kind="stable")
    return np.column_stack([rows[alike], is_mirrored])[ranking]


def _heights(vectors: NDArray[np.float32], planes: NDArray) -> NDArray[np.float32]:
    """Return the vectors' heights above some planes, with a row for each plane."""
    normals = planes.T.astype(np.float32)
    # Larger products would wake the BLAS library's threads, which then spin and slow down whatever comes next.
    step = _MOST_PRODUCTS // normals.size
    return np.hstack([normals @ vectors[start : start + step].T for start in range(0, len(vectors), step)])


def _sorted_by_planes(vectors: NDArray[np.float32], planes: NDArray) -> NDArray[np.int64]:
    """Sort rows into about as many buckets as there are rows, and within a bucket along one more direction."""
    heights = _heights(vectors, planes)
    # Planes through the mean also divide a dataset whose images are all much alike.
    is_above = heights[1:] > heights[1:].mean(axis=1, keepdims=True)
    keys = np.zeros(len(vectors), np.uint32)
    for bits in is_above:
        keys <<= 1
        keys |= bits
    return np.argsort(keys + heights[0].astype(np.float64) / 100)


def _neighbors(order: NDArray[np.int64], signatures: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Return the pairs of nearby rows whose signatures mostly agree, each as first × count + second."""
    pairs = []
    for gap in range(1, _NEIGHBORS + 1):
        positions = np.flatnonzero(np.bitwise_count(signatures[gap:] ^ signatures[:-gap]) <= _MOST_UNLIKE_BITS)
        first = order[positions]
        second = order[positions + gap]
        pairs.append(np.minimum(first, second) * len(order) + np.maximum(first, second))
    return np.concatenate(pairs)


class CloseUps:
    """Small versions of the images whose fingerprints are alike, to compare them pixel by pixel.

    Frames from a fixed camera are each like dozens of others, so each image is decoded once and kept in a file.
    """

    def __init__(
        self, image_at: Callable[[int], StoredImage], positions: list[int], file: IO[bytes], progress: Watcher
    ) -> None:
        self._image_at = image_at
        self._file = file
        self._stored: dict[int, tuple[int, int]] = {}  # offset and side, by position
        with (
            stage(progress, "Reading similar images", len(positions), delay=PATIENCE) as advance,
            ordered_map(self._close_up, positions) as close_ups,
        ):
            for position, pixels in zip(positions, close_ups, strict=True):
                self._stored[position] = self._file.tell(), len(pixels)
                with files.explained("write a temporary file"):
                    self._file.write(pixels.tobytes())
                advance()

    def distance(self, first: int, second: int, *, is_mirrored: bool) -> float | None:
        """Return the largest difference between two copies of one photo, or None if these are different photos."""
        side = min(self._stored[first][1], self._stored[second][1])
        pixels = self._at_side(first, side)
        others = self._at_side(second, side)
        difference = cv2.transform(cv2.absdiff(pixels, cv2.flip(others, 1) if is_mirrored else others), _MEAN)
        spread = float(cv2.meanStdDev(pixels.reshape(side, -1))[1][0, 0])
        # Two handwritten digits may agree on average, but not along their strokes.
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

    def _close_up(self, position: int, most: int = _CLOSE_UP_SIDE) -> NDArray[np.uint16]:
        """Shrink an image in 16 bits, since rounding to 8 would hide the differences between two faint images."""
        image = self._image_at(position)
        side = min(most, *image.shape[:2])
        fine = with_channels(image.thumbnail(4 * side), 3).astype(np.uint16) << 8
        return np.asarray(cv2.resize(fine, (side, side), interpolation=cv2.INTER_AREA))
