"""tf.data pipelines for training and evaluation.

Only record numbers flow through tf.data until the last step, which fetches and distorts a batch.
So every pass is a perfect shuffle with no buffer, and every layout has one decoder.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.augment.recipe import Recipe, check_recipe
from workbench.backend import tf
from workbench.errors import WorkbenchError, check_number, check_seed
from workbench.loading import Loader, epoch_order
from workbench.parallel import cores
from workbench.records.opening import RecordsLike, as_records
from workbench.records.reader import Records

MAX_THREADS = 16  # each holds a batch, and past this the GIL is the limit


def train_batches(
    records: RecordsLike,
    recipe: Recipe,
    *,
    batch_size: int = 32,
    seed: int = 0,
    epoch: int = 0,
    with_filenames: bool = False,
) -> tf.data.Dataset:
    """Shuffled and distorted (images, class indices[, file names]) from the training split.

    The first pass is `epoch`, and every further one, even a peek, is the next: each example once,
    in a new order and with new draws.
    """
    check_seed(seed)
    check_number("epoch", epoch, 0, 2**31, whole=True)
    feed = Feed(as_records(records)._for_training(), recipe, batch_size, seed, with_filenames=with_filenames)
    return feed.dataset(count(epoch).__next__)


def eval_batches(
    records: RecordsLike, recipe: Recipe, *, batch_size: int = 32, with_filenames: bool = False
) -> tf.data.Dataset:
    """The validation split, else the test split, in stored order through `recipe.for_evaluation()`."""
    check_recipe(recipe)
    part = as_records(records)._for_evaluation()
    return Feed(part, recipe.for_evaluation(), batch_size, None, with_filenames=with_filenames).dataset()


class Feed:
    """The batches of some records. A seed of None keeps their order."""

    def __init__(
        self,
        records: Records,
        recipe: Recipe,
        batch_size: int,
        seed: int | None,
        *,
        with_filenames: bool = False,
        labels: NDArray[np.int32] | None = None,
        loader: Loader | None = None,
        threads: int | None = None,
    ) -> None:
        check_recipe(recipe)
        check_number("batch_size", batch_size, 1, 1 << 20, whole=True)
        self.loader = loader or Loader(records)
        self.shape = recipe._output_shape(self.loader.channels)
        self.steps = -(-len(records) // batch_size)
        self.error: WorkbenchError | None = None  # kept, since TensorFlow passes on only its text
        self.on_batch: Callable[[int], None] = lambda step: None
        self._recipe, self._batch_size, self._seed = recipe, batch_size, seed
        self._indices = records.indices
        self._labels = records._class_indices() if labels is None else labels
        self._filenames = records._store.filenames if with_filenames else None
        self._threads = threads or min(cores(), MAX_THREADS)
        self._order = lru_cache(2)(partial(epoch_order, len(records), seed or 0))

    def dataset(self, next_epoch: Callable[[], int] = int) -> tf.data.Dataset:
        """`next_epoch` is asked once as each pass begins."""
        specs = [((None, *self.shape), tf.float32), ((None,), tf.int32)]
        specs += [((None,), tf.string)] * (self._filenames is not None)

        def one_pass(_: Any) -> tf.data.Dataset:
            epoch = tf.numpy_function(lambda: np.int64(next_epoch()), [], tf.int64)
            return tf.data.Dataset.range(self.steps).map(lambda step: (epoch, step))

        def load(epoch: Any, step: Any) -> tuple[Any, ...]:
            batch = tf.numpy_function(self.load, [epoch, step], [dtype for _, dtype in specs])
            return tuple(tf.ensure_shape(part, shape) for part, (shape, _) in zip(batch, specs, strict=True))

        with tf.device("/CPU:0"):
            steps = tf.data.Dataset.range(1).flat_map(one_pass)
            batches = steps.map(load, num_parallel_calls=self._threads, deterministic=True)
            options = tf.data.Options()
            options.threading.private_threadpool_size = self._threads  # so that the model keeps its threads
            return batches.apply(tf.data.experimental.assert_cardinality(self.steps)).prefetch(2).with_options(options)

    def load(self, epoch: int, step: int) -> list[NDArray[Any]]:
        epoch, start = int(epoch), int(step) * self._batch_size
        places: Any = slice(start, start + self._batch_size)
        if self._seed is not None:
            places = self._order(epoch)[places]
        indices = self._indices[places].tolist()
        try:
            batch: list[NDArray[Any]] = [self.loader.batch(self._recipe, indices, self._seed or 0, epoch, self.shape)]
        except WorkbenchError as error:
            self.error = error
            raise
        batch.append(self._labels[places])
        if self._filenames is not None:
            batch.append(np.array([(self._filenames[index] or "").encode() for index in indices], object))
        self.on_batch(int(step))
        return batch
