"""`affinity`: how much each step lowers the accuracy of a model that was fitted on clean images.

After Gontijo-Lopes and others, "Affinity and Diversity" (arXiv 2002.08973), with a linear probe for the model.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import Watcher, stage
from workbench._util.threads import chunks, map_all
from workbench.augment.chain import Key, shares, step_name
from workbench.augment.loader import Loader
from workbench.augment.preview import as_pixels
from workbench.augment.recipe import Recipe, as_recipe, unchecked_evaluation
from workbench.augment.steps.step import Step, varies
from workbench.data.dataset import Dataset
from workbench.data.subsets import Candidates, balanced_sample
from workbench.errors import check_number, check_seed, counted
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image.pixels import Pixels
from workbench.image.stored import StoredImage
from workbench.models import head
from workbench.viz import markup
from workbench.viz.display import Block, Displayed, Fold
from workbench.viz.grid import Tile, Tiles

FITTED = 500  # how many images the probe is fitted on
SHOWN = 8  # how many tiles are shown for a step
_SIDE = 128  # pixels. That is enough to see whether an answer changes, and takes a third of the time of 224
_Z = 1.96  # standard errors in a 95% confidence interval


@dataclass(frozen=True)
class Effect:
    """What one step, or the whole recipe, does to the answers of a model of the clean images.

    Attributes:
        step: The step, or the recipe.
        accuracy: On the augmented images, from 0 to 1.
        drop: The accuracy on the clean images, minus that on the augmented ones.
        margin: The true drop is within `drop ± margin`, 19 times out of 20.
        worst_class: The class that loses the largest share of its images, or None if no class loses.
        changed: The indices of the examples whose answer changed, those that became wrong first.

    Example:
        >>> effect = wb.affinity(records, wb.Recipe([aug.Resize(32)]), progress=False).whole
        >>> effect.drop, effect.changed  # a recipe with no random step changes nothing
        (0, [])
    """

    step: Step | Recipe
    accuracy: float
    drop: float
    margin: float
    worst_class: str | None
    changed: list[int]
    _tiles: list[Tile] = field(repr=False, compare=False)


@dataclass(frozen=True, repr=False)
class Affinity(Displayed):
    """How much each step lowers a simple classifier's accuracy, as `wb.affinity` returns it. A notebook shows a table.

    Attributes:
        baseline: The accuracy on the clean images, from 0 to 1.
        steps: An `Effect` for each step of the recipe.
        whole: The `Effect` of the whole recipe.
        notes: Sentences on which images were used.

    Example:
        >>> report = wb.affinity(records, wb.Recipe([aug.Resize(32)]), progress=False)
        >>> report.whole.accuracy == report.baseline
        True
    """

    baseline: float
    steps: list[Effect]
    whole: Effect
    notes: list[str]

    def __repr__(self) -> str:
        lines = [self._headline()]
        for name, accuracy, change, worst_class in self._rows():
            line = f"{name}: {accuracy}, {change}"
            lines.append(f"{line} ({worst_class})" if worst_class else line)
        return "\n".join([*lines, *self.notes])

    def _blocks(self) -> list[Block]:
        table = markup.table(("Step", "Accuracy", "Change, in points", "Worst class"), self._rows())
        folds = (
            Fold(f"{name}: {counted(len(effect.changed), 'answer')} changed", [Tiles(effect._tiles)])
            for name, effect in self._named_effects()
            if effect.changed
        )
        notes = (markup.paragraph(note, muted=True) for note in self.notes)
        return [markup.paragraph(self._headline(), bold=True), table, *folds, *notes]

    def _headline(self) -> str:
        return f"On clean images, the probe's accuracy is {self.baseline:.3f}."

    def _named_effects(self) -> Iterator[tuple[str, Effect]]:
        for number, effect in enumerate(self.steps, 1):
            yield f"{number}. {step_name(effect.step)}", effect  # type: ignore[arg-type]
        yield "The whole recipe", self.whole

    def _rows(self) -> Iterator[tuple[str, ...]]:
        for name, effect in self._named_effects():
            verdict = ", a clear drop" if effect.drop > effect.margin else ""
            change = f"{-100 * effect.drop:+z.1f} ± {100 * effect.margin:.1f}{verdict}" if effect.changed else "none"
            yield name, f"{effect.accuracy:.3f}", change, effect.worst_class or ""


class _View(NamedTuple):
    """An image as a recipe gives it."""

    pixels: Pixels
    label: int  # after mixing, that of the largest part
    caption: str  # what the steps did


def affinity(
    data: DatasetLike,
    recipe: Recipe,
    *,
    count: int = 300,
    seed: int = 0,
    preset: str | None = None,
    progress: Watcher = None,
) -> Affinity:
    """Measure how much each step of a recipe lowers a simple classifier's accuracy, without training a network.

    A linear probe is fitted on pretrained features of clean training images, which are those of the evaluation
    recipe. It then scores held-out images, with one step applied at a time. A drop shows that the step makes images
    unlike the clean ones. It does not prove that training with the step is worse. A test split is never used. It needs
    the pretrained extra.

    Args:
        data: Any dataset with labels, or its path.
        recipe: The recipe whose steps are scored.
        count: How many held-out images to score at most, from 10 up. More give smaller margins.
        seed: The same seed picks the same images and the same random parameters.
        preset: A keras-hub preset or a folder of weights. By default ResNet-18.
        progress: A function that gets each `Progress`, None for a bar, or False for silence.

    Returns:
        An `Affinity`, with an `Effect` for each step and for the whole recipe.

    Example:
        >>> report = wb.affinity(records, wb.Recipe([aug.Resize(32), aug.Rotate(90)]), progress=False)
        >>> len(report.steps)
        2
    """
    recipe = as_recipe(recipe)
    check_seed(seed)
    check_number("count", count, 10, whole=True)
    examples = Candidates(open_dataset(data, progress=progress)).divide(seed, progress)
    train = balanced_sample(examples.train, FITTED, seed)
    held_out = balanced_sample(examples.validation, count, seed)
    # `recipe[:]` has no evaluation steps of its own, so that the baseline differs from each trial by one step only.
    clean = unchecked_evaluation(recipe[:])
    random_steps = [position for position, step in enumerate(recipe) if varies(step)]
    trials = [_with_only(recipe, position) for position in random_steps]
    if len(trials) > 1:
        trials.append(recipe)
    with stage(progress, "Scoring the steps", len(train) + (1 + len(trials)) * len(held_out)) as advance:
        probe = _Probe(train, held_out, clean, seed, preset, advance)
        results = list(map(probe.effect, trials))
    no_effect = Effect(recipe, probe.baseline, 0, 0, None, [], [])
    by_position = dict(zip(random_steps, results, strict=False))  # the whole recipe's result may be left over
    effects = [replace(by_position.get(position, no_effect), step=step) for position, step in enumerate(recipe)]
    whole = results[-1] if results else no_effect  # with one random step, its effect is the whole recipe's
    counts = f"The probe was fitted on {len(train):,} images and scores {len(held_out):,}. The margins are for 95%."
    return Affinity(probe.baseline, effects, replace(whole, step=recipe), [counts, *examples.notes])


def _with_only(recipe: Recipe, wanted: int) -> Recipe:
    """Disable all random steps but one. They are not removed, since that would change the parameters it samples."""
    steps: list[Step] = []
    for position, step in enumerate(recipe):
        if position == wanted or not varies(step):
            steps.append(step)
        else:
            steps += [replace(step, enabled=False), *step.for_evaluation()]  # a stand-in may set the size
    return Recipe(steps)


class _Probe:
    """A linear discriminant on pretrained features, with its answers for the clean held-out images."""

    def __init__(
        self,
        train: Dataset,
        held_out: Dataset,
        clean: Recipe,
        seed: int,
        preset: str | None,
        advance: Callable[[int], None],
    ) -> None:
        from workbench.models.architectures import Extractor

        self._extractor = Extractor(preset, _SIDE)
        self._held_out = held_out
        self._loader = Loader(held_out)
        self._seed = seed
        self._advance = advance

        features = self._features(self._views(train, Loader(train, cache_bytes=0), clean)).astype(float)
        self._mean = features.mean(axis=0)
        self._spread = np.sqrt(features.var(axis=0) + 1e-3)
        labels = train._class_indices
        classes = len(train.class_names)
        self._kernel, bias = head.discriminant((features - self._mean) / self._spread, labels, classes)
        self._bias = np.where(np.bincount(labels, minlength=classes), bias, -np.inf)  # never answer an absent class

        self._clean_views = self._views(held_out, self._loader, clean)
        self._clean_answers = self._classify(self._clean_views)
        self._was_right = self._clean_answers == held_out._class_indices
        self.baseline = float(self._was_right.mean())

    def effect(self, recipe: Recipe) -> Effect:
        """Score the held-out images under a recipe. The model runs only on the images that the recipe changes."""
        views = self._views(self._held_out, self._loader, recipe)
        answers = self._clean_answers.copy()
        augmented_rows = [
            row for row, view in enumerate(views) if not np.array_equal(view.pixels, self._clean_views[row].pixels)
        ]
        if augmented_rows:
            answers[augmented_rows] = self._classify([views[row] for row in augmented_rows])
        self._advance(len(views) - len(augmented_rows))

        names = self._held_out.class_names
        labels = self._held_out._class_indices
        is_right = answers == [view.label for view in views]
        lost = self._was_right.astype(int) - is_right  # 1 where an answer became wrong, and -1 where it became right
        lost_by_class = np.bincount(labels, lost) / np.maximum(np.bincount(labels), 1)
        new_answer_rows = np.flatnonzero(answers != self._clean_answers).tolist()
        worst_first = sorted(new_answer_rows, key=lambda row: -lost[row])
        return Effect(
            recipe,
            accuracy=float(is_right.mean()),
            drop=float(lost.mean()),
            # The same images are scored twice, so only those that change add noise. The 1 keeps the margin above 0.
            margin=_Z * float(np.sqrt(lost.var() * len(lost) + 1) / len(lost)),
            worst_class=names[lost_by_class.argmax()] if lost_by_class.max() > 0 else None,
            changed=self._held_out.indices[worst_first].tolist(),
            _tiles=[
                (views[row].pixels, f"{names[self._clean_answers[row]]} → {names[answers[row]]}\n{views[row].caption}")
                for row in worst_first[:SHOWN]
            ],
        )

    def _views(self, data: Dataset, loader: Loader, recipe: Recipe) -> list[_View]:
        def view(index: int) -> _View:
            result = loader.run(recipe._chain, Key(self._seed, 0, index))
            mixed = shares(index, result.applied)
            main_index = max(mixed, key=mixed.__getitem__)
            caption = ", ".join(filter(None, map(str, result.applied)))
            pixels = StoredImage(as_pixels(result)).thumbnail(2 * _SIDE)
            return _View(pixels, loader.label(main_index), caption)

        return map_all(view, data.indices.tolist())

    def _features(self, views: Sequence[_View]) -> NDArray[np.float32]:
        rows = []
        for batch in chunks(len(views), self._extractor.BATCH_SIZE):
            rows.append(self._extractor([views[row].pixels for row in batch]))
            self._advance(len(batch))
        return np.concatenate(rows)

    def _classify(self, views: Sequence[_View]) -> NDArray[np.intp]:
        logits = (self._features(views) - self._mean) / self._spread @ self._kernel + self._bias
        return np.asarray(logits.argmax(axis=1))
