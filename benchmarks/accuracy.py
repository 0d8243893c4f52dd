"""Accuracy on held-out images, and calibration of `wb.train` with its defaults.

A seed sets both the split and the training.

python -m benchmarks.accuracy DATA MODEL
"""

import argparse
import statistics
import tempfile
import time

import workbench as wb
from workbench.models import head

ROW = (
    "accuracy {:.3f}, luckiest epoch {:.3f}, last epoch {:.3f}, temperature {:.2f}, "
    "calibration error {:.3f} ({:.3f} before calibrating), {:.0f} s"
)


def calibration_figures(run: wb.Run, records: wb.Records) -> tuple[float, float, float]:
    """The best epoch's temperature, and its calibration error with and without it, on a test split if there is one."""
    held_out = records.splits.get("test") or records.splits.get("validation")
    if "train" not in records.splits:
        held_out = records.select(run.evaluate(records, progress=False).indices)
    scores = run.evaluate(held_out, split="all", progress=False)
    temperature = run._state.temperatures[run.best_epoch - 1]
    undone = scores.probabilities.astype(float) ** temperature
    bins = head.reliability(undone / undone.sum(axis=1, keepdims=True), scores.labels)
    return temperature, scores.calibration_error, head.calibration_error(bins)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="class folders, or records")
    parser.add_argument("model", nargs="?", default="small")
    parser.add_argument("--preset")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    source, scores = wb.open_dataset(arguments.data, progress=False), []
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as folder:
            records = (
                source
                if isinstance(source, wb.Records)
                else wb.convert(source, f"{folder}/records", seed=seed, progress=False)
            )
            began = time.perf_counter()
            run = wb.train(
                records, f"{folder}/run", model=arguments.model, preset=arguments.preset, seed=seed, progress=False
            )
            seconds = time.perf_counter() - began
            by_epoch = run.history["val_accuracy"]
            scores.append((run.accuracy, max(by_epoch), by_epoch[-1], *calibration_figures(run, records), seconds))
        print(f"seed {seed}: {ROW.format(*scores[-1])}", flush=True)
    print(f"mean: {ROW.format(*map(statistics.mean, zip(*scores, strict=True)))}")


if __name__ == "__main__":
    main()
