import re
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.end_to_end.jupyter import IN_A_BROWSER, enter, press, restart_and_run, running_lab, sees, tile

pytestmark = IN_A_BROWSER


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as running:
        yield running


def test_jupyterlab_keeps_its_token_and_stays_on_localhost(lab):
    assert lab.server["hostname"] == "localhost" and len(lab.server["token"]) >= 32
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{lab.server['url']}api/contents")


def test_from_a_folder_to_a_model_by_clicking(lab, flowers):
    page = lab.run("wb.Workbench()")
    enter(page, "Source", "no such folder")
    sees(page, "There is no file or folder no such folder")
    enter(page, "Source", flowers)
    sees(page, "Every image decodes")
    press(page, "Convert")
    sees(page, "Written to records")
    press(page, "Convert")
    sees(page, "with the box “Replace an older dataset”")
    records = wb.open_records(lab.folder / "records")

    page.get_by_role("tab", name="2. Browse").click()
    sees(page, records[0].filename)
    tile(page, 1).click()
    sees(page, "image/class/label")

    page.get_by_role("tab", name="3. Augment").click()
    sees(page, "No warnings for this recipe")
    first = page.locator(".wb-tile img").locator("visible=true").first
    before = first.screenshot()
    slider = page.locator(".wb-step", has_text="Brightness").locator(".noUi-base").first
    slider.click(position={"x": slider.bounding_box()["width"] - 2, "y": 1})
    sees(page, "washed-out")
    assert first.screenshot() != before
    first.click()
    expect(page.get_by_role("dialog", name="Large view")).to_contain_text("Parameters")
    press(page, "Train with this recipe")

    page.get_by_label("Recipe", exact=True).select_option(label="mild, without flips")
    enter(page, "Epochs", 500)
    press(page, "Start")
    sees(page, re.compile(r"epoch ([3-9]|\d\d+)/500"))
    press(page, "Stop")
    sees(page, "Resume goes on from there")
    assert 2 <= len(wb.open_run(lab.folder / "runs/run").history["loss"]) < 500
    expect(page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)
    assert page.locator(".wb-panel .wb-panel").locator("visible=true").bounding_box()["height"] < 600

    restart_and_run(page)
    enter(page, "Source", flowers)
    sees(page, "Every image decodes")
    press(page, "Convert")
    sees(page, "Written to records-2")
    page.get_by_role("tab", name="3. Augment").click()
    sees(page, "No warnings for this recipe")
    page.get_by_role("tab", name="4. Train").click()
    page.get_by_role("tab", name="Earlier runs").click()
    page.get_by_label("Open an earlier run").select_option(label="runs/run")
    sees(page, "of 500 epochs")
    page.get_by_role("tab", name="Scores").click()
    sees(page, "Recall")
