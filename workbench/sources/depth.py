"""One range of values for all of a source's deep images."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workbench.data.source import Source
from workbench.errors import CorruptImage, counted
from workbench.image import deep
from workbench.image.preparation import Preparation

SAMPLES = 200
_MOST_VALUES = 200_000_000  # that are decoded for it


def settle(source: Source, candidates: Sequence[int]) -> None:
    """Look at some of the examples that may be deep. If any is, put the range into the schema, and say so."""
    kinds: set[str] = set()
    bands: set[int] = set()
    ends: dict[int, deep.Range | None] = {}
    seen = 0

    def images() -> Iterator[NDArray]:
        nonlocal seen
        for at in np.random.RandomState(0).permutation(len(candidates))[:SAMPLES].tolist():
            with suppress(CorruptImage):
                if seen < _MOST_VALUES and (values := source.image(candidates[at]).deep_values()) is not None:
                    seen += values.size
                    kinds.add(values.dtype.name)
                    bands.add(values.shape[2])
                    ends[candidates[at]] = deep.ends_of(values)
                    yield values

    value_range = deep.common_range(images())
    source.notes += deep.bands_in_words(max(bands, default=0))
    if kinds - {"uint8"}:
        source.schema = replace(source.schema, history=(Preparation(value_range=value_range),))
        mixed = f" That is one range for images of {' and '.join(sorted(kinds))}." if len(kinds) > 1 else ""
        sampled = ""
        if len(candidates) > SAMPLES or seen >= _MOST_VALUES:
            sampled = f" That is judged from {counted(len(ends), 'image')}; in others, values past it are clipped."
        source.guesses.append(deep.in_words(value_range) + mixed + sampled)
        known = {index: own for index, own in ends.items() if own}
        doubts = [*_clipping(source, known, value_range), *_two_scales(source, known, value_range)]
        source.notes += doubts
        source.doubts += doubts


def _clipping(source: Source, ends: dict[int, deep.Range], value_range: deep.Range) -> Iterator[str]:
    low, high = value_range
    slack = (high - low) / 256  # one level of gray
    if clipped := [index for index, own in ends.items() if own[0] < low - slack or own[1] > high + slack]:
        lowest, highest = min(low, *(ends[at][0] for at in clipped)), max(high, *(ends[at][1] for at in clipped))
        yield (
            f"{len(clipped):,} of the {len(ends):,} images that were looked at, such as {source.name(clipped[0])}, "
            f"reach far past the others and are clipped. value_range=({lowest:g}, {highest:g}) in wb.convert keeps "
            "their values."
        )


def _two_scales(source: Source, ends: dict[int, deep.Range], value_range: deep.Range) -> Iterator[str]:
    fractions = [index for index, (low, high) in ends.items() if low >= 0 and 0 < high <= 1]
    if fractions and value_range[1] >= 100:
        yield (
            f"{len(fractions):,} of the {len(ends):,} images that were looked at, such as {source.name(fractions[0])}, "
            f"run from 0 to 1 while others reach {value_range[1]:g}, so they come out blank. Scale them alike."
        )
