"""Albumentations under other loaders. Each function returns one that yields an epoch's batches from image files."""

import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from workbench._util.capacity import cores

BATCH, SIDE = 32, 227


def labelled(folder: Path) -> list[tuple[Path, int]]:
    paths = sorted(folder.glob("*/*.jpg"))
    names = sorted({path.parent.name for path in paths})
    random.shuffle(paths)
    return [(path, names.index(path.parent.name)) for path in paths]


class Augmented:
    """Rotate, zoom, crop, flip and change the colors of each file as it is asked for."""

    def __init__(self, folder: Path) -> None:
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or it asks the network for news
        import albumentations as alb

        self._items = labelled(folder)
        self._steps = alb.Compose(
            [
                alb.Affine(scale=(0.9, 1.1), rotate=(-20, 20), keep_ratio=True, p=1),
                alb.RandomCrop(SIDE, SIDE),
                alb.HorizontalFlip(),
                alb.ColorJitter(0.2, 0.2, 0.2, 0, p=1),
                alb.ToFloat(),
            ]
        )

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, position: int) -> tuple[np.ndarray, int]:
        path, label = self._items[position]
        return self._steps(image=cv2.imread(str(path), cv2.IMREAD_COLOR_RGB))["image"], label


def threads(folder: Path):
    data = Augmented(folder)

    def batch(positions):
        images, labels = zip(*map(data.__getitem__, positions), strict=True)
        return np.stack(images), np.array(labels)

    def epoch():
        order = np.random.permutation(len(data))
        with ThreadPoolExecutor(cores()) as pool:
            yield from pool.map(batch, (order[start : start + BATCH] for start in range(0, len(data), BATCH)))

    return epoch


def _one_thread(_: int) -> None:
    cv2.setNumThreads(0)  # as Albumentations advises for worker processes


def data_loader(folder: Path):
    """A process for each core, kept between epochs."""
    from torch.utils.data import DataLoader

    loader = DataLoader(
        Augmented(folder),
        BATCH,
        shuffle=True,
        num_workers=cores(),
        persistent_workers=True,
        worker_init_fn=_one_thread,
        multiprocessing_context="spawn",
    )
    return lambda: ((images.numpy(), labels.numpy()) for images, labels in loader)


def grain_threads(folder: Path):
    """A thread for each core."""
    import grain

    batches = grain.MapDataset.source(Augmented(folder)).shuffle(seed=0).batch(BATCH)
    options = grain.ReadOptions(num_threads=cores(), prefetch_buffer_size=2 * cores())
    return lambda: batches.to_iter_dataset(options)


def grain_processes(folder: Path):
    """A process for each core. One endless pass serves all epochs, or each would start them anew."""
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # its workers read flags
    batches = grain.MapDataset.source(Augmented(folder)).shuffle(seed=0).batch(BATCH)
    endless = batches.repeat().to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    loaded = iter(endless.mp_prefetch(grain.MultiprocessingOptions(cores()), lambda index, _: _one_thread(index)))
    return lambda: itertools.islice(loaded, len(batches))


LOADERS = {
    "threads": threads,
    "DataLoader": data_loader,
    "Grain's threads": grain_threads,
    "Grain's processes": grain_processes,
}
