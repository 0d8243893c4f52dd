"""What a release stored must open, whole, in every later one. Never rewrite the fixtures: add new ones."""

import json
import random
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import ROOT, class_tree, keras, shards
from workbench import augment as aug


@pytest.fixture(autouse=True)
def stored(in_own_folder):
    shutil.copytree(ROOT / "tests/fixtures/version-1", ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/fixtures/version-2/run", "run-2")
    shutil.copytree(ROOT / "tests/fixtures/version-3/run", "run-3")
    shutil.copytree(ROOT / "tests/fixtures/version-4/run", "run-4")
    shutil.copytree(ROOT / "tests/fixtures/version-5/run", "run-5")
    shutil.copy(ROOT / "tests/fixtures/version-2/decisions.json", "decisions-2.json")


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


def test_the_decisions_of_version_2_and_those_of_version_1_go_on():
    records, newer, older = wb.open_records("records"), wb.Decisions("decisions-2.json"), wb.Decisions("decisions.json")
    assert newer.kept == [1] and [(one.record, one.class_name) for one in newer] == [(0, None), (2, "weeds")]
    assert len(wb.convert(records, "clean", decisions=newer)) == 19
    before = list(older)
    older.drop(records[10:15])
    older.undo()
    assert list(older) == before


def linear(shape, classes):
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(classes)])


@pytest.mark.framework
@pytest.mark.parametrize("folder", ["run", "run-2", "run-3", "run-4", "run-5"])
def test_the_run_evaluates_and_resumes(folder):
    run = wb.open_run(folder)
    assert run.evaluate("records").accuracy == pytest.approx(run.accuracy)
    resumed = wb.train("records", folder, model=linear, resume=True, epochs=3)
    assert resumed.history["loss"][:2] == run.history["loss"] and len(resumed.history["loss"]) == 3


@pytest.mark.framework
@pytest.mark.parametrize(("version", "data"), [(1, "unfinished/records"), (3, "unfinished/scans")])
def test_an_unfinished_run_resumes_on_the_images_that_it_had(version, data):
    """Each held out a fifth of some patients' scans, image by image, and stopped after one epoch of three."""
    shutil.copytree(ROOT / "tests/fixtures/unfinished", "unfinished")
    held_out = json.loads(Path(f"unfinished/held-out-{version}.json").read_text())
    run = wb.train(data, f"unfinished/run-{version}", model=linear, resume=True)
    assert run.finished
    assert [example.filename for example in wb.open_dataset(data).select(run.evaluate(data).indices)] == held_out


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


def edits(node):
    """Every document that is one small slip away from this one."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield {other: node[other] for other in node if other != key}
            yield {f"{other}s" if other == key else other: node[other] for other in node}
            yield from (node | {key: edited} for edited in edits(value))
    elif isinstance(node, list):
        for at, value in enumerate(node):
            yield node[:at] + node[at + 1 :]
            yield node[: at + 1] + node[at:]
            yield from ([*node[:at], edited, *node[at + 1 :]] for edited in edits(value))
            yield [*node[:at], node[0], *node[at + 1 :]]
    elif isinstance(node, bool):
        yield json.dumps(node)
    elif isinstance(node, int | float):
        yield from (str(node), -1 - node)
    elif isinstance(node, str):
        yield from (node[:3], "")
    yield from ([node], "x" if node is None else None)


def outcomes(path, read, most=400):
    """What `read` gives after each of a seeded sample of slips. It may refuse, but only with a WorkbenchError."""
    document = json.loads(Path(path).read_text())
    slips = list(edits(document))
    assert slips
    # Written again with no slip, it must be read. Otherwise every slip would be refused for another reason.
    Path(path).write_text(json.dumps(document))
    yield document, read()
    for slip in random.Random(0).sample(slips, min(most, len(slips))):
        Path(path).write_text(json.dumps(slip))
        with suppress(wb.WorkbenchError):
            yield slip, read()


@pytest.mark.slow
@pytest.mark.parametrize("options", [None, {"size": 8, "fit": "pad"}, {"layout": "keep"}], ids=str)
def test_no_slip_in_a_manifest_gives_another_dataset(options):
    def read():
        records = wb.open_records(folder)
        examples = [(e.class_name, e.filename, e.image.tobytes()) for e in records]
        counts = {name: part.class_counts for name, part in records.splits.items()}
        # Without a seal, nothing can gainsay how the images are said to have been sized.
        return (examples, counts, options and records.layout) if not records.verify() else expected

    theirs = [*map(str, shards("records"))]
    folder = wb.convert(wb.open_records(theirs), "new", **options).path if options else "records"
    assert wb.open_records(folder).verify() == []
    expected = read()
    assert len(expected[0]) == len(wb.open_records(theirs))
    assert [slip for slip, result in outcomes(f"{folder}/workbench.json", read) if result != expected] == []


def test_a_recipe_with_a_slip_is_refused_or_read_as_it_is_written():
    def as_written(steps):
        def value(stored):
            return json.loads(stored) if isinstance(stored, str) and not stored.startswith(("tf", "hor")) else stored

        return [getattr(aug, one["step"])(**{k: value(v) for k, v in one["settings"].items()}) for one in steps]

    found = list(outcomes("recipe.json", lambda: wb.Recipe.load("recipe.json")))
    assert len(found) > 1
    for slip, recipe in found:
        assert (list(recipe), list(recipe.evaluation or ())) == (
            as_written(slip["steps"]),
            as_written(slip["evaluation"] or ()),
        )


def test_decisions_with_a_slip_are_refused_or_applied_as_they_are_written():
    records = wb.open_records("records")
    found = list(outcomes("decisions.json", lambda: wb.survey(records, decisions="decisions.json")))
    assert len(found) > 1
    for slip, survey in found:
        names = {example.index: example.class_name for example in records}
        names |= {int(decision["record"]): decision["class_name"] for decision in slip["decisions"]}
        assert sum(map(Counter, survey.counts.values()), Counter()) == Counter(filter(None, names.values()))


@pytest.mark.parametrize("folder", ["run", "run-2", "run-3", "run-4", "run-5"])
def test_a_run_with_a_slip_is_refused_or_keeps_its_classes_and_epochs(folder):
    def read():
        run = wb.open_run(folder)
        assert run.path.name in repr(run) and 0 <= run.accuracy <= 1
        return len(set(run.class_names)), {name: len(column) for name, column in run.history.items()}

    expected = read()
    assert [slip for slip, result in outcomes(f"{folder}/run.json", read) if result != expected] == []


def test_overwrite_gets_past_a_broken_manifest():
    Path("records/workbench.json").write_text("{")
    assert len(wb.convert(class_tree("in", a=2), "records", overwrite=True)) == 2


@pytest.mark.framework
def test_overwrite_gets_past_a_broken_run():
    Path("run/run.json").write_text("{")
    assert wb.train("records", "run", model=linear, epochs=1, overwrite=True, progress=False).finished


def test_a_missing_field_is_not_filled_in_with_its_default():
    stored = json.loads(Path("run-2/run.json").read_text())
    del stored["preparations"][0]["fit"]
    Path("run-2/run.json").write_text(json.dumps(stored))
    with pytest.raises(wb.WorkbenchError, match="lacks 'fit'"):
        wb.open_run("run-2")
