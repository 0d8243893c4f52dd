"""How far two groups of runs are apart in accuracy, and how far chance alone would put them."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

_NORMAL_QUANTILE = 1.96  # for a 95% interval


class Score(NamedTuple):
    """One run's result."""

    accuracy: float
    fold: int  # the same for runs that were scored on the same images
    seed: int
    scored: int  # images
    trained: int


class Difference(NamedTuple):
    gap: float
    noise: float  # half the width of the gap's 95% interval
    basis: str  # what the noise was measured on


def mean_accuracy(scores: Sequence[Score]) -> float:
    """Return the mean in which each fold counts once, however many seeds it has."""
    return float(_fold_means(scores).mean())


def difference(first: Sequence[Score], second: Sequence[Score]) -> Difference:
    """Compare two groups that were scored on the same folds."""
    gap = mean_accuracy(first) - mean_accuracy(second)
    images = sum({score.fold: score.scored for score in first}.values())
    variance, freedom, basis = _variance(first, second)
    if variance < 1e-12:  # one run each, or runs that their seeds do not change
        # Agresti and Caffo: a success and a failure more, so that 100% has noise too.
        shares = [(mean_accuracy(scores) * images + 1) / (images + 2) for scores in (first, second)]
        noise = _NORMAL_QUANTILE * math.sqrt(sum(share * (1 - share) for share in shares) / (images + 2))
        return Difference(gap, noise, "the validation images")
    # However well the runs agree, a lead of a few images may be the luck of those images (McNemar).
    least_noise = _NORMAL_QUANTILE * math.sqrt(abs(gap) * images + 1) / images
    return Difference(gap, max(least_noise, t_quantile(freedom) * math.sqrt(variance)), basis)


@cache
def t_quantile(freedom: int) -> float:
    """Return the size that Student's t stays under 19 times in 20."""
    # As the tangent of an angle, t has a density that is a power of the cosine.
    angles = np.linspace(0, np.pi / 2, 200_000)
    mass = np.cumsum(np.cos(angles) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(angles[np.searchsorted(mass, 0.95 * mass[-1])])


def _variance(first: Sequence[Score], second: Sequence[Score]) -> tuple[float, int, str]:
    """Estimate the variance of the gap. Return its degrees of freedom too, and what it is from."""
    by_fold = _fold_means(first) - _fold_means(second)
    if len(by_fold) > 1:
        # Folds share training images, and so agree more than independent trials would (Nadeau and Bengio).
        overlap = sum(score.scored for score in first) / sum(score.trained for score in first)
        return by_fold.var(ddof=1) * (1 / len(by_fold) + overlap), len(by_fold) - 1, f"{len(by_fold)} paired folds"
    groups = [
        np.array([score.accuracy for score in sorted(scores, key=lambda score: score.seed)])
        for scores in (first, second)
    ]
    counts = list(map(len, groups))
    if counts[0] == counts[1] > 1:
        return (groups[0] - groups[1]).var(ddof=1) / counts[0], counts[0] - 1, f"{counts[0]} paired seeds"
    freedom = sum(counts) - 2
    pooled = sum(group.var() * len(group) for group in groups) / max(1, freedom)
    return pooled * (1 / counts[0] + 1 / counts[1]), freedom, f"{counts[0]} and {counts[1]} seeds"


def _fold_means(scores: Sequence[Score]) -> np.ndarray:
    folds = [score.fold for score in scores]
    return np.bincount(folds, [score.accuracy for score in scores]) / np.bincount(folds)
