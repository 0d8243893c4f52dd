"""Lesson 6's experiment over several seeds: does training on dimmed images help at dusk?

python -m benchmarks.dusk [SEEDS]
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import workbench as wb
from workbench import augment as aug
from workbench import samples


@dataclass(frozen=True)
class Dim(aug.Step):
    darkest: float = 0.2

    def draw(self, seed, shape):
        return {"light": np.random.default_rng(seed).uniform(self.darkest, 1)}

    def apply(self, image, params):
        return image * params["light"]


def scores(flowers, seed, work):
    """For each recipe: the last training accuracy, and the accuracy by day and at dusk."""
    options = {"seed": seed, "overwrite": True, "progress": False}
    records = wb.convert(flowers, work / "few", size=48, train_size=150 / len(flowers), **options)[:400]
    day = records.splits["validation"]
    dusk = wb.Arrays([one.image // 3 for one in day], [one.class_index for one in day], class_names=records.class_names)
    for steps in ([aug.Resize(48)], [aug.Resize(48), Dim()]):
        run = wb.train(records, work / "run", recipe=wb.Recipe(steps), epochs=40, batch_size=16, **options)
        yield from (run.history["accuracy"][-1], run.accuracy, run.evaluate(dusk, progress=False).accuracy)


def main():
    flowers = samples.flowers()
    print("seed  plain: training, day, dusk  dimmed: training, day, dusk")
    with tempfile.TemporaryDirectory() as work:
        for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 5):
            print(seed, *(f"{score:.3f}" for score in scores(flowers, seed, Path(work))), sep="  ", flush=True)


if __name__ == "__main__":
    main()
