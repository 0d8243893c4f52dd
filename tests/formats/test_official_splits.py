"""Files that give a dataset's official splits are read, or else lead to a question."""

import json

import pytest
import yaml

import workbench as wb
from tests.helpers import make_tree

IMAGES = [f"{kind}/{kind}{n}.jpg" for kind in ("ant", "bee") for n in range(8)]
TEST = [name for name in IMAGES if name[-5] in "67"]
TRAIN = [name for name in IMAGES if name not in TEST]


def dataset(files):
    make_tree("d", IMAGES)
    return make_tree("d", {name: text.encode() for name, text in files.items()})


def lines(names):
    return "\n".join(names)


def labelled(names, more=""):
    return "\n".join(f"{name},{name[:3]}{more}" for name in names) + "\n"


def stems(names):
    return [name[4:-4] for name in names]


def objects(names):
    return [{"label": name[:3], "file": name} for name in names]


SPLIT_FILES = {
    "lists": {"splits.json": json.dumps({"seed": 1, "train": TRAIN, "test": TEST})},
    "any name": {"dataset.json": json.dumps({"name": "bugs", "train": TRAIN, "test": TEST})},
    "yaml of any name": {"dataset.yaml": yaml.dump({"train": TRAIN, "test": TEST})},
    "stems": {"meta/data_split.json": json.dumps({"train_ids": stems(TRAIN), "test_ids": stems(TEST)})},
    "objects": {"splits.json": json.dumps({"train": objects(TRAIN), "test": objects(TEST)})},
    "by image": {"splits.json": json.dumps({name: "test" if name in TEST else "train" for name in IMAGES})},
    "yaml": {"partition.yaml": yaml.dump({"train": TRAIN, "test": TEST})},
    "a file for each": {"train.json": json.dumps(TRAIN), "test.json": json.dumps(TEST)},
    "overlapping lists": {"splits.json": json.dumps({"test": TEST, "train": IMAGES})},
    "overlapping text files": {"train.txt": lines(IMAGES), "test.txt": lines(TEST)},
    "overlapping tables": {"train.csv": labelled(IMAGES), "test.csv": labelled(TEST)},
    "a row in each split": {"a.csv": "file,label,split\n" + labelled(IMAGES, ",train") + labelled(TEST, ",test")},
}


@pytest.mark.parametrize("kind", SPLIT_FILES)
def test_the_official_test_images_are_held_out(kind):
    splits = wb.open_dataset(dataset(SPLIT_FILES[kind])).splits
    assert {split: sorted(part.table()["filename"]) for split, part in splits.items()} == {"train": TRAIN, "test": TEST}


def test_a_log_with_lists_for_train_and_test_gives_no_splits():
    log = json.dumps({"train": [0.9, 0.5, 0.2] * 9, "test": [1.0, 0.7, 0.6] * 9})
    assert wb.open_dataset(dataset({"history.json": log})).splits == {}


UNCLEAR_FILES = {
    "nested, under any name": {"dataset.json": json.dumps({"fold": {"train": TRAIN, "test": TEST}})},
    "positions": {"splits.json": json.dumps({"train": list(range(12)), "test": list(range(12, 16))})},
    "folds": {"splits.json": json.dumps([{"train": TRAIN, "val": TEST}, {"train": TEST, "val": TRAIN}])},
    "folds as text": {
        "train1.txt": lines(TRAIN),
        "test1.txt": lines(TEST),
        "train2.txt": lines(TEST),
        "test2.txt": lines(TRAIN),
    },
    "nothing to train on": {"train.txt": lines(IMAGES), "test.txt": lines(IMAGES)},
    "matlab": {"datasplits.mat": "MATLAB"},
}


@pytest.mark.parametrize("kind", UNCLEAR_FILES)
def test_splits_that_cannot_be_read_ask_and_can_be_ignored(kind):
    folder = dataset(UNCLEAR_FILES[kind])
    with pytest.raises(wb.WorkbenchError, match='may give the official splits.*format="folders"'):
        wb.open_dataset(folder)
    assert len(wb.open_dataset(folder, format="folders")) == len(IMAGES)


@pytest.mark.parametrize(
    "files", [{"split_config.json": '{"train": 0.8, "test": 0.2}'}, {"training_log.txt": "worst: ant0.jpg"}]
)
def test_a_file_that_lists_no_split_brings_no_question(files):
    assert wb.open_dataset(dataset(files)).splits == {}
