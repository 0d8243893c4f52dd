"""Time and peak memory as the data grows, each job in a new process: python -m benchmarks.growth [GROUP …]

It needs Linux, and about 7 GB of free disk.
"""

import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from workbench import samples
from workbench.image import codec, warp
from workbench.image.pixels import with_channels
from workbench.tfrecord import framing, proto

_MEASURED = """
import os, re, shutil, time, workbench as wb
os.environ["WORKBENCH_CACHE"] = "cache"
{setup}
began = time.perf_counter()
{job}
print(time.perf_counter() - began, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
_OPEN = "records = wb.open_records('records')"


def measure(name: str, job: str, work: Path, setup: str = _OPEN) -> None:
    code = _MEASURED.format(setup=setup, job=job)
    seconds, kilobytes = subprocess.run(
        [sys.executable, "-c", code], cwd=work, capture_output=True, check=True
    ).stdout.split()
    print(f"| {name} | {float(seconds):.3f} | {int(kilobytes) / 1000:.0f} |", flush=True)


def many_images(work: Path, photos: list[np.ndarray]) -> None:
    """Random 48-pixel crops of the flowers."""
    random, made = np.random.default_rng(0), 0
    for count in (10_000, 100_000):
        for number in range(made, count):
            photo = photos[number % len(photos)]
            top, left = (random.integers(side - 47) for side in photo.shape[:2])
            path = work / "images" / str(number % 10) / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(codec.encode(photo[top : top + 48, left : left + 48], "jpeg", 80))
        made = count
        measure(f"convert {count:,}", "wb.convert('images', 'records', overwrite=True)", work, "wb.convert")
        measure(f"open {count:,}", _OPEN, work, "wb.open_records")
        measure(f"verify {count:,}", "assert not records.verify()", work)
        measure(f"audit {count:,}", "wb.audit(records)", work, f"{_OPEN}; wb.audit")
        epoch = "for _ in wb.train_batches(records, wb.Recipe.cifar(48)): pass"
        measure(f"one epoch of {count:,}", epoch, work, f"{_OPEN}; wb.train_batches")


def annotations(work: Path, photos: list[np.ndarray]) -> None:
    """Ten boxes an image, in each layout. The images are links to one file."""
    (work / "one.jpg").write_bytes(codec.encode(photos[0][:48, :48], "jpeg", 80))
    lefts = range(0, 40, 4)
    box = (
        "<object><name>bee</name><bndbox><xmin>{0}</xmin><ymin>1</ymin><xmax>44</xmax><ymax>9</ymax></bndbox></object>"
    )
    beside = {
        "VOC": (".xml", f"<annotation>{''.join(box.format(left + 1) for left in lefts)}</annotation>"),
        "YOLO": (".txt", "".join(f"0 {(left + 4) / 48} 0.5 0.1 0.1\n" for left in lefts)),
    }
    for count, layout in itertools.product((10_000, 100_000), ("COCO", "a table", *beside)):
        (folder := work / "set").mkdir()
        for number in range(count):
            (folder / f"{number}.jpg").symlink_to(work / "one.jpg")
            if layout in beside:
                (folder / f"{number}{beside[layout][0]}").write_text(beside[layout][1])
        boxes = itertools.product(range(count), lefts)
        if layout == "COCO":
            document = {
                "images": [{"id": number, "file_name": f"{number}.jpg"} for number in range(count)],
                "categories": [{"id": 1, "name": "bee"}],
                "annotations": [{"image_id": n, "category_id": 1, "bbox": [left, 0, 8, 8]} for n, left in boxes],
            }
            (folder / "all.json").write_text(json.dumps(document))
        elif layout == "a table":
            rows = "".join(f"{number}.jpg,bee,{left},0,44,8\n" for number, left in boxes)
            (folder / "all.csv").write_text(f"file,class,xmin,ymin,xmax,ymax\n{rows}")
        job = "assert len(wb.convert('set', 'records', overwrite=True)[0].boxes) == 10"
        measure(f"convert {10 * count:,} boxes from {layout}", job, work, "wb.convert")
        shutil.rmtree(folder)


def namesakes(work: Path, photos: list[np.ndarray]) -> None:
    """A table from another machine, whose images all have one name. They are links to one file."""
    (work / "one.png").write_bytes(codec.encode(photos[0][:8, :8], "png"))
    for count in (2_000, 20_000):
        for number in range(count):
            (work / f"set/c{number}").mkdir(parents=True)
            (work / f"set/c{number}/0.png").symlink_to(work / "one.png")
        for folder, found, which in (("c", count, "that are here"), ("x", 0, "that are not")):
            rows = "".join(f"data/{folder}{number}/0.png,class {number % 10}\n" for number in range(count))
            (work / "set/labels.csv").write_text(f"file,label\n{rows}")
            job = f"assert len(wb.ImageList('set/labels.csv')) == {found}"
            measure(f"a table of {count:,} namesakes in folders {which}", job, work, "wb.ImageList")
        shutil.rmtree(work / "set")


def foreign_shards(work: Path, photos: list[np.ndarray]) -> None:
    """Four records in each, and an empty cache."""
    image = codec.encode(photos[0][:8, :8], "png")
    content = b"".join(framing.frame(proto.serialize({"image": image, "label": label})) for label in range(4))
    for count in (250, 2_500):
        (folder := work / str(count)).mkdir()
        for number in range(count):
            (folder / f"train-{number:05}-of-{count:05}").write_bytes(content)
        one_by_one = f"for name in os.listdir('{count}'): wb.open_records('{count}/' + name, class_names=list('abcd'))"
        for how, job in (("together", f"wb.open_records('{count}')"), ("one by one", one_by_one)):
            measure(f"open {count:,} foreign shards {how}", job, work, "wb.open_records")
            shutil.rmtree(work / "cache")


def fixed_camera(work: Path, photos: list[np.ndarray]) -> None:
    """One scene, with noise and a small thing that moves, beside as many unrelated images of that size."""
    random, scene = np.random.default_rng(0), warp.resize(photos[0], (240, 320))

    def frame(number: int) -> np.ndarray:
        pixels, (top, left) = scene + random.normal(0, 2, scene.shape), random.integers((200, 280))
        pixels[top : top + 40, left : left + 40] = random.integers(0, 256, 3)
        return pixels.clip(0, 255).astype(np.uint8)

    def crop(number: int) -> np.ndarray:
        photo = photos[number % len(photos)]
        top, left = (random.integers(side // 2) for side in photo.shape[:2])
        return warp.resize(photo[top : top + photo.shape[0] // 2, left : left + photo.shape[1] // 2], (240, 320))

    for count, (what, make) in itertools.product((1_000, 10_000), (("unrelated images", crop), ("frames", frame))):
        (folder := work / "images").mkdir()
        for number in range(count):
            (folder / f"{number}.jpg").write_bytes(codec.encode(make(number), "jpeg", 85))
        measure(f"audit {count:,} {what}", "wb.audit(wb.ImageFolder('images', labels=None))", work, "wb.audit")
        shutil.rmtree(folder)


def decisions(work: Path, photos: list[np.ndarray]) -> None:
    setup = """
import numpy as np
data = wb.Arrays(np.random.default_rng(0).integers(0, 256, ({count}, 4, 4, 3), np.uint8), np.arange({count}) % 2)
decisions = wb.Decisions('decisions.json')
"""
    for how, job, counts in (
        ("one by one", "for example in data: decisions.relabel(example, 'new')", (500, 5_000)),
        ("in one call", "decisions.relabel(data, ['new'] * len(data))", (10_000, 100_000)),
    ):
        for count in counts:
            measure(f"{count:,} decisions {how}", job, work, setup.format(count=count))
            (work / "decisions.json").unlink()


def binaries(work: Path, photos: list[np.ndarray]) -> None:
    for name, side, count in (
        ("0.2 GB .bin", 32, 65_000),
        ("2 GB .bin", 32, 650_000),
        ("a million records", 8, 1_000_000),
    ):
        with (work / "data.bin").open("wb") as file:
            for block in range(count // 5000):
                file.write(np.random.default_rng(block).integers(0, 10, (5000, 1 + 3 * side * side), np.uint8).data)
        source = f"wb.CifarBin('data.bin', shape=({side}, {side}, 3), label_bytes=1, channels_first=True)"
        shutil.rmtree(work / "records", ignore_errors=True)
        measure(f"only copy {name}", "shutil.copyfile('data.bin', 'copy.bin')", work, "")
        (work / "copy.bin").unlink()
        measure(f"convert {name}", f"wb.convert({source}, 'records', layout='simple')", work, "wb.convert")
    measure("import and open a million", f"{_OPEN}; records._repr_html_()", work, "")
    for page, part in (("first", ":16"), ("last", "-16:")):
        measure(f"its {page} page", f"[example.image for example in records[{part}]]", work)
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "workbench", "inspect", "records"], cwd=work, capture_output=True, check=True)
    print(f"| `workbench inspect` on it, whole command | {time.perf_counter() - began:.3f} | |")
    measure("`import workbench`", "import sys; del sys.modules['workbench']; import workbench", work, "")


def large_photos(work: Path, photos: list[np.ndarray]) -> None:
    grain = np.random.default_rng(0).integers(0, 12, (3000, 4000, 1), np.uint8)
    for number, photo in enumerate(photos[:40]):
        path = work / "images" / str(number % 2) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(codec.encode(warp.resize(photo // 10 * 9, (3000, 4000)) + grain, "jpeg", 85))
    measure("convert 40 photos of 12 MP", "wb.convert('images', 'records')", work, "wb.convert")
    measure("browse a page of them", "wb.BrowserPanel(records).wait()", work, f"{_OPEN}; wb.BrowserPanel")
    measure("preview 16 of them", "wb.preview(records, wb.Recipe.light())", work, f"{_OPEN}; wb.preview")


def large_png(work: Path, photos: list[np.ndarray]) -> None:
    (work / "images/a").mkdir(parents=True)
    for side in (5_000, 10_000):
        (work / "images/a/0.png").write_bytes(codec.encode(warp.resize(photos[0], (side, side)), "png"))
        job = "wb.convert('images', 'records', size=224, overwrite=True)"
        measure(f"shrink a PNG of {side * side // 10**6} MP", job, work, "wb.convert")


def embeddings(work: Path, photos: list[np.ndarray]) -> None:
    """Made-up vectors of the default model's size, in ten classes."""
    setup = """
import numpy as np
from workbench.explore.embedding import Embeddings
random, labels = np.random.default_rng(0), np.arange({count}) % 10
vectors = random.random(({count}, 1792), np.float32)
vectors[:, :10] += 5 * np.eye(10)[labels]
data = wb.open_dataset(wb.Arrays(np.zeros(({count}, 2, 2, 1), np.uint8), labels))
space = Embeddings(data, vectors, np.arange({count}), [])
"""
    for job, count in itertools.product(("suspect_labels", "outliers", "map"), (5_000, 50_000)):
        measure(f"{job} of {count:,}", f"space.{job}(progress=False)", work, setup.format(count=count))


def many_classes(work: Path, photos: list[np.ndarray]) -> None:
    """The peak of loading the model stands beside each, since most of the memory is TensorFlow's."""
    data = """
import numpy as np
data = wb.Arrays(np.random.default_rng(0).integers(0, 256, (5000, 8, 8, 3), np.uint8), np.arange(5000) % {classes})
"""
    for classes in (500, 5_000):
        made = data.format(classes=classes)
        job = "wb.train(data, 'run', validation=data[:64], epochs=1, batch_size=500, overwrite=True)"
        measure(f"train one epoch on {classes:,} classes", job, work, made)
        setup = f"{made}run = wb.open_run('run'); run.predict(data[:64])"
        measure(f"load a model of {classes:,} classes", "pass", work, setup)
        measure("evaluate and show 5,000 images", "run.evaluate(data)._repr_html_()", work, setup)
        measure("predict 5,000 images", "run.predict(data)", work, setup)


GROUPS = (
    many_images, annotations, namesakes, foreign_shards, fixed_camera, decisions, binaries, large_photos, large_png,
    many_classes, embeddings,
)  # fmt: skip


def main() -> None:
    photos = [
        with_channels(codec.decode(path.read_bytes()), 3) for path in sorted(samples.flowers().path.glob("*/*.jpg"))
    ]
    print("| Job | Seconds | Peak memory, MB |\n|---|---|---|")
    for group in GROUPS:
        if sys.argv[1:] and group.__name__ not in sys.argv[1:]:
            continue
        with tempfile.TemporaryDirectory() as work:
            group(Path(work), photos)


if __name__ == "__main__":
    main()
