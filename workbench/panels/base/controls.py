"""Stock widgets in the panels' style: labels are never cut off, and rows wrap."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import ipywidgets as w
from tqdm import tqdm

from workbench._util import files
from workbench._util.progress import Progress
from workbench.errors import WorkbenchError
from workbench.viz import markup

_MOST_ENTRIES = 500


def field(kind: type, description: str, width: int, **options: Any) -> Any:
    layout = {"width": f"{width}px", "max_width": "100%"}
    return kind(description=description, style={"description_width": "initial"}, layout=layout, **options)


def text(description: str, width: int, value: object = "", placeholder: str = "") -> w.Text:
    """Reports when Enter is pressed or the field is left, not at each key."""
    return field(w.Text, description, width, value=str(value), placeholder=placeholder, continuous_update=False)


def tick(description: str, value: bool = False) -> w.Checkbox:
    return w.Checkbox(value, description=description, indent=False, layout={"width": "auto"})


def tile_size() -> w.SelectionSlider:
    """Its value is the number of columns. Even numbers keep pairs of tiles side by side."""
    return field(w.SelectionSlider, "Tile size", 170, options=[12, 8, 6, 4, 2], value=4, readout=False)


def number_in(typed: str, setting: str, kind: type = int) -> Any:
    """The number in a field, or None if it is empty."""
    try:
        return kind(typed) if typed.strip() else None
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise WorkbenchError(f"{setting} is {typed!r}. Type {wanted}, or leave it empty.", setting=setting) from None


def sides_in(typed: str, setting: str) -> Any:
    """`224` or `32 x 32 x 3` in a field, or None if it is empty."""
    parts = re.split(r"\s*[x×, ]\s*", typed.strip().lower())
    if parts == [""]:
        return None
    if not all(part.isdecimal() for part in parts):
        raise WorkbenchError(
            f"{setting} is {typed!r}. Type numbers with x between them, or leave it empty.", setting=setting
        )
    return tuple(map(int, parts)) if len(parts) > 1 else int(parts[0])


def column(*children: w.Widget, **layout: str) -> w.VBox:
    return w.VBox(children, layout={"grid_gap": "6px", **layout})


def pane(pages: Mapping[str, Sequence[w.Widget]], height: int, **layout: str) -> w.Tab:
    """Tabs of a fixed height, whose pages scroll by themselves."""
    tabs = w.Tab(
        [column(*page) for page in pages.values()], titles=list(pages), layout={"height": f"{height}px", **layout}
    )
    return tabs.add_class("wb-pane")


def row(*children: w.Widget, **layout: str) -> w.HBox:
    return w.HBox(children, layout={"flex_flow": "row wrap", "grid_gap": "2px 10px", "align_items": "center", **layout})


def fold(title: str, *children: w.Widget) -> w.Accordion:
    return w.Accordion([w.VBox(children, layout={"grid_gap": "4px"})], titles=[title])


def show(widget: w.Widget, is_shown: object) -> None:
    widget.layout.display = None if is_shown else "none"


def set_options(control: Any, options: Any) -> None:
    """Offer other choices, and keep the present one if it is among them."""
    value, options = control.value, list(options)
    values = [option[1] if isinstance(option, tuple) else option for option in options]
    if list(control.options) != options:
        control.options = options
        if options:
            control.index = values.index(value) if value in values else 0


def dispose(widget: w.Widget) -> None:
    """A widget that is merely dropped stays registered for ever, with its layout and style."""
    for part in (*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)):
        if part is not None:
            dispose(part)
    widget.close()


def free_name(stem: str) -> str:
    """`stem`, or `stem-2` and so on if that is taken."""
    return next(name for n in count(1) if not os.path.lexists(name := stem if n == 1 else f"{stem}-{n}"))


class Meter(w.HBox):
    """A progress bar with its stage and the time left. Its panel shows it while a job runs."""

    def __init__(self) -> None:
        self._bar, self._text = w.FloatProgress(max=1, layout={"width": "220px", "flex": "none"}), w.HTML()
        super().__init__(
            [self._bar, self._text], layout={"align_items": "center", "grid_gap": "8px", "display": "none"}
        )
        self._since: tuple[str, int, float] = ("", 0, 0)

    def begin(self, text: str) -> None:
        self._bar.value, self._text.value, self._since = 0, markup.paragraph(text), ("", 0, 0)

    def report(self, progress: Progress) -> None:
        stage, done, began = self._since
        if stage != progress.stage or progress.done < done or not done:  # the first step also pays for starting up
            stage, done, began = self._since = progress.stage, progress.done, time.monotonic()
        words = f"{stage}: {progress.done / (progress.total or 1):.0%}"
        if done < progress.done < progress.total:
            left = (time.monotonic() - began) / (progress.done - done) * (progress.total - progress.done)
            words += f", {tqdm.format_interval(left)} left"
        self._bar.value, self._text.value = progress.done / (progress.total or 1), markup.paragraph(words)


class PathPicker(w.VBox):
    """A path on the kernel's machine, typed or browsed to. Uploading would drop the connection at 10 MB."""

    def __init__(self, description: str, placeholder: str, offers: Callable[[Path], bool] = lambda path: True) -> None:
        self.path = text(description, 600, placeholder=placeholder)
        self._offers, self._folder = offers, Path.cwd()
        self._toggle = w.ToggleButton(description="Browse", icon="folder-open", layout={"width": "auto"})
        self._place, self._entries = w.HTML(), w.Select(rows=8, layout={"width": "600px", "max_width": "100%"})
        use = w.Button(description="Use this folder", layout={"width": "auto"})
        self._browser = w.VBox([row(use, self._place), self._entries], layout={"display": "none"})
        super().__init__([row(self.path, self._toggle), self._browser])
        self._toggle.observe(self._toggled, "value")
        self._entries.observe(self._picked, "value")
        use.on_click(lambda _: self._choose(self._folder))

    def _toggled(self, _: object) -> None:
        show(self._browser, self._toggle.value)
        typed = Path(os.path.abspath(os.path.expanduser(self.path.value)))
        self._enter(next(folder for folder in (typed, *typed.parents) if os.path.isdir(folder)))

    def _enter(self, folder: Path) -> None:
        self._folder, remark = folder, ""
        try:
            paths = [path for path in folder.iterdir() if not files.is_litter(path.name)]
        except OSError as error:
            paths, remark = [], f" ({error.strerror})"
        entries = [(f"{files.printable(path.name)}/", path) for path in paths if os.path.isdir(path)]
        entries += [
            (files.printable(path.name), path) for path in paths if not os.path.isdir(path) and self._offers(path)
        ]
        entries.sort(key=lambda entry: (not entry[0].endswith("/"), files.natural(entry[0].casefold())))
        if len(entries) > _MOST_ENTRIES:
            remark = f" (the first {_MOST_ENTRIES} entries; type the path of any other)"
        self._place.value = markup.paragraph(files.printable(str(folder)) + remark, muted=True)
        self._entries.unobserve(self._picked, "value")
        self._entries.options = [
            ("Click a folder to open it, or a file to use it", None),
            ("../", folder.parent),
            *entries[:_MOST_ENTRIES],
        ]
        self._entries.index = 0
        self._entries.observe(self._picked, "value")

    def _picked(self, _: object) -> None:
        if (path := self._entries.value) is not None:
            (self._enter if os.path.isdir(path) else self._choose)(path)

    def _choose(self, path: Path) -> None:
        self._toggle.value = False
        self.path.value = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
