"""Masks in records are read as they were stored, and there 255 may be the foreground."""

from contextlib import suppress

import numpy as np

from workbench.data.catalog import Catalog
from workbench.data.example import Example
from workbench.errors import CorruptImage

_SAMPLES = 64


def has_white_foreground(source: Catalog) -> bool:
    """Tell whether a sample of the masks holds just 0 and 255. Beside other classes, 255 marks unlabelled pixels."""
    if source.schema.mask_key is None:
        return False
    has_white = False
    for index in range(0, len(source), len(source) // _SAMPLES + 1):
        with suppress(CorruptImage):
            mask = Example(source, index).mask
            if mask is None:
                continue
            if np.any((mask != 0) & (mask != 255)):
                return False
            has_white |= bool(mask.any())
    return has_white
