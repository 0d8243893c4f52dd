"""Validation accuracy and calibration of `wb.train` with its defaults. A seed sets both the split and the training.

python -m benchmarks.accuracy DATA MODEL
"""

import argparse
import statistics
import tempfile
import time

import workbench as wb
from workbench.models import calibration
from workbench.training.run import state_of

ROW = "best epoch {:.3f}, last epoch {:.3f}, calibration error {:.3f} ({:.3f} before calibrating), {:.0f} s"


def calibration_errors(run: wb.Run, records: wb.Records) -> tuple[float, float]:
    scores = run.evaluate(records, progress=False)
    undone = scores.probabilities.astype(float) ** state_of(run).temperatures[run.best_epoch - 1]
    bins = calibration.reliability(undone / undone.sum(axis=1, keepdims=True), scores.labels)
    return scores.calibration_error, calibration.calibration_error(bins)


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
            scores.append((run.accuracy, run.history["val_accuracy"][-1], *calibration_errors(run, records), seconds))
        print(f"seed {seed}: {ROW.format(*scores[-1])}", flush=True)
    print(f"mean: {ROW.format(*map(statistics.mean, zip(*scores, strict=True)))}")


if __name__ == "__main__":
    main()
