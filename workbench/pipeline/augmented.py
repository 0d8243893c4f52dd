"""Augmented: a dataset with its recipe, for other libraries' loaders."""

import multiprocessing
import operator
from functools import cached_property
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.augment.chain import Chain, Key
from workbench.augment.recipe import Recipe, check_recipe
from workbench.data import parts
from workbench.data.dataset import class_indices, origin_of
from workbench.errors import check_number, check_seed
from workbench.pipeline.loader import Loader
from workbench.sources.detect import DatasetLike, open_dataset


class Augmented:
    """(image, class index) by position, for PyTorch's DataLoader or for Grain. It needs no framework, and pickles.

    It takes the training split, or else the one split that it is given. Call `set_epoch` before each epoch for new
    draws: they are those of `train_batches`. With MixUp or CutMix, a label is a probability for each class.
    """

    def __init__(self, data: DatasetLike, recipe: Recipe, *, seed: int = 0, channels_first: bool = False) -> None:
        check_recipe(recipe)
        check_seed(seed)
        self._data = parts.for_batches(parts.training_part(open_dataset(data)))
        self._recipe, self._seed, self._channels_first = recipe, seed, channels_first
        self._indices, self._labels = self._data.indices, class_indices(self._data)
        self._epoch: Any = multiprocessing.RawValue("q")  # shared, so that it reaches workers that outlive an epoch

    @property
    def class_names(self) -> list[str]:
        return self._data.class_names

    @property
    def epoch(self) -> int:
        return int(self._epoch.value)

    def set_epoch(self, epoch: int) -> None:
        check_number("epoch", epoch, 0, 2**31, whole=True)
        self._epoch.value = epoch

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, position: int) -> tuple[NDArray[np.float32], Any]:
        index = int(self._indices[operator.index(position)])
        result = self._loader.run(self._chain, Key(self._seed, self.epoch, index))
        image = np.array(np.moveaxis(result.image, 2, 0) if self._channels_first else result.image, order="C")
        return image, self._loader.probabilities(index, result) if self._chain.mixes else int(self._labels[position])

    def __repr__(self) -> str:
        """Grain compares this when it restores a checkpoint."""
        options = f"seed={self._seed}, channels_first={self._channels_first}"
        return f"wb.Augmented({origin_of(self._data)!r}, {self._recipe!r}, {options})"

    def __getstate__(self) -> dict[str, Any]:
        """Only a worker that is being started can be handed shared memory. Any other copy counts its own epochs."""
        state = {name: value for name, value in vars(self).items() if name != "_loader"}
        return state if get_spawning_popen() else state | {"_epoch": self.epoch}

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
