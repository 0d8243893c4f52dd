"""Results keep their images in JupyterLab's HTML export, which sanitizes by default."""

import base64
import io

import nbformat
import numpy as np
import pytest
from IPython.display import display
from nbconvert import HTMLExporter
from nbformat import v4
from PIL import Image

import workbench as wb
from tests.helpers import photo
from workbench import augment as aug
from workbench import course


@pytest.fixture
def outputs_of(monkeypatch):
    """What a result sends to the notebook when it ends a cell."""

    def outputs(result):
        sent = []
        monkeypatch.setattr(f"{display.__module__}.publish_display_data", lambda data, **_: sent.append(data))
        result._ipython_display_()
        return sent

    from IPython.core.interactiveshell import InteractiveShell

    InteractiveShell.instance()
    yield outputs
    InteractiveShell.clear_instance()


def assert_survives(outputs):
    cell = v4.new_code_cell(outputs=[v4.new_output("display_data", data) for data in outputs])
    notebook = nbformat.from_dict(v4.new_notebook(cells=[cell]))
    page, _ = HTMLExporter(template_name="basic", sanitize_html=True).from_notebook_node(notebook)
    assert page.count('src="data:image/png;base64,') == sum("image/png" in data for data in outputs) > 0
    assert "&lt;" not in page


def pixels_of(output):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(output["image/png"]))))


RESULTS = {
    "dataset": lambda records: records,
    "example": lambda records: records[0],
    "preview": lambda records: wb.preview(records, wb.Recipe.light(32)),
    "batch": lambda records: wb.show_batch(np.stack([photo(0), photo(1)])),
    "findings": lambda records: wb.audit(wb.Arrays([photo(0), photo(1), photo(0)])),
    "survey": lambda records: wb.survey(wb.Arrays([photo(0), photo(1), photo(0)], ["a", "b", "a"])),
    "figure": lambda records: course.figure("record"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_a_result_keeps_its_images_and_shows_no_tags(name, records, outputs_of):
    assert_survives(outputs_of(RESULTS[name](records)))


@pytest.mark.framework
def test_a_runs_results_do_too(run, records, outputs_of):
    some = records[:2]
    for result in (run, run.evaluate(records), run.predict(some), run.explain(some), wb.compare([run, run])):
        assert_survives(outputs_of(result))


def test_the_sheet_below_a_cell_holds_the_very_pixels(outputs_of):
    image = photo(0, 160, 160)
    shown = wb.preview(wb.Arrays([image]), wb.Recipe([aug.Flip(p=1)]), count=1)
    (sheet,) = (pixels_of(output) for output in outputs_of(shown) if "image/png" in output)
    assert np.array_equal(sheet[1:161, 1:161, :3], image[:, ::-1])
    assert sheet[-1, -1, 3] == 0  # so a dark page shows through


def test_captions_that_the_font_lacks_come_as_text(outputs_of):
    shown = wb.show_batch((np.stack([photo(0), photo(1)]), [0, 1]), class_names=["猫", "犬"])
    texts = "".join(output.get("text/html", "") for output in outputs_of(shown))
    assert "猫" in texts and "犬" in texts
