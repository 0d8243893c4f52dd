"""Classifier: a trained model, with all that it takes to feed it and to read its answers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import PATIENCE, Watcher, stage
from workbench.augment.chain import Chain, Examples, Forced, Key, Result
from workbench.augment.loader import Batches, Loader
from workbench.augment.recipe import Recipe
from workbench.augment.steps.step import varies
from workbench.data.class_map import ClassMap
from workbench.data.dataset import Dataset
from workbench.data.pending import pending
from workbench.errors import WorkbenchError, check_number, counted
from workbench.image.pixels import Image, Shape
from workbench.image.preparation import Preparation

if TYPE_CHECKING:  # these start Keras
    from workbench.models.device import Device
    from workbench.models.inference import Runner

BATCH_SIZE = 32
MAX_VIEWS = 1000


class Answers(NamedTuple):
    probabilities: NDArray[np.float32]  # a row for each example
    faults: dict[int, str]  # by index: why an image could not be read
    notes: list[str]


class Classifier(NamedTuple):
    model: Any
    recipe: Recipe  # for evaluation
    classes: ClassMap
    channels: int
    preparations: Sequence[Preparation]  # ahead of the recipe
    augmentation: Recipe = Recipe()  # the recipe that it trained with
    device: "Device | None" = None

    @property
    def runner(self) -> "Runner":
        from workbench.models.device import Device
        from workbench.models.inference import Runner

        return Runner(self.model, self.device or Device())

    def loader(self, data: Dataset, *, caches: bool = False) -> tuple[Loader, list[str]]:
        """It brings these images into the state that the training images were in. The notes say where it cannot."""
        preparations, notes = pending(data, self.preparations, self.channels)
        cache_bytes = None if caches else 0
        return Loader(data, channels=self.channels, preparations=preparations, cache_bytes=cache_bytes), notes

    def answers(
        self, data: Dataset, name: str, progress: Watcher, *, tta: int = 0, skip_corrupt: bool = False
    ) -> Answers:
        """The mean over each image as evaluation gives it and `tta` augmented views of it."""
        check_number("tta", tta, 0, MAX_VIEWS, whole=True)
        if tta and not any(map(varies, self.augmentation)):
            raise WorkbenchError(
                "This run's recipe has no random step, so all views of an image would be the same.",
                advice="Leave out {tta=}.",
            )
        (loader, notes), runner = self.loader(data, caches=tta > 0), self.runner
        total, faults = np.zeros((len(data), len(self.classes)), np.float32), dict[int, str]()
        options: dict[str, Any] = {"batch_size": BATCH_SIZE, "loader": loader, "skip_corrupt": skip_corrupt}
        with stage(progress, name, (1 + tta) * len(data), delay=PATIENCE) as advance:
            for view in range(1 + tta):
                recipe, chain_type = (self.augmentation, _SharedViews) if view else (self.recipe, Chain)
                batches = Batches(data, recipe, seed=None, chain_type=chain_type, **options)
                for step, batch in enumerate(batches.epoch(view)):
                    total[step * BATCH_SIZE : (step + 1) * BATCH_SIZE] += runner(batch.images)
                    faults |= batch.faults
                    advance(len(batch.images))
        if lost := set(data.indices[np.isnan(total.sum(axis=1))].tolist()) - faults.keys():
            raise WorkbenchError(
                f"The model answers NaN for {counted(len(lost), 'image')}, such as {loader.source.name(min(lost))}. "
                "wb.lint(data, run.recipe) shows whether the recipe gives values that are not finite."
            )
        total /= 1 + tta
        return Answers(total, faults, notes)


class _SharedViews(Chain):
    """All images share a view's parameters and mix with no other, so an answer depends on nothing but the image."""

    def run(
        self,
        reduced: Callable[[int], NDArray],
        shape: Shape,
        key: Key,
        forced: Forced | None = None,
        examples: Examples | None = None,
        out: Image | None = None,
    ) -> Result:
        return super().run(reduced, shape, key._replace(example=0), out=out)
