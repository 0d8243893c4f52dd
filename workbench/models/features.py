"""Frozen pretrained features of images, for whatever looks at a dataset without training."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.image import warp
from workbench.image.pixels import Pixels, with_channels
from workbench.models import architectures, backbones
from workbench.models.device import Device
from workbench.models.inference import Runner
from workbench.models.weights import PRESET

SIDE = 128  # pixels. Enough to tell whether an answer changes, for a third of the work of 224
BATCH_SIZE = 32


class Extractor:
    def __init__(self, preset: str | None = None, side: int = SIDE) -> None:
        intake = backbones.intake_of(preset or PRESET)
        if intake.patch and intake.side:  # a transformer is bound to its own size
            side = intake.side
        self._size = (side, side)
        model = architectures.build("pretrained", (side, side, 3), 2, steps=1, preset=preset)
        self._model = Runner(architectures.extractor(model), Device())

    def __call__(self, images: Sequence[Pixels]) -> NDArray[np.float32]:
        """A row for each of up to BATCH_SIZE images, of any size. The batch is padded, so that it compiles once."""
        batch = np.zeros((BATCH_SIZE, *self._size, 3), np.float32)
        for row, image in enumerate(images):
            batch[row] = warp.resize(with_channels(image, 3), self._size) / np.float32(255)
        return self._model(batch)[: len(images)]
