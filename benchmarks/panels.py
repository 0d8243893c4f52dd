"""How the panels respond, and what they keep: python -m benchmarks.panels

Each time ends when the kernel has handed the result to the page. The browser's drawing is not timed.
"""

import gc
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from statistics import median

import numpy as np
import psutil

import workbench as wb
from workbench import samples
from workbench.explore.embedding import Embeddings
from workbench.panels.base.panel import Panel

PANEL_COUNT = 50
EMBEDDING_COUNT = 50_000
CLASS_COUNT = 10
DIMENSIONS = 1_792  # as the default model gives


def slider_milliseconds(records: wb.Dataset) -> float:
    """Move a slider of the strong recipe, and wait for the 16 tiles as PNG."""
    panel = wb.AugmentPanel(records, wb.Recipe.strong(128))
    panel.wait()
    model = panel._model
    position = next(position for position, step in enumerate(panel.recipe) if hasattr(step, "delta"))
    times = []
    for delta in np.linspace(0.05, 0.3, 60):
        start = time.perf_counter()
        model.act(model.change, (position,), "delta", float(delta))
        model.drawing.wait()
        panel._grid._loading.wait()
        times.append(time.perf_counter() - start)
    panel.close()
    return 1000 * median(times)


def megabytes_kept(make_panel: Callable[[], Panel]) -> float:
    """Drop panels without closing them, as running a cell again does."""

    def memory_after(count: int) -> int:
        for _ in range(count):
            make_panel().wait()
        gc.collect()
        return psutil.Process().memory_info().rss

    before = memory_after(3)
    return (memory_after(PANEL_COUNT) - before) / PANEL_COUNT / 1e6


def first_map_seconds() -> float:
    random = np.random.default_rng(0)
    labels = random.integers(CLASS_COUNT, size=EMBEDDING_COUNT)
    centers = random.standard_normal((CLASS_COUNT, DIMENSIONS), np.float32)
    vectors = centers[labels] + 3 * random.standard_normal((EMBEDDING_COUNT, DIMENSIONS), np.float32)
    data = wb.open_dataset(wb.Arrays(np.zeros((EMBEDDING_COUNT, 8, 8, 3), np.uint8), labels))
    space = Embeddings(data, vectors, np.arange(EMBEDDING_COUNT, dtype=np.uint64), [])
    start = time.perf_counter()
    panel = wb.BrowserPanel(data, embeddings=space)
    while panel._model.map is None and panel.error is None:
        time.sleep(0.05)
    seconds = time.perf_counter() - start
    if panel.error:
        raise panel.error
    panel.close()
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        photos = samples.drawn_flowers("photos")
        records = wb.convert(photos, "records", progress=False)
        print("| What | Measured |\n|---|---|")
        print(f"| From a slider's move to 16 tiles | {slider_milliseconds(records):.0f} ms |")
        for panel in (wb.ConverterPanel, wb.BrowserPanel, wb.AugmentPanel, wb.TrainingPanel, wb.Workbench):
            megabytes = megabytes_kept(lambda panel=panel: panel(records))
            print(f"| Memory that a dropped `{panel.__name__}` keeps | {megabytes:.1f} MB |", flush=True)
        print(f"| The first map of {EMBEDDING_COUNT:,} embeddings | {first_map_seconds():.1f} s |")


if __name__ == "__main__":
    main()
