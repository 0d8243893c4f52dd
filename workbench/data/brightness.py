"""How bright a model's training images are, and whether other images are far from that."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from workbench._util.threads import ordered_map
from workbench.data.dataset import Dataset
from workbench.data.planner import prepared_image
from workbench.errors import CorruptImage
from workbench.image.pixels import with_channels
from workbench.image.preparation import Preparation

_SAMPLES = 256  # images that are measured
_FAR = 0.15  # between the square roots of two levels, so that a step counts for more in the dark
_FEWEST_FOR_A_SET = 5  # images. Fewer may all be unusual by chance


@dataclass(frozen=True)
class Brightness:
    """The spread of some images' mean gray levels, from 0 to 1. Nine in ten lie between `low` and `high`."""

    least: float
    low: float
    median: float
    high: float
    most: float

    @classmethod
    def of(cls, data: Dataset) -> Self | None:
        levels = list(_levels(data, ()).values())
        return cls(*np.percentile(levels, (0, 5, 50, 95, 100)).round(4).tolist()) if levels else None

    def notes_on(self, data: Dataset, preparations: Sequence[Preparation]) -> list[str]:
        """Note images that are far beyond all of these, or that are together beyond nearly all of them."""
        levels = _levels(data, preparations)
        median = float(np.median(list(levels.values()) or self.median))
        notes = []
        for word, sign, edge, extreme in ("darker", -1, self.low, self.least), ("brighter", 1, self.high, self.most):
            unusual = [index for index, level in levels.items() if sign * _step(extreme, level) > _FAR]
            is_shifted = sign * (median - edge) > 0 and sign * _step(self.median, median) > _FAR
            if is_shifted and len(levels) >= _FEWEST_FOR_A_SET:
                unusual = [index for index, level in levels.items() if sign * (level - edge) > 0]
            if not unusual:
                continue
            level = float(np.median([levels[index] for index in unusual]))
            may_be_inverted = (level - 0.5) * (self.median - 0.5) < 0 and abs(1 - level - self.median) < _FAR
            notes.append(
                f"Some images are far {word} than those that the model learned on, so its answers may be wrong: "
                f"{len(unusual):,} of {len(levels):,} measured, such as {data._catalog.name(unusual[0])}. "
                f"Their mean level is {level:.0%} of white, and that of the training images {self.median:.0%}."
                + (" If light and dark are swapped, invert them." if may_be_inverted else "")
            )
        return notes


def _step(start: float, end: float) -> float:
    return end**0.5 - start**0.5


def _levels(data: Dataset, preparations: Sequence[Preparation]) -> dict[int, float]:
    """Measure the valid images of a sample, by their indices."""

    def level(index: int) -> float | None:
        with suppress(CorruptImage):
            pixels = prepared_image(data._catalog, preparations, index).thumbnail(32)
            return float(with_channels(pixels, 1).mean() / 255)
        return None

    indices = data._spread(_SAMPLES)
    with ordered_map(level, indices) as levels:
        return {index: level for index, level in zip(indices, levels, strict=True) if level is not None}
