"""The loader's batches as a tf.data dataset. Only step numbers flow through tf.data until its last map."""

import atexit
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workbench import backend
from workbench.augment.chain import Chain
from workbench.augment.loader import Batch, Batches, Loader
from workbench.augment.ranges import evaluation_recipe
from workbench.augment.recipe import Recipe, check_recipe
from workbench.data import batch_parts
from workbench.errors import check_flags, check_number, check_seed
from workbench.formats.detect import DatasetLike, open_dataset

if TYPE_CHECKING:
    from tensorflow.data import Dataset as TfDataset

Columns = Callable[[Batch], Sequence[NDArray[Any]]]  # what to give beside the images


class _Calls:
    """tf.data's threads call Python ahead of need, and one that does so as Python exits aborts or hangs the process."""

    def __init__(self) -> None:
        self._running: list[None] = []
        self._is_closed = self._is_recent = False

    @contextmanager
    def one(self) -> Iterator[None]:
        self._running.append(None)
        try:
            if self._is_closed:
                raise StopIteration  # which tf.data takes for the end
            yield
        finally:
            self._is_recent = True
            self._running.pop()

    def close(self) -> None:
        """Refuse further calls, and wait until none has come for a moment."""
        self._is_closed = True
        while self._running or self._is_recent:
            self._is_recent = False
            time.sleep(0.05)


_CALLS = _Calls()
atexit.register(_CALLS.close)


def train_batches(
    records: DatasetLike,
    recipe: Recipe,
    *,
    split: str | None = None,
    batch_size: int = 32,
    seed: int = 0,
    epoch: int = 0,
    with_filenames: bool = False,
) -> "TfDataset":
    """Shuffled and augmented (images, class indices[, file names]) from the training split.

    The first pass is `epoch`, and every further one, even a peek, is the next: each example once,
    in a new order and with newly sampled parameters. With MixUp or CutMix, labels are class probabilities.

    Args:
        split: A split's name, or "all". By default the batches have no image that `eval_batches` gives, and no copy
            or group of one. A dataset with no splits gives four fifths of each class.
    """
    check_recipe(recipe)
    check_seed(seed)
    check_number("epoch", epoch, 0, 2**31, whole=True)
    check_flags(with_filenames=with_filenames)
    data = batch_parts.for_training(open_dataset(records), split)
    batches = Batches(data, recipe, batch_size=batch_size, seed=seed)
    return as_tf_data(batches, _labels(batches, with_filenames), count(epoch).__next__)


def eval_batches(
    records: DatasetLike,
    recipe: Recipe,
    *,
    split: str | None = None,
    batch_size: int = 32,
    with_filenames: bool = False,
) -> "TfDataset":
    """Held-out (images, class indices[, file names]), in stored order through `recipe.for_evaluation()`.

    Args:
        split: A split's name, or "all". By default the validation split, else the test split. A dataset with no
            splits gives the fifth that `train_batches` leaves out, unless it is a folder with a name such as `test`.
    """
    check_recipe(recipe)
    check_flags(with_filenames=with_filenames)
    data = batch_parts.for_evaluation(open_dataset(records), split)
    loader = Loader(data)
    fixed, mixes = evaluation_recipe(recipe, data, loader), Chain(recipe).mixes
    batches = Batches(data, fixed, batch_size=batch_size, seed=None, loader=loader, as_probabilities=mixes)
    return as_tf_data(batches, _labels(batches, with_filenames))


def as_tf_data(batches: Batches, columns: Columns, next_epoch: Callable[[], int] = int) -> "TfDataset":
    """`next_epoch` is asked once as each pass begins."""
    tf = backend.tf
    empty = columns(Batch(np.zeros(0, np.float32), batches.no_labels(0), np.zeros(0, np.int64), {}))
    dtypes = [tf.float32, *(tf.as_dtype(column.dtype) for column in empty)]
    shapes = [(None, *batches.shape), *((None, *column.shape[1:]) for column in empty)]

    def one_pass(_: Any) -> Any:
        epoch = tf.numpy_function(lambda: np.int64(next_epoch()), [], tf.int64)
        return tf.data.Dataset.range(batches.steps).map(lambda step: (epoch, step))

    def arrays(epoch: NDArray, step: NDArray) -> list[NDArray[Any]]:
        with _CALLS.one():
            batch = batches.load(int(epoch), int(step))
            return [batch.images, *columns(batch)]

    def load(epoch: Any, step: Any) -> tuple[Any, ...]:
        return tuple(map(tf.ensure_shape, tf.numpy_function(arrays, [epoch, step], dtypes), shapes))

    with tf.device("/CPU:0"):
        steps = tf.data.Dataset.range(1).flat_map(one_pass)
        loaded = steps.map(load, num_parallel_calls=batches.threads, deterministic=True)
        options = tf.data.Options()
        options.threading.private_threadpool_size = batches.threads  # so that the model keeps its threads
        # There is nothing to tune, and the end of a pass may wait for the tuner's sleep, as long as the pass took.
        options.autotune.enabled = False
        return loaded.apply(tf.data.experimental.assert_cardinality(batches.steps)).prefetch(2).with_options(options)


def filenames_of(batches: Batches, batch: Batch) -> NDArray[np.object_]:
    names = batches.loader.source.filenames
    return np.array([(names[index] or "").encode() for index in batch.indices.tolist()], object)


def _labels(batches: Batches, with_filenames: bool) -> Columns:
    return lambda batch: [batch.labels, filenames_of(batches, batch)] if with_filenames else [batch.labels]
