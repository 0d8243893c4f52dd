"""A real JupyterLab on loopback, started by `workbench lab`, and Chromium to click in it."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = os.environ.get("WORKBENCH_CHROMIUM") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
IN_A_BROWSER = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on the PATH, or WORKBENCH_CHROMIUM"
    ),
]
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}
_NUMBERS = count()
expect.set_options(timeout=90_000)


class Lab:
    def __init__(self, folder, server, browser):
        self.folder = folder
        self.server = server
        self.browser = browser

    def open(self, name, height=800, slowdown=1):
        """Open a notebook in a window that is 1280 pixels wide, and run all its cells."""
        self._close_earlier()
        page = self.browser.new_page(viewport={"width": 1280, "height": height})
        page.set_default_timeout(90_000)
        page.goto(f"{self.server['url']}lab/workspaces/w{next(_NUMBERS)}/tree/{name}?token={self.server['token']}")
        expect(page.locator(".jp-StatusBar-Widget")).to_contain_text("| Idle")
        page.context.new_cdp_session(page).send("Emulation.setCPUThrottlingRate", {"rate": slowdown})
        run_menu(page, "run-all")
        return page

    def _close_earlier(self):
        """Close the earlier notebooks with their kernels, which would slow this one down."""
        for context in self.browser.contexts:
            sessions = f"{self.server['url']}api/sessions"
            token = {"Authorization": f"token {self.server['token']}"}
            for session in context.request.get(sessions, headers=token).json():
                context.request.delete(f"{sessions}/{session['id']}", headers=token)
            context.close()

    def run(self, *sources, height=800, slowdown=1):
        """Run a new notebook with these cells."""
        name = f"scratch-{next(_NUMBERS)}.ipynb"
        cells = [nbformat.v4.new_code_cell(f"import workbench as wb\n{source}") for source in sources]
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), self.folder / name)
        return self.open(name, height, slowdown)


@contextmanager
def running_lab(folder, theme="JupyterLab Light"):
    settings = folder / ".jupyter"
    for plugin, values in (_SETTINGS | {"@jupyterlab/apputils-extension/themes": {"theme": theme}}).items():
        path = settings / "lab/user-settings" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    command = [sys.executable, "-m", "workbench", "lab", str(folder), "--no-browser", "--ServerApp.port=0"]
    command += ["--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
    environment = os.environ | {"JUPYTER_CONFIG_DIR": str(settings), "JUPYTER_RUNTIME_DIR": str(settings)}
    with (
        open(settings / "log", "w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            while (
                not list(settings.glob("jpserver-*-open.html")) or "is running at" not in (settings / "log").read_text()
            ):
                assert process.poll() is None, (settings / "log").read_text()
                time.sleep(0.1)
            server = json.loads(next(settings.glob("jpserver-*.json")).read_text())
            with sync_playwright() as playwright:
                yield Lab(folder, server, playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE))
        finally:
            process.terminate()


def enter(page, label, text):
    field = page.get_by_label(label, exact=True).locator("visible=true")
    field.fill(str(text))
    field.press("Enter")


def press(page, name):
    page.locator(".wb-panel").get_by_role("button", name=name, exact=True).locator("visible=true").click()


def sees(page, text):
    expect(page.locator(".wb-panel").get_by_text(text).locator("visible=true").first).to_be_visible()


def takes_focus(control):
    """Focus a control if it is still there. This is one step in the page, so the kernel cannot replace it midway."""
    return control.evaluate("control => { control.focus(); return document.activeElement === control; }")


def tile(page, index):
    """By its accessible name."""
    return page.get_by_role("option", name=re.compile(f"^{index}: "))


def whole_tiles(page):
    """The widths of the tiles that have their image, and are not cut off."""
    return page.evaluate("""() => [...document.querySelectorAll(".wb-tile:has(img[src])")].flatMap((tile) => {
        const box = tile.getBoundingClientRect();
        const view = tile.closest(".wb-scroller").getBoundingClientRect();
        return box.width && box.top >= view.top - 1 && box.bottom <= view.bottom + 1 ? [box.width] : [];
    })""")


def has_no_empty_tiles(page):
    expect(page.locator(".wb-tile img[src]").locator("visible=true").first).to_be_visible()
    expect(page.locator(".wb-tile img:not([src])").locator("visible=true")).to_have_count(0)


def run_menu(page, command):
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(f'.lm-Menu [data-command="runmenu:{command}"]').click()


def restart_and_run(page):
    old = page.locator(".wb-panel").first.element_handle()
    run_menu(page, "restart-and-run-all")
    page.locator(".jp-Dialog .jp-mod-accept").click()
    old.wait_for_element_state("hidden")
