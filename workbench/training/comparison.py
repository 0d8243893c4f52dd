"""Runs, or groups of them, side by side, and whether their gap means anything."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench._util import files
from workbench.data.holdout import Seen
from workbench.errors import WorkbenchError, brief
from workbench.training.run import Run, as_run
from workbench.training.state import seen_in
from workbench.viz import markup, plots
from workbench.viz.display import Block, Displayed

Group = Run | files.PathLike | Iterable[Run | files.PathLike]

_NORMAL_QUANTILE = 1.96  # for a 95% interval


class Score(NamedTuple):
    """One run's result."""

    accuracy: float
    fold: int  # the same for runs that were scored on the same images
    seed: int
    scored: int  # how many images it was scored on
    trained: int  # how many images it trained on


class Difference(NamedTuple):
    gap: float
    noise: float  # half the width of the gap's 95% interval
    basis: str  # what the noise was measured on


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """Groups of runs side by side, as `wb.compare` returns them. A notebook shows the verdict, a table and the curves.

    Attributes:
        groups: Each group's runs, by its name. A run that was given by itself is a group of one.

    Example:
        >>> list(wb.compare({"first": [run], "again": [run.path]}).groups)
        ['first', 'again']
    """

    groups: dict[str, list[Run]]
    _scores: dict[str, list[Score]]

    @property
    def runs(self) -> list[Run]:
        """All the runs, in the order in which they were given.

        Example:
            >>> len(wb.compare([run, run.path]).runs)
            2
        """
        return [run for runs in self.groups.values() for run in runs]

    @property
    def means(self) -> dict[str, float]:
        """Each group's mean `accuracy`, from 0 to 1.

        Example:
            >>> wb.compare({"first": [run], "again": [run]}).means["first"] == run.accuracy
            True
        """
        return {name: mean_accuracy(scores) for name, scores in self._scores.items()}

    @property
    def spreads(self) -> dict[str, float | None]:
        """The standard deviation of each group's accuracies, or None for a group of one run.

        Example:
            >>> wb.compare({"first": [run], "again": [run]}).spreads
            {'first': None, 'again': None}
        """
        return {
            name: statistics.stdev(run.accuracy for run in runs) if len(runs) > 1 else None
            for name, runs in self.groups.items()
        }

    @property
    def gap(self) -> float:
        """The best group's mean accuracy minus that of the second best, from 0 to 1.

        Example:
            >>> wb.compare([run, run.path]).gap
            0.0
        """
        return self._difference.gap

    @property
    def noise(self) -> float:
        """How large a gap can be by chance. Two equal groups have a smaller gap 19 times out of 20.

        Example:
            >>> wb.compare([run, run.path]).noise > 0.1  # with only ten validation images
            True
        """
        return self._difference.noise

    @property
    def interval(self) -> tuple[float, float]:
        """The gap's 95% confidence interval. The two best groups differ if all of it is above 0.

        Example:
            >>> low, high = wb.compare([run, run.path]).interval
            >>> low < 0 < high
            True
        """
        return max(-1, self.gap - self.noise), min(1, self.gap + self.noise)

    @property
    def verdict(self) -> str:
        """A sentence on which group leads, and whether its lead is larger than the noise.

        Example:
            >>> wb.compare([run, run.path]).verdict
            '... leads ... by 0.0 points, ...: the difference may be chance.'
        """
        best, second = self._leaders
        low, high = self.interval
        lead = f"{best} leads {second} by {100 * self.gap:.1f} points"
        noise = f"the noise of {self._difference.basis} (95% interval: {100 * low:z.1f} to {100 * high:.1f})"
        best_data, second_data = ({run._state.data_checksum for run in self.groups[name]} for name in (best, second))
        caveat = "" if best_data == second_data else " They used different data."
        if low <= 0:
            return f"{lead}, which is within {noise}: the difference may be chance.{caveat}"
        trials = [{(score.fold, score.seed) for score in self._scores[name]} for name in (best, second)]
        if max(map(len, trials)) == 1:
            caveat += " That may be due to their seeds. To be sure, compare several seeds of each."
        return f"{lead}, which is more than {noise}.{caveat}"

    def curves(self) -> plots.Plot:
        """Plot each group's mean loss and accuracy, in a band from its lowest run to its highest.

        Returns:
            An image, which a notebook shows and `.save(path)` writes.

        Example:
            >>> wb.compare([run, run.path]).curves().save("curves.png")
        """
        return plots.curves({name: [run.history for run in runs] for name, runs in self.groups.items()})

    def __repr__(self) -> str:
        return self.verdict

    def _blocks(self) -> list[Block]:
        rows = []
        for name, runs in self.groups.items():
            models = ", ".join(dict.fromkeys(run.settings["model"] for run in runs))
            accuracy = f"{self.means[name]:.3f}"
            if len(runs) > 1:
                accuracy += f" ± {self.spreads[name]:.3f}"
            rows.append((name, models, len(runs), accuracy, ", ".join(f"{run.accuracy:.3f}" for run in runs)))
        table = markup.table(("Name", "Model", "Runs", "Accuracy ± deviation", "Each run"), rows)
        return [markup.paragraph(self.verdict, bold=True), table, self.curves()]

    @property
    def _leaders(self) -> list[str]:
        """The names of the best group and of the second best."""
        return sorted(self.means, key=self.means.__getitem__, reverse=True)[:2]

    @cached_property
    def _difference(self) -> Difference:
        best, second = self._leaders
        return difference(self._scores[best], self._scores[second])


def compare(runs: Mapping[str, Group] | Iterable[Group]) -> Comparison:
    """Compare runs or groups of runs, and tell whether the best leads the second best by more than chance would.

    A group is one choice of settings, trained with several seeds or on each fold. Its runs are paired with the other
    groups' by their validation images and seeds. Single runs show nothing of the noise between seeds, so use several
    seeds if the gap is small.

    Args:
        runs: Lists of runs by name, such as {"light": [...], "strong": [...]}, or a list of two or more runs. A run
            may be given by its folder. All groups must have been validated on the same images.

    Returns:
        A `Comparison`, with each group's mean and spread, the gap with its interval, and a verdict in words.

    Example:
        >>> comparison = wb.compare({"first": [run], "again": [run.path]})
        >>> comparison.gap > comparison.noise
        False
    """
    if isinstance(runs, Mapping):
        groups = {str(name): _opened(group) for name, group in runs.items()}
    else:
        groups = _named(list(map(_opened, _as_list(runs))))
    if len(groups) < 2:
        raise WorkbenchError("There is nothing to compare with. Give two or more runs, or groups of runs by name.")
    return Comparison(groups, _scores(groups))


def _opened(group: Group) -> list[Run]:
    runs = list(map(as_run, _as_list(group)))
    if not runs or len({run._folder.resolve() for run in runs}) < len(runs):
        raise WorkbenchError(
            f"The group {brief([run.path.name for run in runs])} is empty, or has a run twice. Train each seed or fold "
            "into a folder of its own."
        )
    return runs


def _as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _named(groups: list[list[Run]]) -> dict[str, list[Run]]:
    """Name each group after its first run's folder. If names repeat, use the whole paths, or else add numbers."""
    paths = [runs[0].path for runs in groups]
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        names = list(map(str, paths))
    if len(set(names)) < len(names):
        names = [f"{path.name} ({number})" for number, path in enumerate(paths, 1)]
    return dict(zip(names, groups, strict=True))


def _scores(groups: dict[str, list[Run]]) -> dict[str, list[Score]]:
    """Number the sets of validation images, and refuse groups that do not have the same ones."""
    folds: list[tuple[Run, Seen | None]] = []  # the first run that was scored on each

    def fold_of(run: Run) -> int:
        seen = seen_in(run._checked_folder())
        for number, (other, other_seen) in enumerate(folds):
            if seen and other_seen:
                is_same = seen.validates_like(other_seen)
            else:  # a run from before format 4 has no record of its images
                is_same = run._state.data_checksum == other._state.data_checksum
            if is_same:
                return number
        folds.append((run, seen))
        return len(folds) - 1

    def score(run: Run) -> Score:
        state = run._state
        # A run of format 1 does not say how many images it trained on. By default it held out a fifth.
        trained = int(state.trained_on.mask.sum()) if state.trained_on else 4 * state.validation_count
        return Score(run.accuracy, fold_of(run), state.options.seed, state.validation_count, trained)

    scores = {name: list(map(score, runs)) for name, runs in groups.items()}
    for name, group in scores.items():
        missing = set(range(len(folds))) - {score.fold for score in group}
        if missing:
            raise WorkbenchError(
                f"These runs were scored on different images, so they cannot be ranked: {name!r} has no run with the "
                f"validation images of {folds[min(missing)][0].path}. Train each group on the same records or folds. "
                "On a dataset with no splits the seed picks those images, so give each group the same seeds. Or "
                "evaluate the runs on one test split."
            )
    return scores


# How far two groups are apart in accuracy, and how far chance alone would put them


def mean_accuracy(scores: Sequence[Score]) -> float:
    """Return the mean in which each fold counts once, however many seeds it has."""
    return float(_fold_means(scores).mean())


def difference(first: Sequence[Score], second: Sequence[Score]) -> Difference:
    """Compare two groups that were scored on the same folds."""
    gap = mean_accuracy(first) - mean_accuracy(second)
    images = sum({score.fold: score.scored for score in first}.values())
    variance, freedom, basis = _variance(first, second)
    if variance < 1e-12:  # each group has one run, or its seeds made no difference
        # Add a success and a failure to each, so that an accuracy of 100% has noise too (Agresti and Caffo).
        shares = [(mean_accuracy(scores) * images + 1) / (images + 2) for scores in (first, second)]
        noise = _NORMAL_QUANTILE * math.sqrt(sum(share * (1 - share) for share in shares) / (images + 2))
        return Difference(gap, noise, "the validation images")
    # However well the runs agree, a lead of a few images may be the luck of those images (McNemar).
    least_noise = _NORMAL_QUANTILE * math.sqrt(abs(gap) * images + 1) / images
    return Difference(gap, max(least_noise, t_quantile(freedom) * math.sqrt(variance)), basis)


@cache
def t_quantile(freedom: int) -> float:
    """Return the two-sided 95% critical value of Student's t."""
    # As the tangent of an angle, t has a density that is a power of the cosine.
    angles = np.linspace(0, np.pi / 2, 200_000)
    mass = np.cumsum(np.cos(angles) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(angles[np.searchsorted(mass, 0.95 * mass[-1])])


def _variance(first: Sequence[Score], second: Sequence[Score]) -> tuple[float, int, str]:
    """Estimate the variance of the gap. Return its degrees of freedom too, and in words what it was measured on."""
    by_fold = _fold_means(first) - _fold_means(second)
    if len(by_fold) > 1:
        # Folds share training images, and so agree more than independent trials would (Nadeau and Bengio).
        overlap = sum(score.scored for score in first) / sum(score.trained for score in first)
        return by_fold.var(ddof=1) * (1 / len(by_fold) + overlap), len(by_fold) - 1, f"{len(by_fold)} paired folds"
    count = len(first)
    other_count = len(second)
    if count == other_count and count > 1:
        return (_by_seed(first) - _by_seed(second)).var(ddof=1) / count, count - 1, f"{count} paired seeds"
    freedom = count + other_count - 2
    pooled = (_by_seed(first).var() * count + _by_seed(second).var() * other_count) / max(1, freedom)
    return pooled * (1 / count + 1 / other_count), freedom, f"{count} and {other_count} seeds"


def _by_seed(scores: Sequence[Score]) -> np.ndarray:
    return np.array([score.accuracy for score in sorted(scores, key=lambda score: score.seed)])


def _fold_means(scores: Sequence[Score]) -> np.ndarray:
    folds = [score.fold for score in scores]
    return np.bincount(folds, [score.accuracy for score in scores]) / np.bincount(folds)
