"""`select` refuses an index that no example has."""

import math

import pytest

import workbench as wb
from tests.helpers import photo


@pytest.fixture
def data():
    return wb.Arrays([photo(n) for n in range(6)], [0, 1] * 3)


@pytest.mark.parametrize("indices", [[999], [-1], [0, 6], [1e30]])
def test_an_index_outside_the_dataset_is_refused(data, indices):
    with pytest.raises(wb.WorkbenchError, match="indices go from 0 to 5"):
        data.select(indices)


@pytest.mark.parametrize("index", [math.nan, math.inf])
def test_what_is_no_number_is_no_index(data, index):
    with pytest.raises(wb.WorkbenchError, match="select takes a list of indices"):
        data.select([index])


def test_a_filtered_dataset_gives_those_of_the_indices_that_it_has(data):
    assert data.filter("1").select([5, 2, 1]).indices.tolist() == [5, 1]
