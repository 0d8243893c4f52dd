"""Take boxes and a mask through what a chain did to their image."""

from collections.abc import Callable, Sequence

from workbench.augment.annotations import Annotations
from workbench.augment.chain import Applied
from workbench.augment.libraries import albumentations, keras_layers
from workbench.augment.steps.apply import Apply, Inference
from workbench.augment.steps.mixing import Mix
from workbench.augment.steps.step import GeometricStep, Params, Step
from workbench.image.pixels import Shape
from workbench.image.warp import Placement


def follow(stored: Callable[[int], Annotations], index: int, applied: Sequence[Applied]) -> Annotations:
    """`stored` gives an example's own annotations. A mask resamples once for a run of geometric steps."""
    found, waiting = stored(index), list[Placement]()
    start = applied[0].shape if applied else ()
    for one in applied:
        shape, partner = one.shape, one.partner
        for step, params in one.parts:
            if isinstance(step, GeometricStep):
                start = start if waiting else shape
                waiting.append(step.place(params, shape))
            elif isinstance(step, Mix) and partner:
                theirs = follow(stored, partner.index, partner.result.applied)
                found, waiting = step.annotated(found.placed(start, waiting), theirs, params, shape), []
            elif isinstance(step, Apply):
                found, waiting = _through_code(step, found.placed(start, waiting), params, shape), []
    return found.placed(start, waiting)


def is_followed(step: Step) -> bool:
    """Whether it is known where this step takes pixels. Boxes and masks stay in place under any other."""
    if isinstance(step, Apply):
        code = step.code
        return (
            not albumentations.hides_moves(code)
            if albumentations.is_transform(code)
            else keras_layers.is_geometric(code)
        )
    return isinstance(step, GeometricStep) or type(step).__module__.startswith("workbench.")


def _through_code(step: Apply, annotations: Annotations, params: Params, shape: Shape) -> Annotations:
    if not (annotations.names or annotations.mask is not None):
        return annotations
    if albumentations.is_transform(step.function):
        return albumentations.moved(step.function, annotations, params, shape)
    if not is_followed(step):
        return annotations
    if isinstance(step.function, Inference):
        return keras_layers.moved(step.function.function, annotations, None, shape, training=False)
    return keras_layers.moved(step.function, annotations, params.get("seed"), shape, training=True)
