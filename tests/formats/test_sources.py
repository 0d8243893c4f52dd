"""What `open_dataset` takes in the place of one folder, and the readings that the table of layouts cannot express."""

import fsspec
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import workbench as wb
from tests.formats.layouts import FLAT, FOLDERS, KINDS, LABELS, OPEN, YOLO, YOLO_BOX, each, images, mask, table
from tests.helpers import class_tree, encoded, make_tree, photo, write_records


def shards(folder):
    for name in ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"):
        write_records(f"{folder}/{name}", [{"image": encoded(photo(n)), "label": n % 2} for n in range(4)])
    return make_tree(folder, {"train-00000-of-00002.idx": b"0 17"})


@pytest.mark.parametrize("door", [wb.open_records, wb.open_dataset, lambda source: wb.convert(source, "out")])
def test_a_glob_opens_the_records_that_it_matches(door):
    shards("records")
    data = door("records/train-*")
    assert len(data) == 8
    assert "test" not in data.splits


def test_a_file_with_the_very_name_of_a_glob_comes_first():
    write_records(shards("records") / "train-*", [{"image": encoded(photo()), "label": 0}])
    assert len(wb.open_dataset("records/train-*")) == 1


def test_a_glob_of_images_keeps_their_class_folders():
    make_tree("d [1]", FOLDERS | images("{kind}/old{n}.jpg"))
    assert wb.open_dataset("d [1]/*/x*.jpg").class_counts == dict.fromkeys(KINDS, 4)


@pytest.mark.parametrize("pattern", ["d/[gr]*/*.jpg", "d/[gr]*", ["d/g*/*.jpg", "d/r*/*.jpg"]])
def test_a_glob_of_some_images_keeps_the_patients_of_a_table_beside_them(pattern):
    make_tree("d", OPEN["a table of patients"].files)
    expected = {example.filename: example.group for example in wb.open_dataset("d").filter(["green", "red"])}
    data = wb.open_dataset(pattern)
    assert {example.filename: example.group for example in data} == expected
    assert len(wb.convert(data, "out")) == 8


@pytest.mark.parametrize("door", [wb.open_dataset, lambda source: wb.convert(source, "out")])
@pytest.mark.parametrize("header", ["file,patient_id,label", "file,patient_id,width"])
def test_globs_of_some_folders_read_the_table_above_them(door, header):
    make_tree("d", FOLDERS | table("meta.csv", header, "{kind}/x{n}.jpg,p{other},{kind}"))
    data = door(["d/green/*.jpg", "d/red/*.jpg"])
    assert data.class_counts == {"green": 4, "red": 4}
    assert {example.group for example in data} == {"pblue", "pgreen", "pred"}


@pytest.mark.parametrize("pattern", ["[gr]*", "[gr]*/*.jpg"])
def test_what_a_shell_makes_of_a_glob_is_read_alike_with_a_format(pattern):
    listed = sorted(make_tree("d", OPEN["a table of patients"].files).glob(pattern))
    with pytest.raises(wb.WorkbenchError) as question:
        wb.convert(listed, "out")
    assert {"format": "folders"} in [choice.options for choice in question.value.choices]
    assert wb.open_dataset(listed, format="folders").table() == wb.open_dataset(f"d/{pattern}").table()


def test_globs_of_sibling_folders_do_not_list_the_other_siblings():
    make_tree("home", images("red/x{n}.jpg", [0]) | images("blue/x{n}.jpg", [1]) | {"other/notes.txt": b"Hi"})
    assert wb.open_dataset(["home/red/*.jpg", "home/blue/*.jpg"]).ignored == []


def test_a_glob_of_everything_is_its_folder():
    make_tree("d", images("images/all/x{n}.jpg") | table("meta/t.csv", "file,label", "x{n}.jpg,{kind}"))
    assert wb.open_dataset("d/*").class_counts == dict.fromkeys(KINDS, 4)


@pytest.mark.parametrize("door", [wb.open_dataset, lambda source: wb.convert(source, "out")])
def test_listed_records_of_two_programs_each_keep_their_features(door):
    write_records("ours.tfrecord", [{"image": encoded(photo(n)), "label": n % 2} for n in range(4)])
    write_records("theirs.tfrecord", [{"img": encoded(photo(n)), "y": n % 2} for n in range(4, 10)])
    assert door(["ours.tfrecord", "theirs.tfrecord"]).class_counts == {"0": 5, "1": 5}


def test_a_glob_asks_about_a_table_that_disagrees_and_takes_the_answer():
    make_tree("d", FOLDERS | table("old.csv", "file,label", "x{n}.jpg,{other}"))
    with pytest.raises(wb.WorkbenchError, match=r"In d/\*/\*\.jpg, the folders and .* give different classes"):
        wb.open_dataset("d/*/*.jpg")
    assert wb.open_dataset("d/*/*.jpg", ignore="d/old.csv").class_counts == dict.fromkeys(KINDS, 4)


def test_a_glob_in_one_folder_does_not_list_its_subfolders():
    make_tree("d", images("x{n}.jpg") | {"old/notes.txt": b"Hi", "notes.txt": b"Hi"})
    assert [file.name for file in wb.open_dataset("d/*.jpg").ignored] == ["notes.txt"]


@pytest.mark.parametrize(
    "labels",
    [table("train.csv", "file,label", "x{n}.jpg,{kind}"), each("labels/train/x{n}.txt", f"{{k}} {YOLO_BOX}")],
    ids=["table", "YOLO"],
)
def test_the_label_of_a_missing_image_does_not_go_to_its_namesake_in_another_split(labels):
    files = images("images/train/x{n}.jpg", range(1, 12)) | images("images/test/x{n}.jpg") | labels
    make_tree("d", files)
    assert [example.filename for example in wb.open_dataset("d") if "test" in example.filename] == []
    with pytest.raises(wb.WorkbenchError, match=r"x0\.\w+.*there is no such image"):
        wb.convert("d", "out")


def test_a_named_table_leaves_out_ignored_images():
    make_tree("d", FOLDERS | table("t.csv", "file,label", "{kind}/x{n}.jpg,{kind}"))
    assert wb.open_dataset("d/t.csv", ignore="red").class_counts == {"blue": 4, "green": 4}


def test_a_stray_file_in_one_class_folder_does_not_cost_a_glob_its_classes():
    make_tree("d", FOLDERS | {"red/notes.txt": b"Hi"})
    assert wb.open_dataset("d/*").class_counts == dict.fromkeys(KINDS, 4)


def test_a_glob_of_images_is_merged_with_other_sources():
    wb.convert(class_tree("first", cat=3, dog=3), "converted/first")
    class_tree("second", dog=2, fox=1)
    for records in ("converted/*", "converted/first"):
        assert wb.open_dataset([records, "second/*/*"]).class_counts == {"cat": 3, "dog": 5, "fox": 1}


def test_a_relative_and_an_absolute_glob_share_one_tree():
    folder = make_tree("d", FOLDERS).absolute()
    assert wb.open_dataset(["d/r*/*.jpg", folder / "b*/*.jpg"]).class_counts == {"blue": 4, "red": 4}


def test_a_glob_of_records_leaves_out_a_preview():
    make_tree(shards("records"), images("preview.jpg", [0]))
    assert len(wb.open_dataset("records/*")) == 12


@pytest.mark.parametrize("pattern", ["red", "d/red"])
def test_a_folder_to_ignore_counts_from_the_glob_or_from_its_root(pattern):
    make_tree("d", FOLDERS)
    assert wb.open_dataset("d/*/*.jpg", ignore=pattern).class_names == ["blue", "green"]


def test_a_folder_to_ignore_that_a_glob_does_not_have_is_refused():
    with pytest.raises(wb.WorkbenchError, match="nothing in .* matches"):
        wb.open_dataset(make_tree("d", FOLDERS) / "*/*.jpg", ignore="rde")


@pytest.mark.parametrize(("source", "options"), [("d", {"ignore": "train"}), ("d/te*/*.jpg", {})])
def test_the_table_of_left_out_images_does_not_label_their_namesakes(source, options):
    labels = table("train.csv", "file,label", "x{n}.jpg,{kind}")
    make_tree("d", images("train/x{n}.jpg") | images("test/x{n}.jpg") | labels)
    assert [example.class_name for example in wb.open_dataset(source, **options)] == [None] * 12


@pytest.mark.parametrize("is_missing", [True, False], ids=["missing", "ignored"])
def test_a_mask_does_not_go_to_a_namesake_of_its_image(is_missing):
    files = images("cat/x{n}.jpg") | images("dog/x{n}.jpg")
    files |= {path.replace(".jpg", "_mask.png"): mask() for path in files if path != "dog/x3.jpg"}
    if is_missing:
        del files["cat/x3.jpg"]
    data = wb.open_dataset(make_tree("d", files), ignore=[] if is_missing else ["cat/x3.jpg"])
    assert [example.filename for example in data if example.mask is None] == ["dog/x3.jpg"]


def test_a_class_that_is_named_like_output_keeps_its_masks():
    files = images("logs/x{n}.jpg") | images("planks/x{n}.jpg")
    files |= {path.replace(".jpg", "_mask.png"): mask() for path in files}
    data = wb.open_dataset(make_tree("d", files))
    assert [example.class_name for example in data if example.mask is not None] == ["logs"] * 12 + ["planks"] * 12


def test_a_glob_of_folders_merges_them():
    class_tree("site_a", cat=2, dog=1), class_tree("site_b", dog=2, fox=1)
    assert wb.open_dataset("site_?").class_counts == {"cat": 2, "dog": 3, "fox": 1}


def test_a_glob_that_matches_nothing_says_so():
    with pytest.raises(wb.WorkbenchError, match=r"No file or folder matches records/val-\*"):
        wb.open_dataset(shards("records") / "val-*")


def test_in_a_list_each_source_takes_the_options_that_apply_to_it():
    make_tree("d", FLAT | table("t.csv", "file,a,b", "x{n}.jpg,{kind},s{other}"))
    data = wb.open_dataset(["d/t.csv", shards("records")], label_column="a", class_names=["blue", "red"])
    assert data.class_counts == {"blue": 10, "green": 4, "red": 10}
    with pytest.raises(wb.WorkbenchError, match="Leave out label_bytes"):
        wb.open_dataset(["d/t.csv", "records"], label_column="a", label_bytes=1)


def test_a_frame_asks_and_takes_the_answer():
    frame = pd.DataFrame({"file": list(FLAT), "a": KINDS * 4, "b": ["x", "y"] * 6})
    with pytest.raises(wb.WorkbenchError, match=r"wb.open_dataset\(table, root='d', label_column='a'\)") as question:
        wb.open_dataset(frame, root=make_tree("d", FLAT))
    assert wb.open_dataset(frame, **question.value.choices[1].options).class_names == ["x", "y"]


@pytest.mark.parametrize(
    "name, pattern",
    [
        *((name, "") for name in ("class folders", "COCO", "Kaggle", "records")),
        *(("class folders", pattern) for pattern in ("/*", "/*/*.jpg", "/[bgr]*")),
        ("records", "/t*"),
    ],
)
def test_a_bucket_is_listed_once(name, pattern, monkeypatch, tmp_path):
    folder = shards("d") if name == "records" else make_tree("d", OPEN[name].files)
    fsspec.filesystem("memory").put(str(folder), f"/{tmp_path.name}", recursive=True)
    listings = []
    for method in ("find", "ls"):
        original = getattr(MemoryFileSystem, method)

        def counted(system, path, *arguments, original=original, **options):
            listings.append(path)
            return original(system, path, *arguments, **options)

        monkeypatch.setattr(MemoryFileSystem, method, counted)
    assert len(wb.open_dataset(f"memory://{tmp_path.name}{pattern}")) == 12
    assert len(listings) == 1
    if name == "class folders":
        wb.open_dataset(f"memory://{tmp_path.name}{pattern}", format="folders")
        assert len(listings) == 2


@pytest.mark.parametrize(
    "classes", [("train", "car", "bus"), ("mask", "no_mask"), ("photos", "paintings"), ("image", "table", "text")]
)
def test_real_classes_with_suspect_names_convert(classes):
    assert wb.convert(class_tree("data", **dict.fromkeys(classes, 3)), "out").class_names == sorted(classes)


def test_cameras_are_no_classes():
    assert wb.open_dataset(make_tree("roll", images("IMG_000{n}.jpg") | images("DSC_000{n}.jpg"))).class_names == []


def test_other_inner_folders_are_named_in_a_guess():
    data = wb.open_dataset(make_tree("d", images("{kind}/dark {kind}/{n}.jpg") | images("{kind}/pale {kind}/{n}.jpg")))
    assert data.class_names == list(KINDS)
    assert any("'dark blue'" in guess for guess in data.guesses)


def test_splits_that_spell_a_class_differently_share_it():
    folder = make_tree("d", images("train/{kind}/x{n}.jpg") | images("test/Red/y{n}.jpg", [2, 5]))
    assert wb.open_dataset(folder).splits["test"].class_counts["red"] == 2
    assert "Red" in wb.ImageFolder(folder).class_names


def test_a_tables_own_names_for_the_folders_are_told():
    data = wb.open_dataset(make_tree("d", FOLDERS | {"labels.csv": b"file,label\nx0.jpg,navy\n"}))
    assert data.class_names == list(KINDS)
    assert any("'navy' is the same as 'blue'" in guess for guess in data.guesses)


@pytest.mark.parametrize("names", [["label", "cap", "cork"], ["1 euro", "2 euro", "0 none"]])
def test_each_line_of_yolos_names_is_a_class(names):
    data = wb.open_dataset(make_tree("d", YOLO | {"classes.txt": "\n".join(names).encode()}))
    assert [data.filter(filename=f"x{n}.")[0].class_name for n in range(3)] == data.class_names == names


def test_an_image_may_be_named_like_yolos_list_of_classes():
    files = YOLO | images("images/classes.jpg", [0]) | each("labels/classes.txt", f"0 {YOLO_BOX}", [0])
    assert len(wb.open_dataset(make_tree("d", files)).filter(filename="classes")[0].boxes) == 1


@pytest.mark.parametrize(
    ("last_line", "reason"), [("Total,4,4,4", "line 14.*no such image"), ("y1.jpg,0,l,0", "line 14.*neither 0 nor 1")]
)
def test_a_faulty_row_among_one_hot_labels_is_named_with_its_line(last_line, reason):
    rows = "".join(f"x{n}.jpg,{int(n % 3 == 0)},{int(n % 3 == 1)},{int(n % 3 == 2)}\n" for n in range(12))
    files = FLAT | images("images/y{n}.jpg", [1]) | {"t.csv": f"file,{','.join(KINDS)}\n{rows}{last_line}".encode()}
    assert wb.open_dataset(make_tree("d", files)).class_counts == dict.fromkeys(KINDS, 4)
    with pytest.raises(wb.WorkbenchError, match=reason):
        wb.convert("d", "out")


def test_the_survey_tells_the_layout_and_what_was_left_out():
    survey = wb.survey(make_tree("d", FLAT | LABELS | images("test/y{n}.jpg") | {"notes.txt": b"Hi"}))
    assert "a table of labels" in repr(survey)
    assert all(name in " ".join(survey.notes) for name in ("test/y0.jpg", "notes.txt"))


def test_a_glob_of_class_folders_keeps_their_classes():
    assert wb.open_dataset(make_tree("d", FOLDERS) / "[bg]*").class_counts == {"blue": 4, "green": 4}


@pytest.mark.parametrize(
    "options", [{"ignore": "rde"}, {"label_column": "kind"}, {"splits_from": "t.csv"}, {"box_format": "x"}]
)
def test_an_option_that_finds_nothing_is_refused(options):
    with pytest.raises(wb.WorkbenchError, match=f"{min(options)}|{min(options.values())}"):
        wb.open_dataset(make_tree("d", FOLDERS), **options)


@pytest.mark.parametrize("pattern", ["red", "./red", "red/", "red\\*.jpg", "r*"])
def test_a_folder_to_ignore_may_be_typed_in_several_ways(pattern):
    assert wb.open_dataset(make_tree("d", FOLDERS), ignore=pattern).class_names == ["blue", "green"]


@pytest.mark.parametrize("pattern", ["*", "*/*"])
def test_a_glob_leaves_out_raw_files_and_licenses_as_a_folder_does(pattern):
    files = OPEN["a camera's raw files"].files | {"LICENSE": b"MIT"} | images("log/credits.jpg", [0])
    data = wb.open_dataset(make_tree("d", files) / pattern)
    assert data.class_counts == dict.fromkeys(KINDS, 4) | {"log": 1}
    assert sum(file.name.endswith(".NEF") for file in data.ignored) == 12


def samples_with_splits(*splits):
    files = images("x{n}.jpg")
    for start, split in enumerate(splits):
        files |= each("x{n}.json", f'{{{{"label": "{{kind}}", "split": "{split}"}}}}', range(4 * start, 4 * start + 4))
    return make_tree("d", files)


def test_samples_named_eval_beside_validation_are_the_test_split():
    splits = wb.open_dataset(samples_with_splits("train", "val", "eval")).splits
    assert {name: len(part) for name, part in splits.items()} == {"train": 4, "validation": 4, "test": 4}


def test_a_sample_of_an_unknown_split_is_not_trained_on():
    with pytest.raises(wb.WorkbenchError, match="x4.json: its split 'ood' is not"):
        wb.convert(samples_with_splits("train", "ood", "test"), "out")


@pytest.mark.parametrize("field", ['"split": "test"', '"is_test": true'])
def test_a_split_that_only_a_few_of_many_samples_state_is_kept(field):
    files = {f"x{n}.jpg": encoded(photo(n)) for n in range(120)}
    files |= {f"x{n}.json": b'{"label": "cat", "tag%d": 1}' % n for n in range(120)}
    for held_out in ("x50", "x51"):
        folder = make_tree(held_out, files | {f"{held_out}.json": f'{{"label": "cat", {field}}}'.encode()})
        assert [example.filename for example in wb.open_dataset(folder) if example.split == "test"] == [
            f"{held_out}.jpg"
        ]


def test_a_list_of_globs_keeps_classes_and_splits_as_one_glob_does():
    make_tree("d", OPEN["splits above classes"].files)
    data = wb.open_dataset(["d/train/*/*.jpg", "d/test/*/*.jpg"])
    assert data.class_counts == dict.fromkeys(KINDS, 4)
    assert len(data.splits["test"]) == 3
