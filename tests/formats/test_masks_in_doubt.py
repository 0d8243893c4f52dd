"""Masks under odd names, in several sets, and with values that are no plain class numbers."""

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.helpers import encoded, make_tree, photo


def square(value=1):
    mask = np.zeros((24, 32, *np.shape(value)), np.uint8)
    mask[6:18, 8:24] = value
    return mask


def photos(*patterns):
    names = [pattern.format(n) for pattern in patterns for n in range(6)]
    return {name: encoded(photo(seed), "PNG") for seed, name in enumerate(names)}


def masks(*patterns, value=1):
    return {pattern.format(n): encoded(square(value), "PNG") for pattern in patterns for n in range(6)}


def assert_squares(data, count=6, value=1):
    assert len(data) == count
    for example in data:
        np.testing.assert_array_equal(example.mask, square(value))


def test_a_table_names_one_of_two_sets_of_masks():
    folder = make_tree("d", photos("images/{}.png") | masks("mask/{}.png") | masks("manual/{}_a.png", value=3))
    (folder / "t.csv").write_text("image,mask\n" + "".join(f"images/{n}.png,manual/{n}_a.png\n" for n in range(6)))
    assert_squares(wb.ImageList(folder / "t.csv"), value=3)


def test_further_masks_are_laid_over_the_first():
    corner = np.zeros((24, 32), np.uint8)
    corner[:4, :4] = 1
    files = photos("ill/ill ({}).png", "normal/normal ({}).png")
    files |= masks("ill/ill ({})_mask.png", "normal/normal ({})_mask.png")
    data = wb.convert(make_tree("d", files | {"ill/ill (2)_mask_1.png": encoded(corner, "PNG")}), "out")
    assert data.class_counts == {"ill": 6, "normal": 6}
    np.testing.assert_array_equal(data.filter(filename="ill (2)")[0].mask, square() + corner)


def test_the_folders_of_patients_are_groups_and_no_classes():
    patients = ["AB_1041", "AB_1042", "CD_2210"]
    files = photos(*(f"{one}/{{}}.png" for one in patients)) | masks(*(f"{one}/{{}}_mask.png" for one in patients))
    data = wb.convert(make_tree("d", files), "out")
    assert data.class_names == [] and all(one.group == one.filename.split("/")[0] for one in data)


def test_masks_are_no_photos_to_the_other_layouts():
    box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    xml = f"<annotation><object><name>pet</name>{box}</object></annotation>".encode()
    files = photos("images/pug_{}.png", "images/manx_{}.png") | masks("trimaps/pug_{}.png", "trimaps/manx_{}.png")
    folder = make_tree("d", files | {"xmls/pug_1.xml": xml})
    assert wb.open_dataset(folder, format="filenames").class_counts == {"manx": 6, "pug": 6}
    assert [one.filename for one in wb.open_dataset(folder, format="voc") if one.boxes] == ["images/pug_1.png"]


def test_soft_edges_are_no_classes():
    soft = Image.fromarray(square(255)).resize((21, 17)).resize((32, 24), Image.Resampling.BILINEAR)
    files = photos("images/{}.png") | {f"masks/{n}.png": encoded(soft, "PNG") for n in range(6)}
    assert_squares(wb.open_dataset(make_tree("d", files)), value=1)


def test_many_classes_beside_255_are_no_soft_edges():
    mask = np.array([*range(11), 255], np.uint8).reshape(3, 4).repeat(8, 0).repeat(8, 1)
    files = photos("images/{}.png") | {f"masks/{n}.png": encoded(mask, "PNG") for n in range(6)}
    np.testing.assert_array_equal(wb.open_dataset(make_tree("d", files))[0].mask, mask)


@pytest.mark.parametrize(("color", "number"), [((7, 0, 0), 7), ((0, 7, 0), 7), ((255, 0, 0), 1)])
def test_numbers_in_one_channel_are_kept(color, number):
    folder = make_tree("d", photos("images/{}.png") | masks("masks/{}.png", value=color))
    assert_squares(wb.open_dataset(folder), value=number)
