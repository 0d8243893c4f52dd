"""An export is complete or absent, and a read-only output is never replaced."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import class_tree, contents, make_tree, python
from workbench._util import folders

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and permissions")


@pytest.fixture
def data():
    return wb.open_dataset(class_tree("in", a=5, b=5))


def kill_an_export():
    code = """
import os, workbench as wb
wb.open_dataset("in").export("out", progress=lambda progress: progress.done == 5 and os.kill(os.getpid(), 9))"""
    assert python(code, check=False).returncode == -9


def cancel(progress):
    if progress.done == 5:
        raise KeyboardInterrupt


def test_a_killed_export_is_absent_and_can_be_run_again(data):
    kill_an_export()
    assert not Path("out").exists()
    assert len(wb.open_dataset(data.export("out"))) == 10
    assert sorted(os.listdir()) == ["in", "out"]


def test_a_killed_export_into_an_existing_folder_does_not_open_and_can_be_run_again(data):
    Path("out").mkdir()
    kill_an_export()
    with pytest.raises(wb.WorkbenchError, match="unfinished export"):
        wb.open_dataset("out")
    assert len(wb.open_dataset(data[:4].export("out"))) == 4
    assert len(os.listdir("out/images")) == 4


def test_an_export_that_is_killed_while_its_files_are_put_in_place_does_not_open(data):
    Path("out").mkdir()
    code = """
import os, filelock, workbench as wb  # some versions of filelock try os.link when they are imported
link = os.link
os.link = lambda source, target: os.kill(os.getpid(), 9) if target.suffix == ".csv" else link(source, target)
wb.open_dataset("in").export("out")"""
    assert python(code, check=False).returncode == -9
    with pytest.raises(wb.WorkbenchError, match="unfinished export"):
        wb.open_dataset("out")
    with pytest.raises(wb.WorkbenchError, match="not empty"):  # the next writer finishes it
        data.export("out")
    assert len(wb.open_dataset("out")) == 10


def test_a_folder_that_two_notebooks_make_at_once_is_made_once():
    def make(text):
        with folders.new_folder(Path("out")) as draft:
            (draft / text).touch()

    with ThreadPoolExecutor(1) as pool, folders.new_folder(Path("out")) as draft:
        (draft / "first").touch()
        second = pool.submit(make, "second")
        wait([second], timeout=0.5)
    second.result()
    assert os.listdir() == ["out"]
    assert os.listdir("out") == ["first"]


def test_a_cancelled_export_leaves_nothing(data):
    with pytest.raises(KeyboardInterrupt):
        data.export("out", progress=cancel)
    assert os.listdir() == ["in"]


def test_a_cancelled_export_leaves_an_existing_folder_as_it_was(data):
    make_tree("out", {".gitignore": b"*"})
    with pytest.raises(KeyboardInterrupt):
        data.export("out", progress=cancel)
    assert os.listdir("out") == [".gitignore"]


def test_a_cancelled_export_leaves_nothing_in_a_bucket(data, tmp_path):
    address = f"memory://{tmp_path.name}/out"
    with pytest.raises(KeyboardInterrupt):
        data.export(address, progress=cancel)
    assert len(wb.open_dataset(data.export(address))) == 10


def test_an_export_goes_into_the_empty_working_folder(data, monkeypatch):
    data = wb.open_dataset(Path("in").absolute())
    Path("out").mkdir()
    monkeypatch.chdir("out")
    data.export(".")
    assert sorted(os.listdir()) == ["classes.json", "images", "labels.csv"]


@pytest.mark.parametrize("protected", ["out", "out/index", "out/workbench.json"])
def test_a_read_only_dataset_is_replaced_only_once_it_is_writable(data, protected):
    wb.convert(data, "out")
    before = contents("out")
    os.chmod(protected, 0o555)
    with pytest.raises(wb.WorkbenchError, match=f"{protected} is read-only"):
        wb.convert(data, "out", size=8, overwrite=True)
    assert contents("out") == before
    os.chmod(protected, 0o755)
    assert wb.convert(data, "out", size=8, overwrite=True)[0].image.shape == (8, 8, 3)


def test_a_read_only_leftover_does_not_block_a_conversion(data):
    wb.convert(data, "older").path.rename(".out.workbench-previous")
    wb.convert(data, "newer").path.rename("out")
    for path in [*Path(".out.workbench-previous").rglob("*"), Path(".out.workbench-previous")]:
        path.chmod(0o555)
    wb.convert(data, "out", overwrite=True)
    assert sorted(os.listdir()) == ["in", "out"]
