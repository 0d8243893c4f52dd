"""What a recipe does to boxes and masks."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from workbench.augment.chain import Chain, Key, step_name
from workbench.augment.following import is_followed
from workbench.augment.loader import Loader
from workbench.augment.recipe import Recipe
from workbench.augment.steps.choice import enabled_steps
from workbench.image.pixels import Image
from workbench.viz.findings import Finding

OFTEN = 0.1  # of the boxes
_TRIED = 16  # images
_SAME_EDGES = 0.7  # the correlation of two images' edges, above which nothing has moved


def findings(loader: Loader, recipe: Recipe, keys: Sequence[Key]) -> Iterator[Finding]:
    if loader.source.schema.box_keys:
        yield from _cut_boxes(loader, recipe, keys)
    if loader.source.schema.box_keys or loader.source.schema.mask_key:
        yield from _left_behind(loader, recipe, keys[:_TRIED])


def _cut_boxes(loader: Loader, recipe: Recipe, keys: Sequence[Key]) -> Iterator[Finding]:
    chain, total, cut = Chain(recipe), 0, list[int]()
    for key in keys:
        own = len(loader.annotations(key.example, []).names)  # a partner's boxes come after these
        visible = loader.annotations(key.example, loader.run(chain, key).applied).visible[:own]
        total += own
        cut += [key.example] * int((visible < 0.5).sum())
    if len(cut) > OFTEN * total:
        message = (
            f"{len(cut)} of {total} boxes are left less than half visible, so an image may no longer show what it is "
            "labelled with. Crop, zoom and shift less."
        )
        yield Finding("boxes-cut", message, list(dict.fromkeys(cut)))


def _left_behind(loader: Loader, recipe: Recipe, keys: Sequence[Key]) -> Iterator[Finding]:
    for n, step in enumerate(recipe):
        if all(map(is_followed, enabled_steps([step]))):
            continue
        moved = []
        for key in keys:
            before, after = (loader.run(Chain(recipe[:end]), key) for end in (n, n + 1))
            is_unknown = not all(is_followed(part) for part, _ in after.applied[n].parts)
            if is_unknown and np.corrcoef(_edges(before.image), _edges(after.image))[0, 1] < _SAME_EDGES:
                moved.append(key.example)
        if len(moved) > len(keys) / 8:
            message = (
                f"{step_name(step)} (step {n + 1}) seems to move the pixels of {len(moved)} of {len(keys)} images, and "
                "their boxes and masks stay behind. Use a step that tells where pixels go, such as a GeometricStep."
            )
            yield Finding("boxes-not-moved", message, moved)


def _edges(image: Image) -> np.ndarray:
    """Where they are, which changes of colour keep and a move does not."""
    small = cv2.resize(np.nan_to_num(image), (32, 32), interpolation=cv2.INTER_AREA).reshape(32, 32, -1)
    edges = np.hypot(*np.gradient(small, axis=(0, 1))).sum(axis=2).ravel()
    return np.asarray(edges + np.linspace(0, 1e-6, edges.size))  # a blank image correlates with itself
