import re
import urllib.error
import urllib.request

import pytest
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
    takes_focus,
    tile,
    whole_tiles,
)
from tests.formats.layouts import FOLDERS, table
from tests.helpers import make_tree

pytestmark = IN_A_BROWSER


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as running:
        yield running


def test_jupyterlab_keeps_its_token_and_stays_on_localhost(lab):
    assert lab.server["hostname"] == "localhost"
    assert len(lab.server["token"]) >= 32
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{lab.server['url']}api/contents")


def test_a_question_is_answered_once_for_all_tabs(lab):
    make_tree(lab.folder / "disputed", FOLDERS | table("old.csv", "file,label", "x{n}.jpg,{other}"))
    page = lab.run('wb.Workbench("./disputed/")')
    sees(page, "give different classes")
    press(page, "The folders: 'blue', 'green', 'red'")
    sees(page, "9 train, 3 validation")
    press(page, "2. Browse")
    sees(page, "12 shown")


def test_from_a_folder_to_a_model_by_clicking_with_a_restart_between(lab, flowers):
    page = lab.run("wb.Workbench()")
    enter(page, "From", "no such folder")
    sees(page, "There is no file or folder no such folder")
    enter(page, "From", f'"{flowers}"')
    sees(page, "50 train, 10 validation")
    press(page, "Convert")
    sees(page, "Wrote records")
    press(page, "Convert")
    sees(page, "Replace it")

    press(page, "2. Browse")
    sees(page, "60 shown")
    has_no_empty_tiles(page)
    assert len(whole_tiles(page)) >= 15
    tile(page, 1).locator("visible=true").dblclick()
    sees(page, "image/class/label")

    press(page, "3. Augment")
    sees(page, "no warnings")
    first = page.locator(".wb-tile img").locator("visible=true").first
    before = first.screenshot()
    page.get_by_role("button", name="Brightness").click()
    slider = page.locator(".wb-chosen .widget-slider", has_text="Delta").locator(".noUi-base")
    slider.click(position={"x": slider.bounding_box()["width"] - 2, "y": 1})
    expect(page.locator(".wb-banner.wb-warn button").locator("visible=true").first).to_be_visible()
    assert first.screenshot() != before
    first.click()
    expect(page.get_by_role("dialog", name="Large view")).to_contain_text("Parameters")

    press(page, "4. Train")
    page.get_by_label("Recipe", exact=True).select_option(label="recipe: mild")
    enter(page, "Epochs", 500)
    press(page, "Train")
    sees(page, re.compile(r"epoch ([3-9]|\d\d+)/500"))
    press(page, "Stop")
    sees(page, re.compile(r"runs/run stopped after \d+ of 500 epochs"))
    epochs = len(wb.open_run(lab.folder / "runs/run").history["loss"])
    expect(page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)
    assert page.locator(".wb-bench").bounding_box()["height"] <= 620

    restart_and_run(page)
    press(page, "Resume")
    sees(page, "on records")
    expect(page.get_by_label("Epochs", exact=True)).to_have_value("500")
    sees(page, "Validation accuracy")
    expect(page.locator(".wb-curves footer").first).not_to_have_text(f"epoch {epochs}")
    press(page, "Stop")
    sees(page, "of 500 epochs")
    assert len(wb.open_run(lab.folder / "runs/run").history["loss"]) > epochs


def test_no_key_in_any_control_reaches_the_notebook(lab, records):
    page = lab.run(f"wb.Workbench({str(records.path)!r})")
    kinds_tried = set()
    for tab in ("1. Convert", "2. Browse", "3. Augment", "4. Train"):
        press(page, tab)
        sees(page, {"1": "validation ·", "2": "60 shown", "3": "no warnings", "4": "Press Train"}[tab[0]])
        has_no_empty_tiles(page)
        # Fields come last, because what is typed into them can replace the other controls.
        for kind in ("button:enabled", "[tabindex='0']", "select", "input"):
            for control in page.locator(f".wb-bench {kind}").locator("visible=true").element_handles():
                if takes_focus(control):
                    kinds_tried.add(kind)
                    page.keyboard.press("Escape")
                    page.keyboard.type("mrddx")  # Markdown, Raw, delete and cut
    assert len(kinds_tried) == 4
    expect(page.locator(".jp-CodeCell .wb-bench")).to_be_visible()
    expect(page.locator(".jp-Cell")).to_have_count(1)


def test_nine_tiles_stay_in_view_whichever_of_eight_steps_is_edited(lab, records):
    names = ["Rotate", "Zoom", "Flip", "Contrast", "Saturation", "Hue", "Cutout"]
    steps = ", ".join(f"aug.{name}()" for name in names)
    page = lab.run(
        "from workbench import augment as aug\n"
        f"wb.AugmentPanel({str(records.path)!r}, wb.Recipe([aug.RandomResizedCrop(64), {steps}]))"
    )
    has_no_empty_tiles(page)
    panel = page.locator(".wb-panel").bounding_box()
    for name in [*names, "RandomResizedCrop"]:
        page.locator(".wb-main", has_text=name).click()
        expect(page.locator(".wb-is-chosen")).to_contain_text(name)
        expect(page.locator(".wb-main")).to_have_count(8)
        last_slider = page.locator(".wb-chosen .noUi-handle").last
        expect(last_slider).to_be_in_viewport()
        assert last_slider.bounding_box()["y"] < panel["y"] + panel["height"]
        assert len(whole_tiles(page)) >= 9
    assert panel["height"] <= 620


def test_run_all_on_a_slow_page_shows_each_grid_or_says_what_to_do(lab, records):
    panels = ["ConverterPanel", "BrowserPanel", "AugmentPanel"]
    busy = "sum(range(5 * 10**7))"  # the kernel answers nothing meanwhile
    page = lab.run(*(f"wb.{name}({str(records.path)!r})" for name in panels), busy, slowdown=4)
    expect(page.locator(".wb-panel")).to_have_count(3)
    for panel in page.locator(".wb-panel").all():
        panel.scroll_into_view_if_needed()
        expect(panel.locator(".wb-tile img[src]").first).to_be_visible()

    page.evaluate("document.querySelector('.wb-grid').remove()")  # as when anywidget has given up
    message = page.evaluate("getComputedStyle(document.querySelector('.wb-body'), '::after').content")
    assert "Run this cell again" in message
