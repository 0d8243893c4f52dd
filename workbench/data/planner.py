"""The split planner."""

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import Watcher
from workbench.data import groups
from workbench.data.source import Source
from workbench.data.splits import SPLITS
from workbench.errors import WorkbenchError, counted, warn


def folds(source: Source, indices: NDArray[np.int64], count: int, seed: int, progress: Watcher) -> list[NDArray]:
    """Return the split of each example in each fold."""
    is_free = source.splits[indices] != SPLITS.index("test")
    free = indices[is_free]
    all_groups = source.groups
    families = groups.families(source.image_digests(free, progress), [all_groups[index] for index in free.tolist()])
    if len(families) < count:
        raise WorkbenchError(
            f"{source.path} has {counted(len(families), 'group')} or distinct images outside its test split, which "
            f"are too few for {count} folds. Ask for fewer."
        )
    for doubt in source.doubts:
        warn(doubt)
    fold_of = np.zeros(len(free), int)
    for family, fold in zip(
        families, groups.deal(families, source.class_indices[free], [1] * count, seed), strict=True
    ):
        fold_of[family] = fold
    plans = [source.splits[indices] for _ in range(count)]
    for number, splits in enumerate(plans):
        splits[is_free] = np.where(fold_of == number, SPLITS.index("validation"), SPLITS.index("train"))
    return plans
