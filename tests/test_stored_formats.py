"""What a release stored must open, whole, in every later one. Never rewrite the fixtures: add new ones."""

import json
import shutil
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import ROOT, keras
from workbench import augment as aug


@pytest.fixture(autouse=True)
def version_1(in_own_folder):
    shutil.copytree(ROOT / "tests/fixtures/version-1", ".", dirs_exist_ok=True)


def test_the_dataset():
    records = wb.open_records("records")
    assert records.verify() == []
    assert records.splits["train"].class_counts == dict.fromkeys(
        ["daisy", "dandelion", "roses", "sunflowers", "tulips"], 3
    )
    assert records.skipped == [("roses/empty.jpg", "the file is empty")]
    assert all(e.image.shape == (16, 16, 3) and e.filename.startswith(e.class_name) for e in records)


def test_the_recipe():
    classic = wb.Recipe.classic(8)
    assert wb.Recipe.load("recipe.json") == wb.Recipe(
        [aug.Rotate(20, p=0.5, enabled=False), *classic], evaluation=classic.evaluation
    )


def test_the_decisions():
    clean = wb.convert("records", "clean", decisions="decisions.json")
    assert (len(clean), clean.class_counts["weeds"]) == (19, 1)


def linear(shape, classes):
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(classes)])


@pytest.mark.framework
def test_the_run_evaluates_and_resumes():
    run = wb.open_run("run")
    assert run.evaluate("records").accuracy == pytest.approx(run.accuracy)
    resumed = wb.train("records", "run", model=linear, resume=True, epochs=3)
    assert resumed.history["loss"][:2] == run.history["loss"] and len(resumed.history["loss"]) == 3


@pytest.mark.parametrize(
    ("path", "opener"),
    [
        ("records/workbench.json", lambda: wb.open_records("records")),
        ("recipe.json", lambda: wb.Recipe.load("recipe.json")),
        ("decisions.json", lambda: wb.Decisions("decisions.json")),
        ("run/run.json", lambda: wb.open_run("run")),
    ],
)
def test_newer_and_broken_files_are_refused_clearly(path, opener):
    stored = json.loads(Path(path).read_text())
    for content, message in (
        (json.dumps(stored | {"version": 99}), "format version 99.*Upgrade"),
        (json.dumps({key: stored[key] for key in ("format", "version")}), "not a valid"),
        ("[1, 2", "not a valid"),
    ):
        Path(path).write_text(content)
        with pytest.raises(wb.WorkbenchError, match=message):
            opener()
