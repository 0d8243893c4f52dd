"""A recipe as a column of steps, each with controls made from its fields, and the menu of steps to add."""

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field, fields, replace
from functools import partial
from typing import Any

import ipywidgets as w

from workbench import augment as aug
from workbench._util.options import is_whole
from workbench.augment.chain import step_name
from workbench.augment.libraries.adapters import is_transform, transforms_of
from workbench.augment.libraries.imported import Imported
from workbench.augment.recipe import Recipe, unchecked_evaluation
from workbench.augment.recipe_file import BUILT_IN
from workbench.augment.steps.color import Certain
from workbench.augment.steps.geometry import Filled, Sized
from workbench.augment.steps.mixing import Mix
from workbench.augment.steps.step import Step
from workbench.errors import WorkbenchError
from workbench.panels.base.controller import Action, Controller
from workbench.panels.base.controls import checkbox, dispose, dropdown, free_name, hint

Menu = Mapping[str, Callable[[], Step]]  # a function that makes the step, for each title

_STYLE = {"description_width": "130px"}
_LAYOUT = {"width": "auto", "height": "24px"}
_FILLS: dict[str, float | str] = {"black": 0, "gray": 0.5, "white": 1, "reflect": "reflect", "edge": "edge"}
_USUAL_RANKS = {aug.Resize: 0, aug.GeometricStep: 1, aug.Clip: 3, Certain: 4, Mix: 5}  # all other steps have 2


class _StepRow(w.VBox):
    """One step, with its buttons and the controls for its settings."""

    def __init__(self, editor: "RecipeEditor", step: Step) -> None:
        super().__init__()
        self.add_class("wb-step")
        self.step = step
        self._editor = editor
        ui = editor.ui
        name = step_name(step)
        switch = checkbox(name)
        switch.value = step.enabled
        switch.layout.flex = "1"
        self.cost = w.HTML()
        self.up = ui.button("", partial(editor.move, self, -1), icon="arrow-up", tooltip=f"Raise {name}")
        self.down = ui.button("", partial(editor.move, self, 1), icon="arrow-down", tooltip=f"Lower {name}")
        remove = ui.button("", partial(editor.remove, self), icon="times", tooltip=f"Remove {name}")
        settings = _controls_for(step)
        self.inputs: dict[tuple[str, ...], Any] = {("enabled",): switch, **settings}
        for names, control in self.inputs.items():
            ui.on_change(partial(self._read, names, control), control)
        layout = {"align_items": "center", "grid_gap": "2px"}
        self.children = (w.HBox([switch, self.cost, self.up, self.down, remove], layout=layout), *settings.values())
        if isinstance(step, aug.OneOf):
            self.options = RecipeEditor(ui, editor.menu, self._read_options, "Add an option…")
            self.options.fill(step.steps)
            self.children += (w.VBox([self.options, self.options.adder]).add_class("wb-options"),)

    def _read_options(self) -> None:
        self._edit(steps=self.options.steps)

    def _read(self, names: tuple[str, ...], control: Any) -> None:
        """Put a control's value into the step. A range slider has two fields' names, and other controls one."""
        value = control.value
        if isinstance(control, w.Text) and not isinstance(getattr(self.step, names[0]), str):
            try:
                value = ast.literal_eval(value)
            except (ValueError, SyntaxError):
                raise WorkbenchError(f"{names[0]} is {value!r}. Type a number, or several with commas.") from None
        values = zip(names, value if len(names) > 1 else [value], strict=True)
        self._edit(**{name: _without_snapping(new, getattr(self.step, name), control) for name, new in values})

    def _edit(self, **changes: Any) -> None:
        self.step = replace(self.step, **changes)
        self._editor.on_edit()


class RecipeEditor(w.VBox):
    """A list of steps. Its owner places `adder`, the menu that adds one."""

    children: Sequence[_StepRow]

    def __init__(self, ui: Controller, menu: Menu, on_edit: Action, prompt: str = "Add a step…") -> None:
        super().__init__()
        self.ui = ui
        self.menu = menu
        self.on_edit = on_edit
        self._loaded = Recipe()
        self.adder = dropdown("", 165, prompt, *menu)
        ui.on_change(self._add_chosen, self.adder)

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(row.step for row in self.children)

    @property
    def recipe(self) -> Recipe:
        edited = Recipe(self.steps)
        # A recipe's own list for evaluation holds only until an edit changes what evaluation would do.
        if self._loaded.evaluation is None:
            return edited
        is_same = _evaluation_steps(edited) == _evaluation_steps(self._loaded[:])
        return Recipe(edited.steps, evaluation=self._loaded.evaluation) if is_same else edited

    def load(self, recipe: Recipe) -> None:
        self._loaded = recipe
        self.fill(recipe.steps)
        self.on_edit()

    def fill(self, steps: Sequence[Step]) -> None:
        self._arrange([_StepRow(self, step) for step in steps])

    def move(self, row: _StepRow, offset: int) -> None:
        self._insert(self.children.index(row) + offset, row)

    def remove(self, row: _StepRow) -> None:
        self._arrange([other for other in self.children if other is not row])
        self.on_edit()

    def show_costs(self, milliseconds: Sequence[float | None]) -> None:
        for row, cost in zip(self.children, milliseconds, strict=False):
            row.cost.value = "" if cost is None else hint(f"{cost:.2f} ms ")

    def _add_chosen(self) -> None:
        """Add the menu's step where it usually goes: geometry first, then color, then value ranges, and mixing last."""
        make_step = self.menu[self.adder.value]
        self.adder.index = 0
        new_step = make_step()
        later = (position for position, step in enumerate(self.steps) if _rank(step) > _rank(new_step))
        self._insert(next(later, len(self.children)), _StepRow(self, new_step))

    def _insert(self, position: int, row: _StepRow) -> None:
        rows = [other for other in self.children if other is not row]
        rows.insert(position, row)
        self._arrange(rows)
        self.on_edit()

    def _arrange(self, rows: list[_StepRow]) -> None:
        removed = set(self.children) - set(rows)
        self.children = rows
        for row in removed:
            dispose(row)
        for row in rows:
            row.up.disabled = row is rows[0]
            row.down.disabled = row is rows[-1]


def step_menu(custom: Iterable[Any], size: Callable[[], int]) -> Menu:
    """List the built-in steps and the user's own. `size` returns the recipe's present size, for a step that has one."""
    offered: dict[str, Any] = dict(BUILT_IN)
    for step in _steps_in(custom):
        if step not in offered.values() and type(step) not in offered.values():
            name = step.__name__ if isinstance(step, type) else step_name(step)
            offered[free_name(name, offered.__contains__, "{} ({})")] = step
    return {title: partial(_new_step, template, size) for title, template in offered.items()}


def _steps_in(custom: Iterable[Any]) -> list[Any]:
    """Take the user's code apart into steps and step classes."""
    steps = []
    for code in custom:
        if isinstance(code, aug.OneOf | Recipe):
            steps += _steps_in(code.steps)
        elif isinstance(code, Step) or (isinstance(code, type) and issubclass(code, Step)):
            steps.append(code)
        elif is_transform(code):
            steps += Recipe.of(code)
        else:
            steps += map(aug.Apply, transforms_of(code))
    return steps


def _new_step(template: type[Step] | Step, size: Callable[[], int]) -> Step:
    if isinstance(template, Step):
        return template
    if template is aug.OneOf:
        return aug.OneOf((aug.Blur(), aug.Noise()))
    try:
        return template(size=size()) if issubclass(template, Sized) else template()
    except TypeError as error:
        raise WorkbenchError(f"{error}. Give custom= a step with its settings: {template.__name__}(…).") from error


def _rank(step: Step) -> int:
    return next((rank for kind, rank in _USUAL_RANKS.items() if isinstance(step, kind)), 2)


def _evaluation_steps(recipe: Recipe) -> list[Step]:
    return [step for step in unchecked_evaluation(recipe) if step != aug.Clip()]


def _without_snapping(new: Any, old: Any, control: w.Widget) -> Any:
    """Keep the old value if a slider's handle only snapped to its nearest stop, which browsers do by themselves."""
    if not isinstance(new, float) or not isinstance(old, int | float):
        return new
    spacing = getattr(control, "step", 0)
    start = getattr(control, "min", 0)
    is_snap = spacing and abs(new - (start + spacing * round((old - start) / spacing))) < 1e-9
    return old if new == old or is_snap else round(new, 6)


def _controls_for(step: Step) -> dict[tuple[str, ...], w.Widget]:
    """Make a control for each setting, by the names of its fields. `low` and `high` share a range slider."""
    settings = {
        field.name: field for field in sorted(fields(step), key=lambda field: bool(field.kw_only)) if field.init
    }
    if isinstance(step, aug.OneOf | Imported):
        settings = {"p": settings["p"]}
    has_range = {"low", "high"} <= settings.keys()
    controls: dict[tuple[str, ...], w.Widget] = {}
    for name, field in settings.items():
        names = ("low", "high") if has_range and name in ("low", "high") else (name,)
        values = [getattr(step, field_name) for field_name in names]
        is_hidden = name == "enabled" or (name == "p" and step.is_certain) or callable(values[0])
        if not is_hidden and names not in controls:
            is_fill = name == "fill" and isinstance(step, Filled)
            controls[names] = _fill_control(values[0]) if is_fill else _control(field, values)
    return controls


def _fill_control(fill: float | str) -> w.Widget:
    options = _FILLS if fill in _FILLS.values() else {**_FILLS, f"gray {fill}": fill}
    return w.Dropdown(options=list(options.items()), value=fill, description="fill", style=_STYLE, layout=_LAYOUT)


def _control(field: Field[Any], values: list[Any]) -> w.Widget:
    value = values[0]
    is_range = len(values) > 1
    label = "range" if is_range else {"p": "chance"}.get(field.name, field.name.replace("_", " "))
    if field.metadata.get("unit"):
        label += f" ({field.metadata['unit']})"
    traits: dict[str, Any] = {"description": label, "style": _STYLE, "layout": _LAYOUT}
    if field.metadata.get("choices"):
        return w.Dropdown(options=field.metadata["choices"], value=value, **traits)
    if isinstance(value, bool):
        return w.Checkbox(value, **traits)
    if not isinstance(value, int | float):
        return w.Text(value if isinstance(value, str) else repr(value), continuous_update=False, **traits)
    # A field with no stated limits gets room around its value.
    reach = 1 if 0 <= max(values) <= 1 and not is_whole(field) else 4 * max(1, *map(abs, values))
    low, high = field.metadata.get("slider") or (-reach if value < 0 else 0, reach)
    traits.update(min=min(low, *values), max=max(high, *values), value=values if is_range else value)
    if is_whole(field):
        slider = w.IntRangeSlider if is_range else w.IntSlider
    else:
        slider = w.FloatRangeSlider if is_range else w.FloatSlider
        traits.update(step=0.01 if high - low < 20 else 1, readout_format=".4")
    return slider(**traits)
