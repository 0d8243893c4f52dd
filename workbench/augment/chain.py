"""Chain: steps, ready to run. It is the one function behind preview, training, evaluation and prediction."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench.augment import trial
from workbench.augment.apply import Apply
from workbench.augment.step import GeometricStep, Params, Step
from workbench.errors import WorkbenchError
from workbench.image.pixels import Image, Shape
from workbench.image.warp import Placement, reduce, warp

Forced = Mapping[int, Params | None]  # parameters in place of those that the steps at some positions would sample

_UNGUARDED = nullcontext()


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

    def __str__(self) -> str:
        return "" if self.params is None else self.step.describe(self.params)


class Result(NamedTuple):
    image: Image
    applied: list[Applied]


class Chain:
    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = tuple(steps)
        # By name and occurrence, so that a step's parameters stay the same while other steps come and go.
        seen: Counter[str] = Counter()
        self._names = []
        for name in map(step_name, self.steps):
            self._names.append(f"{name}/{seen[name]}".encode())
            seen[name] += 1

    def run(self, reduced: Callable[[int], NDArray], shape: Shape, key: Key, forced: Forced | None = None) -> Result:
        """`reduced(n)` gives the image, which has `shape`, reduced n times."""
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
                params = forced[position]
            elif step.enabled and gate < step.p * 2.0**64:
                with _guard(step, shape, seed):
                    params = step.draw(seed >> 1, shape)
            applied.append(Applied(step, params, shape))
            if params is None:
                continue
            if isinstance(step, GeometricStep):
                with _guard(step, shape, gate):
                    waiting.append(step.place(params, shape))
                shape = (*waiting[-1].size, shape[2])
            else:
                image = resampled()
                with _guard(step, shape, gate):
                    image = np.atleast_3d(np.asarray(step.apply(image, params), np.float32))
                shape, waiting = image.shape, []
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
        untried = [step for step in self.steps if step.enabled and step.is_random is None]
        return [step for step in untried if not trial.traits_of(step).is_repeatable]


def step_name(step: Step) -> str:
    return step.name if isinstance(step, Apply) else type(step).__name__


def _guard(step: Step, shape: Shape, seed: int) -> AbstractContextManager[None]:
    """A step with random numbers of its own gets one image at a time, and the global generators seeded for it."""
    return trial.seeded(seed) if step.is_random is None and trial.traits_of(step, shape).has_state else _UNGUARDED
