"""What the workbench takes from the machine and the process, and what it leaves behind."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import class_tree, encoded, make_tree, photo, python, write_records
from workbench._util import cache, capacity, files
from workbench.augment.loader import Batches, Loader

CGROUPS = {
    "version 2": {
        "self": b"0::/pod/box\n",
        "fs/pod/cpu.max": b"250000 100000\n",
        "fs/pod/box/cpu.max": b"max 100000\n",
        "fs/pod/box/memory.max": b"1000000\n",
        "fs/pod/box/memory.current": b"900000\n",
        "fs/pod/box/memory.stat": b"anon 5\ninactive_file 300000\n",
    },
    "version 1": {
        "self": b"4:memory:/box\n3:cpu,cpuacct:/box\n",
        "fs/cpu/cpu.cfs_quota_us": b"250000\n",
        "fs/cpu/cpu.cfs_period_us": b"100000\n",
        "fs/cpu/box/cpu.cfs_quota_us": b"-1\n",
        "fs/cpu/box/cpu.cfs_period_us": b"100000\n",
        "fs/memory/memory.limit_in_bytes": b"1000000\n",
        "fs/memory/memory.usage_in_bytes": b"600000\n",
    },
}


@pytest.fixture
def large_machine(monkeypatch):
    monkeypatch.setattr(capacity, "machine_cores", lambda: 64)
    monkeypatch.setattr(capacity, "_MEMBERSHIP", Path("self"))
    monkeypatch.setattr(capacity, "_CGROUPS", Path("fs"))


@pytest.mark.parametrize("version", CGROUPS)
def test_a_containers_limits_bound_the_threads_and_the_pixel_cache(records, large_machine, version):
    make_tree(".", CGROUPS[version])
    assert (capacity.cores(), capacity.free_memory()) == (3, 400_000)
    batches = Batches(records, wb.Recipe.resize_only(128), batch_size=8, seed=0, loader=Loader(records))
    assert batches.threads == 3 and len(list(batches.epoch())) == 8
    assert sum(pixels.nbytes for pixels in batches.loader.cache.pixels.values()) <= 100_000


def test_a_jupyterhubs_limits_count_too(large_machine, monkeypatch):
    monkeypatch.setenv("CPU_LIMIT", "1.5")
    monkeypatch.setenv("MEM_LIMIT", "1000")
    assert (capacity.cores(), capacity.free_memory()) == (2, 0)


def test_the_disk_cache_drops_what_is_gone_and_what_does_not_fit(monkeypatch):
    def open_new(name):
        monkeypatch.setattr(cache, "_next_pruning", 0)
        wb.open_records(write_records(name, [{"image": encoded(photo()), "label": 0}], "GZIP"))
        return sorted(Path(os.fsdecode(path.read_bytes())).name for path in Path("cache").glob("index/*/origin"))

    monkeypatch.setenv("WORKBENCH_CACHE", "cache")
    assert [open_new("a"), open_new("b")] == [["a"], ["a", "b"]]
    os.remove("a")
    assert open_new("c") == ["b", "c"]
    monkeypatch.setattr(cache, "MAX_BYTES", 10)
    assert open_new("d") == ["d"]


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_records_open_when_the_cache_cannot_be_written(monkeypatch, compression):
    Path("full").touch()
    monkeypatch.setenv("WORKBENCH_CACHE", "full/cache")
    records = wb.open_records(write_records("data", [{"image": encoded(photo(), "PNG"), "label": 4}], compression))
    assert records.class_names == ["4"] and np.array_equal(records[0].image, photo())


def test_no_lock_file_is_left_and_a_held_one_is_anybodys_to_take():
    records = wb.convert(class_tree("in", a=2), "out")
    wb.Decisions("decisions.json").drop(records[0])
    assert sorted(os.listdir()) == ["decisions.json", "in", "out"]
    with files.sole_writer(Path("out")):
        assert Path(".out.workbench-lock").stat().st_mode & 0o666 == 0o666


def test_decisions_from_many_threads_are_all_kept(records):
    threads = [threading.Thread(target=wb.Decisions("d.json").drop, args=[example]) for example in records[:12]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(decision.record for decision in wb.Decisions("d.json")) == list(range(12))


def test_pillows_own_size_guard_is_neither_changed_nor_in_the_way():
    make_tree("in", {f"a/0.{suffix}": encoded(photo(), suffix) for suffix in ("png", "tiff", "bmp")})
    python("""
import os, warnings
from PIL import Image
warnings.simplefilter("error")
Image.MAX_IMAGE_PIXELS, environment = 10, dict(os.environ)
import workbench as wb
assert len(wb.convert("in", "out", size=8)) == 3
assert Image.MAX_IMAGE_PIXELS == 10 and dict(os.environ).keys() - environment.keys() <= {"LD_LIBRARY_PATH"}
""")
