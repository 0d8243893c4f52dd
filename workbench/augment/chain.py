"""Chain: steps, ready to run. It is the one function behind preview, training, evaluation and prediction."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench.augment import trial
from workbench.augment.annotations import Annotations
from workbench.augment.apply import Apply
from workbench.augment.choice import acting, enabled_steps
from workbench.augment.imported import Imported
from workbench.augment.mixing import Mix
from workbench.augment.step import GeometricStep, Params, Step, fractions
from workbench.errors import WorkbenchError
from workbench.image.pixels import Image, Shape
from workbench.image.warp import Placement, reduce, warp

Forced = Mapping[int, Params | None]  # parameters in place of those that the steps at some positions would sample


class Key(NamedTuple):
    """With a step's name and occurrence, all that its random numbers depend on."""

    seed: int = 0
    epoch: int = 0
    example: int = 0


class Applied(NamedTuple):
    """What one step did to one image. `params` is None if it did not act."""

    step: Step
    params: Params | None
    shape: Shape  # of its input
    partner: "Partner | None" = None

    @property
    def parts(self) -> Iterable[tuple[Step, Params]]:
        """The plain steps that acted."""
        return () if self.params is None else acting(self.step, self.params)

    def __str__(self) -> str:
        return "" if self.params is None else self.step.describe(self.params)


class Result(NamedTuple):
    image: Image
    applied: list[Applied]


class Partner(NamedTuple):
    """The example that a step mixed in."""

    index: int  # type: ignore[assignment]
    class_name: str
    result: Result


class Examples(Protocol):
    """What a few steps need to know of the dataset."""

    def label(self, index: int) -> int: ...

    def annotations(self, index: int, applied: Sequence[Applied]) -> Annotations: ...

    def partner(self, chain: "Chain", key: Key, fraction: float) -> Partner: ...


class Chain:
    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = tuple(steps)
        self.mixes = any(isinstance(step, Mix) for step in enabled_steps(self.steps))
        # By name and occurrence, so that a step's parameters stay the same while other steps come and go.
        seen: Counter[str] = Counter()
        self._names = []
        for name in map(step_name, self.steps):
            self._names.append(f"{name}/{seen[name]}".encode())
            seen[name] += 1

    def run(
        self,
        reduced: Callable[[int], NDArray],
        shape: Shape,
        key: Key,
        forced: Forced | None = None,
        examples: Examples | None = None,
    ) -> Result:
        """`reduced(n)` gives the image, which has `shape`, reduced n times. With no `examples`, nothing is mixed in."""
        prefix = b"%d/%d/%d/" % key
        image: Image | None = None
        applied: list[Applied] = []
        waiting: list[Placement] = []
        start = shape

        def resampled() -> Image:
            if image is None:
                return warp(reduced, start, waiting)
            return warp(partial(reduce, image), image.shape, waiting) if waiting else image

        for position, (step, name) in enumerate(zip(self.steps, self._names, strict=True)):
            gate, seed = divmod(xxhash.xxh3_128_intdigest(prefix + name), 1 << 64)
            params = None
            if forced and position in forced:
                params = copy.deepcopy(forced[position])
            elif step.enabled and gate < step.p * 2.0**64:
                with trial.guarded(step, shape, seed):
                    params = step.draw(seed >> 1, shape)
            applied.append(Applied(step, params, shape))
            if params is None:
                continue
            for part, own in acting(step, params):
                if isinstance(part, GeometricStep):
                    with trial.guarded(part, shape, gate):
                        waiting.append(part.place(own, shape))
                    shape = (*waiting[-1].size, shape[2])
                    continue
                image, waiting = resampled(), []
                if not isinstance(part, Mix):
                    if examples is not None and isinstance(part, Imported):
                        own |= _wanted_by(part, key.example, applied[:-1], examples)
                    with trial.guarded(part, shape, gate):
                        image = np.atleast_3d(np.asarray(part.apply(image, own), np.float32))
                elif examples is not None:
                    partner = examples.partner(Chain(self.steps[:position]), key, fractions(gate, 1)[0])
                    image, applied[-1] = _mixed(part, image, partner, own), applied[-1]._replace(partner=partner)
                shape = image.shape
        return Result(resampled(), applied)

    def on_array(self, image: NDArray, key: Key) -> Result:
        return self.run(partial(reduce, image), image.shape, key)

    def output_shape(self, channels: int) -> Shape:
        """The one shape that comes out, whatever goes in and is sampled."""
        shapes = {
            self.on_array(trial.noise((*size, channels)), Key(example=example)).image.shape
            for example in range(8 if any(step.may_turn for step in self.steps) else 1)
            for size in ((24, 40), (48, 32))
        }
        if len(shapes) > 1:
            raise WorkbenchError(
                "The recipe does not fix its output size, so its images cannot be batched. "
                "Add a Resize or a crop, after any quarter turns."
            )
        return shapes.pop()

    def unrepeatable(self) -> list[Step]:
        """The steps whose random numbers no seed reaches."""
        untried = [step for step in enabled_steps(self.steps) if step.is_random is None]
        return [step for step in untried if not trial.traits_of(step).is_repeatable]


def step_name(step: Step) -> str:
    return step.name if isinstance(step, Apply) else type(step).__name__


def shares(index: int, applied: Sequence[Applied]) -> dict[int, float]:
    """How much of an image is of each example."""
    found = {index: 1.0}
    for one in applied:
        if partner := one.partner:
            share = next(own["share"] for part, own in one.parts if isinstance(part, Mix))
            found = {example: (1 - share) * before for example, before in found.items()}
            for example, theirs in shares(partner.index, partner.result.applied).items():
                found[example] = found.get(example, 0) + share * theirs
    return found


def _mixed(step: Mix, image: Image, partner: Partner, params: Params) -> Image:
    if partner.result.image.shape != image.shape:
        raise WorkbenchError(f"{step!r} needs images of one size. Move it behind the step that sets their size.")
    params |= {"partner": partner.index, "partner_class": partner.class_name}
    return step.mixed(image, partner.result.image, params)


def _wanted_by(step: Imported, index: int, applied: list[Applied], examples: Examples) -> Params:
    if step.wants_annotations:
        return {"annotations": examples.annotations(index, applied)}
    return {"label": examples.label(index)} if step.wants_label else {}
