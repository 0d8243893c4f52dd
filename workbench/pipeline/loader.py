"""Loader and Batches: a dataset through a recipe into NumPy batches, with no framework.

Preview, training, evaluation and prediction all come here. Examples are fetched by index, so every
epoch is a perfect shuffle with no buffer.
"""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.limits import cores
from workbench._util.threads import ordered_map
from workbench.augment.chain import Chain, Forced, Key, Result
from workbench.augment.recipe import Recipe, check_recipe
from workbench.data.dataset import Dataset, class_indices, source_of
from workbench.errors import CorruptImage, WorkbenchError, check_number, warn
from workbench.image.pixels import Pixels, with_channels
from workbench.image.preparation import Preparation
from workbench.image.stored import StoredImage
from workbench.pipeline.memory import Buffers, PixelCache

MAX_THREADS = 16  # each holds a batch, and past this the GIL is the limit


class Loader:
    """Runs recipes on the examples of one dataset, after `preparations` that its images have yet to go through."""

    def __init__(
        self,
        data: Dataset,
        *,
        channels: int | None = None,
        preparations: Sequence[Preparation] = (),
        cache_bytes: int | None = None,
    ) -> None:
        self.source = source_of(data)
        self.channels, self._preparations = channels or self.source.channels, preparations
        # Ahead of every step, or each epoch would see the first epoch's random numbers.
        self.cache = PixelCache(cache_bytes)

    def run(self, chain: Chain, key: Key, forced: Forced | None = None) -> Result:
        try:
            return self.attempt(chain, key, forced)
        except CorruptImage as error:
            raise CorruptImage(
                f"Example {key.example} ({self.source.name(key.example)}) of {self.source.path} is corrupt: {error}. "
                "wb.convert(data, out, skip_bad=True) saves the valid ones."
            ) from error

    def attempt(self, chain: Chain, key: Key, forced: Forced | None = None) -> Result:
        """As `run`, but a CorruptImage holds the bare reason."""
        index, stored = key.example, None

        def reduced(shrink: int) -> Pixels:
            if (pixels := self.cache.pixels.get((index, shrink))) is None:
                pixels = with_channels((stored or self._stored(index)).decode(shrink), self.channels)
                self.cache.offer(index, shape, shrink, pixels)
            return pixels

        shape: tuple[int, ...] = self.cache.shapes.get(index, ())
        if not shape:
            stored = self._stored(index)
            shape = (*stored.shape[:2], self.channels)
        return chain.run(reduced, shape, key, forced)

    def _stored(self, index: int) -> StoredImage:
        image = self.source.image(index)
        for preparation in self._preparations:
            image = preparation.apply(image)
        return image


class Batch(NamedTuple):
    images: NDArray[np.float32]
    labels: NDArray[np.int32]  # class indices
    indices: NDArray[np.int64]
    faults: dict[int, str]  # by index: why its image is black, if corrupt ones are passed over


class Batches:
    """The batches of a dataset. A seed of None keeps its order."""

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
    ) -> None:
        check_recipe(recipe)
        check_number("batch_size", batch_size, 1, 1 << 20, whole=True)
        self.loader, self._chain = loader or Loader(data), Chain(recipe)
        self.shape = self._chain.output_shape(self.loader.channels)
        self.steps = -(-len(data) // batch_size)
        self.threads = threads or min(cores(), MAX_THREADS)
        self.error: Exception | None = None  # kept, since a framework may pass on only its text
        self.on_batch: Callable[[int], None] = lambda step: None
        self._batch_size, self._seed, self._skip_corrupt = batch_size, seed, skip_corrupt
        self._indices, self._labels, self._buffers = data.indices, class_indices(data), Buffers()
        self._order = lru_cache(2)(partial(epoch_order, len(data), seed or 0))
        for step in self._chain.unrepeatable():
            self.threads = 1
            warn(
                f"{step!r:.200} keeps its own random state, so batches are made in one thread, and neither a preview "
                "nor a resumed run repeats them. Have it take its random numbers from a seed: function(image, seed)."
            )

    def load(self, epoch: int, step: int) -> Batch:
        """The same batch in any thread, and in any order."""
        window = slice(step * self._batch_size, (step + 1) * self._batch_size)
        places = window if self._seed is None else self._order(epoch)[window]
        indices = self._indices[places]
        batch = Batch(self._buffers.take((len(indices), *self.shape)), self._labels[places], indices, {})
        try:
            for row, index in enumerate(indices.tolist()):
                batch.images[row] = self._image(Key(self._seed or 0, epoch, index), batch.faults)
        except Exception as error:
            self.error = error
            raise
        self.on_batch(step)
        return batch

    def epoch(self, number: int = 0) -> Generator[Batch, None, None]:
        """Threads work ahead until this is exhausted or closed."""
        with ordered_map(partial(self.load, number), range(self.steps), self.threads) as batches:
            yield from batches

    def _image(self, key: Key, faults: dict[int, str]) -> NDArray[np.float32] | float:
        try:
            image = (self.loader.attempt if self._skip_corrupt else self.loader.run)(self._chain, key).image
        except CorruptImage as error:
            if not self._skip_corrupt:
                raise
            faults[key.example] = str(error)
            return 0
        if image.shape != self.shape:
            raise WorkbenchError(
                f"The recipe gave example {key.example} the shape {image.shape} and others {self.shape}. "
                "End it with a Resize or a crop."
            )
        return image


def epoch_order(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """A whole shuffle for each epoch, from the generator whose stream NumPy never changes."""
    return np.random.RandomState([seed, epoch, 2]).permutation(count).astype(np.int64)
