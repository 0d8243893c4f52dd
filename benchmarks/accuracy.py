"""Validation accuracy of `wb.train` with its defaults. A seed sets both the split and the training.

python -m benchmarks.accuracy DATA MODEL
"""

import argparse
import statistics
import tempfile
import time

import workbench as wb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="class folders, or records")
    parser.add_argument("model", nargs="?", default="small")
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
            run = wb.train(records, f"{folder}/run", model=arguments.model, seed=seed, progress=False)
            scores.append((run.accuracy, run.history["val_accuracy"][-1], time.perf_counter() - began))
        print("seed {}: best epoch {:.3f}, last epoch {:.3f}, {:.0f} s".format(seed, *scores[-1]), flush=True)
    print(
        "mean: best epoch {:.3f}, last epoch {:.3f}, {:.0f} s".format(*map(statistics.mean, zip(*scores, strict=True)))
    )


if __name__ == "__main__":
    main()
