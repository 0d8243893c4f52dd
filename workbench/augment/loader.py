"""Loader and Batches: a dataset through a recipe into NumPy batches, with no framework.

Preview, training, evaluation and prediction all come here. Examples are fetched by index, so every
epoch is a perfect shuffle with no buffer.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.limits import cores
from workbench._util.threads import ordered_map
from workbench.augment.annotations import Annotations
from workbench.augment.chain import Applied, Chain, Forced, Key, Partner, Result, shares
from workbench.augment.following import follow
from workbench.augment.libraries.imported import Imported
from workbench.augment.memory import Buffers, PixelCache
from workbench.augment.recipe import Recipe, check_recipe
from workbench.augment.steps.choice import enabled_steps
from workbench.data.class_map import NO_CLASS
from workbench.data.copies import prepared_image
from workbench.data.dataset import Dataset
from workbench.data.example import Example
from workbench.errors import CorruptImage, WorkbenchError, check_number, warn
from workbench.image.pixels import Image, Pixels, with_channels
from workbench.image.preparation import Preparation
from workbench.image.stored import StoredImage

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
        self.source, self._partners = data._catalog, data.indices
        self.channels, self._preparations = channels or self.source.channels, preparations
        # Ahead of every step, or each epoch would see the first epoch's random numbers.
        self.cache = PixelCache(cache_bytes)

    def run(self, chain: Chain, key: Key, forced: Forced | None = None, out: Image | None = None) -> Result:
        try:
            return self.attempt(chain, key, forced, out)
        except CorruptImage as error:
            raise CorruptImage(
                f"Example {key.example} ({self.source.name(key.example)}) of {self.source.path} is corrupt: {error}. "
                "wb.convert(data, out, skip_bad=True) saves the valid ones."
            ) from error

    def attempt(self, chain: Chain, key: Key, forced: Forced | None = None, out: Image | None = None) -> Result:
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
        return chain.run(reduced, shape, key, forced, self, out)

    def label(self, index: int) -> int:
        return int(self.source.class_indices[index])

    def probabilities(self, index: int, result: Result) -> NDArray[np.float32]:
        """Each class's share of an image."""
        found = np.zeros(len(self.source.classes), np.float32)
        for example, share in shares(index, result.applied).items():
            if self.label(example) != NO_CLASS:
                found[self.label(example)] += share
        return found

    def annotations(self, index: int, applied: Sequence[Applied], box_method: str = "corners") -> Annotations:
        """An example's boxes and mask, after these steps."""

        def stored(index: int) -> Annotations:
            example = Example(self.source, index)
            mask = example.mask
            if mask is not None and self.source.has_white_foreground:
                mask = np.minimum(mask, 1)  # so that 255 is free for new area
            return Annotations.of(example.boxes, mask, box_method)

        return follow(stored, index, applied)

    def partner(self, chain: Chain, key: Key, fraction: float) -> Partner:
        """Any other example of this loader's dataset, and so never a held-out one."""
        index = int(self._partners[int(fraction * (len(self._partners) - 1))])
        index = int(self._partners[-1]) if index == key.example else index
        name = "no label" if self.label(index) == NO_CLASS else self.source.classes.names[self.label(index)]
        return Partner(index, name, self.run(chain, key._replace(example=index)))

    def output_shape(self, chain: Chain) -> tuple[int, ...]:
        """Another library's pipeline may count on the size that this dataset's images have."""
        if any(isinstance(step, Imported) for step in enabled_steps(chain.steps)):
            for index in self._partners.tolist():
                with suppress(CorruptImage):
                    return self.attempt(chain, Key(example=index)).image.shape
        return chain.output_shape(self.channels)

    def _stored(self, index: int) -> StoredImage:
        return prepared_image(self.source, self._preparations, index)


class Batch(NamedTuple):
    images: NDArray[np.float32]
    labels: NDArray[Any]  # class indices, or a row of probabilities each
    indices: NDArray[np.int64]
    faults: dict[int, str]  # by index: why its image is black, if corrupt ones are passed over


class Batches:
    """The batches of a dataset. A seed of None keeps its order.

    Labels are probabilities if the recipe mixes examples, or `as_probabilities`, as its evaluation needs them.
    A batch repeats its first examples to reach a `multiple_of` some number.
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
        check_recipe(recipe)
        check_number("batch_size", batch_size, 1, 1 << 20, whole=True)
        self.loader, self._chain = loader or Loader(data), chain_type(recipe)
        self.shape = self.loader.output_shape(self._chain)
        self.has_probabilities = as_probabilities or self._chain.mixes
        self.steps = -(-len(data) // batch_size)
        self.threads = threads or min(cores(), MAX_THREADS)
        self.error: Exception | None = None  # kept, since a framework may pass on only its text
        self.on_batch: Callable[[int], None] = lambda step: None
        self._batch_size, self._multiple_of = batch_size, multiple_of
        self._seed, self._skip_corrupt = seed, skip_corrupt
        self._indices, self._labels, self._buffers = data.indices, data._class_indices, Buffers()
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
        places = np.arange(*window.indices(len(self._indices))) if self._seed is None else self._order(epoch)[window]
        places = np.resize(places, len(places) + -len(places) % self._multiple_of)
        indices = self._indices[places]
        labels = self.no_labels(len(indices)) if self.has_probabilities else self._labels[places]
        batch = Batch(self._buffers.take((len(indices), *self.shape)), labels, indices, {})
        try:
            for row, index in enumerate(indices.tolist()):
                result = self._result(Key(self._seed or 0, epoch, index), batch.images[row], batch.faults)
                if self.has_probabilities and result is not None:
                    labels[row] = self.loader.probabilities(index, result)
        except Exception as error:
            self.error = error
            raise
        self.on_batch(step)
        return batch

    def epoch(self, number: int = 0) -> Generator[Batch, None, None]:
        """Threads work ahead until this is exhausted or closed."""
        with ordered_map(partial(self.load, number), range(self.steps), self.threads) as batches:
            yield from batches

    def no_labels(self, count: int) -> NDArray[Any]:
        """Zeros, of the labels' type and shape."""
        if self.has_probabilities:
            return np.zeros((count, len(self.loader.source.classes)), np.float32)
        return np.zeros(count, np.int32)

    def _result(self, key: Key, out: Image, faults: dict[int, str]) -> Result | None:
        try:
            result = (self.loader.attempt if self._skip_corrupt else self.loader.run)(self._chain, key, None, out)
        except CorruptImage as error:
            if not self._skip_corrupt:
                raise
            faults[key.example], out[:] = str(error), 0
            return None
        if result.image is not out:
            raise WorkbenchError(
                f"The recipe gave example {key.example} the shape {result.image.shape} and others {self.shape}. "
                "End it with a Resize or a crop."
            )
        return result


def epoch_order(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """A whole shuffle for each epoch, from the generator whose stream NumPy never changes."""
    return np.random.RandomState([seed, epoch, 2]).permutation(count).astype(np.int64)
