"""Using panels through their widgets, as the page would. tests/end_to_end drives them in a browser."""

import html
import io
import os
from contextlib import suppress
from pathlib import Path

import ipywidgets as w
import numpy as np
from PIL import Image

import workbench as wb
from workbench.panels.base.grid import TileGrid


def everything_in(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        if child.layout.display != "none":
            yield from everything_in(child)


def control(panel, label):
    return next(
        one
        for one in everything_in(panel)
        if label in (getattr(one, "description", None), getattr(one, "tooltip", None))
    )


def grid_of(panel):
    return next(one for one in everything_in(panel) if isinstance(one, TileGrid) and one.count)


def select(*positions, key=None, large=False):
    """A step for `use`: select tiles, and perhaps press a key."""

    def step(panel):
        grid, ranges = grid_of(panel), [[at, at + 1] for at in positions]
        message = {"type": "key" if key else "select", "key": key, "listing": grid.listing}
        grid.receive(message | {"ranges": ranges, "cursor": positions[-1], "isLarge": large})

    return step


def use(panel, *steps):
    """Click a button by its label, set a (label, value) or call a function, and wait after each."""
    with suppress(wb.WorkbenchError if steps else ()):  # that of an earlier step
        panel.wait(120)
    for step in steps:
        if isinstance(step, str):
            assert not control(panel, step).disabled, step
            control(panel, step).click()
        elif callable(step):
            step(panel)
        else:
            (control(panel, step[0]) if isinstance(step[0], str) else step[0]).value = step[1]
        panel.wait(120)
    return panel


def tiles_in(panel):
    grids = (one for one in everything_in(panel) if isinstance(one, TileGrid))
    return [tile for grid in grids for _, tile in sorted(grid.visible.items())]


def text_of(panel):
    parts = [one.value for one in everything_in(panel) if isinstance(one, w.HTML)]
    return " ".join([*parts, *(html.escape(f"{tile.caption} {tile.mark}") for tile in tiles_in(panel))])


def images_in(panel):
    return [np.atleast_3d(Image.open(io.BytesIO(tile.png))) for tile in tiles_in(panel)]


def repeat(panel):
    """Run a panel's code in a new folder, and give its variables."""
    variables, code, home = {}, panel.code, Path.cwd()
    os.makedirs("again", exist_ok=True)
    os.chdir("again")
    exec(code, variables)
    os.chdir(home)
    return variables
