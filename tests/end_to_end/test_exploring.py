"""The grid and the map, with a real mouse and keyboard."""

import base64
import io
import os

import nbformat
import numpy as np
import pytest
from nbconvert import HTMLExporter
from PIL import Image
from playwright.sync_api import expect

import workbench as wb
from tests.end_to_end.jupyter import IN_A_BROWSER, enter, press, restart_and_run, running_lab, sees, tile
from tests.helpers import ROOT

pytestmark = IN_A_BROWSER


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab"), theme="JupyterLab Dark") as running:
        yield running


def test_selecting_and_deciding_by_mouse_and_keys_and_after_a_restart(lab, records):
    page = lab.run(f"wb.BrowserPanel({str(records.path)!r}, decisions='d.json')")
    tile(page, 1).click()
    tile(page, 5).click(modifiers=["Shift"])
    tile(page, 3).click(modifiers=["Control"])
    sees(page, "4 selected")
    for key in ("d", "ArrowDown", "k", "d", "d", "Enter"):  # twice d is JupyterLab's key for deleting a cell
        page.keyboard.press(key)
    expect(page.get_by_role("dialog", name="Large view")).to_contain_text(records[10].filename)
    decisions = wb.Decisions(lab.folder / "d.json")
    assert ([one.record for one in decisions], decisions.kept) == ([1, 2, 4, 5, 8, 9], [7])
    for key in ("Escape", "Control+a"):
        page.keyboard.press(key)
    sees(page, "60 selected")

    restart_and_run(page)
    expect(tile(page, 1)).to_contain_text("dropped")
    tile(page, 1).click()
    page.keyboard.press("u")
    expect(tile(page, 1)).not_to_contain_text("dropped")
    press(page, "Undo")
    expect(tile(page, 1)).to_contain_text("dropped")
    assert np.median(Image.open(io.BytesIO(page.locator(".wb-panel").screenshot())).convert("L")) < 90


def test_no_key_harms_the_cell_and_a_refused_key_stays_on_its_image(lab, records):
    page = lab.run(f"wb.BrowserPanel({str(records.path)!r}, decisions='keys.json')")
    tile(page, 1).click()
    for key in ("x", "Escape", "d", "d"):
        page.keyboard.press(key)
    tile(page, 2).click()
    page.keyboard.press("r")
    sees(page, "No class is suggested for example 2")
    expect(tile(page, 2)).to_have_attribute("aria-selected", "true")
    press(page, "Keep")
    expect(tile(page, 2)).to_contain_text("kept")
    expect(page.get_by_role("listbox", name="Examples")).to_be_focused()
    for key in ("ArrowRight", "d", "d"):
        page.keyboard.press(key)
    expect(tile(page, 4)).to_contain_text("dropped")


def test_a_saved_notebook_keeps_a_still_image(lab, records):
    page = lab.run(f"wb.BrowserPanel({str(records.path)!r}, decisions='still.json')")
    tile(page, 0).click()
    still = page.locator(".jp-RenderedImage img")
    expect(still).to_be_attached()
    expect(still).to_be_hidden()
    page.keyboard.press("Control+s")
    expect(page.locator(".jp-StatusBar-Widget")).to_contain_text("Saving completed")
    saved = nbformat.read(max(lab.folder.glob("*.ipynb"), key=os.path.getmtime), 4)
    png = saved.cells[0].outputs[-1].data["image/png"]
    assert Image.open(io.BytesIO(base64.b64decode(png))).width > 400
    assert png[:200] in HTMLExporter().from_notebook_node(saved)[0]


def test_a_million_examples_scroll(lab):
    page = lab.run("import numpy as np\nwb.BrowserPanel(wb.Arrays(np.zeros((10**6, 2, 2, 1), np.uint8)))")
    tile(page, 0).click()
    page.keyboard.press("End")
    expect(tile(page, 999_999)).to_be_in_viewport(ratio=0.9)
    enter(page, "Go to record", 654_321)
    expect(tile(page, 654_321)).to_be_in_viewport(ratio=0.9)
    assert page.locator(".wb-tile").count() <= 20


def test_the_map_shows_an_image_on_hover_and_its_lasso_fills_the_grid(lab):
    page = lab.run(
        f"import sys; sys.path.append({str(ROOT)!r})\n"
        "from tests.explore.test_embedding import separate_classes\n"
        "found = separate_classes()[0].map(progress=False)\nfound.points.tofile('points')\nfound"
    )
    sees(page, "ant (")
    box = page.get_by_role("img", name="Map of the images").bounding_box()
    points = np.fromfile(lab.folder / "points", np.float32).reshape(-1, 2)

    def move(x, y):
        page.mouse.move(box["x"] + 8 + x * (box["width"] - 16), box["y"] + 8 + y * (box["height"] - 16))

    move(*points[top := points[:, 1].argmin()].tolist())
    expect(page.locator(".wb-tip")).to_contain_text(f"{top}: ")
    for first, last in ((-0.02, 0.5), (0.5, 1.02)):
        move(first, -0.02)
        page.mouse.down()
        for corner in ((last, -0.02), (last, 1.02), (first, 1.02)):
            move(*corner)
        page.mouse.up()
        inside = np.flatnonzero((first < points[:, 0]) & (points[:, 0] < last))
        sees(page, f"{len(inside)} images")
        expect(tile(page, inside[0])).to_be_visible()
    press(page, "Audit")
    sees(page, "may be in the wrong class")
