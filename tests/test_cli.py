import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import workbench as wb
from tests.helpers import class_tree, contents, encoded, make_tree, photo, write_records
from workbench.cli import main


def test_convert_takes_the_functions_options(flowers):
    flags = "--train-size 0.5 --test-size 0.25 --size 20x30 --fit pad --encoding png --shards 2 --seed 3"
    assert main(["convert", str(flowers), "out", *flags.split()]) == 0
    wb.convert(
        flowers, "expected", train_size=0.5, test_size=0.25, size=(20, 30), fit="pad", encoding="png", shards=2, seed=3
    )
    assert contents("out") == contents("expected")


def test_flags_with_numbers_work_beside_pydantic(flowers):
    pytest.importorskip("pydantic")  # once it is loaded, the flags' library checks types with it
    assert main(["convert", str(flowers), "out", "--size", "8x9", "--group-column", "False"]) == 0


def test_names_that_the_output_cannot_spell_are_escaped(monkeypatch):
    wb.convert(class_tree("set", 猫=2), "out")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert rb"\u732b" in subprocess.check_output([sys.executable, "-m", "workbench", "inspect", "out"])


def test_convert_knows_tables_binaries_and_records(records, capsys):
    make_tree(class_tree(".", a=2), {"t.csv": b"file,x,y\na/0.jpg,p,q\na/1.jpg,p,q\n", "b.bin": bytes(26)})
    assert main(["convert", "t.csv", "b.bin", "out", "--label-column", "y", "--shape", "2x2x3"]) == 0
    assert wb.open_records("out").class_counts == {"q": 2, "0": 2}
    assert main(f"convert {records.path} other --survey".split()) == 0
    assert "60 to write" in capsys.readouterr().out and not Path("other").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert nowhere out", "There is no file or folder nowhere"),
        ("convert in out --size 0", "size is 0"),
        ("convert in out --shape 3x3", "Leave out --shape"),
        ("convert in out", "leave them out with --skip-bad."),
        ("inspect in --verify", "holds no records"),
        ("evaluate in in", "not a training run"),
        ("classic raw --data_dir nosuch://x --tfrecord_writer o", "not an address that fsspec knows"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_one_message_and_a_failing_exit(arguments, message):
    make_tree(class_tree("in", a=2), {"a/bad.jpg": b""})
    result = subprocess.run(
        [sys.executable, "-m", "workbench", *arguments.split()], capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stdout, result.stderr.count("Error")) == (1, "", 1)
    assert message in result.stderr and "Traceback" not in result.stderr


def test_inspect(capsys):
    path = write_records(
        "train.rec", [{"image": encoded(photo(n % 3)), "label": n % 2, "note": "\x1b[2J"} for n in range(4)]
    )
    assert main(["inspect", "train.rec", "--verify", "--grid", "grid.png"]) == 0
    printed = capsys.readouterr().out
    assert (
        "4 records (train 4), 2 classes" in printed and "Every checksum is right" in printed and "\x1b" not in printed
    )
    assert Image.open("grid.png").width > 400

    path.write_bytes(path.read_bytes() + b"stray")
    assert main(["inspect", "train.rec", "--audit", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["class_counts"] == {"0": 2, "1": 2} and report["damage"][0]["record"] == 4
    assert [finding["records"] for finding in report["findings"] if finding["kind"] == "label-conflict"] == [[0, 3]]


@pytest.mark.framework
def test_train_evaluate_and_predict(flowers, records, capsys):
    assert main(f"train {records.path} run --recipe resize-only:16 --epochs 1 --export m.keras".split()) == 0
    run = wb.open_run("run")
    assert run.recipe == wb.Recipe.resize_only(16) and Path("m.keras").exists()
    assert main(f"evaluate run {records.path}".split()) == 0
    assert f"Accuracy {run.accuracy:.3f}" in capsys.readouterr().out
    assert main(f"predict run {flowers / 'roses'}".split()) == 0
    assert [line.split(",")[1] for line in capsys.readouterr().out.splitlines()[1:]] == [
        p.class_name for p in run.predict(flowers / "roses")
    ]


@pytest.mark.framework
def test_evaluate_takes_the_names_that_records_have_for_the_models_classes(run, flowers, capsys):
    for name in run.class_names:
        shutil.copytree(flowers / name, f"in/other {name}")
    wb.convert("in", "renamed")
    names = ",".join(f"other {name}" for name in run.class_names)
    assert main(["evaluate", str(run.path), "renamed", "--split", "all", "--class-names", names]) == 0
    assert "Accuracy" in capsys.readouterr().out


def test_lab_never_overwrites_a_learners_work():
    make_tree("class", {"05_train.ipynb": b"mine"})
    assert main(["lab", "class", "--copy-only"]) == 0
    assert len(contents("class")) == 8 and Path("class/05_train.ipynb").read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("words", "folder", "options"),
    [
        ("--port 8890", "workbench-lessons", ["--port=8890"]),
        ("--ip localhost", "workbench-lessons", ["--ip", "localhost"]),
        ("--ServerApp.port 8890 class", "class", ["--ServerApp.port", "8890"]),
        ("--no-browser class --port 8890", "class", ["--no-browser", "--port=8890"]),
        ("--ip=localhost class", "class", ["--ip=localhost"]),
    ],
)
@pytest.mark.slow
def test_lab_takes_no_flags_value_for_the_folder(words, folder, options, monkeypatch):
    opened = []
    monkeypatch.setattr("workbench.cli.lessons.open_lab", lambda path, given: opened.append((path.name, given)) or 0)
    assert main(["lab", *words.split()]) == 0
    assert opened == [(folder, options)] and os.listdir() == [folder]


def test_it_ends_quietly_when_its_reader_has_left(records, monkeypatch, capsys):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as stdout:
        monkeypatch.setattr("sys.stdout", stdout)
        assert main(["inspect", str(records.path)]) == 141
    assert not capsys.readouterr().err
