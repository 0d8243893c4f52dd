"""How often `wb.compare` calls two policies different, when they are equal and when one is five points better.

python -m benchmarks.comparing
"""

import numpy as np

from workbench.training.comparison import Score, difference

TRIALS = 4000
# For each group, the fold of each run.
DESIGNS = {
    "3 seeds": ([0] * 3, [0] * 3),
    "5 seeds": ([0] * 5, [0] * 5),
    "10 seeds": ([0] * 10, [0] * 10),
    "3 and 5 seeds": ([0] * 3, [0] * 5),
    "5 folds": (range(5), range(5)),
    "1 run": ([0], [0]),
}


def share_called_different(design, images: int, lead: float, trials: int = TRIALS) -> float:
    """Simulate runs of about 80% accuracy, whose seeds move it by 1.5 points, on images that differ in difficulty."""
    random = np.random.default_rng(0)
    calls = 0
    for _ in range(trials):
        difficulty = random.normal(size=(5, images))
        groups = []
        for folds, skill in zip(design, (0.84 + lead / 0.26, 0.84), strict=True):
            luck = random.normal(size=(len(folds), images))
            skills = random.normal(skill, 0.055, (len(folds), 1))
            accuracies = (0.9 * difficulty[list(folds)] + 0.436 * luck < skills).mean(axis=1)
            groups.append([Score(accuracies[run], fold, run, images, 4 * images) for run, fold in enumerate(folds)])
        gap, noise, _ = difference(*groups)
        calls += abs(gap) > noise
    return calls / trials


if __name__ == "__main__":
    for name, design in DESIGNS.items():
        cases = ((images, lead) for lead in (0, 0.05) for images in (50, 250, 2000))
        print(name, *(f"{share_called_different(design, *case):.1%}" for case in cases), sep=" | ", flush=True)
