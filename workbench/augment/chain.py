"""Chain: steps, ready to run. It is the one function behind preview, training, evaluation and prediction."""

import copy
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

import xxhash
from numpy.typing import NDArray

from workbench.augment.annotations import Targets
from workbench.augment.steps.apply import Apply
from workbench.augment.steps.choice import Composite
from workbench.augment.steps.mixing import Mix
from workbench.augment.steps.step import GeometricStep, Params, Step, enabled_steps, fraction
from workbench.augment.traits import (
    noise,
    seeded_if_needed,
)
from workbench.errors import WorkbenchError
from workbench.image.canvas import Canvas
from workbench.image.pixels import Image, Shape
from workbench.image.warp import Placement, Reducer, reduce

Forced = Mapping[int, Params | None]  # by position: parameters to use instead of sampled ones. None skips the step


class Key(NamedTuple):
    """All that a step's random numbers depend on, beside its name and occurrence."""

    seed: int = 0
    epoch: int = 0
    example: int = 0


def fresh_seed() -> int:
    """Return a seed from the operating system. A generator's state would be copied into every forked worker."""
    return secrets.randbits(63)


class Applied(NamedTuple):
    """What one step did to one image. `params` is None if it was skipped."""

    step: Step
    params: Params | None
    shape: Shape  # of its input
    partner: "Partner | None" = None

    @property
    def parts(self) -> list[tuple[Step, Params]]:
        """The simple steps that were applied."""
        return [] if self.params is None else self.step._parts(self.params)

    def __str__(self) -> str:
        return "" if self.params is None else self.step.describe(self.params)


class Result(NamedTuple):
    image: Image
    applied: list[Applied]


class Partner(NamedTuple):
    """The example that a step mixed in."""

    example: int
    class_name: str
    result: Result


class Examples(Protocol):
    """The dataset, as far as a few steps need it. A `Loader` is one."""

    def label(self, index: int) -> int: ...

    def targets(self, index: int, applied: Sequence[Applied]) -> Targets: ...

    def partner(self, chain: "Chain", key: Key, fraction: float) -> Partner: ...


class _Link(NamedTuple):
    """A step in a chain, with all that can be worked out before the first image."""

    step: Step
    name: bytes  # such as b"Flip/0". It seeds the parameters, so they stay the same if other steps are added
    threshold: float  # it is applied if a random number of 64 bits is below this
    is_simple: bool  # it has no parts, and needs neither the dataset nor the global generators


class Chain:
    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = tuple(steps)
        self.mixes = any(isinstance(step, Mix) for step in enabled_steps(self.steps))
        occurrences: Counter[str] = Counter()
        self._links = []
        for step in self.steps:
            name = step_name(step)
            threshold = step.p * 2.0**64 if step.enabled else 0
            is_simple = step.is_random is not None and not isinstance(step, Composite | Mix)
            self._links.append(_Link(step, f"{name}/{occurrences[name]}".encode(), threshold, is_simple))
            occurrences[name] += 1

    def run(
        self,
        reduced: Reducer,
        shape: Shape,
        key: Key,
        forced: Forced | None = None,
        examples: Examples | None = None,
        out: Image | None = None,
    ) -> Result:
        """Run the steps on an image of `shape`. With no `examples`, nothing is mixed in.

        The result is written into `out` if it has that shape. All the Python here holds the GIL, so simple steps take
        a short path.
        """
        prefix = b"%d/%d/%d/" % key
        canvas = Canvas(reduced, shape)
        applied: list[Applied] = []
        for position, (step, name, threshold, is_simple) in enumerate(self._links):
            # One hash gives two numbers: one decides whether the step is applied, and the other seeds its parameters.
            gate, seed = divmod(xxhash.xxh3_128_intdigest(prefix + name), 1 << 64)
            if forced and position in forced:
                params = copy.deepcopy(forced[position])
            elif gate >= threshold:
                params = None
            elif is_simple:
                params = step.draw(seed >> 1, canvas.shape)
            else:
                with seeded_if_needed(step, canvas.shape, seed):
                    params = step.draw(seed >> 1, canvas.shape)
            applied.append(Applied(step, params, canvas.shape))
            if params is None:
                continue
            if is_simple:
                step._paint(canvas, params)
            else:
                self._paint_parts(canvas, applied, gate, key, examples)
        return Result(canvas.floats(out), applied)

    def on_array(self, image: NDArray, key: Key, forced: Forced | None = None) -> Result:
        return self.run(partial(reduce, image), image.shape, key, forced)

    def output_shape(self, channels: int) -> Shape:
        """Return the shape that every output has, by trying a wide and a tall image a few times each."""
        images = [noise((24, 40, channels)), noise((48, 32, channels))] * 4
        shapes = {self.on_array(image, Key(example=index)).image.shape for index, image in enumerate(images)}
        if len(shapes) > 1:
            raise WorkbenchError(
                "The recipe does not fix its output size, so its images cannot be batched. "
                "Add a Resize or a crop, after any quarter turns."
            )
        return shapes.pop()

    def _paint_parts(
        self, canvas: Canvas, applied: list[Applied], seed: int, key: Key, examples: Examples | None
    ) -> None:
        """Apply the last of the `applied` steps, which may have parts, run foreign code or need the dataset."""
        for part, params in applied[-1].parts:
            if isinstance(part, Apply) and examples is not None:
                if part._adapter.wants_targets:
                    params["targets"] = examples.targets(key.example, applied[:-1])
                if part._adapter.wants_label:
                    params["label"] = examples.label(key.example)
            if not isinstance(part, Mix):
                with seeded_if_needed(part, canvas.shape, seed):
                    part._paint(canvas, params)
            elif examples is not None:
                earlier_steps = Chain(self.steps[: len(applied) - 1])
                partner = examples.partner(earlier_steps, key, fraction(seed))
                if partner.result.image.shape != canvas.shape:
                    raise WorkbenchError(
                        f"{part!r} needs images of one size. Move it after the step that sets their size."
                    )
                params.update(partner=partner.example, partner_class=partner.class_name)
                canvas.replace(part._mix(canvas.floats(), partner.result.image, params))
                applied[-1] = applied[-1]._replace(partner=partner)


def fixed_size(steps: Iterable[Step]) -> Sequence[int | None]:
    """Return the height and the width that these steps give any image, or None for both if they give several."""
    with suppress(WorkbenchError):
        return Chain(steps).output_shape(1)[:2]
    return None, None


def step_name(step: Step) -> str:
    return step._name if isinstance(step, Apply) else type(step).__name__


def shares(index: int, applied: Sequence[Applied]) -> dict[int, float]:
    """Return how much of an image comes from each example."""
    by_example = {index: 1.0}
    for action in applied:
        if action.partner:
            share = next(params["share"] for part, params in action.parts if isinstance(part, Mix))
            by_example = {example: (1 - share) * before for example, before in by_example.items()}
            in_partner = shares(action.partner.example, action.partner.result.applied)  # it may be a mix itself
            for example, inner_share in in_partner.items():
                by_example[example] = by_example.get(example, 0) + share * inner_share
    return by_example


def follow(stored: Callable[[int], Targets], index: int, applied: Sequence[Applied]) -> Targets:
    """Take an example's `stored` boxes and mask through what a chain did to its image."""
    targets = stored(index)
    moves: list[Placement] = []  # collected, so that a mask is resampled only once
    shape_before_moves: Shape = ()
    for action in applied:
        for part, params in action.parts:
            if isinstance(part, GeometricStep):
                if not moves:
                    shape_before_moves = action.shape
                moves.append(part._placement(params, action.shape))
            elif isinstance(part, Mix | Apply):
                targets = targets.placed(shape_before_moves, moves)
                moves = []
            if isinstance(part, Mix) and action.partner:
                partner_targets = follow(stored, action.partner.example, action.partner.result.applied)
                targets = part._mix_targets(targets, partner_targets, params, action.shape)
            elif isinstance(part, Apply) and (targets.names or targets.mask is not None):
                targets = part._adapter.moved(targets, params, action.shape)
    return targets.placed(shape_before_moves, moves)
