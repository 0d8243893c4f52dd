"""`train`'s options have one definition, and a run of an earlier release resumes on the images that it had."""

import inspect
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import ROOT
from tests.test_stored_formats import linear
from workbench.training.options import TrainOptions

pytestmark = pytest.mark.framework


def test_the_signature_and_the_options_have_the_same_defaults():
    parameters = inspect.signature(wb.train).parameters
    defaults = asdict(TrainOptions())
    assert {name: parameters[name].default for name in defaults} == defaults


def list_splits(folder):
    """Write a splits.json that makes the first of each patient's scans a test image."""
    names = sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.png"))
    test = names[::5]
    Path(folder, "splits.json").write_text(json.dumps({"train": sorted(set(names) - set(test)), "test": test}))
    assert len(wb.open_dataset(folder).splits["test"]) == len(test)


def test_an_old_run_resumes_twice_without_the_splits_that_its_release_ignored():
    shutil.copytree(ROOT / "tests/fixtures/unfinished", ".", dirs_exist_ok=True)
    list_splits("scans")
    for epochs in (3, 4):
        run = wb.train("scans", "run-3", model=linear, resume=True, epochs=epochs)
        assert len(run.history["loss"]) == epochs
    assert sum("ignores the dataset's list of splits" in note for note in run.notes) == 1
    Path("scans/splits.json").unlink()
    held_out = wb.open_dataset("scans").select(run.evaluate("scans").indices)
    assert [example.filename for example in held_out] == json.loads(Path("held-out-3.json").read_text())


def test_a_new_run_does_not_resume_once_its_folder_has_gained_a_test_split():
    shutil.copytree(ROOT / "tests/fixtures/unfinished/scans", "scans")
    wb.train("scans", "run", model=linear, epochs=1)
    list_splits("scans")
    with pytest.raises(wb.WorkbenchError, match="on other data"):
        wb.train("scans", "run", model=linear, resume=True, epochs=2)
