"""Input for other libraries' training loops: a tf.data dataset, or examples by position for PyTorch and Grain."""

import atexit
import multiprocessing
import operator
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import count
from multiprocessing.context import get_spawning_popen
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workbench import backend
from workbench.augment.chain import Key, fresh_seed
from workbench.augment.loader import Batch, Batches, Loader
from workbench.augment.range_mismatch import evaluation_recipe
from workbench.augment.recipe import Recipe, as_recipe
from workbench.data import subsets
from workbench.errors import check_flags, check_number, check_seed
from workbench.formats.detect import DatasetLike, open_dataset

if TYPE_CHECKING:
    from tensorflow.data import Dataset as TfDataset

_NOT_SET = -1  # the epoch of an Augmented until `set_epoch` is called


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
    """Make shuffled and augmented batches of the training split, as a tf.data dataset.

    Each pass over it is the next epoch, with a new order and new random parameters. Looking at one batch also counts as
    a pass.

    Args:
        records: A dataset, or the path of one.
        recipe: The steps to apply. They must fix the image size.
        split: A split's name, or "all". By default the batches have no image that `eval_batches` gives, and no copy
            or group of one. A dataset with no splits gives four fifths of each class.
        batch_size: The number of images in a batch, usually 16 to 256. The last batch may have fewer.
        seed: The same seed gives the same order and parameters. From 0 to 2**32 - 1.
        epoch: How many epochs are already done. Give it to resume training.
        with_filenames: Add the file names as a third element.

    Returns:
        A dataset of (float32 images, int32 class indices). With MixUp or CutMix, labels are class probabilities.
        Its `.class_names` lists the classes.

    Example:
        >>> images, labels = next(iter(wb.train_batches(records, wb.Recipe.light(32), batch_size=8)))
        >>> tuple(images.shape)
        (8, 32, 32, 3)
    """
    recipe = as_recipe(recipe)
    check_seed(seed)
    check_number("epoch", epoch, 0, 2**31, whole=True)
    check_flags(with_filenames=with_filenames)
    data = subsets.for_training(open_dataset(records), split)
    batches = Batches(data, recipe, batch_size=batch_size, seed=seed)
    return _with_labels(batches, with_filenames, partial(next, count(epoch)))


def eval_batches(
    records: DatasetLike,
    recipe: Recipe,
    *,
    split: str | None = None,
    batch_size: int = 32,
    with_filenames: bool = False,
) -> "TfDataset":
    """Make batches of held-out images, in stored order and with no augmentation, as a tf.data dataset.

    Args:
        records: A dataset, or the path of one.
        recipe: The recipe for training. The images go through `recipe.for_evaluation()`.
        split: A split's name, or "all". By default the validation split, else the test split. A dataset with no
            splits gives the fifth that `train_batches` leaves out, unless it is a folder with a name such as `test`.
        batch_size: The number of images in a batch, usually 16 to 256. The last batch may have fewer.
        with_filenames: Add the file names as a third element.

    Returns:
        A dataset of (float32 images, int32 class indices). With MixUp or CutMix, labels are one-hot rows.

    Example:
        >>> images, labels = next(iter(wb.eval_batches(records, wb.Recipe.light(32))))
        >>> tuple(images.shape)
        (10, 32, 32, 3)
    """
    recipe = as_recipe(recipe)
    check_flags(with_filenames=with_filenames)
    data = subsets.for_evaluation(open_dataset(records), split)
    loader = Loader(data)
    fixed = evaluation_recipe(recipe, data, loader)
    mixes = recipe._chain.mixes
    batches = Batches(data, fixed, batch_size=batch_size, seed=None, loader=loader, as_probabilities=mixes)
    return _with_labels(batches, with_filenames)


def filenames_of(batches: Batches, batch: Batch) -> NDArray[np.object_]:
    names = batches.loader.catalog.filenames
    return np.array([(names[index] or "").encode() for index in batch.indices.tolist()], object)


def _with_labels(batches: Batches, with_filenames: bool, next_epoch: Callable[[], int] = lambda: 0) -> "TfDataset":
    def columns(batch: Batch) -> list[NDArray]:
        return [batch.labels, filenames_of(batches, batch)] if with_filenames else [batch.labels]

    dataset = as_tf_data(batches, columns, next_epoch)
    dataset.class_names = list(batches.loader.catalog.classes.names)  # as Keras's own datasets have them
    return dataset


def as_tf_data(
    batches: Batches, columns: Callable[[Batch], Sequence[NDArray]], next_epoch: Callable[[], int] = lambda: 0
) -> "TfDataset":
    """Make a tf.data dataset of the batches' images, and of the further arrays that `columns` gives for each batch.

    `next_epoch` is called as each pass begins. Only epoch and step numbers flow through tf.data, until its last map.
    """
    tf = backend.tf
    # A batch of no examples shows the columns' types and shapes.
    empty = columns(Batch(np.zeros(0, np.float32), batches.no_labels(0), np.zeros(0, np.int64), {}))
    dtypes = [tf.float32, *(tf.as_dtype(column.dtype) for column in empty)]
    shapes = [(None, *batches.shape), *((None, *column.shape[1:]) for column in empty)]

    def one_pass(_: Any) -> Any:
        epoch = tf.numpy_function(lambda: np.int64(next_epoch()), [], tf.int64)
        return tf.data.Dataset.range(batches.steps).map(lambda step: (epoch, step))

    def arrays(epoch: NDArray, step: NDArray) -> list[NDArray]:
        batch = batches.load(int(epoch), int(step))
        return [batch.images, *columns(batch)]

    def tensors(epoch: Any, step: Any) -> tuple[Any, ...]:
        unshaped = tf.numpy_function(partial(_EXIT_GUARD.call, arrays), [epoch, step], dtypes)
        return tuple(map(tf.ensure_shape, unshaped, shapes))

    with tf.device("/CPU:0"):
        steps = tf.data.Dataset.range(1).flat_map(one_pass)
        loaded = steps.map(tensors, num_parallel_calls=batches.threads, deterministic=True)
        options = tf.data.Options()
        options.threading.private_threadpool_size = batches.threads  # so that the model keeps its threads
        # There is nothing to tune. The tuner sleeps between its rounds, and the end of a pass would wait for it.
        options.autotune.enabled = False
        return loaded.apply(tf.data.experimental.assert_cardinality(batches.steps)).prefetch(2).with_options(options)


class _ExitGuard:
    """Stops tf.data's threads before Python exits. One that calls Python after that aborts or hangs the process."""

    def __init__(self) -> None:
        self._running: list[None] = []  # an item for each call, since appending needs no lock
        self._is_closed = False
        self._was_called = False

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._running.append(None)
        try:
            if self._is_closed:
                raise StopIteration  # which tf.data takes for the end
            return function(*arguments)
        finally:
            self._was_called = True
            self._running.pop()

    def close(self) -> None:
        """Refuse further calls, and wait until none has come for a moment."""
        self._is_closed = True
        while self._running or self._was_called:
            self._was_called = False
            time.sleep(0.05)


_EXIT_GUARD = _ExitGuard()
atexit.register(_EXIT_GUARD.close)


class Augmented:
    """A map-style dataset of (image, class index), for PyTorch's DataLoader or for Grain. It needs no TensorFlow.

    Every read samples new parameters. For a repeatable run, call `set_epoch` before each epoch: the parameters are
    then those of `train_batches`. With MixUp or CutMix, a label is a probability for each class.

    Args:
        data: A dataset, or the path of one. Its training split is used, or else its only split.
        recipe: The steps to apply. For validation, give `recipe.for_evaluation()`.
        seed: The seed of a repeatable run, from 0 to 2**32 - 1. Without `set_epoch`, every read is of the first epoch.
        channels_first: Give images as channels × height × width, as PyTorch takes them.

    Example:
        >>> image, label = wb.Augmented(records, wb.Recipe.light(32), channels_first=True)[0]
        >>> image.shape
        (3, 32, 32)
    """

    def __init__(
        self, data: DatasetLike, recipe: Recipe, *, seed: int | None = None, channels_first: bool = False
    ) -> None:
        recipe = as_recipe(recipe)
        check_flags(channels_first=channels_first)
        if seed is not None:
            check_seed(seed)
        self._data = subsets.without_relatives(subsets.training_part(open_dataset(data)))
        self._indices = self._data.indices
        self._recipe = recipe
        self._seed = seed
        self._channels_first = channels_first
        # Shared, so that it reaches workers that outlive an epoch.
        self._epoch: Any = multiprocessing.RawValue("q", _NOT_SET)

    @property
    def class_names(self) -> list[str]:
        """The classes, in the order of their indices.

        Example:
            >>> len(wb.Augmented(records, wb.Recipe.light(32)).class_names)
            5
        """
        return self._data.class_names

    @property
    def epoch(self) -> int:
        """The epoch that `set_epoch` was last given, or else 0.

        Example:
            >>> wb.Augmented(records, wb.Recipe.light(32)).epoch
            0
        """
        return max(0, self._epoch.value)

    def set_epoch(self, epoch: int) -> None:
        """Fix the sampled parameters to those of one epoch. It reaches PyTorch's workers too.

        Args:
            epoch: How many epochs are already done, so 0 for the first.

        Example:
            >>> dataset = wb.Augmented(records, wb.Recipe.light(32))
            >>> dataset.set_epoch(3)
            >>> np.array_equal(dataset[0][0], dataset[0][0])
            True
        """
        check_number("epoch", epoch, 0, 2**31, whole=True)
        self._epoch.value = epoch

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, position: int) -> tuple[NDArray[np.float32], Any]:
        index = int(self._indices[operator.index(position)])
        seed = (self._seed or 0) if self._is_repeatable else fresh_seed()
        chain = self._recipe._chain
        result = self._loader.run(chain, Key(seed, self.epoch, index))
        image = np.moveaxis(result.image, 2, 0) if self._channels_first else result.image
        label = self._loader.probabilities(index, result) if chain.mixes else self._loader.label(index)
        return np.array(image, order="C"), label

    def __repr__(self) -> str:
        """Describe the data and all settings, since Grain compares this text when it restores a checkpoint."""
        options = f"seed={self._seed}, channels_first={self._channels_first}"
        return f"wb.Augmented({self._data._origin!r}, {self._recipe!r}, {options})"

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_loader"}
        # Only a worker that is being started can be handed shared memory. Any other copy counts its own epochs.
        if not get_spawning_popen():
            state["_epoch"] = self._epoch.value
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self._epoch, int):
            self._epoch = multiprocessing.RawValue("q", self._epoch)

    @property
    def _is_repeatable(self) -> bool:
        return self._seed is not None or self._epoch.value != _NOT_SET

    @cached_property
    def _loader(self) -> Loader:
        return Loader(self._data, cache_bytes=0)  # or each worker would fill a cache of its own
