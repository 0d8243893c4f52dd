"""`affinity`: how far each step takes images from what a model of the clean ones knows, with no training.

After Gontijo-Lopes and others, "Affinity and Diversity" (arXiv 2002.08973), with a linear probe for the model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import Watcher, stage
from workbench._util.threads import chunks, ordered_map
from workbench.augment import display
from workbench.augment.chain import Chain, Key, shares, step_name
from workbench.augment.loader import Loader
from workbench.augment.recipe import Recipe, check_recipe, unchecked_evaluation
from workbench.augment.steps.step import Step, varies
from workbench.data.dataset import Dataset
from workbench.data.learning import training_data
from workbench.errors import check_number, check_seed, counted
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image.pixels import Pixels
from workbench.image.stored import StoredImage
from workbench.models import discriminant
from workbench.viz import markup
from workbench.viz.display import Block, Displayed, Fold
from workbench.viz.grid import Tile, Tiles

FITTED = 500  # images
SHOWN = 8  # tiles for a step
_Z = 1.96  # for 95%


@dataclass(frozen=True)
class Effect:
    """What one step, or the whole recipe, does to the probe's answers. The true drop is within `drop ± margin`."""

    step: Step | Recipe
    accuracy: float
    drop: float
    margin: float
    worst_class: str | None  # that loses the largest share of its images, if any loses
    changed: list[int]  # the indices of the examples whose answer changed, those that turned wrong first
    _tiles: list[Tile] = field(repr=False, compare=False)


@dataclass(frozen=True, repr=False)
class Affinity(Displayed):
    """`baseline` is the accuracy on clean images. `steps` has a row for each step, and `whole` one for the recipe."""

    baseline: float
    steps: list[Effect]
    whole: Effect
    notes: list[str]

    def __repr__(self) -> str:
        lines = ("{}: {}, {} ({})".format(*row).removesuffix(" ()") for row in self._rows())
        return "\n".join([self._headline(), *lines, *self.notes])

    def _blocks(self) -> list[Block]:
        table = markup.table(("Step", "Accuracy", "Change, in points", "Suffers most"), self._rows())
        folds = (
            Fold(f"{name}: {counted(len(one.changed), 'answer')} changed", [Tiles(one._tiles)])
            for name, one in self._named()
            if one.changed
        )
        notes = (markup.paragraph(note, muted=True) for note in self.notes)
        return [markup.paragraph(self._headline(), bold=True), table, *folds, *notes]

    def _headline(self) -> str:
        return f"On clean images, the probe's accuracy is {self.baseline:.3f}."

    def _named(self) -> list[tuple[str, Effect]]:
        names = [f"{number}. {step_name(one.step)}" for number, one in enumerate(self.steps, 1)]  # type: ignore[arg-type]
        return [*zip(names, self.steps, strict=True), ("The whole recipe", self.whole)]

    def _rows(self) -> list[tuple[str, ...]]:
        def change(one: Effect) -> str:
            verdict = ", a clear drop" if one.drop > one.margin else ""
            return f"{-100 * one.drop:+z.1f} ± {100 * one.margin:.1f}{verdict}" if one.changed else "none"

        return [(name, f"{one.accuracy:.3f}", change(one), one.worst_class or "") for name, one in self._named()]


class _Seen(NamedTuple):
    pixels: Pixels
    label: int  # of the example that most of it is
    words: str


def affinity(
    data: DatasetLike,
    recipe: Recipe,
    *,
    count: int = 300,
    seed: int = 0,
    preset: str | None = None,
    progress: Watcher = None,
) -> Affinity:
    """Fit a linear probe on pretrained features of clean training images, and score `count` held-out ones.

    Clean images are those of the evaluation recipe. Each step is then put in by itself. A drop is a shift away
    from the clean data, and not a loss of final accuracy. A test split is never used.
    """
    check_recipe(recipe)
    check_seed(seed)
    check_number("count", count, 10, whole=True)
    parts = training_data(open_dataset(data, progress=progress), seed, progress)
    fitted, held = _sample(parts.train, FITTED, seed), _sample(parts.validation, count, seed)
    # Without a step of its own, a recipe's own list for evaluation would count as every step's doing.
    clean = unchecked_evaluation(recipe[:])
    alone = {n: _with_only(recipe, n) for n, step in enumerate(recipe) if varies(step)}
    work = len(fitted) + len(held) * (1 + len(alone) + (len(alone) > 1))
    with stage(progress, "Scoring the steps", work) as advance:
        probe = _Probe(fitted, held, clean, seed, preset, advance)
        effects = {n: probe.effect(one) for n, one in alone.items()}
        unchanged = partial(Effect, accuracy=probe.baseline, drop=0, margin=0, worst_class=None, changed=[], _tiles=[])
        whole = probe.effect(recipe) if len(alone) > 1 else next(iter(effects.values()), unchanged)
    counts = f"The probe was fitted on {len(fitted):,} images and scores {len(held):,}. The margins are for 95%."
    return Affinity(
        probe.baseline,
        [effects.get(n, unchanged)(step) for n, step in enumerate(recipe)],
        whole(recipe),
        [counts, *parts.notes],
    )


def _sample(data: Dataset, count: int, seed: int) -> Dataset:
    return data.select(data.indices[discriminant.sample(data._class_indices, seed, count)])


def _with_only(recipe: Recipe, position: int) -> Recipe:
    """The other random steps stay, switched off, so that this one draws what it draws in the whole recipe."""
    steps: list[Step] = []
    for n, step in enumerate(recipe):
        steps += [step] if n == position or not varies(step) else [replace(step, enabled=False), *step.for_evaluation()]
    return Recipe(steps)


class _Probe:
    def __init__(
        self,
        fitted: Dataset,
        held: Dataset,
        clean: Recipe,
        seed: int,
        preset: str | None,
        advance: Callable[[int], None],
    ) -> None:
        from workbench.models import features

        self._extract, self._batch_size, self._side = features.Extractor(preset), features.BATCH_SIZE, features.SIDE
        self._held, self._loader, self._seed, self._advance = held, Loader(held), seed, advance
        found = self._features(self._seen(fitted, Loader(fitted, cache_bytes=0), clean)).astype(float)
        self._mean, self._spread = found.mean(axis=0), np.sqrt(found.var(axis=0) + 1e-3)
        labels, classes = fitted._class_indices, len(fitted.class_names)
        self._kernel, bias = discriminant.discriminant((found - self._mean) / self._spread, labels, classes)
        self._bias = np.where(np.bincount(labels, minlength=classes), bias, -np.inf)
        self._clean = self._seen(held, self._loader, clean)
        self._answers = self._classify(self._clean)
        self._was_right = self._answers == held._class_indices
        self.baseline = float(self._was_right.mean())

    def effect(self, recipe: Recipe) -> Callable[[Step | Recipe], Effect]:
        """An image that a step leaves as it is keeps its answer, and costs no time."""
        seen, answers, names = (
            self._seen(self._held, self._loader, recipe),
            self._answers.copy(),
            self._held.class_names,
        )
        new = [n for n, one in enumerate(seen) if not np.array_equal(one.pixels, self._clean[n].pixels)]
        answers[new] = self._classify([seen[n] for n in new])
        self._advance(len(seen) - len(new))
        is_right = answers == [one.label for one in seen]
        lost, labels = self._was_right.astype(int) - is_right, self._held._class_indices
        by_class = np.bincount(labels, lost) / np.maximum(np.bincount(labels), 1)
        changed = sorted(np.flatnonzero(answers != self._answers).tolist(), key=lambda n: -lost[n])
        captions = (f"{names[self._answers[n]]} → {names[answers[n]]}\n{seen[n].words}" for n in changed)
        return partial(
            Effect,
            accuracy=float(is_right.mean()),
            drop=float(lost.mean()),
            # The same images are scored twice, so only those that change add noise. One is added for a sample of none.
            margin=_Z * float(np.sqrt(lost.var() * len(lost) + 1) / len(lost)),
            worst_class=names[by_class.argmax()] if by_class.max() > 0 else None,
            changed=self._held.indices[changed].tolist(),
            _tiles=[(seen[n].pixels, caption) for n, caption in zip(changed[:SHOWN], captions, strict=False)],
        )

    def _seen(self, data: Dataset, loader: Loader, recipe: Recipe) -> list[_Seen]:
        def one(index: int) -> _Seen:
            result = loader.run(chain, Key(self._seed, 0, index))
            parts, words = shares(index, result.applied), ", ".join(filter(None, map(str, result.applied)))
            pixels = StoredImage(display.as_pixels(result)).thumbnail(2 * self._side)
            return _Seen(pixels, loader.label(max(parts, key=parts.__getitem__)), words)

        chain = Chain(recipe)
        with ordered_map(one, data.indices.tolist()) as each:
            return list(each)

    def _features(self, seen: Sequence[_Seen]) -> NDArray[np.float32]:
        rows = []
        for batch in chunks(len(seen), self._batch_size):
            rows.append(self._extract([seen[n].pixels for n in batch]))
            self._advance(len(batch))
        return np.concatenate(rows)

    def _classify(self, seen: Sequence[_Seen]) -> NDArray[np.intp]:
        if not seen:
            return np.zeros(0, np.intp)
        scores = (self._features(seen) - self._mean) / self._spread @ self._kernel + self._bias
        return np.asarray(scores.argmax(axis=1))
