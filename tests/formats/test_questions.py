"""Each layout opens rightly or asks a true question, and each choice opens it or leads to the next question."""

import json
import re
import shlex
from collections import Counter

import numpy as np
import pytest

import workbench as wb
from tests.formats.layouts import (
    ALL,
    ASK,
    BOX,
    FLAT,
    FOLDERS,
    HEIGHT,
    HELD,
    KIND_ARRAY,
    KINDS,
    NOT_READ,
    OPEN,
    STACK,
    WIDTH,
    arrays,
    coco,
    color_of,
    each,
    mask,
    names,
    table,
)
from tests.helpers import make_tree
from workbench.cli import main


def written(layout):
    return str(make_tree("d", layout.files) / layout.path)


def question_on(source, **options):
    with pytest.raises(wb.WorkbenchError) as question:
        wb.open_dataset(source, **options)
    return question.value


def assert_is_right(data, layout):
    assert len(data) == layout.count
    assert data.skipped == []
    assert sorted(data.class_names) == sorted(layout.classes)
    assert {split: len(part) for split, part in data.splits.items()} == layout.splits
    examples = list(data)
    if layout.classes == KINDS:
        assert [example.class_name for example in examples] == [color_of(example.image) for example in examples]
    assert sum(len(example.boxes) for example in examples) == layout.boxes
    for box in (example.boxes[0] for example in examples if example.boxes):
        np.testing.assert_allclose(np.multiply(box[:4], (WIDTH, HEIGHT) * 2), BOX, atol=1e-3)
    masks = [example.mask for example in examples if example.mask is not None]
    assert [int(mask.sum()) for mask in masks] == [12 * 12] * layout.masks


def answered(source, question, answer):
    [choice] = (choice for choice in question.choices if re.search(answer, choice.label))
    try:
        return wb.open_dataset(source, **choice.options)
    except wb.WorkbenchError as next_question:
        return answered(source, next_question, answer)


def endings(source, options, depth=0):
    """Follow all choices, and yield each dataset that they end in."""
    assert depth < 4, f"the questions go in a circle: {options}"
    try:
        yield wb.open_dataset(source, **options)
    except wb.WorkbenchError as error:
        assert error.choices, f"{options} is a dead end: {error}"
        for choice in error.choices:
            yield from endings(source, choice.options, depth + 1)


@pytest.mark.parametrize("name", OPEN)
def test_a_layout_opens_rightly(name):
    assert_is_right(wb.open_dataset(written(OPEN[name])), OPEN[name])


@pytest.mark.parametrize("name", ASK)
def test_a_layout_asks_and_the_right_choice_opens_it(name):
    layout = ASK[name]
    source = written(layout)
    question = question_on(source)
    assert re.search(layout.question, question.args[0])
    if layout.answer:
        assert_is_right(answered(source, question, layout.answer), layout)


@pytest.mark.parametrize("name", ASK)
def test_every_choice_opens_the_dataset_or_asks_the_next_question(name):
    assert list(endings(written(ASK[name]), {}))


@pytest.mark.parametrize("name", ASK)
def test_the_printed_calls_and_flags_are_the_choices(name, capsys):
    source = written(ASK[name])
    question = question_on(source)
    calls = re.findall(r"(?m)^  wb\.open_dataset(\(.*\))  # ", str(question))
    arguments = [eval(f"(lambda path, **options: (path, options)){call}") for call in calls]
    assert arguments == [(source, choice.options) for choice in question.choices]
    assert main(["inspect", source]) == 1
    flags = re.findall(r"(?m)^  (.*?)  # ", capsys.readouterr().err)
    for line, choice in zip(flags, question.choices, strict=True):
        main(["inspect", source, *shlex.split(line)])
        printed = capsys.readouterr()
        try:
            assert wb.open_dataset(source, **choice.options)._summary().partition(":")[2] in printed.out
        except wb.WorkbenchError as error:
            assert error.args[0] in printed.err


@pytest.mark.parametrize("name", NOT_READ)
def test_a_format_that_is_not_read_is_named(name):
    folder = make_tree("d", NOT_READ[name])
    title = name.removesuffix(" with no suffix")
    for source in (folder, folder / min(NOT_READ[name])):
        assert f"is {title}, a format that is not read" in str(question_on(source))


@pytest.mark.parametrize(
    "files",
    [
        {f"{kind}.txt": "\n".join(names("x{n}.jpg", ALL[k::3])).encode() for k, kind in enumerate(KINDS)},
        table("train.csv", "file,a,b", "x{n}.jpg,{kind},{other}")
        | table("val.csv", "file,a,b", "x{n}.jpg,{kind},{other}"),
    ],
)
def test_one_answer_leaves_out_all_the_files_of_one_kind(files):
    folder = make_tree("d", FLAT | files)
    [choice] = (choice for choice in question_on(folder).choices if "ignore" in choice.options)
    assert {file.name for file in wb.open_dataset(folder, **choice.options).ignored} == files.keys()


def with_coco_box(box):
    document = json.loads(coco("a.json", "x{n}.jpg")["a.json"])
    for image, annotation in zip(document["images"], document["annotations"], strict=True):
        image.update(height=HEIGHT, width=WIDTH)
        annotation["bbox"] = box
    return make_tree("d", FLAT | {"a.json": json.dumps(document).encode()})


def test_coco_with_two_corners_asks():
    folder = with_coco_box([16, 12, 28, 18])
    data = answered(folder, question_on(folder), "right and bottom")
    np.testing.assert_allclose(data[0].boxes[0][:4], (0.5, 0.5, 0.875, 0.75))


def test_boxes_in_fractions_are_not_taken_for_pixels():
    with pytest.raises(wb.WorkbenchError, match="seem to be fractions"):
        wb.convert(with_coco_box([0.5, 0.5, 0.25, 0.25]), "out")


def coco_of_videos():
    document = json.loads(coco("a.json", "x{n}.jpg")["a.json"])
    for number, image in enumerate(document["images"]):
        image["video_id"] = number // 4
    return FLAT | {"a.json": json.dumps(document).encode()}


@pytest.mark.parametrize(
    "files",
    [
        coco_of_videos(),
        FLAT | each("images/x{n}.json", '{{"label": "{kind}", "patient_id": "{other}"}}'),
        arrays("a.npz", x=STACK, y=KIND_ARRAY, patient_id=np.array(ALL) // 4),
        {path.replace(f"x{n}", f"frame{n}_video{n // 4}"): image for n, (path, image) in enumerate(FOLDERS.items())},
    ],
    ids=["COCO", "JSON for each image", "arrays", "file names"],
)
def test_groups_are_found_wherever_they_are_stated(files):
    groups = [example.group for example in wb.open_dataset(make_tree("d", files))]
    assert sorted(Counter(filter(None, groups)).values()) == [4, 4, 4]


def test_an_array_of_groups_is_not_said_to_be_left_out():
    folder = make_tree("d", arrays("a.npz", x=STACK, y=KIND_ARRAY, patient_id=np.array(ALL) // 4, age=np.array(ALL)))
    assert "Left out the arrays 'age'." in wb.open_dataset(folder).notes


def test_choosing_an_array_of_images_still_asks_about_the_splits():
    folder = make_tree("d", arrays("a.npz", x=STACK, depth=STACK, y=KIND_ARRAY, test_idx=np.array(HELD)))
    assert "'test_idx' would not be read" in str(question_on(folder, image_key="x"))


def test_dark_images_are_no_masks_because_their_labels_name_images_too():
    dark = {f"{n}.png": mask(n + 1) for n in ALL}
    data = wb.open_dataset(make_tree("d", dark | table("labels.csv", "file,label", "{n}.png,{k}")))
    assert [(example.class_name, example.mask) for example in data] == [(label, None) for label in names("{k}")]


def test_every_door_asks_the_same_question():
    source = written(ASK["two tables"])
    for door in (
        wb.survey,
        wb.audit,
        lambda path: wb.convert(path, "out"),
        lambda path: wb.preview(path, wb.Recipe.light(8)),
    ):
        with pytest.raises(wb.WorkbenchError) as question:
            door(source)
        assert question.value.choices == question_on(source).choices


def test_loose_images_open_and_ask_before_they_are_converted():
    folder = make_tree("d", [f"{n % 2}_c{n}s{n}.jpg" for n in range(6)])
    assert wb.open_dataset(folder).class_names == []
    with pytest.raises(wb.WorkbenchError, match="not in class folders") as question:
        wb.convert(folder, "out")
    readings = [wb.open_dataset(folder, **choice.options) for choice in question.value.choices]
    assert [wb.convert(data, "out", overwrite=True).class_names for data in readings] == [["0", "1"], []]


def test_an_option_for_another_kind_of_source_is_refused():
    question = question_on(written(OPEN["class folders"]), image_key="x", ignore="red")
    assert "Leave out image_key" in str(question)
    assert [choice.options for choice in question.choices] == [{"ignore": ["red"]}]
    assert "'lable_column'" in str(question_on("d", lable_column=1))
