import os
import random
import sys
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import class_tree, contents, make_tree, python

pytestmark = pytest.mark.slow

# Workers import this at start-up: each notes its process, and the first shard to be written fails once.
SPY = """
import os, pathlib
from workbench.conversion.task import Task
notes, prepare, framed = pathlib.Path(__file__).parent, Task.prepare, Task.framed

def noted(self, positions):
    (notes / f"worker-{os.getpid()}").touch()
    return prepare(self, positions)

def failing_once(self, spools, rows):
    if not (notes / "failed").exists():
        (notes / "failed").touch()
        raise OSError("the network share went away")
    return framed(self, spools, rows)

Task.prepare, Task.framed = noted, failing_once
"""


@pytest.mark.slow
def test_two_worker_processes_and_a_failing_shard_give_the_local_bytes(tmp_path):
    make_tree(class_tree("in", a=60, b=40), {"a/bad.jpg": b""})
    make_tree("spy", {"sitecustomize.py": SPY.encode()})
    wb.convert("in", "local", size=16, shards=3, skip_bad=True)
    flags = "--size 16 --shards 3 --skip-bad --beam --direct_num_workers=2 --direct_running_mode=multi_processing"
    python(
        f"import sys; from workbench.cli import main; sys.exit(main('convert in out {flags}'.split()))",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "spy")},
    )
    assert contents("out") == contents("local")
    assert len(list(Path("spy").glob("worker-*"))) == 2 and Path("spy/failed").exists()


@pytest.mark.slow
def test_a_binary_on_beam_gives_the_local_bytes():
    make_tree("bins", {f"{name}.bin": random.Random(name).randbytes(40 * 13) for name in ("a", "b")})
    source = wb.CifarBin("bins", shape=(2, 2, 3), label_bytes=1, channels_first=True)
    wb.convert(source, "local", layout="simple")
    records = wb.convert(source, "out", layout="simple", beam_options=[])
    assert contents("out") == contents("local")
    stored = sorted(bytes([example.label]) + example.features["image"][0] for example in records)
    whole = Path("bins/a.bin").read_bytes() + Path("bins/b.bin").read_bytes()
    assert stored == sorted(whole[start : start + 13] for start in range(0, len(whole), 13))


def test_doubled_bundles_do_no_harm(records, monkeypatch):
    from workbench.conversion import beam

    run = beam._run
    monkeypatch.setattr(beam, "_run", lambda function, work, *rest: run(function, work + work, *rest))
    wb.convert(records, "local", seed=1)
    wb.convert(records, "out", seed=1, beam_options=[])
    assert contents("out") == contents("local")


@pytest.mark.parametrize("flags", [["--runer=DataflowRunner"], ["-runner", "FlinkRunner"], ["--bogus"]])
def test_a_mistyped_flag_is_refused(flowers, flags):
    with pytest.raises(wb.WorkbenchError, match="Beam has no option"):
        wb.convert(flowers, "out", beam_options=flags)


def test_a_failed_job_publishes_nothing(flowers):
    with pytest.raises(wb.WorkbenchError, match="The Beam job failed"):
        wb.convert(flowers, "out", beam_options=["--runner=NoSuchRunner"])
    assert not Path("out").exists()


LISTENING = """
import grpc, workbench as wb
addresses, server = [], grpc.server
def noting(*arguments, **options):
    made = server(*arguments, **options)
    listen = made.add_insecure_port
    made.add_insecure_port = lambda address: addresses.append(address) or listen(address)
    return made
grpc.server = noting
wb.convert("in", "out", beam_options=["--direct_running_mode=multi_processing"], progress=False)
assert addresses and all(address.startswith("localhost:") for address in addresses), addresses
"""


def test_workers_start_from_a_path_with_a_space_and_talk_over_loopback(monkeypatch):
    class_tree("in", a=4, b=4)
    Path("my python").symlink_to(sys.prefix)
    monkeypatch.setattr(
        sys, "executable", str(Path("my python").absolute() / os.path.relpath(sys.executable, sys.prefix))
    )
    python(LISTENING)
    assert len(wb.open_records("out")) == 8
