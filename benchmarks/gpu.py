"""Prove that training works on this machine's GPU, and tell how long the GPU waits for batches.

    [KERAS_BACKEND=torch|jax] python -m benchmarks.gpu

It needs no data and no network, and no TensorFlow under another backend. Without a GPU it checks
the same on the CPU, at a smaller size. It exits with 1 if a check fails.
"""

import argparse
import statistics
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np

import workbench as wb
from workbench import samples
from workbench._util.capacity import cores
from workbench.augment.loader import Batches
from workbench.backend import keras
from workbench.models import architectures
from workbench.models.device import BACKEND, Device, present
from workbench.training.trainer import compile_model

HAS_GPU = "GPU:0" in present()
RECIPE = wb.Recipe.light(32)
EPOCHS = 8


class Stop(Exception):
    pass


def stop_in(epoch: int):
    def watch(progress: wb.Progress) -> None:
        if progress.detail.get("epoch") == epoch and "loss" in progress.detail:
            raise Stop

    return watch


def place_of(variable) -> str:
    value = variable.value
    return str(next(iter(value.devices())) if BACKEND == "jax" else value.device).lower()


def gap(first: wb.Run, second: wb.Run, epochs: int = EPOCHS) -> float:
    return float(np.abs(np.subtract(first.history["loss"][:epochs], second.history["loss"][:epochs])).max())


class Checks:
    """Each returns what it saw, or raises."""

    def __init__(self, work: Path) -> None:
        self.work = work
        self.records = wb.convert(
            samples.drawn_flowers(work / "few", progress=False), work / "48", size=48, progress=False
        )
        self.run = self.train("default")

    def train(self, name: str, **options) -> wb.Run:
        options = {"recipe": RECIPE, "epochs": EPOCHS, "progress": False} | options
        return wb.train(self.records, self.work / name, **options)

    def device_choice(self) -> str:
        seen = []

        def spy(shape, classes):
            seen.append(architectures.build("small", shape, classes, steps=10))
            return seen[-1]

        places = []
        for devices in (None, "CPU:0"):
            self.train("spied", model=spy, epochs=1, devices=devices, overwrite=True)
            places.append(place_of(seen[-1].trainable_variables[0]))
        assert ("cpu" not in places[0]) == HAS_GPU and "cpu" in places[1], places
        return f"weights on {places[0]} by default, and on {places[1]} when asked"

    def learning(self) -> str:
        scored = self.run.evaluate(self.records, progress=False)
        assert scored.accuracy > 2 * scored.baseline and abs(scored.accuracy - self.run.accuracy) < 0.03, scored
        return f"accuracy {scored.accuracy:.2f} against a baseline of {scored.baseline:.2f}"

    def mixed_precision(self) -> str:
        half, full = (self.train(f"mixed-{is_on}", mixed_precision=is_on, epochs=2) for is_on in (True, False))
        saved = [keras.saving.load_model(run.path / "epoch-002.keras", compile=False) for run in (half, full)]
        assert [model.layers[2].compute_dtype for model in saved] == ["float16", "float32"]
        assert saved[0].output.dtype == "float32" and gap(half, full) < 0.15, gap(half, full)
        return f"loss within {gap(half, full):.3f} of float32's"

    def compilation(self) -> str:
        compiled, plain = (
            self.train(f"xla-{is_on}", xla=is_on, epochs=1, mixed_precision=False) for is_on in (True, False)
        )
        assert compiled.device != plain.device and gap(compiled, plain) < 0.05, gap(compiled, plain)
        return f"loss within {gap(compiled, plain):.4f} of the uncompiled model's"

    def stop_and_resume(self) -> str:
        with suppress(Stop):
            self.train("stopped", progress=stop_in(3))
        assert len(wb.open_run(self.work / "stopped").history["loss"]) == 2
        resumed = self.train("stopped", resume=True)
        # A GPU adds in no fixed order, and training spreads the difference.
        assert resumed.finished and gap(resumed, self.run) <= (0.15 if HAS_GPU else 0), gap(resumed, self.run)
        return f"loss within {gap(resumed, self.run):.3f} of an unbroken run's"

    def resume_elsewhere(self) -> str:
        with suppress(Stop):
            self.train("moved", epochs=2, progress=stop_in(2), mixed_precision=True)
        moved = self.train("moved", epochs=2, resume=True, devices="CPU:0", mixed_precision=False)
        steps = int(keras.saving.load_model(moved.path / "epoch-002.keras").optimizer.iterations.numpy())
        in_one_epoch = -(-len(self.records.splits["train"]) // moved.settings["batch_size"])
        assert in_one_epoch < steps <= 2 * in_one_epoch, steps
        return f"in float32 on the CPU, with the optimizer at step {steps}"

    def agreement_with_the_cpu(self) -> str:
        here, on_cpu = (
            self.train(f"on-{number}", devices=devices, epochs=1, mixed_precision=False)
            for number, devices in enumerate((None, "CPU:0"))
        )
        answers = [
            here.evaluate(self.records, devices=devices, progress=False).probabilities for devices in (None, "CPU:0")
        ]
        apart = float(np.abs(answers[0] - answers[1]).max())
        assert gap(here, on_cpu) < 0.1 and apart < 0.01, (gap(here, on_cpu), apart)
        return f"loss within {gap(here, on_cpu):.3f}, and one model's probabilities within {apart:.1e}"


def speeds(work: Path, records: wb.Records, model: str, side: int, batch_size: int) -> tuple[float, float, float]:
    """Images a second: in training, from batches that wait in memory, and of the loader alone. Medians of 3 epochs."""
    recipe, times = wb.Recipe.light(side), {}
    batches = Batches(records.splits["train"], recipe, batch_size=batch_size, seed=0)
    steps = batches.steps

    def watch(progress: wb.Progress) -> None:
        times.setdefault(progress.detail.get("epoch"), {})[progress.done] = time.perf_counter()

    def per_second(ends: list[float]) -> float:
        return batch_size * (steps - 2) / (ends[steps - 2] - ends[0])  # but for the first batch and the short last one

    wb.train(
        records,
        work / model,
        recipe=recipe,
        model=model,
        epochs=4,
        batch_size=batch_size,
        progress=watch,
        overwrite=True,
    )
    ours = statistics.median(per_second(list(times[epoch].values())[1:]) for epoch in (2, 3, 4))

    loading = []
    for epoch in range(4):
        loading.append(per_second([time.perf_counter() for _ in batches.epoch(epoch)]))

    device, ends = Device(), []
    ready = [(batch.images.copy(), batch.labels) for batch in map(batches.load, [0, 0], [0, 1])]
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: ends.append((float(logs["loss"]), time.perf_counter())[1])
    )
    with device.scope():
        network = architectures.build(model, batches.shape, len(records.class_names), steps=steps)
        compile_model(network, 1e-3, 4 * steps, device.compiles, device.mixed_precision)
        network.fit(
            (ready[step % 2] for step in range(4 * steps)),
            steps_per_epoch=4 * steps,
            callbacks=[clock],
            shuffle=False,
            verbose=0,
        )
    from_memory = statistics.median(per_second(ends[epoch * steps :]) for epoch in (1, 2, 3))
    return ours, from_memory, statistics.median(loading[1:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip", nargs="*", default=[], help="names of checks, or speed")
    skipped, failures = parser.parse_args().skip, 0
    print(f"Keras {keras.__version__} on {BACKEND} {sys.modules[BACKEND].__version__}: {Device()}, {cores()} cores\n")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        checks = Checks(work)
        for name in [name for name in vars(Checks) if not name.startswith("_") and name not in ("train", *skipped)]:
            try:
                print(f"ok      {name.replace('_', ' ')}: {getattr(checks, name)()}", flush=True)
            except Exception:
                failures += 1
                print(f"FAILED  {name.replace('_', ' ')}\n{traceback.format_exc()[-1500:]}", flush=True)
        if "speed" not in skipped:
            flowers = samples.drawn_flowers(work / "many", per_class=80, progress=False)
            # Copies cost the loader as much as new images would, and are far quicker to make.
            once = wb.convert(flowers, work / "once", size=256, train_size=0.95, progress=False)
            records = wb.convert([once] * (16 if HAS_GPU else 1), work / "256", progress=False)
            print("\n| Model, side, batch | Images a second | Fed from memory | Ratio | The loader alone |")
            print("|---|---|---|---|---|")
            for job in (
                [("small", 64, 256), ("resnet", 128, 256), ("resnet", 224, 128)] if HAS_GPU else [("small", 64, 32)]
            ):
                ours, from_memory, loading = speeds(work, records, *job)
                cells = ", ".join(map(str, job)), f"{ours:,.0f}", f"{from_memory:,.0f}", f"{ours / from_memory:.2f}"
                print(f"| {' | '.join(cells)} | {loading:,.0f} |", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
