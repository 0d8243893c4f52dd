"""Using panels through their widgets, as the page would. tests/end_to_end drives them in a browser."""

import html
import os
import re
from contextlib import suppress
from pathlib import Path

import ipywidgets as w

import workbench as wb
from workbench.panels.base.components import RowList
from workbench.panels.base.grid import TileGrid

WIDGETS = w.widgets.widget._instances if w.__version__ >= "8" else w.Widget.widgets


def everything_in(widget):
    """The widgets that are shown, or that a menu or a tab would show."""
    yield widget
    for child in getattr(widget, "children", ()):
        if child.layout.display != "none" or {"wb-menu", "wb-panel"} & set(child._dom_classes):
            yield from everything_in(child)


def controls(panel):
    return {
        widget.description: widget for widget in reversed(list(everything_in(panel))) if "description" in widget.keys
    }


def control(panel, label):
    return controls(panel)[label]


def rows_in(panel):
    """Each row's note, by its label."""
    lists = [widget for widget in everything_in(panel) if isinstance(widget, RowList)]
    return {row["label"]: row["note"] for widget in lists for row in widget.rows}


def row(label, button=""):
    """A step for `use`: click a row of a list, or one of its buttons."""

    def step(panel):
        for widget in everything_in(panel):
            labels = [row["label"] for row in widget.rows] if isinstance(widget, RowList) else []
            if label in labels:
                return widget.receive({"row": labels.index(label), "label": label, "button": button})
        raise KeyError(label)

    return step


def new_class(name):
    """A step for `use`: type into the browser's list of classes."""

    def step(panel):
        [rows] = [widget for widget in everything_in(panel) if isinstance(widget, RowList) and widget.prompt]
        rows.receive({"typed": name})

    return step


def page(label):
    """A step for `use`: press one of a row of buttons, such as Map."""

    def step(panel):
        [buttons] = [one for one in everything_in(panel) if isinstance(one, w.ToggleButtons) and label in one.options]
        buttons.value = label

    return step


def grid_of(panel):
    return next(widget for widget in everything_in(panel) if isinstance(widget, TileGrid))


def select(*positions, key=None, large=False):
    """A step for `use`: select tiles, and perhaps press a key."""

    def step(panel):
        grid = grid_of(panel)
        assert key is None or key in grid.shortcuts
        ranges = [[position, position + 1] for position in positions]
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
            control(panel, step[0]).value = step[1]
        panel.wait(120)
    return panel


def refused(panel, *steps):
    """Do steps of which the last must fail, and return what the panel says."""
    with suppress(wb.WorkbenchError):
        use(panel, *steps)
    assert isinstance(panel.error, wb.WorkbenchError), panel.error
    return text_of(panel)


def tiles_in(panel, count=16):
    content = grid_of(panel).content
    return content.load(list(range(min(count, content.count))))


def html_of(panel):
    return " ".join(
        widget.value
        for widget in everything_in(panel)
        if isinstance(widget, w.HTML) and "wb-style" not in widget._dom_classes
    )


def text_of(panel):
    return html.unescape(re.sub("<[^>]*>", " ", html_of(panel)))


def images_in(panel):
    return [tile.pixels for tile in tiles_in(panel)]


def repeat(panel):
    """Run a panel's code in a new folder, and give its variables."""
    variables, code, home = {}, panel.code, Path.cwd()
    os.makedirs("again", exist_ok=True)
    os.chdir("again")
    exec(code, variables)
    os.chdir(home)
    return variables
