"""Links: makes widgets that follow a model, and that call its actions."""

import html
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import ipywidgets as w

from workbench.panels.base.jobs import LOCK, Action
from workbench.panels.base.model import Model
from workbench.panels.base.settings import AUTO, Setting, as_typed, by_label, cleaned, parsed
from workbench.viz import markup

Read = Callable[[], Any]
Choices = Callable[[], Mapping[str, Any] | Iterable[str]]  # values by their labels, or texts that label themselves
WidgetT = TypeVar("WidgetT", bound=w.Widget)

_NO_VALUE = object()


@dataclass
class _Binding:
    read: Read
    draw: Action
    drawn: object = _NO_VALUE


class Links:
    """A view says once where each widget's content comes from. `update` then redraws what has changed."""

    is_updating = False  # changes that a view makes to its controls are not the user's

    def __init__(self, model: Model) -> None:
        self.model = model
        self._bindings: list[_Binding] = []
        self._inner: list[Links] = []  # of the boxes whose children are built anew

    def follow(self, read: Read, draw: Action) -> _Binding:
        """Call `draw(read())` whenever that value has changed."""
        self._bindings.append(_Binding(read, draw))
        return self._bindings[-1]

    def update(self) -> None:
        was_updating = Links.is_updating
        Links.is_updating = True
        try:
            for binding in self._bindings:
                value = binding.read()
                if value != binding.drawn:
                    binding.drawn = value
                    binding.draw(value)
            for inner in self._inner:
                inner.update()
        finally:
            Links.is_updating = was_updating

    # Showing

    def traits(self, widget: WidgetT, **reads: Read) -> WidgetT:
        for name, read in reads.items():
            self.follow(read, partial(setattr, widget, name))
        return widget

    def shown_if(self, condition: Read, widget: WidgetT) -> WidgetT:
        self.traits(widget.layout, display=lambda: None if condition() else "none")
        return widget

    def html(self, read: Read, css: str = "") -> w.HTML:
        return self.traits(styled(w.HTML(), css), value=read)

    def text(self, read: Read, css: str = "") -> w.HTML:
        return self.html(lambda: span(read()), css)

    def slow_html(self, read: Read, render: Callable[[Any], str], css: str = "") -> w.HTML:
        """Show `render(read())`, which is worked out in the background. None shows nothing."""
        runner = self.model.runner()
        results: list[str] = []

        def start(subject: object) -> None:
            runner.cancel()
            results.clear()
            if subject is not None:
                runner.submit(lambda progress: render(subject), results.append)

        self.follow(read, start)
        return self.html(lambda: "".join(results), css)

    def box(self, read: Read, build: Callable[["Links", Any], Sequence[w.Widget]], css: str = "") -> w.Box:
        """Make a box whose children are built anew, by `build(links, read())`, whenever that value has changed."""
        box = group(css)
        inner = Links(self.model)
        self._inner.append(inner)

        def rebuild(value: object) -> None:
            inner._bindings.clear()
            old_children = box.children
            children = build(inner, value)
            inner.update()
            box.children = children
            for child in old_children:
                dispose(child)

        self.follow(read, rebuild)
        return box

    # Controls

    def button(self, label: str, action: Action, css: str = "", *, enabled: Read | None = None, **traits: Any) -> Any:
        """Make a button that closes any open menu, and acts."""
        button = styled(w.Button(description=label, **traits), css)

        def on_click(_: object) -> None:
            if not button.disabled:  # `click()` from Python does not check this
                self.model.open_menu = ""
                self.model.act(action)

        button.on_click(on_click)
        return self.traits(button, disabled=lambda: not enabled()) if enabled else button

    def control(self, widget: WidgetT, read: Read, write: Action, trait: str = "value") -> WidgetT:
        """Show `read()` in a control, and call `write(value)` when the user changes it."""
        binding = self.follow(read, partial(setattr, widget, trait))

        def on_change(change: Any) -> None:
            with LOCK:
                if not Links.is_updating:
                    binding.drawn = _NO_VALUE  # the model may refuse or adjust the value
                    self.model.act(write, change["new"])

        widget.observe(on_change, trait)
        return widget

    def text_box(self, label: str, read: Read, write: Action, css: str = "", placeholder: str = "") -> w.Text:
        box = w.Text(description=label, placeholder=placeholder, continuous_update=False)
        return self.control(styled(box, css), read, write)

    def name_box(self, label: str, attribute: str, placeholder: str = "") -> w.Text:
        """Make a box for a path that the model holds in an attribute."""
        read = partial(getattr, self.model, attribute)
        return self.text_box(label, read, lambda typed: setattr(self.model, attribute, cleaned(typed)), "", placeholder)

    def toggles(self, choices: Mapping[str, Any] | Iterable[str], read: Read, write: Action) -> w.ToggleButtons:
        """Make a row of buttons, of which one is chosen."""
        return self._choice(w.ToggleButtons(), lambda: choices, read, write)

    def dropdown(self, label: str, choices: Choices, read: Read, write: Action, css: str = "") -> w.Dropdown:
        """Make a dropdown whose label is hidden, except from screen readers."""
        return self._choice(styled(w.Dropdown(description=label), f"wb-unlabelled {css}"), choices, read, write)

    def picker(self, title: str, choices: Choices, action: Action, css: str = "") -> w.Dropdown:
        """Make a dropdown that acts on what is picked, and then shows its title again."""
        return self.dropdown(title, lambda: {title: _NO_VALUE} | by_label(choices()), lambda: _NO_VALUE, action, css)

    def form(self, settings: Callable[[], Sequence[Setting]], values: Callable[[], Mapping], write: Action) -> w.Box:
        """Make a control for each setting. `write(name, value)` gets the user's changes."""

        def build(links: Links, settings: Sequence[Setting]) -> list[w.Widget]:
            return [links.setting(setting, values, write) for setting in settings]

        return self.box(settings, build, "wb-form")

    def setting(self, setting: Setting, values: Callable[[], Mapping], write: Action) -> w.Widget:
        def read() -> Any:
            return values().get(setting.name, setting.default)

        write = partial(write, setting.name)
        label = setting.label
        control: w.Widget
        if setting.choices:
            control = self._choice(w.Dropdown(description=label), lambda: setting.choices, read, write)
        elif isinstance(setting.default, bool):
            control = self.control(w.Checkbox(description=label, indent=False), lambda: bool(read()), write)
        elif setting.slider:
            control = self.control(_slider(setting, *setting.slider, read()), read, write)
        else:
            control = self.text_box(label, lambda: as_typed(read()), lambda text: write(parsed(text)), placeholder=AUTO)
        control.tooltip = self.model.without_python(setting.help) or None
        return control

    def _choice(self, widget: WidgetT, choices: Choices, read: Read, write: Action) -> WidgetT:
        """Tie a dropdown or a row of buttons to a value. A value that is not among the choices is added to them."""

        def labelled() -> dict[str, Any]:
            values = by_label(choices())
            return values if read() in values.values() else values | {as_typed(read()): read()}

        def index() -> int:
            return list(labelled().values()).index(read())

        def set_options(labels: list[str]) -> None:
            widget.options = labels
            widget.index = index()

        self.follow(lambda: list(labelled()), set_options)
        return self.control(widget, index, lambda chosen: write(list(labelled().values())[chosen]), "index")


def _slider(setting: Setting, low: float, high: float, value: Any) -> w.Widget:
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
