"""How long opening a dataset takes, and how much memory, for each layout at two sizes.

`python -m benchmarks.opening` opens each in a new process. With `--against CHECKOUT`, it also runs another version.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

COUNT = 20_000
CLASSES = 10
ROUNDS = 3
_MEASURE = """
import resource, sys, time
import workbench as wb
open_dataset = wb.open_dataset
start = time.process_time()
count = len(open_dataset(sys.argv[1]))
print(count, time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
_VOC = "<annotation><object><name>c{}</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></object></annotation>"  # noqa: E501


def layouts(count: int) -> dict[str, dict[str, bytes | str]]:
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(buffer, "JPEG")
    photo = buffer.getvalue()
    labels = {f"img_{n:06}": n % CLASSES for n in range(count)}
    flat = {f"images/{stem}.jpg": photo for stem in labels}
    coco = {
        "images": [{"id": stem, "file_name": f"{stem}.jpg", "height": 8, "width": 8} for stem in labels],
        "annotations": [{"image_id": stem, "category_id": k, "bbox": [1, 1, 4, 4]} for stem, k in labels.items()],
        "categories": [{"id": k, "name": f"c{k}"} for k in range(CLASSES)],
    }
    return {
        "folders": {f"c{k}/{stem}.jpg": photo for stem, k in labels.items()},
        "table": flat | {"labels.csv": "file,label\n" + "".join(f"{stem}.jpg,c{k}\n" for stem, k in labels.items())},
        "COCO": flat | {"annotations.json": json.dumps(coco)},
        "VOC": flat | {f"Annotations/{stem}.xml": _VOC.format(k) for stem, k in labels.items()},
        "YOLO": flat | {f"labels/{stem}.txt": f"{k} 0.5 0.5 0.5 0.5" for stem, k in labels.items()},
    }


def write(folder: Path, contents: dict[str, bytes | str]) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def measure(folder: Path, checkout: str) -> tuple[float, float]:
    """Return the least seconds of some rounds, and the megabytes of the whole process."""
    command = [sys.executable, "-c", _MEASURE, str(folder)]
    environment = os.environ | {"PYTHONPATH": checkout}
    rounds = [subprocess.check_output(command, cwd=checkout, env=environment).split() for _ in range(ROUNDS)]
    return min((float(seconds), float(megabytes)) for _, seconds, megabytes in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", help="the folder of another version")
    against = parser.parse_args().against
    here = str(Path(__file__).parent.parent)
    quarters = layouts(COUNT // 4)
    for name, contents in layouts(COUNT).items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, "whole"), contents)
            write(Path(folder, "quarter"), quarters[name])
            seconds, megabytes = measure(Path(folder, "whole"), here)
            growth = seconds / measure(Path(folder, "quarter"), here)[0]
            line = f"{name:8} {seconds:5.2f} s  {megabytes:4.0f} MB  {growth:.1f}× the time of a quarter"
            if against:
                line += f"  {seconds / measure(Path(folder, 'whole'), against)[0]:.2f}× the time of the other version"
            print(line, flush=True)


if __name__ == "__main__":
    main()
