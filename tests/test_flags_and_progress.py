"""Yes-or-no arguments take True or False, and `progress` takes those or a function."""

import os

import pytest

import workbench as wb


def test_progress_true_draws_a_bar(flowers, capsys):
    wb.convert(flowers, "out", progress=True)
    assert "100%" in capsys.readouterr().err


def test_progress_false_is_silent(flowers, capsys):
    wb.convert(flowers, "out", progress=False)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("progress", ["False", "", 1, 0, [print]])
def test_any_other_progress_is_refused_before_anything_is_written(flowers, progress):
    with pytest.raises(wb.WorkbenchError, match="True for a bar"):
        wb.convert(flowers, "out", progress=progress)
    assert not os.listdir()


def test_descending_as_text_is_refused(records):
    with pytest.raises(wb.WorkbenchError, match="descending is 'False'"):
        records.sorted_by("filename", descending="False")
