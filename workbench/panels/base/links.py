"""Links: makes widgets that follow a model, and that call its actions."""

import html
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import ipywidgets as w

from workbench.panels.base.jobs import Action
from workbench.panels.base.model import LOCK, Model
from workbench.panels.base.settings import AUTO, Setting, as_typed, cleaned, parsed
from workbench.viz import markup

Read = Callable[[], Any]
WidgetT = TypeVar("WidgetT", bound=w.Widget)

_UNSEEN = object()


class Links:
    """A view says once where each widget's content comes from. `update` then redraws what has changed."""

    is_updating = False  # changes that a view makes to its controls are not the user's

    def __init__(self, model: Model) -> None:
        self.model = model
        self._draws: list[tuple[Read, Action]] = []
        self._drawn: list[object] = []

    def follow(self, read: Read, draw: Action) -> None:
        """Call `draw(read())` whenever that value has changed."""
        self._draws.append((read, draw))
        self._drawn.append(_UNSEEN)

    def update(self) -> None:
        was_updating = Links.is_updating
        Links.is_updating = True
        try:
            for number, (read, draw) in enumerate(self._draws):
                value = read()
                if self._drawn[number] is _UNSEEN or value != self._drawn[number]:
                    self._drawn[number] = value
                    draw(value)
        finally:
            Links.is_updating = was_updating

    def traits(self, widget: WidgetT, **reads: Read) -> WidgetT:
        for name, read in reads.items():
            self.follow(read, partial(setattr, widget, name))
        return widget

    def shown_if(self, condition: Read, widget: WidgetT) -> WidgetT:
        self.traits(widget.layout, display=lambda: None if condition() else "none")
        return widget

    def html(self, read: Read, css: str = "") -> w.HTML:
        return self.traits(styled(w.HTML(), css), value=read)

    def slow_html(self, read: Read, render: Callable[[Any], str], css: str = "") -> w.HTML:
        """Show `render(read())`, which is worked out in the background. None shows nothing."""
        runner = self.model.runner()
        content = ""

        def keep(rendered: str) -> None:
            nonlocal content
            content = rendered

        def start(subject: object) -> None:
            runner.cancel()
            keep("")
            if subject is not None:
                runner.submit(lambda progress: render(subject), keep)

        self.follow(read, start)
        return self.html(lambda: content, css)

    def text(self, read: Read, css: str = "") -> w.HTML:
        return self.html(lambda: span(read()), css)

    def button(self, label: str, action: Action, css: str = "", *, enabled: Read | None = None, **traits: Any) -> Any:
        button = styled(w.Button(description=label, **traits), css)
        # `click()` from Python fires even when a button is disabled.
        button.on_click(lambda _: None if button.disabled else self.model.act(action))
        return self.traits(button, disabled=lambda: not enabled()) if enabled else button

    def control(self, widget: WidgetT, read: Read, write: Action, trait: str = "value") -> WidgetT:
        """Show `read()` in a control, and call `write(value)` when the user changes it."""
        number = len(self._draws)

        def on_change(change: Any) -> None:
            with LOCK:
                if not Links.is_updating:
                    self._drawn[number] = _UNSEEN  # the model may refuse or adjust the value
                    self.model.act(write, change["new"])

        widget.observe(on_change, trait)
        return self.traits(widget, **{trait: read})

    def choice(self, widget: WidgetT, choices: Callable[[], Mapping[str, Any]], read: Read, write: Action) -> WidgetT:
        """Tie a dropdown or a row of buttons to a value. `choices` returns the values by their labels."""

        def labelled() -> dict[str, Any]:
            values = dict(choices())
            return values if read() in values.values() else values | {as_typed(read()): read()}

        def set_options(labels: list[str]) -> None:
            widget.options = labels
            widget.index = index()

        def index() -> int:
            return list(labelled().values()).index(read())

        self.follow(lambda: list(labelled()), set_options)
        return self.control(widget, index, lambda chosen: write(list(labelled().values())[chosen]), "index")

    def menu(self, title: str, choices: Callable[[], Mapping[str, Any]], action: Action, css: str = "") -> w.Dropdown:
        """Make a dropdown that acts on what is picked, and then shows its title again."""
        dropdown = styled(w.Dropdown(description=title), f"wb-unlabelled {css}")
        return self.choice(dropdown, lambda: {title: _UNSEEN, **choices()}, lambda: _UNSEEN, action)

    def name_box(self, label: str, attribute: str, css: str = "") -> w.Text:
        """Make a box for a path to write to, which the model holds in an attribute."""
        box = styled(w.Text(description=label, continuous_update=False), css)
        read = partial(getattr, self.model, attribute)
        return self.control(box, read, lambda typed: setattr(self.model, attribute, cleaned(typed)))

    def box(self, read: Read, build: Callable[["Links", Any], Sequence[w.Widget]], css: str = "") -> w.Box:
        """Make a box whose children are built anew, by `build(links, read())`, whenever that value has changed."""
        box = styled(w.Box(), css)
        links = Links(self.model)

        def rebuild(value: object) -> None:
            nonlocal links
            links = Links(self.model)
            old_children = box.children
            children = build(links, value)
            links.update()
            box.children = children
            for child in old_children:
                dispose(child)

        self.follow(read, rebuild)
        self.follow(object, lambda _: links.update())  # a new object differs each time
        return box

    def form(self, settings: Callable[[], Sequence[Setting]], values: Callable[[], Mapping], write: Action) -> w.Box:
        """Make a control for each setting. `write(name, value)` gets the user's changes."""

        def build(links: Links, settings: Sequence[Setting]) -> list[w.Widget]:
            return [links.setting(setting, values, write) for setting in settings]

        return self.box(settings, build, "wb-form")

    def setting(self, setting: Setting, values: Callable[[], Mapping], write: Action) -> w.Widget:
        def read() -> Any:
            return values().get(setting.name, setting.default)

        write = partial(write, setting.name)
        traits = {"description": setting.label}
        control: w.Widget
        if setting.choices:
            control = self.choice(w.Dropdown(**traits), lambda: setting.choices, read, write)
        elif isinstance(setting.default, bool):
            control = self.control(w.Checkbox(indent=False, **traits), lambda: bool(read()), write)
        elif setting.slider:
            control = self.control(_slider(setting, read()), read, write)
        else:
            box = w.Text(placeholder=AUTO, continuous_update=False, **traits)
            control = self.control(box, lambda: as_typed(read()), lambda typed: write(parsed(typed)))
        control.tooltip = self.model.without_python(setting.help) or None
        return control


def _slider(setting: Setting, value: Any) -> w.Widget:
    low, high = setting.slider or (0, 1)
    is_range = isinstance(value, tuple)
    traits = {"description": setting.label, "min": low, "max": high, "value": value}
    if setting.is_whole:
        return (w.IntRangeSlider if is_range else w.IntSlider)(**traits)
    step = 0.01 if high - low < 20 else 1
    return (w.FloatRangeSlider if is_range else w.FloatSlider)(step=step, readout_format=".3", **traits)


def styled(widget: WidgetT, css: str) -> WidgetT:
    """Give a widget CSS classes, which static/panel.css describes."""
    for name in css.split():
        widget.add_class(name)
    return widget


def group(css: str, *children: w.Widget) -> w.Box:
    return styled(w.Box(children), css)


def span(value: object, css: str = "") -> str:
    """Return text as HTML. It is also its own tooltip, for when there is no room for all of it."""
    title = html.escape(str(value))
    return f'<span class="{css}" title="{title}">{markup.text(value)}</span>' if value else ""


def dispose(widget: w.Widget) -> None:
    """Close a widget with its children, layout and style. One that is merely dropped stays registered for ever."""
    parts = [*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)]
    widget.close()
    for part in filter(None, parts):
        dispose(part)
