"""What was done to a model's training images, and has yet to be done to other images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import UNSET

from workbench.data.dataset import Dataset, source_of
from workbench.image import deep
from workbench.image.preparation import Preparation, range_in, sizings

_RANGES_APART = 8  # times. Scans differ in brightness, but not as 0 to 1 differs from 0 to 255


class Pending(NamedTuple):
    preparations: list[Preparation]
    notes: list[str]


def pending(data: Dataset, history: Sequence[Preparation], channels: int) -> Pending:
    """What was done to the training images and has yet to be done to these, with a note if that cannot match."""
    source = source_of(data)
    done, wanted = (
        [replace(one, value_range=UNSET) for one in steps if one.size or one.encoding != "keep"]
        for steps in (source.schema.history, history)
    )
    notes = []
    if wanted[: len(done)] == done:
        wanted = wanted[len(done) :]
    elif sizings(done) == sizings(wanted):
        wanted = []
    elif sizings(done):
        theirs, ours = (", then ".join(map(str, steps or [Preparation()])) for steps in (done, wanted))
        notes.append(f"These images were stored {theirs}, and the training images {ours}, which may cost accuracy.")
    if source.channels > channels:
        notes.append("The model takes gray images, so the color in these was taken out.")
    own = range_in(source.schema.history)
    if value_range := range_in(history):
        wanted = [Preparation(value_range=value_range), *wanted]
        if own and not 1 / _RANGES_APART < np.ptp(own) / np.ptp(value_range) < _RANGES_APART:
            notes.append(
                "The training images had values from {:g} to {:g}, and these from {:g} to {:g}, so the model sees "
                "them as blank. Scale them alike.".format(*value_range, *own)
            )
    elif own and (usual := deep.usual_range_around(own)):
        # A model of 8-bit images must see a dim image as dim, whatever else it is asked about.
        wanted = [Preparation(value_range=usual), *wanted]
    return Pending(wanted, notes)
