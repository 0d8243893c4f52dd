"""Frozen pretrained features of images, for whatever looks at a dataset without training."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.image import warp
from workbench.image.pixels import Pixels, with_channels
from workbench.models import architectures
from workbench.models.inference import outputs

SIDE = 128  # pixels. A third of the work of 224, for nearly the same features
BATCH_SIZE = 32


class Extractor:
    def __init__(self, preset: str | None = None) -> None:
        model = architectures.build("pretrained", (SIDE, SIDE, 3), 2, steps=1, preset=preset)
        self._model = architectures.extractor(model)

    def __call__(self, images: Sequence[Pixels]) -> NDArray[np.float32]:
        """A row for each of up to BATCH_SIZE images, of any size. The batch is padded, so that it compiles once."""
        batch = np.zeros((BATCH_SIZE, SIDE, SIDE, 3), np.float32)
        for row, image in enumerate(images):
            batch[row] = warp.resize(with_channels(image, 3), (SIDE, SIDE)) / np.float32(255)
        return outputs(self._model, batch)[: len(images)]
