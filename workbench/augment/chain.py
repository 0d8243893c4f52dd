"""Chain: steps, ready to run. It is the one function behind preview, training, evaluation and prediction."""

import copy
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench.augment import trial
from workbench.augment.annotations import Annotations
from workbench.augment.libraries.imported import Imported
from workbench.augment.steps.apply import Apply
from workbench.augment.steps.choice import acting, enabled_steps
from workbench.augment.steps.mixing import Mix
from workbench.augment.steps.step import GeometricStep, Params, Step, ToneStep, fractions
from workbench.errors import WorkbenchError
from workbench.image.canvas import Canvas
from workbench.image.pixels import Image, Shape
from workbench.image.warp import reduce

Forced = Mapping[int, Params | None]  # parameters in place of those that the steps at some positions would sample
_MOVE, _TONE = "move", "tone"


class Key(NamedTuple):
    """With a step's name and occurrence, all that its random numbers depend on."""

    seed: int = 0
    epoch: int = 0
    example: int = 0


def fresh_seed() -> int:
    """Return a seed from the operating system. A generator's state would be copied into every forked worker."""
    return secrets.randbits(63)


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
        self._links = []
        for position, step in enumerate(self.steps):
            name = step_name(step)
            chance = step.p * 2.0**64 if step.enabled else 0
            self._links.append((position, step, f"{name}/{seen[name]}".encode(), chance, _kind_of(step)))
            seen[name] += 1

    def run(
        self,
        reduced: Callable[[int], NDArray],
        shape: Shape,
        key: Key,
        forced: Forced | None = None,
        examples: Examples | None = None,
        out: Image | None = None,
    ) -> Result:
        """`reduced(n)` gives the image, which has `shape`, reduced n times. With no `examples`, nothing is mixed in.

        The image is written into `out` if it has that shape. All the Python here holds the GIL, so there is little.
        """
        prefix, canvas = b"%d/%d/%d/" % key, Canvas(reduced, shape)
        applied: list[Applied] = []
        for position, step, name, chance, kind in self._links:
            gate, seed = divmod(xxhash.xxh3_128_intdigest(prefix + name), 1 << 64)
            shape, params = canvas.shape, None
            if forced and position in forced:
                params = copy.deepcopy(forced[position])
            elif gate < chance and step.is_random is not None:
                params = step.draw(seed >> 1, shape)
            elif gate < chance:
                with trial.guarded(step, shape, seed):
                    params = step.draw(seed >> 1, shape)
            applied.append(Applied(step, params, shape))
            if params is None:
                continue
            if kind == _MOVE:
                canvas.move(step.place(params, shape))  # type: ignore[attr-defined]
            elif kind == _TONE:
                step.tone(canvas.tones(), params)  # type: ignore[attr-defined]
            else:
                self._act(canvas, applied, gate, key, examples)
        return Result(canvas.floats(out), applied)

    def _act(self, canvas: Canvas, applied: list[Applied], gate: int, key: Key, examples: Examples | None) -> None:
        """The last of the `applied` steps, which may be of any kind, or have parts."""
        for part, own in applied[-1].parts:
            if isinstance(part, GeometricStep):
                with trial.guarded(part, canvas.shape, gate):
                    canvas.move(part.place(own, canvas.shape))
            elif not isinstance(part, Mix):
                if examples is not None and isinstance(part, Imported):
                    own |= _wanted_by(part, key.example, applied[:-1], examples)
                image = canvas.floats()
                with trial.guarded(part, canvas.shape, gate):
                    canvas.replace(np.atleast_3d(np.asarray(part.apply(image, own), np.float32)))
            elif examples is not None:
                partner = examples.partner(Chain(self.steps[: len(applied) - 1]), key, fractions(gate, 1)[0])
                canvas.replace(_mixed(part, canvas.floats(), partner, own))
                applied[-1] = applied[-1]._replace(partner=partner)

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


def _kind_of(step: Step) -> str | None:
    """Steps that declare their traits and give no `apply` of their own need no guard, and fold with their like."""
    kinds: dict[object, str] = {GeometricStep.apply: _MOVE, ToneStep.apply: _TONE}
    return None if step.is_random is None else kinds.get(type(step).apply)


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
