"""Albumentations' transforms, one at a time."""

import copy
import math
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from workbench.augment.annotations import Annotations, outlines_of
from workbench.augment.steps.step import Params
from workbench.image.pixels import Shape
from workbench.image.warp import UNLABELLED

_SETTINGS = ("shape", "interpolation", "fill", "fill_mask", "seed", "x_min", "x_max", "y_min", "y_max")
_THREAD = threading.local()


def is_transform(thing: object) -> bool:
    library = sys.modules.get("albumentations")
    return library is not None and isinstance(thing, library.BasicTransform | library.BaseCompose)


def transforms_of(pipeline: Any) -> list[Any]:
    """A OneOf stays whole, and so does a Compose with a chance of its own. Making a tensor is no augmentation."""
    if type(pipeline).__name__ in ("Compose", "ReplayCompose", "Sequential") and pipeline.p == 1:
        return [inner for part in pipeline.transforms for inner in transforms_of(part)]
    return [] if type(pipeline).__name__ == "ToTensorV2" else [pipeline]


def is_built_in(transform: Any) -> bool:
    """Tell whether the library's own code and the transform's settings decide all that it does."""
    kinds = [type(leaf) for leaf in _leaves(transform)]
    return all(kind.__module__.startswith("albumentations.") and kind.__name__ != "Lambda" for kind in kinds)


def wants_annotations(transform: Any) -> bool:
    """Some crops keep the boxes or the mask in view."""
    return any("BBox" in type(leaf).__name__ or "Mask" in type(leaf).__name__ for leaf in _leaves(transform))


def hides_moves(transform: Any) -> bool:
    """A Lambda with a function for the image alone may do anything to it."""
    functions = (getattr(leaf, "custom_apply_fns", None) for leaf in _leaves(transform))
    return any(own and own["bboxes"] is own["mask"] is not own["image"] for own in functions)


def run(transform: Any, image: NDArray, params: Params) -> NDArray:
    """Adds what was drawn to `params`."""
    given = params.pop("annotations", None)
    result, acted = _called(transform, params["seed"], image, given)
    for leaf in acted:
        params |= _drawn(leaf.params)
    if hasattr(transform, "transforms"):
        params["chose"] = " and ".join(type(leaf).__name__ for leaf in acted) or "nothing"
    return np.asarray(result["image"])


def moved(transform: Any, annotations: Annotations, params: Params, shape: Shape) -> Annotations:
    result, _ = _called(transform, params["seed"], np.zeros(shape, np.uint8), annotations)
    corners, rows = np.zeros((len(annotations.names), 4)), np.reshape(result["bboxes"], (-1, 5))
    # A mirrored border repeats a box. The one nearest to the middle is the original, and is set last.
    rows = rows[np.argsort(-np.abs(rows[:, :4] - 0.5).sum(axis=1))]
    corners[rows[:, 4].astype(int)] = rows[:, :4]
    mask = annotations.mask if annotations.mask is None else np.asarray(result["mask"], annotations.mask.dtype)
    if np.allclose(corners, annotations.corners, atol=1e-6):
        return replace(annotations, mask=mask)
    return replace(annotations.moved_to(outlines_of(corners)), mask=mask)


def _called(transform: Any, seed: int, image: NDArray, annotations: Annotations | None) -> tuple[dict, list[Any]]:
    """On this thread's own copy, since a transform holds its random state and its last parameters."""
    copies = vars(_THREAD).setdefault("copies", WeakKeyDictionary())
    if (own := copies.get(transform)) is None:
        own = copies[transform] = copy.deepcopy(transform)
        own.p = 1.0  # the step has taken the chance
        for leaf in _leaves(own):
            _leave_new_area_unlabelled(leaf)
    own.set_random_seed(seed)
    for leaf in _leaves(own):
        leaf.params = {}
    targets: dict[str, NDArray] = {"image": image}
    if annotations is not None or wants_annotations(transform):
        annotations = annotations or Annotations.of([], None)
        rows = annotations.in_view
        targets["bboxes"] = np.column_stack([annotations.corners[rows], rows]).astype(np.float32)
        mask = annotations.mask_for(image.shape)
        targets["mask"] = np.zeros(image.shape[:2], np.uint8) if mask is None else mask
    result = own(**{name: value.astype(np.int32) if value.dtype == int else value for name, value in targets.items()})
    return result, [leaf for leaf in _leaves(own) if leaf.params]


def _leave_new_area_unlabelled(transform: Any) -> None:
    """Replace the default `fill_mask` of 0, which is a class, and keep crops from taking new area for an object."""
    if getattr(transform, "fill_mask", None) == 0:
        transform.fill_mask = UNLABELLED
    if hasattr(transform, "ignore_values"):
        transform.ignore_values = [*(transform.ignore_values or ()), UNLABELLED]


def _leaves(transform: Any) -> Iterator[Any]:
    if hasattr(transform, "transforms"):
        yield from (leaf for part in transform.transforms for leaf in _leaves(part))
    else:
        yield transform


def _drawn(told: dict[str, Any]) -> Params:
    """The numbers among a transform's parameters. Rotate tells only its matrix."""
    found: Params = {}
    if np.shape(matrix := told.get("matrix", ())) == (3, 3) and "x_min" in told:
        found["degrees"] = math.degrees(math.atan2(matrix[0][1], matrix[0][0]))
    for name, value in told.items():
        values = list(value.values()) if isinstance(value, dict) else value if isinstance(value, tuple) else [value]
        if (
            name not in _SETTINGS
            and 0 < len(values) <= 4
            and all(isinstance(v, int | float | np.number) for v in values)
        ):
            found[name] = np.squeeze(values).tolist()
    return found
