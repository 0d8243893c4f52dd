"""A code that several file names start with keeps those files in one split."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import make_tree, photo
from workbench.data.name_codes import start_codes

CLASSES = ("ill", "well")


def paths(form, codes=24, copies=2):
    """`form` may hold the code's number {n}, the image's {copy}, the code's {label}, and the image's {side}."""
    return [
        form.format(n=n, odd=1000 + 37 * n, copy=copy, label=CLASSES[n % 2], side=CLASSES[copy % 2], day=n + 1)
        for n in range(codes)
        for copy in range(copies)
    ]


def codes_of(names):
    return start_codes(names, [name.partition("/")[0] for name in names])


@pytest.mark.parametrize(
    "form, code, count",
    [
        ("{label}/K{n}_{copy}.png", "K{n}", 24),
        ("{label}/K_{n}_left_{copy}.png", "K_{n}", 24),
        ("{label}/K{n}_{copy}", "K{n}", 24),
        ("{label}/K{odd}_{copy}.png", "K{odd}", 6),
        ("{label}/K{odd}_{copy}_1.png", "K{odd}", 12),
        ("{side}/{odd}_{copy}.png", "{odd}", 24),
        ("{label}/K{n}_20240501_{copy}.png", "K{n}", 24),
        ("{label}/S_{label}-14-{odd}AB-{copy}.png", "S_{label}-14-{odd}AB", 24),
    ],
)
def test_a_shared_start_is_a_code(form, code, count):
    assert codes_of(paths(form, count)) == paths(code, count)


@pytest.mark.parametrize(
    "form, count",
    [
        ("{side}/{n}_a.jpg", 24),
        ("{side}/{n}_f{odd}{copy}.jpg", 24),
        ("{label}/{n}{copy}_{label}.jpg", 24),
        ("{label}/IMG_202405{day:02}_{copy}.jpg", 24),
        ("{label}/2024-05-{day:02}_{copy}.jpg", 24),
        ("{label}/05-{day:02}-2024_{copy}.jpg", 24),
        ("{label}/n0208{odd}_{copy}.jpg", 24),
        ("{side}/T{n}_{copy}.jpg", 8),
        ("{label}/batch{n}_{copy}.jpg", 8),
        ("{label}/K{n}_{copy}.jpg", 4),
    ],
)
def test_running_numbers_dates_and_kinds_are_no_codes(form, count):
    assert not any(codes_of(paths(form, count)))


def test_the_codes_of_one_small_class_are_found():
    others = [f"well/photo{n}.png" for n in range(100)]
    assert codes_of(paths("ill/K{n}_{copy}.png") + others) == paths("K{n}") + [None] * 100


@pytest.mark.parametrize("start, code", [("K99", "K99"), ("NORMAL2", None)])
def test_the_only_start_of_a_class_is_a_code_if_it_is_spelled_like_the_others(start, code):
    names = paths("ill/K{n}_{copy}.png") + [f"well/{start}_{n}.png" for n in range(9)]
    assert codes_of(names)[-9:] == [code] * 9


def test_tracks_that_are_numbered_in_each_of_many_classes_are_codes():
    names = [
        f"c{label}/{track:05}_{frame:05}.ppm" for label in range(30) for track in range(5 + label) for frame in (0, 1)
    ]
    assert codes_of(names) == [name.partition("_")[0] for name in names]


def test_subjects_in_one_class_and_codes_in_another_are_all_groups():
    names = paths("ill/person{n}_{copy}.jpg") + paths("well/IM-{odd}-{copy}.jpg")
    splits = wb.convert(make_tree("d", names), "out").splits
    train, validation = ({example.filename[:-6] for example in part} for part in splits.values())
    assert len(train | validation) == 48
    assert train.isdisjoint(validation)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_codes_are_found_in_an_array_of_names(shape):
    images = np.stack([photo(n) for n in range(48)])
    np.savez("d.npz", x=images, y=paths("{label}"), ids=np.reshape(paths("K{n}_{copy}"), shape))
    assert [example.group for example in wb.open_dataset("d.npz")] == paths("K{n}")


def test_codes_that_count_again_in_each_split_are_groups_within_it():
    folder = make_tree("d", paths("train/{label}/K{n}_{copy}.jpg") + paths("test/{label}/K{n}_{copy}.jpg", 8))
    splits = wb.convert(folder, "out").splits
    assert {example.group for example in splits["test"]} == set(paths("test/K{n}", 8))


def test_codes_that_the_splits_share_are_a_question_whose_choices_are_complete_calls():
    folder = make_tree("d", [*paths("train/{label}/K{n}_{copy}.jpg"), *paths("test/{label}/K{n}_9.jpg", 8), "old.txt"])
    with pytest.raises(wb.WorkbenchError, match=r"splits share codes(?s:.*)open_dataset\('d', ignore=") as question:
        wb.convert(wb.open_dataset(folder, ignore="old.txt"), "out")
    grouped, ungrouped = (wb.open_dataset(folder, **choice.options) for choice in question.value.choices)
    assert {example.group for example in grouped.splits["test"]} == set(paths("K{n}", 8))
    assert not any(example.group for example in wb.convert(ungrouped, "out"))


def test_a_few_tracks_in_each_class_are_codes():
    names = [f"{label}/{track:05}_{frame:05}.ppm" for label in "abc" for track in range(4) for frame in range(3)]
    assert codes_of(names) == [name.partition("_")[0] for name in names]


def test_a_video_and_its_forgery_share_a_group():
    names = paths("real/{n:03}_frame{copy}.jpg") + paths("fake/{n:03}_{odd}_frame{copy}.jpg")
    assert {example.group for example in wb.open_dataset(make_tree("d", names))} == set(paths("{n:03}"))


@pytest.mark.parametrize("start, code", [("K99", "K99"), ("220px", None)])
def test_the_start_of_very_many_names_is_a_code_if_it_is_spelled_like_the_others(start, code):
    names = paths("{label}/K{n}_{copy}.png") + [f"well/{start}_f{n}.png" for n in range(30)]
    assert codes_of(names)[-30:] == [code] * 30


def test_a_barcode_in_the_middle_of_a_name_is_a_group():
    names = paths("{label}/blk-Q{copy}R{n}-TCGA-AA-{odd}-01Z.png", 8)
    assert {example.group for example in wb.open_dataset(make_tree("d", names))} == set(paths("TCGA-AA-{odd}", 8))


def test_starts_without_digits_are_groups_on_request():
    folder = make_tree("d", [f"{label}/{person}.{label}.1.jpg" for label in CLASSES for person in ("KA", "KL", "MK")])
    data = wb.open_dataset(folder, group_column="start of file name")
    assert [example.group for example in data] == ["KA", "KL", "MK"] * 2


@pytest.mark.parametrize("ending", ["{copy:02}", "{copy:02}_11"])
def test_codes_that_are_years_by_chance_are_codes(ending):
    assert codes_of(paths("{label}/K{odd}_" + ending + ".png", 40)) == paths("K{odd}", 40)


PEOPLE = ["AB", "CD", "EFG", "HI", "JK", "LM", "NO", "PQ"]


@pytest.mark.parametrize("form", ["{label}/{who}.{label}{copy}.{n}.jpg", "{label}/{who}_{n}{copy}.jpg"])
def test_the_initials_of_people_who_appear_in_every_class_are_groups(form):
    names = [
        form.format(label=label, who=who, copy=copy, n=n)
        for label in CLASSES
        for n, who in enumerate(PEOPLE)
        for copy in range(3)
    ]
    splits = wb.convert(make_tree("d", names), "out").splits
    train, validation = ({example.group for example in part} for part in splits.values())
    assert train | validation == set(PEOPLE)
    assert train.isdisjoint(validation)


@pytest.mark.parametrize(
    "ill, well",
    [
        (["AP", "PA", "LAT"] * 3, ["AP", "PA", "LAT"] * 3),
        (PEOPLE[:4] * 3, PEOPLE[4:] * 3),
        (["IMG"] * 9 + ["DSC", "PXL", "SAM", "DJI", "WP"], ["IMG"] * 9 + ["DSC", "PXL", "SAM", "DJI", "WP"]),
    ],
    ids=["views", "subclasses", "cameras"],
)
def test_other_capitals_at_the_start_are_no_groups(ill, well):
    names = [f"ill/{start}_{n}.jpg" for n, start in enumerate(ill)]
    names += [f"well/{start}_{100 + n}.jpg" for n, start in enumerate(well)]
    assert not any(example.group for example in wb.open_dataset(make_tree("d", names)))
