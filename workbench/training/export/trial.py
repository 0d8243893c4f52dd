"""Trial: images on which an export must answer as the run does. A converter can be wrong without saying so."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from workbench.image import deep, warp
from workbench.image.preparation import range_in
from workbench.training.classifier import Classifier

# Probabilities are compared as logarithms, or a model that is sure of itself would hide any fault.
# The tolerances leave room for a GPU, which multiplies with 10 bits.
_ABSOLUTE, _RELATIVE = 0.05, 0.02
_SMALLEST = 1e-12  # under this, runtimes may round a probability to 0


class Trial:
    def __init__(self, classifier: Classifier, size: tuple[int, int] | None) -> None:
        self._classifier = classifier
        height, width = classifier.model.input_shape[1:3]
        # One batch to shrink and one to enlarge, of odd sizes, and with more than one image in the first.
        sizes = [size] * 2 if size else [(2 * height + 19, 3 * width + 31), (height // 2 + 7, width // 3 + 4)]
        self._bytes = [_images(count, *size, classifier.channels) for count, size in zip((3, 1), sizes, strict=True)]
        low, high = range_in(classifier.preparations) or deep.BYTES
        self.batches = [low + batch * np.float32((high - low) / 255) for batch in self._bytes]

    def difference(self, answers: Sequence[NDArray[np.float32]]) -> str:
        """How the probabilities for `batches` differ from the run's own, or "" if they agree."""
        prepared = np.stack([self._prepared(image) for batch in self._bytes for image in batch])
        expected, found = self._classifier.runner(prepared), np.concatenate(answers)
        if found.shape != expected.shape:
            return f"it gives probabilities of shape {found.shape} in place of {expected.shape}"
        logs = [np.log(np.maximum(one, _SMALLEST)) for one in (found, expected)]
        is_close = np.isclose(logs[0], logs[1], rtol=_RELATIVE, atol=_ABSOLUTE, equal_nan=True)
        if is_close.all():
            return ""
        worst = np.argmax(np.where(is_close, -1, np.abs(found - expected)))
        return f"it gives a probability of {found.flat[worst]:.3g} where the run gives {expected.flat[worst]:.3g}"

    def _prepared(self, image: NDArray[np.float32]) -> NDArray[np.float32]:
        """As `predict` does, less the rounding to bytes and the JPEG compression."""
        image = image / np.float32(255)
        for preparation in self._classifier.preparations:
            image = warp.warp(partial(warp.reduce, image), image.shape, [preparation.placement(image.shape)])
        return self._classifier.recipe(image)


def _images(count: int, height: int, width: int, channels: int) -> NDArray[np.float32]:
    """Patches of color with some grain. Plain noise would shrink to the same gray, however it was resized."""
    random = np.random.default_rng(count)
    patches = random.integers(0, 216, (count, 5, 7, channels), np.uint8)
    images = np.stack([warp.nearest(one, (height, width)) for one in patches])
    return (images + random.integers(0, 40, images.shape, np.uint8)).astype(np.float32)
