"""One range of values for all of a source's deep images."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workbench.data.source import Source
from workbench.errors import CorruptImage
from workbench.image import deep
from workbench.image.preparation import Preparation

SAMPLES = 200
_MOST_VALUES = 200_000_000  # that are decoded for it


def settle(source: Source, candidates: Sequence[int]) -> None:
    """Look at some of the examples that may be deep. If any is, put the range into the schema, and say so."""
    kinds: set[str] = set()
    bands: set[int] = set()

    def images() -> Iterator[NDArray]:
        seen = 0
        for at in np.random.RandomState(0).permutation(len(candidates))[:SAMPLES].tolist():
            with suppress(CorruptImage):
                if seen < _MOST_VALUES and (values := source.image(candidates[at]).deep_values()) is not None:
                    seen += values.size
                    kinds.add(values.dtype.name)
                    bands.add(values.shape[2])
                    yield values

    value_range = deep.common_range(images())
    source.notes += deep.bands_in_words(max(bands, default=0))
    if kinds - {"uint8"}:
        source.schema = replace(source.schema, history=(Preparation(value_range=value_range),))
        mixed = f" That is one range for images of {' and '.join(sorted(kinds))}." if len(kinds) > 1 else ""
        source.guesses.append(deep.in_words(value_range) + mixed)
