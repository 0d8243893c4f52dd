"""A lesson's folder, the learner's photo, missing weights, and the figures."""

import io
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.helpers import encoded, make_tree, photo
from workbench import course, samples
from workbench.course import figures, surroundings
from workbench.models import weights


@pytest.fixture(autouse=True)
def in_a_new_kernel():
    surroundings._notebook_folder.cache_clear()


def test_starting_twice_works_in_the_same_folder(tmp_path):
    assert course.start("03") == course.start("03") == tmp_path
    assert Path.cwd() == tmp_path / "work/03"


def test_the_newest_photo_beside_the_notebook_is_the_learners(tmp_path):
    make_tree(".", dict.fromkeys(["old.jpg", "NEW.JPG", "._NEW.JPG", "notes.txt"], encoded(photo())))
    for time, name in enumerate(["old.jpg", "NEW.JPG", "._NEW.JPG", "notes.txt"]):
        os.utime(name, (time, time))
    course.start("00")
    assert course.own_photo() == tmp_path / "NEW.JPG"


def test_with_no_photo_a_flower_stands_in(capsys):
    assert Image.open(course.own_photo()).format == "JPEG"
    assert "a sunflower is used instead" in capsys.readouterr().out


def test_a_photo_that_cannot_be_read_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    make_tree(".", {"IMG_1.HEIC": b"\0\0\0\x18ftypheic" + bytes(100)})
    assert course.own_photo().suffix == ".jpg"
    assert "Cannot read IMG_1.HEIC: HEIC needs the heif extra" in capsys.readouterr().out


def test_with_no_network_the_error_names_the_download_of_the_weights(monkeypatch):
    monkeypatch.setattr(weights, "import_extra", lambda *_: None)
    monkeypatch.setattr(weights, "local_preset", lambda preset: None)
    with pytest.raises(wb.WorkbenchError, match=r"(?s)download failed.*download_weights"), weights._hub(weights.PRESET):
        raise FileNotFoundError("`config.json` doesn't exist")  # as keras-hub reports it


def test_a_part_that_needs_missing_weights_says_that_it_is_skipped(monkeypatch, capsys):
    monkeypatch.setattr(surroundings, "local_preset", lambda preset: None)
    assert not course.has_weights("the map")
    assert "Skipping the map" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", figures._FIGURES)
def test_a_figure_has_no_background_and_is_not_cut_off(name):
    opacity = np.asarray(Image.open(io.BytesIO(course.figure(name).png)))[..., 3]
    assert opacity.any() and not opacity[[0, -1]].any() and not opacity[:, [0, -1]].any()


def test_boxed_flowers_open_with_a_box_on_each_side():
    pairs = wb.open_dataset(samples.boxed_flowers("pairs") / "boxes.csv")
    assert len(pairs) == 12
    for left, right in (example.boxes for example in pairs):
        assert left.name != right.name and left.xmin < 0.27 < left.xmax and right.xmin < 0.73 < right.xmax
