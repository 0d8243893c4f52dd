"""Classifier: a trained model, with all that it takes to feed it and to read its answers."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import PATIENCE, Watcher, stage
from workbench.augment.recipe import Recipe
from workbench.data.class_map import ClassMap
from workbench.data.dataset import Dataset
from workbench.image.preparation import Preparation
from workbench.models.inference import outputs
from workbench.pipeline.loader import Batch, Batches, Loader

BATCH_SIZE = 32


class Classifier(NamedTuple):
    model: Any
    recipe: Recipe  # for evaluation
    classes: ClassMap
    channels: int
    preparations: Sequence[Preparation]  # ahead of the recipe

    def answers(
        self, data: Dataset, name: str, progress: Watcher, *, skip_corrupt: bool = False
    ) -> Iterator[tuple[Batch, NDArray[np.float32]]]:
        """Each batch, in the dataset's order, with its probabilities."""
        loader = Loader(data, channels=self.channels, preparations=self.preparations, cache_bytes=0)
        batches = Batches(data, self.recipe, batch_size=BATCH_SIZE, seed=None, loader=loader, skip_corrupt=skip_corrupt)
        with stage(progress, name, len(data), delay=PATIENCE) as advance:
            for batch in batches.epoch():
                yield batch, outputs(self.model, batch.images)
                advance(len(batch.images))
