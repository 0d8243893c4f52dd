"""Augmented: a dataset with its recipe, for other libraries' loaders."""

import multiprocessing
import operator
from functools import cached_property
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.augment.chain import Chain, Key, fresh_seed
from workbench.augment.loader import Loader
from workbench.augment.recipe import Recipe, check_recipe
from workbench.data import batch_parts, parts
from workbench.errors import check_flags, check_number, check_seed
from workbench.formats.detect import DatasetLike, open_dataset

_NOT_SET = -1  # the epoch until `set_epoch` is called


class Augmented:
    """(image, class index) by position, for PyTorch's DataLoader or for Grain. It needs no framework, and pickles.

    It takes the training split, or else the one split that it is given. With MixUp or CutMix, a label is a
    probability for each class.

    Every read samples new parameters. For a repeatable run, call `set_epoch` before each epoch: the parameters are
    then those of `train_batches` with this `seed`, or with 0. A `seed` alone gives the parameters of epoch 0.
    """

    def __init__(
        self, data: DatasetLike, recipe: Recipe, *, seed: int | None = None, channels_first: bool = False
    ) -> None:
        check_recipe(recipe)
        check_flags(channels_first=channels_first)
        if seed is not None:
            check_seed(seed)
        self._data = batch_parts.without_relatives(parts.training_part(open_dataset(data)))
        self._recipe, self._seed, self._channels_first = recipe, seed, channels_first
        self._indices, self._labels = self._data.indices, self._data._class_indices
        # Shared, so that it reaches workers that outlive an epoch.
        self._epoch: Any = multiprocessing.RawValue("q", _NOT_SET)

    @property
    def class_names(self) -> list[str]:
        return self._data.class_names

    @property
    def epoch(self) -> int:
        return max(0, int(self._epoch.value))

    @property
    def is_repeatable(self) -> bool:
        """Whether a seed or `set_epoch` has fixed the sampled parameters."""
        return self._seed is not None or self._epoch.value != _NOT_SET

    def set_epoch(self, epoch: int) -> None:
        check_number("epoch", epoch, 0, 2**31, whole=True)
        self._epoch.value = epoch

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, position: int) -> tuple[NDArray[np.float32], Any]:
        index = int(self._indices[operator.index(position)])
        seed = (self._seed or 0) if self.is_repeatable else fresh_seed()
        result = self._loader.run(self._chain, Key(seed, self.epoch, index))
        image = np.array(np.moveaxis(result.image, 2, 0) if self._channels_first else result.image, order="C")
        return image, self._loader.probabilities(index, result) if self._chain.mixes else int(self._labels[position])

    def __repr__(self) -> str:
        """Grain compares this when it restores a checkpoint."""
        options = f"seed={self._seed}, channels_first={self._channels_first}"
        return f"wb.Augmented({self._data._origin!r}, {self._recipe!r}, {options})"

    def __getstate__(self) -> dict[str, Any]:
        """Only a worker that is being started can be handed shared memory. Any other copy counts its own epochs."""
        state = {name: value for name, value in vars(self).items() if name != "_loader"}
        return state if get_spawning_popen() else state | {"_epoch": self._epoch.value}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self._epoch, int):
            self._epoch = multiprocessing.RawValue("q", self._epoch)

    @cached_property
    def _loader(self) -> Loader:
        return Loader(self._data, cache_bytes=0)  # or each worker would fill a cache of its own

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self._recipe)
