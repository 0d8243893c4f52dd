"""The controls that the panels are built from. Their labels are never cut off, and rows of them wrap."""

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ipywidgets as w
from tqdm import tqdm

from workbench._util import files
from workbench._util.progress import Progress
from workbench.errors import WorkbenchError
from workbench.panels.base.controller import Action, Controller, do_nothing
from workbench.viz import markup

NO_GROUPS = "none"  # is typed for group_column=False
_MAX_ENTRIES = 500  # that the path picker lists


def labelled(widget_class: type, label: str, width: int, **traits: Any) -> Any:
    layout = {"width": f"{width}px", "max_width": "100%"}
    return widget_class(description=label, style={"description_width": "initial"}, layout=layout, **traits)


def text_box(label: str, width: int, placeholder: str = "") -> w.Text:
    """Make a text box whose value changes when Enter is pressed or the box is left, not at each key."""
    return labelled(w.Text, label, width, placeholder=placeholder, continuous_update=False)


def dropdown(label: str, width: int, *choices: object) -> w.Dropdown:
    return labelled(w.Dropdown, label, width, options=choices)


def checkbox(label: str) -> w.Checkbox:
    return w.Checkbox(description=label, indent=False, layout={"width": "auto"})


def tile_size_slider() -> w.SelectionSlider:
    """Make a slider whose value is the number of columns. Even numbers keep pairs of tiles side by side."""
    return labelled(w.SelectionSlider, "Tile size", 170, options=[12, 8, 6, 4, 2], readout=False)


def hint(text: object) -> str:
    return markup.paragraph(text, muted=True)


def column(*children: w.Widget, **layout: str) -> w.VBox:
    return w.VBox(children, layout={"grid_gap": "6px", **layout})


def row(*children: w.Widget, **layout: str) -> w.HBox:
    return w.HBox(children, layout={"flex_flow": "row wrap", "grid_gap": "2px 10px", "align_items": "center", **layout})


def pane(pages: Mapping[str, Sequence[w.Widget]], height: int, **layout: str) -> w.Tab:
    """Make tabs of a fixed height, whose pages scroll by themselves."""
    columns = [column(*page) for page in pages.values()]
    return w.Tab(columns, titles=list(pages), layout={"height": f"{height}px", **layout}).add_class("wb-pane")


def fold(title: str, *children: w.Widget) -> w.Accordion:
    return w.Accordion([w.VBox(children, layout={"grid_gap": "4px"})], titles=[title])


def show_if(condition: object, *widgets: w.Widget) -> None:
    for widget in widgets:
        widget.layout.display = None if condition else "none"


def as_choices(names: Iterable[str]) -> list[tuple[str, str]]:
    """Pair each name with itself, to stand beside choices whose value differs from their label."""
    return [(name, name) for name in names]


def set_choices(control: Any, *choices: object) -> None:
    """Offer other choices, and keep the present one if it is among them."""
    if control.options != choices:
        chosen = control.value
        values = [choice[1] if isinstance(choice, tuple) else choice for choice in choices]
        control.options = choices
        control.index = values.index(chosen) if chosen in values else 0


def dispose(widget: w.Widget) -> None:
    """Close a widget with its children, layout and style. One that is merely dropped stays registered for ever."""
    parts = [*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)]
    for part in filter(None, parts):
        dispose(part)
    widget.close()


def free_name(stem: str, is_taken: Callable[[str], bool] = os.path.lexists, pattern: str = "{}-{}") -> str:
    """Return `stem`, or `stem-2` and so on if that is taken."""
    name = stem
    number = 1
    while is_taken(name):
        number += 1
        name = pattern.format(stem, number)
    return name


def parse_number(typed: str, setting: str, number_type: type = int) -> Any:
    """Read the number in a text box. An empty box gives None."""
    try:
        return number_type(typed) if typed.strip() else None
    except ValueError:
        wanted = "a whole number" if number_type is int else "a number"
        raise WorkbenchError(f"{setting} is {typed!r}. Type {wanted}, or leave it empty.", setting=setting) from None


def parse_sides(typed: str, setting: str) -> Any:
    """Read `224` or `32 x 32 x 3` in a text box. An empty box gives None."""
    parts = re.split(r"\s*[x×, ]\s*", typed.strip().lower())
    if parts == [""]:
        return None
    if not all(map(str.isdecimal, parts)):
        raise WorkbenchError(
            f"{setting} is {typed!r}. Type numbers with x between them, or leave it empty.", setting=setting
        )
    return tuple(map(int, parts)) if len(parts) > 1 else int(parts[0])


def read_options(form: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options for opening a dataset that a form holds. A form has a control for each option's name."""
    return {
        name: _parse_option(name, control.value.strip()) if isinstance(control, w.Text) else control.value
        for name, control in form.items()
    }


def fill_form(form: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    """Show the options that a dataset was opened with, and reset the other controls."""
    for name, control in form.items():
        if isinstance(control, w.Text):
            control.value = _format_option(name, options.get(name))
        else:
            control.value = options.get(name, control.options[0][1])


def _parse_option(name: str, typed: str) -> object:
    if name == "shape":
        return parse_sides(typed, name)
    if name == "keep_columns":
        return [part.strip() for part in typed.split(",") if part.strip()]
    if name == "group_column" and typed.casefold() in (NO_GROUPS, "false"):
        return False
    if name != "root" and typed.isdecimal():  # a column's position in its table
        return int(typed)
    return typed or None


def _format_option(name: str, value: Any) -> str:
    if value is None:
        return ""
    if name in ("shape", "keep_columns"):
        return (" x " if name == "shape" else ", ").join(map(str, value))
    return NO_GROUPS if value is False else str(value)


class Meter(w.HBox):
    """A progress bar with its stage and the time left. Its panel shows it while a job runs."""

    def __init__(self) -> None:
        self._bar = w.FloatProgress(max=1, layout={"width": "220px", "flex": "none"})
        self._text = w.HTML()
        layout = {"align_items": "center", "grid_gap": "8px", "display": "none"}
        super().__init__([self._bar, self._text], layout=layout)
        self.begin("")

    def begin(self, text: str = "Starting…") -> None:
        self._bar.value = 0
        self._text.value = markup.paragraph(text)
        self._stage_start = ("", 0, 0.0)  # the stage, its steps done then, and the time

    def report(self, progress: Progress) -> None:
        stage, done, began = self._stage_start
        share = progress.done / (progress.total or 1)
        text = f"{progress.stage}: {share:.0%}"
        # The first step is not timed, since it also pays for starting up.
        if stage != progress.stage or progress.done < done or not done:
            self._stage_start = (progress.stage, progress.done, time.monotonic())
        elif done < progress.done < progress.total:
            seconds_left = (time.monotonic() - began) / (progress.done - done) * (progress.total - progress.done)
            text += f", {tqdm.format_interval(seconds_left)} left"
        self._bar.value = share
        self._text.value = markup.paragraph(text)


class PathPicker(w.VBox):
    """A path on the kernel's machine, typed or browsed to. Uploading would drop the connection at 10 MB."""

    def __init__(self, label: str, placeholder: str, offers_file: Callable[[Path], bool] = lambda path: True) -> None:
        self.path = text_box(label, 600, placeholder)
        self._offers_file = offers_file
        self._folder = Path.cwd()
        self._toggle = w.ToggleButton(description="Browse", icon="folder-open", layout={"width": "auto"})
        self._title = w.HTML()
        self._entries = w.Select(rows=8, layout={"width": "600px", "max_width": "100%"})
        use_folder = w.Button(description="Use this folder", layout={"width": "auto"})
        self._listing = w.VBox([row(use_folder, self._title), self._entries], layout={"display": "none"})
        super().__init__([row(self.path, self._toggle), self._listing])
        self._toggle.observe(self._on_toggle, "value")
        self._entries.observe(self._on_pick, "value")
        use_folder.on_click(lambda _: self._choose(self._folder))

    def _on_toggle(self, _: object) -> None:
        show_if(self._toggle.value, self._listing)
        typed = Path(os.path.abspath(os.path.expanduser(self.path.value)))
        self._enter(next(filter(os.path.isdir, (typed, *typed.parents))))

    def _enter(self, folder: Path) -> None:
        self._folder = folder
        title = files.printable(str(folder))
        entries = []
        try:
            for path in folder.iterdir():
                slash = "/" if os.path.isdir(path) else ""
                if not files.is_litter(path.name) and (slash or self._offers_file(path)):
                    entries.append((files.printable(path.name) + slash, path))
        except OSError as error:
            title += f" ({error.strerror})"
        entries.sort(key=lambda entry: (not entry[0].endswith("/"), files.natural(entry[0].casefold())))
        if len(entries) > _MAX_ENTRIES:
            title += f" (the first {_MAX_ENTRIES} entries; type the path of any other)"
        self._title.value = hint(title)
        self._entries.unobserve(self._on_pick, "value")
        self._entries.options = [
            ("Click a folder to open it, or a file to use it", None),
            ("../", folder.parent),
            *entries[:_MAX_ENTRIES],
        ]
        self._entries.index = 0
        self._entries.observe(self._on_pick, "value")

    def _on_pick(self, _: object) -> None:
        path = self._entries.value
        if path is None:
            return
        if os.path.isdir(path):
            self._enter(path)
        else:
            self._choose(path)

    def _choose(self, path: Path) -> None:
        self._toggle.value = False
        self.path.value = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


class Saver(w.VBox):
    """Asks for a second click before a file or folder is replaced. It also shows its buttons' results and errors."""

    def __init__(self, ui: Controller) -> None:
        self._ui = ui
        self._message = w.HTML()
        self.errors = ui.error_area()
        self._pending: Action = do_nothing
        self._replace = self.button("Replace it", self._proceed, button_style="warning")
        super().__init__([row(self._message, self._replace), self.errors])
        self.clear()

    def button(self, text: str, action: Action, **traits: Any) -> w.Button:
        return self._ui.button(text, action, errors=self.errors, **traits)

    def name_box(self, label: str, width: int, name: str) -> w.Text:
        """Make the box for a name to save under. Changing the name withdraws the offer to replace the earlier one."""
        box = text_box(label, width)
        box.value = name
        self._ui.on_change(self.clear, box)
        return box

    def save(self, what: str, path: str, write: Callable[[str], object]) -> None:
        def save_now() -> None:
            write(path)
            self.say(f"Saved {what} to {path}.")

        self.ask(what, path, save_now)

    def ask(self, what: str, path: str, action: Action) -> None:
        """Call `action` at once if `path` is free, and otherwise when the user confirms."""
        self.clear()
        if not path.strip():
            raise WorkbenchError(f"Type a file name for {what}.")
        self._pending = action
        target = files.any_path(path)
        is_taken = files.children(target) if files.is_folder(target) else files.is_file(target)
        if is_taken:
            self._message.value = markup.notice(f"{path} exists. Replace it, or type another name.")
            self._replace.disabled = False
            show_if(True, self._replace)
        else:
            action()

    def say(self, message: str) -> None:
        self._message.value = markup.notice(message, "success")

    def clear(self) -> None:
        self._message.value = ""
        self._replace.disabled = True
        show_if(False, self._replace)

    def _proceed(self) -> None:
        self.clear()
        self._pending()
