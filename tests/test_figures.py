"""`.save()` and `wb.report`."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.helpers import photo
from workbench.viz import plots

SVG = "{http://www.w3.org/2000/svg}"


def words_in(path):
    return [element.text for element in ElementTree.parse(path).iter(f"{SVG}text")]


def test_a_figure_has_the_title_the_size_and_the_columns_that_were_asked_for(records):
    records.save("wide.png", size=(1001, 333))
    assert Image.open("wide.png").size == (1001, 333)
    records.save("two.svg", title="<$5 & $6>", columns=2)
    assert words_in("two.svg") == [*records.class_names, "<$5 & $6>"]
    assert len({image.get("x") for image in ElementTree.parse("two.svg").iter(f"{SVG}image")}) == 2
    records.save("paper.pdf")
    assert Path("paper.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("options", [{"size": (16, 9)}, {"columns": 0}, {"path": "model.keras"}])
def test_a_wrong_option_writes_nothing(records, options):
    with pytest.raises(wb.WorkbenchError):
        records.save(**{"path": "figure.png"} | options)
    assert not list(Path().iterdir())


def test_a_dataset_shows_every_class_however_rare_and_prints_its_counts():
    labels = ["common"] * 40 + list("abcdefghij")
    data = wb.Arrays([photo(number, 8, 8) for number in range(50)], labels)
    assert set(re.findall(r"<b>\d+: (\w+)</b>", data._repr_html_())) == set(labels)
    assert "common 40" in str(data)


def test_a_large_confusion_matrix_names_the_classes_that_are_confused():
    matrix = 9 * np.eye(200, dtype=int)
    matrix[150, 77] = 5
    plots.confusion(matrix, [f"class {number}" for number in range(200)]).save("matrix.svg")
    assert {"class 150", "class 77", "5"} <= set(words_in("matrix.svg"))


def test_a_report_holds_its_images_and_keeps_text_as_text(records):
    findings = wb.audit(wb.Arrays([photo(0), photo(1), photo(0)]))
    page = wb.report("report.html", records, "<script>", [findings, wb.Recipe.light(8)], title="A & B").read_text()
    assert [source[:11] for source in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:image/"] * 7
    assert re.findall("<h[12]>(.*?)</h", page) == ["A &amp; B", "Dataset", "Findings", "Recipe"]
    assert "&lt;script&gt;" in page
    with pytest.raises(wb.WorkbenchError, match="not a valid name for a report"):
        wb.report(records, findings)


def test_a_saved_survey_has_its_table_of_counts(flowers):
    wb.survey(flowers, progress=False).save("survey.svg")
    assert "roses | 10 | 2" in Path("survey.svg").read_text()


def test_a_batch_of_several_sizes_is_not_described_by_its_first_image():
    shown = wb.show_batch([(photo(0, 30, 40), 0), (photo(1, 20, 20), 1), (photo(2, 20, 20), 1), (photo(3, 9, 9), 0)])
    assert repr(shown).startswith("4 images of different sizes")
