"""Merged images are sized and scaled in one way, which prediction can repeat."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import class_tree


@pytest.fixture(params=[{"size": 12, "fit": "pad"}, {"size": 20, "fit": "crop"}, {}], ids=["size", "fit", "unsized"])
def unlike(request):
    first = wb.convert(class_tree("x", a=2, b=2), "first", size=20, fit="pad")
    return [first, wb.convert(class_tree("y", a=2, b=2), "second", **request.param)]


def test_converting_sets_of_different_size_asks(unlike):
    with pytest.raises(wb.WorkbenchError, match=r"sized in different ways.*size=\("):
        wb.convert(unlike, "merged")


def test_opening_sets_of_different_size_as_one_asks(unlike):
    with pytest.raises(wb.WorkbenchError, match="sized in different ways"):
        wb.open_dataset(unlike)


def test_one_size_settles_it(unlike):
    merged = wb.convert(unlike, "merged", size=12, fit="pad")
    assert [(step.size, step.fit) for step in merged.layout.history] == [((12, 12), "pad")]


def ramps(peak, dtype=np.uint16):
    return wb.Arrays(np.linspace(0, peak, 128).reshape(2, 8, 8).astype(dtype), [0, 1])


def test_merged_deep_images_share_one_range():
    merged = wb.open_dataset([ramps(1023), ramps(4095)])
    assert (merged[1].image.max(), merged[3].image.max()) == (64, 255)


def test_merging_two_scales_asks():
    with pytest.raises(wb.WorkbenchError, match="different scales"):
        wb.convert([ramps(1, np.float32), ramps(255, np.float32)], "merged")


def test_merging_records_of_two_ranges_asks():
    with pytest.raises(wb.WorkbenchError, match="0 to 1023.*0 to 4095.*value_range"):
        wb.convert([wb.convert(ramps(peak), str(peak)) for peak in (1023, 4095)], "merged")


def test_records_of_one_given_range_merge_and_keep_it():
    parts = [wb.convert(ramps(peak), str(peak), value_range=(0, 4095)) for peak in (1023, 4095)]
    assert wb.convert(parts, "merged").layout.history[0].value_range == (0, 4095)
