"""A recipe as a column of steps, each with controls that come from its fields."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, fields, replace
from functools import partial
from typing import Any

import ipywidgets as w

from workbench import augment as aug
from workbench.augment.chain import step_name
from workbench.augment.libraries.imported import Imported
from workbench.augment.recipe import Recipe, unchecked_evaluation
from workbench.augment.steps.color import Fixed
from workbench.augment.steps.mixing import Mix
from workbench.augment.steps.step import Step, is_whole
from workbench.errors import WorkbenchError
from workbench.panels.base import controls
from workbench.panels.base.controller import Controller
from workbench.viz import markup

Menu = Mapping[str, Callable[[], Step]]

_STYLE = {"description_width": "130px"}
_LAYOUT = {"width": "auto", "height": "24px"}


class _Row(w.VBox):
    def __init__(self, editor: "RecipeEditor", step: Step) -> None:
        super().__init__()
        self.add_class("wb-step")
        self.step, self._editor = step, editor
        name = step_name(step)
        self.switch, self.cost = controls.tick(name, step.enabled), w.HTML()
        self.switch.layout.flex = "1"
        self.buttons = {
            word: editor.ui.button("", action, icon=icon, tooltip=f"{word} {name}")
            for word, icon, action in (
                ("Raise", "arrow-up", partial(editor.move, self, -1)),
                ("Lower", "arrow-down", partial(editor.move, self, 1)),
                ("Remove", "times", partial(editor.remove, self)),
            )
        }
        self.inputs: dict[tuple[str, ...], Any] = {("enabled",): self.switch, **_controls_for(step)}
        for names, control in self.inputs.items():
            editor.ui.on_change(partial(self._read, names), control)
        header = w.HBox(
            [self.switch, self.cost, *self.buttons.values()], layout={"align_items": "center", "grid_gap": "2px"}
        )
        self.children = (header, *list(self.inputs.values())[1:])
        if isinstance(step, aug.OneOf):
            self.options = RecipeEditor(editor.ui, editor.menu, self._read_options, "Add an option…")
            self.options.fill(step.steps)
            self.children += (w.VBox([self.options, self.options.adder]).add_class("wb-options"),)

    def _read_options(self) -> None:
        self.step = replace(self.step, steps=self.options.steps)  # type: ignore[call-arg]
        self._editor.on_edit()

    def _read(self, names: tuple[str, ...]) -> None:
        control = self.inputs[names]
        value = control.value
        if isinstance(control, w.Text) and not isinstance(getattr(self.step, names[0]), str):
            try:
                value = ast.literal_eval(value)
            except (ValueError, SyntaxError):
                raise WorkbenchError(f"{names[0]} is {value!r}. Type a number, or several with commas.") from None
        values = value if len(names) > 1 else [value]
        edits = {name: _tidy(new, getattr(self.step, name), control) for name, new in zip(names, values, strict=True)}
        self.step = replace(self.step, **edits)
        self._editor.on_edit()


class RecipeEditor(w.VBox):
    children: Sequence[_Row]

    def __init__(self, ui: Controller, menu: Menu, on_edit: Callable[[], None], prompt: str = "Add a step…") -> None:
        super().__init__()
        self.ui, self.menu, self.on_edit, self._loaded = ui, menu, on_edit, Recipe()
        self.adder = controls.field(w.Dropdown, "", 165, options=[prompt, *menu])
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
        now, before = (
            [step for step in unchecked_evaluation(one) if step != aug.Clip()] for one in (edited, self._loaded[:])
        )
        return Recipe(edited.steps, evaluation=self._loaded.evaluation if now == before else None)

    def load(self, recipe: Recipe) -> None:
        self._loaded = recipe
        self.fill(recipe.steps)
        self.on_edit()

    def fill(self, steps: Sequence[Step]) -> None:
        self._arrange([_Row(self, step) for step in steps])

    def add(self, step: Step) -> None:
        """Put a step where it usually goes: sizes and moves first, then colours, then ranges, and mixing last."""

        def stage(one: Step) -> int:
            kinds = (aug.Resize, aug.GeometricStep, aug.Clip, Fixed, Mix)
            return next((rank for rank, kind in zip((0, 1, 3, 4, 5), kinds, strict=True) if isinstance(one, kind)), 2)

        rows = list(self.children)
        rows.insert(
            next((n for n, row in enumerate(rows) if stage(row.step) > stage(step)), len(rows)), _Row(self, step)
        )
        self._set(rows)

    def move(self, row: _Row, by: int) -> None:
        rows = list(self.children)
        rows.insert(rows.index(row) + by, rows.pop(rows.index(row)))
        self._set(rows)

    def remove(self, row: _Row) -> None:
        self._set([other for other in self.children if other is not row])

    def show_costs(self, milliseconds: Sequence[float | None]) -> None:
        for row, cost in zip(self.children, milliseconds, strict=False):
            row.cost.value = "" if cost is None else markup.paragraph(f"{cost:.2f} ms ", muted=True)

    def _add_chosen(self) -> None:
        make, self.adder.index = self.menu[self.adder.value], 0
        self.add(make())

    def _set(self, rows: list[_Row]) -> None:
        self._arrange(rows)
        self.on_edit()

    def _arrange(self, rows: list[_Row]) -> None:
        gone, self.children = [row for row in self.children if row not in rows], rows
        for row in gone:
            controls.dispose(row)
        for row in rows:
            row.buttons["Raise"].disabled, row.buttons["Lower"].disabled = row is rows[0], row is rows[-1]


def _tidy(new: Any, old: Any, control: w.Widget) -> Any:
    """A browser moves a slider's handles to its nearest stops by itself. That is no edit."""
    if not isinstance(new, float) or not isinstance(old, int | float):
        return new
    stop, start = getattr(control, "step", 0), getattr(control, "min", 0)
    is_snap = stop and abs(new - (start + stop * round((old - start) / stop))) < 1e-9
    return old if new == old or is_snap else round(new, 6)


def _controls_for(step: Step) -> dict[tuple[str, ...], w.Widget]:
    own = {one.name: one for one in sorted(fields(step), key=lambda one: bool(one.kw_only)) if one.init}
    if isinstance(step, aug.OneOf | Imported):
        own = {"p": own["p"]}
    made: dict[tuple[str, ...], w.Widget] = {}
    for name, one in own.items():
        names = ("low", "high") if name in ("low", "high") and {"low", "high"} <= own.keys() else (name,)
        values = [getattr(step, each) for each in names]
        if (
            names not in made
            and name != "enabled"
            and not (name == "p" and step.is_certain)
            and not callable(values[0])
        ):
            made[names] = _control(one, values)
    return made


def _control(one: Field[Any], values: list[Any]) -> w.Widget:
    value, unit = values[0], one.metadata.get("unit")
    label = "range" if len(values) > 1 else {"p": "chance"}.get(one.name, one.name.replace("_", " "))
    common: dict[str, Any] = {"description": f"{label} ({unit})" if unit else label, "style": _STYLE, "layout": _LAYOUT}
    if choices := one.metadata.get("choices"):
        return w.Dropdown(options=choices, value=value, **common)
    if isinstance(value, bool):
        return w.Checkbox(value, **common)
    if not isinstance(value, int | float):
        return w.Text(value if isinstance(value, str) else repr(value), continuous_update=False, **common)
    # A field with no stated limits gets room around its value.
    reach = 1 if 0 <= max(values) <= 1 and not is_whole(one) else 4 * max(1, *map(abs, values))
    low, high = one.metadata.get("slider") or (-reach if value < 0 else 0, reach)
    common |= {"min": min(low, *values), "max": max(high, *values), "value": values if len(values) > 1 else value}
    if is_whole(one):
        return (w.IntRangeSlider if len(values) > 1 else w.IntSlider)(**common)
    fine = {"step": 0.01 if high - low < 20 else 1, "readout_format": ".4"}
    return (w.FloatRangeSlider if len(values) > 1 else w.FloatSlider)(**common, **fine)
