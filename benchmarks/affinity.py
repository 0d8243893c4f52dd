"""`wb.affinity` beside real training runs, on the flowers and on letters: python -m benchmarks.affinity

For each step, the small model is trained from scratch with it and without it. Two changes in accuracy are set beside
the probe's: that of the model without it on augmented images, and that of training with it on clean ones.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import workbench as wb
from workbench import augment as aug
from workbench import samples

STEPS = {
    "flowers": [aug.Flip(), aug.Rotate(30), aug.Hue(180), aug.Blur(6), aug.Cutout(0.7, p=1)],
    "letters": [aug.Flip("vertical"), aug.Rotate(10), aug.Brightness(0.1)],
}


def letters(per_class: int = 100) -> wb.Dataset:
    """Upside down, b is p, d is q, n is u and M is W."""
    random, images, labels = np.random.default_rng(0), [], list("bpdqnuMWae") * per_class
    for letter in labels:
        images.append(np.full((64, 64, 3), random.integers(150, 256), np.uint8))
        at, font = random.integers((8, 38), (18, 48)).tolist(), int(random.choice([0, 2, 3, 4]))
        ink, size = random.integers(0, 100, 3).tolist(), random.uniform(1.2, 1.8)
        cv2.putText(images[-1], letter, at, font, size, ink, int(random.integers(1, 4)), cv2.LINE_AA)
    return wb.Arrays(images, labels)


def on_augmented(run: wb.Run, records: wb.Records, recipe: wb.Recipe) -> float:
    held = records.splits["validation"]
    shown = wb.preview(held, recipe, count=len(held))
    return float(np.mean(run.model.predict(shown.images, verbose=0).argmax(axis=1) == shown.labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    seeds, rows = range(parser.parse_args().seeds), []
    print("| Data | Step | The probe | A trained model, on augmented images | Training with the step |")
    print("|---|---|---|---|---|")
    for name, source in (("flowers", samples.flowers()), ("letters", letters())):
        with tempfile.TemporaryDirectory() as folder:
            records = wb.convert(source, f"{folder}/records", size=128, train_size=0.75, progress=False)
            began = time.perf_counter()
            report = wb.affinity(records, wb.Recipe(STEPS[name]), progress=False)
            print(
                f"| {name} | None: {time.perf_counter() - began:.0f} s for all | {report.baseline:.3f} | | |",
                flush=True,
            )
            if not seeds:
                print(report)
                continue

            def runs(*steps: aug.Step, records: wb.Records = records, work: Path = Path(folder)) -> list[wb.Run]:
                options = {"recipe": wb.Recipe([*steps, aug.Resize(32)]), "epochs": 15, "progress": False}
                return [wb.train(records, tempfile.mkdtemp(dir=work), seed=seed, **options) for seed in seeds]

            plain = runs()
            clean = np.mean([run.accuracy for run in plain])
            for effect in report.steps:
                recipe = wb.Recipe([effect.step, aug.Resize(32)])
                shifted = np.mean([on_augmented(run, records, recipe) for run in plain]) - clean
                trained = np.mean([run.accuracy for run in runs(effect.step)]) - clean
                rows.append(100 * np.array([-effect.drop, shifted, trained]))
                cells = f"{rows[-1][0]:+.1f} ± {100 * effect.margin:.1f} | {rows[-1][1]:+.1f} | {rows[-1][2]:+.1f}"
                print(f"| {name} | `{effect.step!r}` | {cells} |", flush=True)
    if rows:
        print(
            "\nThe probe correlates with the two at {:.2f} and {:.2f}.".format(*np.corrcoef(np.transpose(rows))[0, 1:])
        )


if __name__ == "__main__":
    main()
