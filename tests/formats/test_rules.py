"""Rules that hold for every layout, tried on each with seeded changes."""

import json
import pickle
import random
import re
import tempfile
import zlib
from pathlib import Path

import pytest

import workbench as wb
from tests.formats.cases import NAMES, write_cases
from tests.formats.layouts import ASK, KINDS, OPEN, Layout
from tests.helpers import encoded, make_tree, photo
from workbench.formats.tree import Tree


def recorded_cases():
    """The recorded cases as layouts. Only those with a class of KINDS for each image file have `classes`."""
    layouts = {}
    with tempfile.TemporaryDirectory() as out:
        for name, case in write_cases(Path(out)).items():
            folder = Path(out, name)
            files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
            classes = KINDS if case.get("classes", {}).keys() == set(NAMES) else None
            layouts[f"case {name}"] = Layout(files, classes=classes, path=case["path"], question=case.get("refuse"))
    return layouts


def has_image_files(layout):
    return any(path.lower().endswith((".jpg", ".jpeg", ".png", ".tif")) for path in layout.files)


def has_namesakes(layout):
    names = [Path(path).name for path in layout.files if path.endswith(".jpg")]
    return len(set(names)) < len(names)


CASES = recorded_cases()
LAYOUTS = OPEN | ASK | CASES
OPENING = {name: layout for name, layout in LAYOUTS.items() if not layout.question}
IN_FILES = {name: layout for name, layout in OPEN.items() if any(map(re.compile(r"x\d+\.jpg").search, layout.files))}
CASES_IN_FILES = {name: layout for name, layout in CASES.items() if name in OPENING and has_image_files(layout)}
# Their tables have bare numbers or are no text, so a test cannot rename the images in them.
NOT_BY_NAME = ("case table-pandas-index", "case table-lost-zeros", "case table-float-ids", "case table-xlsx")
WORDS = ("readme", "notice", "license", "class_names", "labels", "train", "test", "mask", "images", "split", "my data")
LITTER = (".DS_Store", "Thumbs.db", "~$labels.xlsx", "labels.csv:Zone.Identifier", "labels.csv~", "desktop.ini")
HIDDEN_FOLDERS = ("__MACOSX", ".ipynb_checkpoints", "$RECYCLE.BIN", "System Volume Information", ".git")


def chance_for(name):
    return random.Random(zlib.crc32(name.encode()))


def outcome(folder, files, path="."):
    """What each image gets, by its pixels, or else how many choices the question has."""
    try:
        data = wb.open_dataset(make_tree(folder, files) / path)
    except wb.WorkbenchError as error:
        return len(error.choices)
    split_of = {index: split for split, part in data.splits.items() for index in part.indices.tolist()}
    return {
        example.image.tobytes(): (example.class_name, split_of.get(example.index), example.boxes, example.mask is None)
        for example in data
    }


@pytest.mark.parametrize("name", IN_FILES)
def test_renaming_the_files_changes_no_label(name):
    layout = OPEN[name]
    word = chance_for(name).choice(WORDS).replace(" ", "_")

    def renamed(text):
        return re.sub(r"\bx(\d+)", lambda match: f"{word}_of_{97 - int(match[1])}q", text)

    is_text = re.compile(r"\.(csv|txt|jsonl?|yaml|md5)$").search
    files = {
        renamed(path): renamed(data.decode()).encode() if is_text(path) else data for path, data in layout.files.items()
    }
    files = {path: data for path, data in files.items() if not path.endswith(".zip")}
    assert outcome("renamed", files, layout.path) == outcome("d", layout.files, layout.path)


@pytest.mark.parametrize("name", [name for name in CASES_IN_FILES if name not in NOT_BY_NAME])
def test_renaming_the_files_of_a_case_changes_no_label(name):
    layout = CASES[name]
    word = chance_for(name).choice(WORDS).replace(" ", "_")
    stems = {Path(path).stem for path in layout.files if has_image_files(Layout({path: b""}))}
    new_stems = {stem: f"{word}_of_{number}q" for number, stem in enumerate(sorted(stems, reverse=True))}
    if name == "case class-in-name":
        new_stems = {stem: re.sub(r"\d+", lambda match: str(97 - int(match[0])), stem) for stem in stems}
    # In a text, a bare number may be anything, so it counts as a name only before a suffix or after a folder.
    stem = "|".join(map(re.escape, stems))
    mention = re.compile(rf"\b({stem})(?=\.[a-zA-Z])|(?<=/)({stem})$|^(?=[a-z])({stem})\b", re.MULTILINE)

    def renamed(text):
        return mention.sub(lambda match: new_stems[match[0]], text)

    is_text = re.compile(r"\.(csv|txt|json|xml)$").search
    files = {
        renamed(path): renamed(data.decode()).encode() if is_text(path) else data for path, data in layout.files.items()
    }
    assert files.keys() != layout.files.keys()
    assert outcome("renamed", files, layout.path) == outcome("d", layout.files, layout.path)


@pytest.mark.parametrize("name", LAYOUTS)
def test_renaming_the_outer_folders_changes_no_label(name):
    layout = LAYOUTS[name]
    outer, inner = chance_for(name).sample(WORDS, 2)
    has_folders = layout.path == "." and all("/" in path for path in layout.files if path.endswith("jpg"))
    wrapper = f"{inner}_2024/" if has_folders else ""
    files = {wrapper + path: data for path, data in layout.files.items()}
    assert outcome(outer, files, layout.path) == outcome("d", layout.files, layout.path)


@pytest.mark.parametrize("name", LAYOUTS)
def test_litter_changes_nothing(name):
    layout = LAYOUTS[name]
    chance = chance_for(name)
    litter = {}
    for path in chance.choices(list(layout.files), k=4):
        folder = Path(path).parent
        litter[f"{folder}/{chance.choice(LITTER)}"] = b"\0\1"
        litter[f"{folder}/._{Path(path).name}"] = b"\0\5\x16\7"
        litter[f"{folder}/{chance.choice(HIDDEN_FOLDERS)}/{Path(path).name}"] = layout.files[path]
        litter[f"{folder}/{chance.choice(HIDDEN_FOLDERS)}/a.jpg"] = encoded(photo())
    assert outcome("littered", layout.files | litter, layout.path) == outcome("d", layout.files, layout.path)


def columns(data):
    """What each image has, by its path inside the folder `d`."""
    return {re.sub("^d/", "", example.filename): (example.class_name, example.split, example.boxes) for example in data}


IN_A_FOLDER = [name for name, layout in IN_FILES.items() if layout.path == "."]


@pytest.mark.parametrize("name", IN_A_FOLDER)
def test_ignoring_an_image_changes_no_other_and_is_no_fault(name):
    files = {path: data for path, data in OPEN[name].files.items() if path != "download.zip"}
    whole = wb.open_dataset(make_tree("d", files))
    unwanted = next(path for path in columns(whole) if re.search(r"x\d+\.jpg", path))
    rest = wb.open_dataset("d", ignore=unwanted)
    assert columns(rest) == {path: values for path, values in columns(whole).items() if path != unwanted}
    assert len(rest._catalog.faults) <= len(whole._catalog.faults)


@pytest.mark.parametrize("name", [name for name in IN_A_FOLDER if not OPEN[name].masks])
def test_a_glob_of_all_images_gives_what_their_folder_gives(name):
    whole = wb.open_dataset(make_tree("d", OPEN[name].files))
    matched = wb.open_dataset("d/**/*.jpg")
    assert columns(matched) == columns(whole)
    assert [bool(example.group) for example in matched] == [bool(example.group) for example in whole]


@pytest.mark.parametrize("name", [name for name in IN_A_FOLDER if any("/" not in path for path in OPEN[name].files)])
def test_a_glob_of_folders_and_files_gives_what_their_folder_gives(name):
    whole = wb.open_dataset(make_tree("d", OPEN[name].files))
    matched = wb.open_dataset("d/*")
    assert len(matched) == len(whole)
    assert columns(matched) == columns(whole)


def other_labels(labels):
    """The same labels in many files, each by its name."""
    pairs = labels.items()
    by_class = {label: [path for path in labels if labels[path] == label] for label in labels.values()}
    return [
        {"second.csv": "\n".join(["file,label", *(f"{path},{label}" for path, label in pairs)])},
        {"verdicts.tsv": "\n".join(["photo\tverdict", *(f"{path}\t{label}" for path, label in pairs)])},
        {"info/key.dat": "\n".join(f"{label} = {Path(path).name}" for path, label in pairs)},
        {"answers": "\n".join(f"{path} {label}" for path, label in pairs)},
        {"map.json": json.dumps(labels)},
        {"sorted.yaml": json.dumps(by_class)},
        {
            "export.json": json.dumps(
                [{"data": {"image": path}, "result": [{"choice": label}]} for path, label in pairs]
            )
        },
        {"a.xml": "".join(f'<photo file="{path}" is="{label}"/>' for path, label in pairs)},
        {"state.pkl": pickle.dumps(labels)},
        {f"{label}.list": "\n".join(paths) for label, paths in by_class.items()},
        {f"{label} ones.txt": "\n".join(paths) for label, paths in by_class.items()},
        {f"{path}.tag": label for path, label in pairs},
        {f"more/{Path(path).stem}.json": json.dumps({"y": label}) for path, label in pairs},
    ]


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, layout in (IN_FILES | CASES_IN_FILES).items()
        if layout.classes == KINDS and layout.path == "." and not has_namesakes(layout)
    ],
)
def test_an_added_file_that_labels_the_images_otherwise_leads_to_a_question(name):
    chance = chance_for(name)
    paths = wb.open_dataset(make_tree("d", LAYOUTS[name].files)).table()["filename"]
    # A table overrules the words in file names, such as a site's, unless it speaks of the same classes.
    class_sets = [KINDS[:2]] if name == "case class-in-name" else [KINDS[:2], ("big", "small")]
    for classes in class_sets:
        labels = {
            path: classes[number % 2] for number, path in enumerate(sorted(paths, key=lambda path: Path(path).name))
        }
        for added in chance.sample(other_labels(labels), 6):
            make_tree("d", {path: data if isinstance(data, bytes) else data.encode() for path, data in added.items()})
            with pytest.raises(wb.WorkbenchError) as question:
                pytest.fail(f"{min(added)} with {classes} gives {wb.open_dataset('d').class_counts}")
            assert question.value.choices
            for path in added:
                Path("d", path).unlink()


@pytest.mark.parametrize("name", [name for name, layout in OPENING.items() if layout.path == "."])
def test_every_file_is_read_whole_or_listed_as_ignored(name, monkeypatch):
    files = LAYOUTS[name].files | {"docs/paper.pdf": b"%PDF", "notes.md": b"Taken in May."}
    read = set()

    def spy(method):
        def watched(tree, path, most=1 << 30):
            read.update([path] if most > 1 << 20 else [])
            return method(tree, path, *[most] * (most < 1 << 30))

        return watched

    monkeypatch.setattr(Tree, "read", spy(Tree.read))
    monkeypatch.setattr(Tree, "open", spy(Tree.open))
    data = wb.open_dataset(make_tree("d", files))
    ignored = {file.name for file in data.ignored}
    images = {example.filename for example in data}
    assert ignored.isdisjoint(images)
    assert {path for path in files if not path.endswith((".tar", ".tfrecord"))} <= ignored | read
