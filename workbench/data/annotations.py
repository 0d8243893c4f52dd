"""Boxes, masks and groups as features, under the names that the Object Detection API and DeepLab read."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.data.features import Features

OBJECT = "image/object/"  # begins each feature that has a value for every box
BOX_KEYS = tuple(f"{OBJECT}bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax"))
BOX_NAMES, BOX_LABELS = f"{OBJECT}class/text", f"{OBJECT}class/label"
IS_CROWD, DIFFICULT = f"{OBJECT}is_crowd", f"{OBJECT}difficult"
MASK, MASK_FORMAT = "image/segmentation/class/encoded", "image/segmentation/class/format"
GROUP = "image/group"


def box_features(corners: NDArray, names: Sequence[str]) -> Features:
    """`corners` has a row of fractions for each box: xmin, ymin, xmax, ymax."""
    columns = dict(zip(BOX_KEYS, corners.reshape(-1, 4).T.tolist(), strict=True))
    return {**columns, BOX_NAMES: [name.encode() for name in names]}


def corners_of(features: Features) -> NDArray[np.float64]:
    return np.array([features.get(key, []) for key in BOX_KEYS], float).T
