"""What finding copies costs a conversion, as a ratio within each round: python -m benchmarks.copies [DATA …]

The same conversion runs with and without fingerprints and their search. The flowers are always among the datasets.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np

import workbench as wb
from workbench import samples
from workbench.conversion import task


def without_fingerprints() -> ExitStack:
    """Exact copies are still found, by their bytes."""
    stack = ExitStack()
    stack.enter_context(mock.patch.object(task, "_spectrum", lambda encoded: 0))
    stack.enter_context(mock.patch.object(task, "terms_of", lambda spectra: np.int8(0)))
    return stack


def race(name: str, data: wb.Dataset, out: Path, rounds: int, **options: object) -> None:
    seconds: dict[bool, list[float]] = {True: [], False: []}
    for number in range(rounds + 1):
        for finds_copies in (True, False) if number % 2 else (False, True):
            with nullcontext() if finds_copies else without_fingerprints():
                began = time.perf_counter()
                wb.convert(data, out, train_size=0.8, test_size=0, progress=False, **options)
                seconds[finds_copies].append(time.perf_counter() - began)
            shutil.rmtree(out)
    kept = [without / with_them for with_them, without in zip(seconds[True][1:], seconds[False][1:], strict=True)]
    speed = len(data) / statistics.median(seconds[True][1:])
    print(f"| {name} | {speed:,.0f} | {statistics.median(kept):.2f} ({min(kept):.2f} to {max(kept):.2f}) |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print("| Conversion | Images a second | Share of the speed without the search (range) |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        out = Path(work, "out")
        race("Flowers", samples.flowers(), out, arguments.rounds)
        race("Flowers, size=224", samples.flowers(), out, arguments.rounds, size=224)
        for number, path in enumerate(arguments.data):
            # Only records can be split anew, whatever splits they came with.
            records = wb.convert(path, Path(work, str(number)), progress=False)
            race(Path(path).name, records, out, arguments.rounds)


if __name__ == "__main__":
    main()
