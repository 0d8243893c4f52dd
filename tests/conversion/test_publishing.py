"""Interruptions, with real processes and real signals."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import class_tree, contents, make_tree, python

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")


@pytest.fixture
def older():
    wb.convert(class_tree("old", a=2, b=2), "out")
    class_tree("new", a=10, b=10)
    return contents("out")


def paused_in(stage):
    code = f"""
import select, signal, sys, workbench as wb
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
def pause(progress):
    if progress.stage == {stage!r} and progress.done:
        print("paused", flush=True)
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            pass  # one blocking read would sleep through a signal that came just before it
wb.convert("new", "out", overwrite=True, progress=pause)"""
    process = subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    assert process.stdout.readline() == b"paused\n"
    return process


def assert_a_rerun_works():
    assert len(wb.convert("new", "out", overwrite=True)) == 20
    assert not [name for name in os.listdir() if name.endswith(("partial", "previous"))]


@pytest.mark.parametrize("stage", ["Reading images", "Shuffling records", "Writing records"])
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
@pytest.mark.slow
def test_a_killed_conversion_leaves_the_older_one(older, stage, name):
    with paused_in(stage) as process:
        process.send_signal(getattr(signal, name))
        assert process.wait(30) != 0
    assert contents("out") == older
    with pytest.raises(wb.WorkbenchError, match="unfinished"):
        wb.open_records(".out.workbench-partial")
    assert_a_rerun_works()


@pytest.mark.parametrize(("renames", "count"), [(1, 4), (2, 20)])
def test_a_kill_in_the_middle_of_the_swap_loses_nothing(older, renames, count):
    result = python(
        f"""
import os, pathlib, workbench as wb
rename, done = pathlib.Path.rename, []
def rename_then_die(self, target):
    done.append(rename(self, target))
    if len(done) == {renames}:
        os.kill(os.getpid(), 9)
pathlib.Path.rename = rename_then_die
wb.convert("new", "out", overwrite=True)""",
        check=False,
    )
    assert result.returncode == -9
    assert len(wb.open_records("out")) == count
    assert_a_rerun_works()


def test_a_second_writer_is_refused(older):
    with paused_in("Writing records") as first:
        with pytest.raises(wb.WorkbenchError, match="Another job is writing"):
            wb.convert("old", "out", overwrite=True)
        first.stdin.close()
        assert first.wait(30) == 0
    assert len(wb.open_records("out")) == 20


def test_a_disk_that_takes_no_more_is_explained(older):
    result = python(
        """
import resource, sys
from workbench.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
sys.exit(main(["convert", "new", "out", "--overwrite"]))""",
        check=False,
    )
    assert result.returncode == 1 and "free disk space" in result.stderr and "Traceback" not in result.stderr
    assert contents("out") == older
    assert_a_rerun_works()


def test_a_callback_cancels_by_raising(older):
    def cancel(progress):
        if progress.done:
            raise KeyError("enough")

    with pytest.raises(KeyError):
        wb.convert("new", "fresh", progress=cancel)
    assert not [name for name in os.listdir() if "fresh" in name and not name.endswith("lock")]


@pytest.mark.parametrize("name", ["notes.txt", "index/mine.idx", "train-00007-of-00009"])
def test_overwriting_never_removes_other_files(older, name):
    make_tree("out", {name: b"mine"})
    with pytest.raises(wb.WorkbenchError, match=f"did not write: '{name}'"):
        wb.convert("new", "out", overwrite=True)
    assert contents("out") == older | {Path(name): b"mine"}


def test_overwriting_must_be_asked_for_and_keeps_hidden_files(older):
    make_tree("out", {".gitignore": b"*"})
    with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
        wb.convert("new", "out")
    assert_a_rerun_works()
    assert Path("out/.gitignore").read_bytes() == b"*"


def test_an_empty_folder_that_exists_is_filled_and_not_replaced(older):
    make_tree("empty", {".gitignore": b"*"})
    inode = os.stat("empty").st_ino
    wb.convert("old", "empty")
    assert contents("empty") == older | {Path(".gitignore"): b"*"}
    assert os.stat("empty").st_ino == inode


def test_an_output_inside_the_source_is_not_read_back():
    wb.convert(class_tree("in", a=2, b=2), "in/records")
    first = contents("in/records")
    assert wb.convert("in", "in/records", overwrite=True).class_names == ["a", "b"]
    assert contents("in/records") == first


@pytest.mark.parametrize("refused", ["out", "partial"])
def test_a_refused_rename_does_not_discard_the_finished_work(older, monkeypatch, refused):
    wb.convert("new", "expected")
    rename = Path.rename

    def refusing(self, target):
        if self.is_dir() and self.name.endswith(refused):
            raise PermissionError(13, "A virus scanner has it open")
        return rename(self, target)

    monkeypatch.setattr(Path, "rename", refusing)
    wb.convert("new", "out", overwrite=True)
    assert contents("out") == contents("expected") and not list(Path().glob(".out*"))
