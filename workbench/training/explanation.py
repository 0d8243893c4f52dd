"""Heat maps laid over the images as the model sees them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import PATIENCE, Watcher, stage
from workbench.augment.chain import Chain, Key
from workbench.augment.preview import as_pixels
from workbench.data.classes import NO_CLASS
from workbench.data.dataset import Dataset
from workbench.data.model_input import check_images, class_indices_among
from workbench.errors import check_choice, check_number, counted
from workbench.models import heatmaps
from workbench.training.prediction import Classifier
from workbench.viz import markup
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Grid, heated

MAX_COUNT = 1000


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Displayed):
    """Heat maps of where a model finds its evidence, as `run.explain` returns them. A notebook shows them as a grid.

    Attributes:
        heatmaps: One for each image, as high and as wide as it, with values from 0 to 1.
        images: The images as the model got them.
        indices: Each image's index in its dataset, as in `Example.index`.
        class_names: The class that each map is of.
        notes: Sentences on what was left out.

    Example:
        >>> run.explain(records, count=2).heatmaps.shape
        (2, 32, 32)
    """

    heatmaps: NDArray[np.float32]
    images: NDArray[np.float32]
    indices: NDArray[np.int64]
    class_names: list[str]
    notes: list[str]
    _grid: Grid

    def __repr__(self) -> str:
        return f"Heat maps of {counted(len(self.indices), 'image')}"

    def _blocks(self) -> list[Block]:
        return [markup.notices(self.notes, "info"), *self._grid.blocks()]


def explain(
    classifier: Classifier, data: Dataset, count: int, class_name: str | None, progress: Watcher, *, is_pretrained: bool
) -> Explanation:
    names = classifier.classes.names
    check_images(data)
    check_number("count", count, 1, MAX_COUNT, whole=True)
    if class_name is not None:
        check_choice("class_name", class_name, names)
    loader, (_, notes) = classifier.loader(data)
    if len(data) > count:
        notes.append(f"These are the first {count:,} of {len(data):,} images.")
        data = data[:count]
    chain = Chain(classifier.recipe)
    method = heatmaps.method_for(classifier.runner, is_pretrained=is_pretrained)
    maps = []
    images = []
    explained = []
    tiles = []
    with stage(progress, "Explaining", len(data), delay=PATIENCE) as advance:
        for index, label in zip(data.indices.tolist(), class_indices_among(classifier.classes, data), strict=True):
            result = loader.run(chain, Key(example=index))
            answer = classifier.runner(result.image[None])[0]
            wanted = int(answer.argmax()) if class_name is None else names.index(class_name)
            maps.append(method(result.image, wanted))
            images.append(result.image)
            explained.append(names[wanted])
            lines = [f"{names[wanted]} {answer[wanted]:.0%}", data._catalog.name(index)]
            if label not in (wanted, NO_CLASS):
                lines.insert(1, f"labelled {names[label]}")
            tiles.append((heated(as_pixels(result), maps[-1]), "\n".join(lines)))
            advance()
    return Explanation(np.stack(maps), np.stack(images), data.indices, explained, notes, Grid(tiles, method.legend))
