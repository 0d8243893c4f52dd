"""Tables, files of names and zips in the encodings that people's programs write."""

import zipfile
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import encoded, make_tree, photo, write_records

LEGACY = [
    ("cp1251", ["кошка", "собака"]),
    ("gbk", ["玫瑰", "郁金香"]),
    ("shift_jis", ["ねこ", "いぬ"]),
    ("euc_kr", ["고양이", "강아지"]),
    ("cp1252", ["Käfer", "Möwe"]),
    ("cp1250", ["kočka", "kůň"]),
]
UNICODE = [("utf-8", ["猫", "é"]), ("utf-8-sig", ["猫", "é"]), ("utf-16", ["猫", "é"]), ("utf-16-le", ["café", "thé"])]


def table(encoding, names):
    make_tree("d", [f"images/{n}.jpg" for n in range(4)])
    rows = ["file,label", *(f"images/{n}.jpg,{names[n % 2]}" for n in range(4))]
    return make_tree("d", {"labels.csv": "\r\n".join(rows).encode(encoding)})


def named_table(encoding, names):
    return make_tree(table("ascii", [0, 1]), {"classes.txt": "\n".join(names).encode(encoding)})


def named_records(encoding, names):
    write_records("d/a.tfrecord", [{"image": encoded(photo(n)), "label": n % 2} for n in range(4)])
    return make_tree("d", {"labels.txt": "\n".join(names).encode(encoding)})


def unflagged_zip(encoding, names):
    """zipfile would flag the names as UTF-8, so ASCII names of the same length are replaced afterwards."""
    stored = [f"{names[n % 2]}/{n}.jpg".encode(encoding) for n in range(4)]
    placeholders = ["wxyz"[n] * len(name) for n, name in enumerate(stored)]
    with zipfile.ZipFile("d.zip", "w") as archive:
        for n, placeholder in enumerate(placeholders):
            archive.writestr(placeholder, encoded(photo(n)))
    data = Path("d.zip").read_bytes()
    for placeholder, name in zip(placeholders, stored, strict=True):
        data = data.replace(placeholder.encode(), name)
    Path("d.zip").write_bytes(data)
    return "d.zip"


def encoding_guesses(data):
    return [guess for guess in data.guesses if "encoding" in guess]


@pytest.mark.parametrize("make", [table, named_table, named_records])
@pytest.mark.parametrize("encoding, names", LEGACY + UNICODE)
def test_class_names_are_decoded_and_only_a_guess_is_noted(make, encoding, names):
    data = wb.open_dataset(make(encoding, names))
    assert [example.class_name for example in data] == names * 2
    assert len(encoding_guesses(data)) == (0 if encoding.startswith("utf") else 1)


@pytest.mark.parametrize(
    "encoding, names",
    [("utf-8", ["кошка", "猫"]), ("cp437", ["Käfer", "Möwe"]), ("cp866", ["кошка", "собака"]), LEGACY[1]],
)
def test_the_names_in_a_zip_need_no_flag(encoding, names):
    data = wb.open_dataset(unflagged_zip(encoding, names))
    assert data.class_counts == dict.fromkeys(names, 2)
    assert data[0].image.shape == (24, 32, 3)
    assert len(encoding_guesses(data)) == (0 if encoding == "utf-8" else 1)


def test_a_name_far_down_a_long_table_decides_the_encoding():
    folder = table("ascii", ["cat", "dog"])
    rows = "file,label\n" + "images/0.jpg,cat\n" * 15_000 + "images/1.jpg,кошка\nimages/2.jpg,собака\n"
    (folder / "labels.csv").write_bytes(rows.encode("cp1251"))
    assert wb.ImageList(folder / "labels.csv").class_names == ["cat", "кошка", "собака"]
