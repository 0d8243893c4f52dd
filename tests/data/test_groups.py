from collections import Counter
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import class_tree, make_tree


@pytest.fixture
def table():
    make_tree(".", [f"{n}.jpg" for n in range(60)])
    rows = (f"{n}.jpg,{'ill' if n < 30 else 'well'},p{n // 3},{'val' if n % 5 else 'train'}" for n in range(60))
    Path("with splits.csv").write_text("\n".join(lines := ["file,label,patient_id,split", *rows]))
    Path("scans.csv").write_text("\n".join(line.rpartition(",")[0] for line in lines))
    return "scans.csv"


def patients(data):
    return {int(Path(one.filename).stem) // 3 for one in data}


def test_a_group_stays_in_one_split_and_in_the_records(table):
    records = wb.convert(wb.ImageList(table, group_column="patient_id"), "out")
    for link in (records, wb.convert(records, "again", train_size=0.5)):
        train, held = link.splits["train"], link.splits["validation"]
        assert not patients(train) & patients(held) and len(set(held.class_counts.values())) == 1
        assert all(one.group == f"p{int(Path(one.filename).stem) // 3}" for one in link)


def test_the_audit_finds_a_group_in_two_splits(table):
    found = wb.audit(wb.ImageList("with splits.csv", group_column="patient_id"), progress=False)
    assert "group-leak" in {finding.kind for finding in found}


def test_each_example_validates_once_and_with_its_group(table):
    folds = wb.ImageList(table, group_column="patient_id").folds(5, seed=3)
    held = [fold.splits["validation"] for fold in folds]
    assert Counter(one.index for part in held for one in part) == Counter(range(60))
    for fold, part in zip(folds, held, strict=True):
        assert part.class_counts == {"ill": 6, "well": 6} and not patients(part) & patients(fold.splits["train"])
    assert patients(wb.convert(folds[2], "out").splits["validation"]) == patients(held[2])


def test_folds_leave_the_test_split_alone_and_need_enough_groups():
    records = wb.convert(class_tree("data", a=10, b=10), "out", train_size=0.6, test_size=0.2)
    for fold in records.folds(2):
        assert list(fold.splits["test"].indices) == list(records.splits["test"].indices)
    with pytest.raises(wb.WorkbenchError, match="too few"):
        records.folds(17)


@pytest.mark.framework
def test_a_fold_trains_on_its_own_splits(records):
    fold = records.folds(3)[1]
    run = wb.train(fold, "run", recipe=wb.Recipe.light(16), epochs=1, progress=False)
    assert run.evaluate(fold, progress=False).confusion.sum() == len(fold.splits["validation"]) == 20
