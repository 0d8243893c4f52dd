"""The statistics behind `wb.compare`."""

import pytest

from benchmarks.comparing import DESIGNS, share_called_different
from workbench.training.comparison import Score, difference, t_quantile


def test_the_t_quantiles_are_those_of_the_tables():
    assert [t_quantile(freedom) for freedom in (1, 2, 4, 30)] == pytest.approx([12.706, 4.303, 2.776, 2.042], abs=0.003)


@pytest.mark.parametrize("design", DESIGNS)
def test_equal_policies_are_seldom_called_different(design):
    assert share_called_different(DESIGNS[design], 250, 0, trials=500) < 0.07


def test_a_better_policy_is_found():
    assert share_called_different(DESIGNS["10 seeds"], 250, 0.05, trials=100) > 0.9


def test_a_lead_of_one_image_is_never_called_however_well_the_seeds_agree():
    groups = [[Score(base + seed / 50, 0, seed, 50, 200) for seed in range(5)] for base in (0.82, 0.8)]
    gap, noise, _ = difference(*groups)
    assert gap < noise
