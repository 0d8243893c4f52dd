"""The grid and the map, with a real mouse and keyboard."""

import base64
import io
import os
import re

import nbformat
import numpy as np
import pytest
from nbconvert import HTMLExporter
from PIL import Image
from playwright.sync_api import expect

import workbench as wb
from tests.end_to_end.jupyter import (
    IN_A_BROWSER,
    enter,
    has_no_empty_tiles,
    press,
    restart_and_run,
    running_lab,
    sees,
    tile,
    whole_tiles,
)
from tests.helpers import ROOT, class_tree

pytestmark = IN_A_BROWSER


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab"), theme="JupyterLab Dark") as running:
        yield running


def test_selecting_and_deciding_by_mouse_and_keys_and_after_a_reload_and_a_restart(lab, records):
    page = lab.run(f"wb.BrowserPanel({str(records.path)!r}, decisions='d.json')")
    has_no_empty_tiles(page)
    assert len(whole_tiles(page)) >= 15
    assert min(whole_tiles(page)) >= 118
    assert page.locator(".wb-panel").bounding_box()["height"] <= 620
    tile(page, 1).click()
    tile(page, 5).click(modifiers=["Shift"])
    tile(page, 3).click(modifiers=["Control"])
    sees(page, "4 selected")
    for key in ("d", "ArrowDown", "k", "d", "d", "Enter"):  # twice d is JupyterLab's key for deleting a cell
        page.keyboard.press(key)
    expect(page.get_by_role("dialog", name="Large view")).to_contain_text(records[11].filename)
    decisions = wb.Decisions(lab.folder / "d.json")
    assert [decision.record for decision in decisions] == [1, 2, 4, 5, 9, 10]
    assert decisions.kept == [8]
    for key in ("Escape", "Control+a"):
        page.keyboard.press(key)
    sees(page, "60 selected")

    page.keyboard.press("Control+s")
    expect(page.locator(".jp-StatusBar-Widget")).to_contain_text("Saving completed")
    saved = nbformat.read(max(lab.folder.glob("*.ipynb"), key=os.path.getmtime), 4)
    png = saved.cells[0].outputs[-1].data["image/png"]
    assert Image.open(io.BytesIO(base64.b64decode(png))).width > 400
    assert png[:200] in HTMLExporter().from_notebook_node(saved)[0]
    expect(page.locator(".jp-RenderedImage img")).to_be_hidden()  # that still image, while the panel lives

    page.reload()
    expect(tile(page, 1)).to_contain_text("dropped")
    sees(page, "60 shown")  # and no selection that the page does not show

    restart_and_run(page)
    expect(tile(page, 1)).to_contain_text("dropped")
    tile(page, 1).click()
    page.keyboard.press("u")
    expect(tile(page, 1)).not_to_contain_text("dropped")
    press(page, "Undo")
    expect(tile(page, 1)).to_contain_text("dropped")
    assert np.median(Image.open(io.BytesIO(page.locator(".wb-panel").screenshot())).convert("L")) < 90


def test_loose_photos_are_labelled_by_keys_and_a_refused_key_stays_on_its_image(lab):
    class_tree(lab.folder, loose=5)
    page = lab.run("wb.BrowserPanel('loose')")
    long_name = "Staffordshire_bull_terrier puppy"
    page.get_by_label("New class").press_sequentially(f"cat\ndog\n{long_name}\n")
    name = page.get_by_title(long_name, exact=True).locator(".wb-name")
    assert name.evaluate("name => name.scrollWidth <= name.clientWidth && name.clientWidth < 150")
    tile(page, 0).click()
    page.keyboard.press("r")
    sees(page, "No class is suggested for example 0")
    expect(tile(page, 0)).to_have_attribute("aria-selected", "true")
    page.keyboard.type("122")
    sees(page, "2 left to label")
    page.keyboard.press("Control+z")
    expect(tile(page, 2)).to_have_attribute("aria-selected", "true")
    page.keyboard.press("1")
    sees(page, "2 left to label")
    page.get_by_label("Relabel", exact=True).select_option(label="dog")
    sees(page, "1 left to label")
    expect(page.get_by_role("listbox", name="Examples")).to_be_focused()
    expect(tile(page, 4)).to_have_attribute("aria-selected", "true")
    page.keyboard.press("r")
    sees(page, "0 left to label")
    press(page, "Apply…")
    press(page, "Write the dataset")
    sees(page, "Wrote loose-clean")
    assert wb.open_records(lab.folder / "loose-clean").class_counts == {"cat": 2, "dog": 3}


def test_sorting_ten_thousand_records_fills_the_tiles_each_time(lab):
    labels = np.random.default_rng(0).choice(["a", "b", "c"], 10_000)
    images = np.random.default_rng(0).integers(256, size=(10_000, 8, 8, 1), dtype=np.uint8)
    wb.convert(wb.Arrays(images, labels), lab.folder / "many", progress=False)
    page = lab.run("wb.BrowserPanel('many')")
    for order, first_class in (("class\xa0↓", "c"), ("class\xa0↑", "a"), ("class\xa0↓", "c")):
        has_no_empty_tiles(page)
        page.locator(".wb-scroller").evaluate("scroller => scroller.scrollTop = 50000")
        page.get_by_label("Sort").select_option(label=order)
        expect(page.locator(".wb-tile[aria-posinset='1'] b")).to_have_text(first_class)
    has_no_empty_tiles(page)


def test_a_million_examples_scroll(lab):
    page = lab.run("import numpy as np\nwb.BrowserPanel(wb.Arrays(np.zeros((10**6, 2, 2, 1), np.uint8)))")
    tile(page, 0).click()
    page.keyboard.press("End")
    expect(tile(page, 999_999)).to_be_in_viewport(ratio=0.9)
    press(page, "More")
    enter(page, "Go to record", 654_321)
    expect(tile(page, 654_321)).to_be_in_viewport(ratio=0.9)
    assert page.locator(".wb-tile").count() <= 25


def test_the_map_shows_an_image_on_hover_and_its_lasso_fills_the_grid(lab):
    page = lab.run(
        f"import sys; sys.path.append({str(ROOT)!r})\n"
        "from tests.explore.test_embedding import separate_classes\n"
        "found = separate_classes()[0].map(progress=False)\nfound.points.tofile('points')\nfound"
    )
    expect(page.locator(".wb-legend")).to_contain_text("ant")
    box = page.get_by_role("img", name="Map of the images").bounding_box()
    points = np.fromfile(lab.folder / "points", np.float32).reshape(-1, 2)

    def move(x, y):
        page.mouse.move(box["x"] + 12 + x * (box["width"] - 24), box["y"] + 12 + y * (box["height"] - 24))

    def lasso(left, right):
        move(left, -0.02)
        page.mouse.down()
        for corner in ((right, -0.02), (right, 1.02), (left, 1.02)):
            move(*corner)
        page.mouse.up()

    move(*points[top := points[:, 1].argmin()].tolist())
    expect(page.locator(".wb-tip")).to_contain_text(f"{top}: ")
    for first, last in ((-0.02, 0.5), (0.5, 1.02)):
        lasso(first, last)
        inside = np.flatnonzero((first < points[:, 0]) & (points[:, 0] < last))
        sees(page, f"{len(inside)} shown")
        expect(tile(page, inside[0])).to_be_visible()
    expect(page.get_by_role("listbox", name="Examples")).to_be_focused()

    # After a pan to the right by half the map, the same lasso holds the left half of the points.
    page.keyboard.down("Shift")
    move(0.25, 0.5)
    page.mouse.down()
    move(0.75, 0.5)
    page.mouse.up()
    page.keyboard.up("Shift")
    lasso(0.48, 1)
    sees(page, f"{len(points) - len(inside)} shown")
    expect(tile(page, np.flatnonzero(points[:, 0] < 0.5)[0])).to_be_visible()
    page.mouse.dblclick(box["x"] + 5, box["y"] + 5)
    sees(page, f"{len(points)} shown")

    # Zoomed in at the rightmost point, the same lasso holds only the points near that one.
    center = points[points[:, 0].argmax()]
    move(*center.tolist())
    page.mouse.wheel(0, -800)
    lasso(0.5, 1.02)
    zoomed = center + (points - center) * np.exp(2)
    beyond = (np.abs(zoomed - (0.76, 0.5)) - (0.26, 0.52)).max(axis=1)  # how far each point is outside the lasso
    counts = range((beyond < -0.03).sum(), (beyond < 0.03).sum() + 1)  # the pointer is on a whole pixel
    assert 0 < counts[-1] < len(inside)
    sees(page, re.compile(f"^({'|'.join(map(str, counts))}) shown"))
    page.get_by_role("button", name="Suspect labels").click()
    sees(page, "may be in the wrong class")
