"""The workbench and its peers in turn, on the same images and cores: python -m benchmarks.speed"""

import argparse
import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import workbench as wb
from benchmarks import loaders, peers
from workbench import augment as aug
from workbench import samples
from workbench._util.capacity import cores
from workbench._util.threads import chunks, ordered_map
from workbench.augment.batches import as_tf_data
from workbench.augment.loader import Batches, Loader
from workbench.backend import tf
from workbench.image import codec, warp
from workbench.image.pixels import with_channels

Job = Callable[[], object]


class Bench:
    def __init__(self, work: Path, rounds: int, only: str) -> None:
        self.out, self._rounds, self._only = work / "out", rounds, only

    def wants(self, name: str) -> bool:
        return self._only in name

    def race(self, name: str, count: int, ours: Job, peer: Job, check: Callable[[object], None]) -> None:
        """Print the median speeds, and the median and range of the ratio within each round."""
        if not self.wants(name):
            return
        times: list[list[float]] = [[], []]
        for number in range(self._rounds + 1):
            for side in (0, 1) if number % 2 else (1, 0):
                began = time.perf_counter()
                result = (ours, peer)[side]()
                times[side].append(time.perf_counter() - began)
                if number == 0:  # the first round warms up, and has its output checked
                    check(result)
                del result  # outside the timing
                shutil.rmtree(self.out) if self.out.is_dir() else self.out.unlink(missing_ok=True)
        ratios = [theirs / own for own, theirs in zip(times[0][1:], times[1][1:], strict=True)]
        own, theirs = (count / statistics.median(side[1:]) for side in times)
        spread = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {name} | {own:,.0f} | {theirs:,.0f} | {spread} |", flush=True)

    def wrote(self, count: int) -> Callable[[object], None]:
        def check(_: object) -> None:
            paths = [*self.out.glob("train-*"), *self.out.glob("validation-*")] if self.out.is_dir() else [self.out]
            assert sum(len(batch) for batch in tf.data.TFRecordDataset(list(map(str, paths))).batch(500)) == count

        return check


def decoding(files: list[bytes]) -> Job:
    def decode_all() -> None:
        with ordered_map(lambda part: [codec.decode(files[n]).shape for n in part], chunks(len(files), 32)) as parts:
            list(parts)

    return decode_all


def epoch(make: Callable[[], object]) -> Job:
    """Read one pass. The job returns its iterator too, since freeing that may wait seconds for tf.data's tuner."""

    def read() -> tuple[list, object]:
        iterator = iter(make())
        return [(tuple(images.shape), images.dtype) for images, _ in iterator], iterator

    return read


def gave(count: int) -> Callable[[object], None]:
    def check(result: object) -> None:
        batches, _ = result
        assert sum(shape[0] for shape, _ in batches) == count
        assert all(shape[1:] == (227, 227, 3) and dtype == np.float32 for shape, dtype in batches)

    return check


def with_cache_of(size: int, records: wb.Records, recipe: wb.Recipe) -> Job:
    """Epochs of `wb.train_batches`, on a machine with so many bytes of room for decoded pixels."""
    batches = Batches(records, recipe, batch_size=32, seed=0, loader=Loader(records, cache_bytes=size))
    dataset = as_tf_data(batches, lambda batch: [batch.labels], itertools.count().__next__)
    return epoch(lambda: dataset)


def cifar_rows(photos: list[bytes], count: int) -> np.ndarray:
    """A label byte and three planes of 32 × 32 for each row: random crops, so that few are copies of another."""
    random = np.random.default_rng(0)
    small = [with_channels(warp.resize(codec.decode(photo), (96, 96)), 3) for photo in photos]
    rows = np.zeros((count, 3073), np.uint8)
    rows[:, 0] = random.integers(5, size=count)
    for number, (top, left) in enumerate(random.integers(65, size=(count, 2))):
        rows[number, 1:] = small[number % len(small)][top : top + 32, left : left + 32].transpose(2, 0, 1).ravel()
    return rows


def converting(bench: Bench, folder: Path, work: Path) -> None:
    count, out = len(wb.ImageFolder(folder)), bench.out
    check = bench.wrote(count)

    def convert(source: object, **options: object) -> Job:
        return lambda: wb.convert(source, out, progress=False, **options)

    def command(*arguments: object) -> Job:
        return lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)

    bench.race("Folder to records / Pillow loop", count, convert(folder), lambda: peers.pillow_loop(folder, out), check)
    photos = [path.read_bytes() for path, _ in loaders.labelled(folder)]
    bench.race("Limit: folder / decoding alone", count, convert(folder), decoding(photos), lambda _: None)
    whole = command("-m", "workbench", "convert", folder, out), command("-c", peers.PLAIN_SCRIPT, folder, out)
    bench.race("Whole command / plain script", count, *whole, check)
    raw = convert(folder, size=224, fit="stretch", layout="simple", encoding="raw")
    bench.race("Folder to raw 224 / OpenCV loop", count, raw, lambda: peers.opencv_loop(folder, out), check)

    binary = work / "data.bin"
    cifar_rows(photos, 50_000).tofile(binary)
    cifar = convert(wb.CifarBin(binary, shape=(32, 32, 3), label_bytes=1, channels_first=True), layout="simple")
    bench.race(
        "CIFAR / one Example a record",
        50_000,
        cifar,
        lambda: peers.example_for_each_record(binary, out),
        bench.wrote(50_000),
    )
    bench.race("Limit: CIFAR / copying the file", 50_000, cifar, lambda: shutil.copyfile(binary, out), lambda _: None)


def batching(bench: Bench, folder: Path, work: Path) -> None:
    records = wb.convert(folder, work / "256", size=256, train_size=1, shards=4, progress=False)
    count, shards = len(records), [str(path) for path in records.path.glob("train-*")]
    jpegs = [example.features["image/encoded"][0] for example in records]
    for example, jpeg in zip(records, jpegs, strict=True):  # the same JPEGs, for peers that read files
        (work / "files" / example.class_name).mkdir(parents=True, exist_ok=True)
        (work / "files" / example.class_name / f"{example.index}.jpg").write_bytes(jpeg)

    check = gave(count)
    classic, by_hand = wb.Recipe.classic(), peers.classic_tf_data(shards)
    first = epoch(lambda: wb.train_batches(records, classic))
    bench.race("Classic, first epoch / tf.data", count, first, epoch(lambda: peers.classic_tf_data(shards)), check)
    bench.race("Limit: first epoch / decoding alone", count, first, decoding(jpegs), lambda _: None)
    cached, with_layers = wb.train_batches(records, classic), peers.classic_keras_layers(work / "files")
    bench.race("Classic, later epochs / tf.data", count, epoch(lambda: cached), epoch(lambda: by_hand), check)
    bench.race("Classic, later epochs / Keras layers", count, epoch(lambda: cached), epoch(lambda: with_layers), check)
    tenth = with_cache_of(count * 256 * 256 * 3 // 10, records, classic)
    bench.race("Classic, ten times the cache / tf.data", count, tenth, epoch(lambda: by_hand), check)
    moves = [aug.Rotate(20), aug.Zoom(0.9, 1.1), aug.RandomCrop(227), aug.Flip()]
    warping = wb.Recipe([*moves, aug.Brightness(0.2), aug.Contrast(), aug.Saturation(), aug.Clip()])
    for name, recipe, peer in (
        ("TensorFlow code, classic / tf.data", classic, by_hand),
        ("TensorFlow code, warps and color / Keras layers", warping, peers.warping_keras_layers(shards)),
    ):
        generated = peers.with_generated_code(shards, recipe.tensorflow_code())
        bench.race(name, count, epoch(generated.__iter__), epoch(peer.__iter__), check)
    warped = wb.train_batches(records, warping)
    for name, loader in loaders.LOADERS.items():
        if bench.wants(name := f"Warps and color / Albumentations in {name}"):
            bench.race(name, count, epoch(lambda: warped), epoch(loader(work / "files")), check)

    panel = wb.AugmentPanel(records, classic)
    model = panel._model

    def slide() -> bytes:
        model._checking.cancel()  # a moving slider keeps the slower checks from starting
        model.act(model.change, (0,), "size", 455 - model.recipe[0].size)  # 227 and 228, which changes every tile
        model.drawing.wait()
        panel._grid._loading.wait()
        model._checking.cancel()
        return panel._grid.delivery[15]["png"]

    def is_png(data: object) -> None:
        assert data.startswith(b"\x89PNG")

    bench.race(
        "Slider to grid / tf.data and matplotlib (tiles)", 16, slide, lambda: peers.matplotlib_grid(shards), is_png
    )
    print(f"\nEach cached image of the classic recipe holds the GIL for {lock_time(records, classic):.0f} µs.")


def large_photos(bench: Bench, folder: Path, work: Path) -> None:
    """Flowers enlarged to six megapixels, with a camera's noise, which is what makes a JPEG slow to decode."""
    name, count, random = "Six megapixels, no cache / tf.data", 128, np.random.default_rng(0)
    if not bench.wants(name):
        return
    noise = random.normal(0, 4, (2000, 3000, 3)).astype(np.float32)
    for number, (path, label) in enumerate(loaders.labelled(folder)[:count]):
        pixels = (warp.resize(codec.decode(path.read_bytes()), (2000, 3000)) + noise).clip(0, 255).astype(np.uint8)
        (work / "large" / str(label)).mkdir(parents=True, exist_ok=True)
        (work / "large" / str(label) / f"{number}.jpg").write_bytes(codec.encode(pixels, "jpeg", 90))
    records = wb.convert(work / "large", work / "6", train_size=1, shards=4, progress=False)
    by_hand = peers.cropping_tf_data([str(path) for path in records.path.glob("train-*")])
    bench.race(name, count, with_cache_of(0, records, wb.Recipe.light(227)), epoch(lambda: by_hand), gave(count))


def lock_time(records: wb.Records, recipe: wb.Recipe) -> float:
    """At least: the time for images of 2 × 2 pixels, which is all Python and no arithmetic."""
    tiny = wb.Recipe([aug.RandomCrop(2), *recipe[1:]])
    batches = Batches(records, tiny, batch_size=len(records), seed=None)
    times = []
    for number in range(6):  # the first fills the cache
        began = time.thread_time()
        batches.load(number, 0)
        times.append(time.thread_time() - began)
    return 1e6 * statistics.median(times[1:]) / len(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="the jobs whose name has this text")
    arguments, folder = parser.parse_args(), samples.flowers().path
    print(f"{cores()} cores\n\n| Job / peer | Ours, images a second | Peer | Ratio (range) |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        for group in (converting, batching, large_photos):
            group(Bench(Path(work), arguments.rounds, arguments.only), folder, Path(work))


if __name__ == "__main__":
    main()
