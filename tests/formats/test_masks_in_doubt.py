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


def test_masks_in_a_folder_of_any_name_are_no_class():
    folder = make_tree("d", photos("scans/{}.png") | masks("lesions/{}.png"))
    with pytest.raises(wb.WorkbenchError, match="lesions/0.png.*format='masks'"):
        wb.open_dataset(folder)
    assert_squares(wb.open_dataset(folder, format="masks"))


def test_two_sets_of_masks_ask_and_a_table_settles_it():
    folder = make_tree("d", photos("images/{}.png") | masks("mask/{}.png") | masks("manual/{}_a.png", value=3))
    with pytest.raises(wb.WorkbenchError, match="two sets of masks.*manual/0_a.png"):
        wb.open_dataset(folder)
    (folder / "t.csv").write_text("image,mask\n" + "".join(f"images/{n}.png,manual/{n}_a.png\n" for n in range(6)))
    assert_squares(wb.ImageList(folder / "t.csv"), value=3)


def test_masks_in_class_folders_keep_the_classes_and_a_further_one_is_told():
    files = photos("ill/ill ({}).png", "normal/normal ({}).png")
    files |= masks("ill/ill ({})_mask.png", "normal/normal ({})_mask.png")
    with pytest.warns(wb.WorkbenchWarning, match=r"ill \(2\)_mask_1"):
        data = wb.convert(make_tree("d", files | {"ill/ill (2)_mask_1.png": encoded(square(2), "PNG")}), "out")
    assert_squares(data, 12)
    assert data.class_counts == {"ill": 6, "normal": 6}


def test_a_class_with_no_masks_is_not_dropped_unasked():
    files = photos("test/cut/{}.png", "test/dent/{}.png", "test/good/{}.png")
    folder = make_tree("d", files | masks("truth/cut/{}_mask.png", "truth/dent/{}_mask.png"))
    with pytest.raises(wb.WorkbenchError, match="leaves out the class 'good'"):
        wb.open_dataset(folder)
    assert_squares(wb.open_dataset(folder, format="masks"), 12)


def test_the_folders_of_patients_are_groups_and_no_classes():
    patients = ["AB_1041", "AB_1042", "CD_2210"]
    files = photos(*(f"{one}/{{}}.png" for one in patients)) | masks(*(f"{one}/{{}}_mask.png" for one in patients))
    data = wb.convert(make_tree("d", files), "out")
    assert data.class_names == [] and all(one.group == one.filename.split("/")[0] for one in data)


def test_other_renderings_of_a_mask_are_not_corrupt():
    files = photos("images/a{}.png") | masks("gt/a{}_gt_labelIds.png") | masks("gt/a{}_gt_color.png", value=(0, 0, 142))
    assert_squares(wb.convert(make_tree("d", files), "out"))


def test_a_table_with_no_classes_does_not_block_the_masks():
    table = "image,rle\n" + "".join(f"a{n}.png,{n} 5 200 7\n" for n in range(6))
    folder = make_tree("d", photos("images/a{}.png") | masks("masks/a{}.png") | {"runs.csv": table.encode()})
    with pytest.warns(wb.WorkbenchWarning, match="runs.csv"):
        assert_squares(wb.convert(folder, "out"))


def test_masks_are_no_photos_to_the_other_layouts():
    box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    xml = f"<annotation><object><name>pet</name>{box}</object></annotation>".encode()
    files = photos("images/pug_{}.png", "images/manx_{}.png") | masks("trimaps/pug_{}.png", "trimaps/manx_{}.png")
    folder = make_tree("d", files | {"xmls/pug_1.xml": xml})
    assert wb.open_dataset(folder, format="filenames").class_counts == {"manx": 6, "pug": 6}
    assert [one.filename for one in wb.open_dataset(folder, format="voc")] == ["images/pug_1.png"]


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
