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


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("overwrite", lambda records, **flag: wb.convert(records, "out", **flag)),
        ("skip_bad", lambda records, **flag: wb.convert(records, "out", **flag)),
        ("channels_first", lambda records, **flag: wb.open_records(records.path, **flag)),
        ("channels_first", lambda records, **flag: wb.Augmented(records, wb.Recipe.light(8), **flag)),
        ("descending", lambda records, **flag: records.sorted_by("filename", **flag)),
    ],
)
def test_false_as_text_is_refused(records, name, call):
    with pytest.raises(wb.WorkbenchError, match=f"{name} is 'False'"):
        call(records, **{name: "False"})


@pytest.mark.framework
@pytest.mark.parametrize("name", ["overwrite", "resume", "balance_classes", "fine_tune", "mixed_precision", "xla"])
def test_training_refuses_false_as_text(records, name):
    with pytest.raises(wb.WorkbenchError, match=f"{name} is 'False'"):
        wb.train(records, "run", epochs=1, **{name: "False"})
