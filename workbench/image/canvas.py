"""Canvas: an image on its way through steps. Moves wait for one resampling, and changes of color for one pass."""

from collections.abc import Callable
from functools import partial

from numpy.typing import NDArray

from workbench.image.pixels import Image, Shape
from workbench.image.tones import Tones
from workbench.image.warp import Placement, placed, reduce, warp


class Canvas:
    def __init__(self, reduced: Callable[[int], NDArray], shape: Shape) -> None:
        """`reduced(n)` gives the image, which has `shape`, reduced n times."""
        self.shape = shape  # after the moves
        self._reduced, self._start = reduced, shape
        self._floats: Image | None = None  # the image, if nothing waits
        self._moves: list[Placement] = []
        self._tones: Tones | None = None  # which holds the moves before it

    def move(self, placement: Placement) -> None:
        if self._tones is not None:
            self.replace(self._tones.floats())
        self._moves.append(placement)
        self.shape, self._floats = (*placement.size, self.shape[2]), None

    def tones(self) -> Tones:
        if self._tones is not None and self._tones.clips:
            self.replace(self._tones.floats())
        if self._tones is None:
            pixels = placed(self._reduced, self._start, self._moves) if self._floats is None else self._floats
            self._tones = Tones(pixels)
        return self._tones

    def floats(self, out: Image | None = None) -> Image:
        """In `out`, if that has their shape."""
        if self._tones is not None:
            return self._tones.floats(out)
        if out is not None:
            return self.tones().floats(out)
        return warp(self._reduced, self._start, self._moves) if self._floats is None else self._floats

    def replace(self, image: Image) -> None:
        self._reduced, self._floats, self._moves, self._tones = partial(reduce, image), image, [], None
        self.shape = self._start = image.shape
