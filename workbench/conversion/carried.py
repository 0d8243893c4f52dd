"""What a record holds beside its image and label: boxes and masks that follow the image, and a table's columns."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from workbench.data import annotations
from workbench.data.catalog import Catalog
from workbench.data.class_map import normalized
from workbench.data.features import Features
from workbench.data.schema import Schema
from workbench.errors import WorkbenchError
from workbench.image import masks, warp
from workbench.image.pixels import Shape


class Carried(NamedTuple):
    features: Features
    lost_boxes: int  # to a crop


def has_any(schema: Schema) -> bool:
    return schema.carried is not None and bool(schema.carried or schema.box_keys or schema.mask_key)


def take(
    source: Catalog, features: Features, shape: Shape, placement: warp.Placement, classes: Mapping[str, tuple[int, str]]
) -> Carried:
    """`classes` has the new index and name for each name that a box may have."""
    schema = source.schema
    kept, lost = {key: features[key] for key in schema.carried or () if key in features}, 0
    if annotations.BOX_NAMES in features:
        corners = warp.moved_boxes(annotations.corners_of(features), shape, placement)
        is_left = (corners[:, 2:] - corners[:, :2] > 1e-6).all(axis=1)
        lost, rows = int((~is_left).sum()), np.flatnonzero(is_left).tolist()
        kept |= {key: [features[key][row] for row in rows] for key in features if key.startswith(annotations.OBJECT)}
        try:
            renamed = [classes[normalized(name.decode())] for name in kept[annotations.BOX_NAMES]]
        except KeyError as error:
            raise WorkbenchError(
                f"The class names lack {error}, which some boxes have.", advice="Add it to {class_names=}."
            ) from None
        kept |= annotations.box_features(corners[is_left], [name for _, name in renamed])
        kept[annotations.BOX_LABELS] = [index + 1 for index, _ in renamed]  # that API keeps 0 for the background
    if (mask := schema.mask(features)) is not None:
        if source.has_white_foreground:
            mask = np.minimum(mask, 1)  # so that 255 is free for padding
        kept[annotations.MASK] = [masks.encode(warp.moved_mask(mask, shape, [placement]))]
        kept[annotations.MASK_FORMAT] = [b"png"]
    return Carried(kept, lost)
