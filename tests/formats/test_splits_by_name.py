"""Which names stand for splits."""

import pytest

from workbench.data.splits import split_names


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["DUTS-TR", "DUTS-TE"], ["train", "test"]),
        (["imagesTr", "imagesTs", "labelsTr"], ["train", "test", None]),
        (["signs_tr", "signs_te", "signs_fr"], [None, None, None]),
        (["TR", "TE"], [None, None]),
    ],
)
def test_an_abbreviation_is_a_split_only_beside_its_counterpart(names, splits):
    assert list(split_names(names).values()) == splits
