"""The wait for `wb.train(model="pretrained")`, beside one evaluation pass over the same images, and beside two epochs.

Each is a process of its own, timed from its start to its end.

python -m benchmarks.pretrained DATA
"""

import argparse
import subprocess
import sys
import tempfile
import time

import workbench as wb

JOBS = {
    "default": "wb.train('records', 'default', model='pretrained', progress=False)",
    "evaluation pass": "wb.open_run('default').evaluate('records', split='all', progress=False)",
    "two epochs": "wb.train('records', 'epochs', model='pretrained', epochs=2, progress=False)",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="any dataset")
    arguments = parser.parse_args()
    wb.samples.download_weights()
    with tempfile.TemporaryDirectory() as folder:
        print(repr(wb.convert(arguments.data, f"{folder}/records", progress=False)))
        seconds = {}
        for name, job in JOBS.items():
            began = time.perf_counter()
            command = [sys.executable, "-c", f"import workbench as wb; print({job}.accuracy)"]
            accuracy = float(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)
            seconds[name] = time.perf_counter() - began
            print(f"{name}: {seconds[name]:.1f} s, accuracy {accuracy:.3f}", flush=True)
    print(f"The default takes {seconds['default'] / seconds['evaluation pass']:.2f} times an evaluation pass.")


if __name__ == "__main__":
    main()
