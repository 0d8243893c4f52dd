"""Frozen pretrained features of images, for whatever looks at a dataset without training."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.image import warp
from workbench.image.pixels import Pixels, with_channels
from workbench.models import architectures
from workbench.models.device import Device, Runner
from workbench.models.weights import PRESET, backbone_input


class Extractor:
    """A pretrained model without its head."""

    BATCH_SIZE = 32

    def __init__(self, preset: str | None, side: int) -> None:
        expected = backbone_input(preset or PRESET)
        if expected.patch and expected.side:  # a transformer is bound to its own size
            side = expected.side
        self._size = (side, side)
        model = architectures.build("pretrained", (side, side, 3), 2, steps=1, preset=preset)
        self._model = Runner(architectures.extractor(model), Device())

    def __call__(self, images: Sequence[Pixels]) -> NDArray[np.float32]:
        """Return a row for each of up to BATCH_SIZE images. The batch is padded, so that the model compiles once."""
        batch = np.zeros((self.BATCH_SIZE, *self._size, 3), np.float32)
        for row, image in enumerate(images):
            batch[row] = warp.resize(with_channels(image, 3), self._size) / np.float32(255)
        return self._model(batch)[: len(images)]
