"""Heat maps laid over the images as the model sees them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench.augment.chain import Chain, Key
from workbench.augment.display import as_pixels
from workbench.data import parts
from workbench.data.class_map import NO_CLASS
from workbench.data.dataset import Dataset
from workbench.data.matching import places_among
from workbench.errors import check_choice, check_number, counted
from workbench.models import heatmaps
from workbench.training.classifier import Classifier
from workbench.viz import markup
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Grid, heated

MAX_COUNT = 1000


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Displayed):
    heatmaps: NDArray[np.float32]  # one for each image, as high and wide as it, from 0 to 1
    images: NDArray[np.float32]  # as the model got them
    indices: NDArray[np.int64]  # as in Example.index
    class_names: list[str]  # the class that each map is of
    notes: list[str]
    _grid: Grid

    def save(self, path: files.PathLike) -> None:
        """The grid, as an image."""
        self._grid.plot().save(path)

    def __repr__(self) -> str:
        return f"Heat maps of {counted(len(self.indices), 'image')}"

    def _blocks(self) -> list[Block]:
        return [markup.notices(self.notes, "info"), *self._grid.blocks()]


def grid_of(explanation: Explanation) -> Grid:
    return explanation._grid


def explain(
    classifier: Classifier, data: Dataset, count: int, class_name: str | None, progress: Watcher, *, is_pretrained: bool
) -> Explanation:
    names, shown = classifier.classes.names, data
    parts.check_images(data)
    check_number("count", count, 1, MAX_COUNT, whole=True)
    if class_name is not None:
        check_choice("class_name", class_name, names)
    loader, notes = classifier.loader(data)
    if len(data) > count:
        shown = data[:count]
        notes.append(f"These are the first {count:,} of {len(data):,} images.")
    runner, chain = classifier.runner, Chain(classifier.recipe)
    method = heatmaps.method_for(runner, is_pretrained=is_pretrained)
    maps, images, explained, tiles = [], [], [], []
    with stage(progress, "Explaining", len(shown), delay=PATIENCE) as advance:
        for index, true in zip(shown.indices.tolist(), places_among(classifier.classes, shown), strict=True):
            result = loader.run(chain, Key(example=index))
            answer = runner(result.image[None])[0]
            wanted = int(answer.argmax()) if class_name is None else names.index(class_name)
            maps.append(method(result.image, wanted))
            images.append(result.image)
            explained.append(names[wanted])
            lines = [f"{names[wanted]} {answer[wanted]:.0%}", loader.source.name(index)]
            if true not in (wanted, NO_CLASS):
                lines.insert(1, f"labelled {names[true]}")
            tiles.append((heated(as_pixels(result), maps[-1]), "\n".join(lines)))
            advance()
    return Explanation(np.stack(maps), np.stack(images), shown.indices, explained, notes, Grid(tiles, method.legend))
