"""Edits that may cure lint's findings. One is offered only after lint has confirmed that it does."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workbench import augment as aug
from workbench.augment.chain import step_name
from workbench.augment.recipe import Recipe
from workbench.augment.steps.geometry import Sized
from workbench.augment.steps.step import Step
from workbench.errors import WorkbenchError
from workbench.panels.augment.editing import Steps, final_side, usual_position, with_steps
from workbench.viz.findings import Finding

_ROOM = 1.15  # a fix resizes to this many times the crop's side, so that the crop has room to move


def culprit_of(finding: Finding) -> int | None:
    """Return the position of the step that a finding names."""
    match = re.search(r"\(step (\d+)\)", finding.message)
    return int(match[1]) - 1 if match else None


def find_fix(
    recipe: Recipe, finding: Finding, lint: Callable[[Recipe], list[Finding]], findings: list[Finding]
) -> tuple[str, Recipe] | None:
    """Return the label and the result of the first edit after which there are fewer findings of this kind."""

    def count(findings: list[Finding]) -> int:
        return sum(other.kind == finding.kind for other in findings)

    for label, steps in _edits(recipe.steps, finding):
        with suppress(WorkbenchError):
            edited = with_steps(recipe, steps)
            if edited != recipe and count(lint(edited)) < count(findings):
                return label, edited
    return None


def _edits(steps: Steps, finding: Finding) -> Iterator[tuple[str, Steps]]:
    """Yield the edits to try, from the mildest to switching a step off."""

    def inserted(step: Step, position: int | None = None) -> Steps:
        position = usual_position(steps, step) if position is None else position
        return [*steps[:position], step, *steps[position:]]

    def replaced(position: int, step: Step) -> Steps:
        return [*steps[:position], step, *steps[position + 1 :]]

    def can_cause(step: Step) -> bool:
        is_geometric = isinstance(step, aug.GeometricStep)
        return not is_geometric if kind == "washed-out" else is_geometric

    kind = finding.kind
    culprit = culprit_of(finding)
    side = final_side(steps)
    if kind in ("out-of-range", "no-effect"):
        yield "Add a Clip", inserted(aug.Clip())
    if kind == "no-fixed-size":
        yield "Add a Resize", inserted(aug.Resize(side, "crop"), usual_position(steps, aug.Flip()))
    if kind in ("crop-too-large", "crop-cannot-move", "zoom-mismatch"):
        yield "Resize first", inserted(aug.Resize(round(_ROOM * side), "crop"), culprit or 0)
    if kind in ("label-share", "range-mismatch"):
        rescaling_last = sorted(steps, key=lambda step: step.rescales)
        yield "Reorder the steps", sorted(rescaling_last, key=lambda step: isinstance(step, aug.CutMix))
    if kind in ("washed-out", "boxes-cut", "zoom-mismatch"):
        label = "Soften the color steps" if kind == "washed-out" else "Soften the moves"
        for share in (0.5, 0.25):
            yield label, [_softened(step, share) if can_cause(step) else step for step in steps]
    for position, step in enumerate(steps):
        if culprit not in (None, position) or not step.enabled:
            continue
        if kind == "crushed" and isinstance(step, aug.Brightness):
            yield "Use Exposure instead", replaced(position, aug.Exposure(1 - step.delta, 1 + step.delta, p=step.p))
        if kind == "missing-in-evaluation" and not step.is_certain:
            yield "Apply it half the time", replaced(position, replace(step, p=0.5))
        if not isinstance(step, Sized):
            yield f"Switch {step_name(step)} off", replaced(position, replace(step, enabled=False))


def _softened(step: Step, share: float) -> Step:
    """Keep a share of a built-in step's strength."""
    values: dict[str, Any] = {} if step._is_opaque else vars(step)
    has_range = "low" in values and "high" in values
    if has_range and values["low"] <= 1 <= values["high"]:  # these are factors, and 1 changes nothing
        changes = {name: 1 + share * (values[name] - 1) for name in ("low", "high")}
    else:
        changes = {name: share * values[name] for name in ("delta", "degrees", "sigma", "fraction") if name in values}
    return replace(step, **{name: round(value, 3) for name, value in changes.items()})
