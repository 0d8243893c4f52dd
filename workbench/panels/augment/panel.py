"""AugmentPanel: edit a recipe, and watch what the model would get."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import ipywidgets as w
import numpy as np

from workbench.augment.chain import step_name
from workbench.augment.preview import Preview, parameter_rows
from workbench.augment.recipe import PRESETS, Recipe, as_recipe
from workbench.augment.steps.choice import OneOf
from workbench.augment.steps.geometry import Resize
from workbench.augment.steps.step import Step
from workbench.formats.detect import DatasetLike
from workbench.panels.augment import editing
from workbench.panels.augment.editing import Address
from workbench.panels.augment.fixes import culprit_of
from workbench.panels.augment.model import SETTINGS, AugmentModel, Drawing
from workbench.panels.base.components import ListRow, RowList
from workbench.panels.base.grid import NOTHING, GridContent, Tile, TileGrid, captioned_tile, large_view
from workbench.panels.base.links import Links, group
from workbench.panels.base.panel import Panel
from workbench.viz import markup, plots

_VIEWS = {
    "Batch": "batch",
    "One image": "draws",
    "Step by step": "steps",
    "Extremes": "extremes",
    "Evaluation": "evaluation",
}
_UNITS = {"degrees": "±{}°", "delta": "±{}", "size": "{} px"}


class AugmentPanel(Panel[AugmentModel]):
    """Edit an augmentation recipe with sliders, and watch the images that a model would get.

    The edited recipe is `.recipe`, and `.shown` is the preview on the screen.

    Args:
        records: Any dataset, or its path.
        recipe: The recipe to start from. By default `wb.Recipe.light`, at the images' size or at most 224 pixels.
        custom: Your own code, as step classes, steps, functions or layers. Each is added to the menu of steps, and a
            recipe file that uses it can then be loaded.

    Example:
        >>> panel = wb.AugmentPanel(records, wb.Recipe([aug.Resize(32), aug.Flip()]))
        >>> panel.wait()
        >>> len(panel.recipe)
        2
    """

    def __init__(
        self, records: DatasetLike | None = None, recipe: Recipe | None = None, *, custom: Iterable[Any] = ()
    ) -> None:
        if recipe is not None:
            recipe = as_recipe(recipe)
        model = AugmentModel([*editing.as_list(custom), *(recipe or ())])
        super().__init__(model)
        if records is not None:
            model.act(model.use, records, recipe)

    @property
    def recipe(self) -> Recipe:
        """The recipe as it has been edited. Assign another to load it into the panel.

        Example:
            >>> panel = wb.AugmentPanel(records)
            >>> panel.recipe = wb.Recipe.resize_only(32)
            >>> panel.recipe == wb.Recipe.resize_only(32)
            True
        """
        return self._model.recipe

    @recipe.setter
    def recipe(self, recipe: Recipe) -> None:
        self._model.act(self._model.load, as_recipe(recipe))

    @property
    def shown(self) -> Preview | None:
        """The images on the screen, as `wb.preview` returns them. None until they are drawn, or if the recipe fails.

        Example:
            >>> panel = wb.AugmentPanel(records, wb.Recipe.light(32))
            >>> panel.wait()
            >>> panel.shown.images[0].shape
            (32, 32, 3)
        """
        drawn = self._model.drawn
        return self._model.preview(drawn) if drawn else None

    def _build(self) -> list[w.Widget]:
        model = self._model
        links = self._links
        hold = w.ToggleButton(description="Hold to compare", tooltip="Keep this recipe beside your next edits")
        more = links.form(lambda: SETTINGS, lambda: vars(model.options), model.set_option)
        toolbar = [
            links.toggles(_VIEWS, lambda: model.options.view, partial(model.set_option, "view")),
            group("wb-grow"),
            links.control(hold, lambda: model.held is not None, model.hold),
            self._menu("More", "wb-top", more),
            links.button("Re-roll", model.reroll, button_style="primary"),
        ]
        self._grid = TileGrid(links, "Augmented images")
        links.traits(self._grid, pairs=lambda: model.held is not None or model.options.view == "evaluation")
        links.follow(lambda: (model.drawn, model.chosen[:1]), lambda _: self._grid.show(self._content()))
        steps = group(
            "wb-sidebar wb-steps",
            RowList(links, "Steps", partial(self._step_rows, is_after=False)),
            links.box(self._chosen_kind, self._step_form, "wb-form wb-chosen"),
            RowList(links, "Later steps", partial(self._step_rows, is_after=True)),
            group(
                "wb-row",
                links.picker("Add a step", model.menu.keys, partial(model.add, ()), "wb-grow"),
                links.picker("Presets", PRESETS.keys, model.load_preset, "wb-narrow"),
            ),
        )
        body = [
            links.shown_if(lambda: model.session.data is not None, group("wb-fill", steps, self._grid)),
            links.text(lambda: "Convert or open a dataset first." if model.session.data is None else "", "wb-prompt"),
        ]
        files = [
            group(
                "wb-row",
                links.name_box("Recipe file", "recipe_path"),
                links.button("Save recipe", model.save_recipe),
                links.button("Load recipe", model.load_recipe),
            ),
            group("wb-row", links.name_box("Image file", "grid_path"), links.button("Save grid", model.save_grid)),
        ]
        histograms = links.slow_html(lambda: model.drawn if model.open_menu == "Values" else None, self._histograms)
        return self._frame(
            toolbar,
            body,
            [links.text(self._status, "wb-muted wb-grow")],
            links.button("Undo", model.undo, "wb-quiet", enabled=lambda: model.earlier),
            self._menu("Values", "", histograms, css="wb-quiet"),
            self._code_menu(),
            self._code_menu("TensorFlow code", lambda: model.recipe.tensorflow_code()),
            self._menu("Save", "", *files),
        )

    def _step_rows(self, *, is_after: bool) -> list[ListRow]:
        """List the steps up to the chosen one, or those after it. Its settings stand between the two lists."""
        model = self._model
        steps = editing.addressed(model.recipe.steps)
        return [self._step_row(address, step) for address, step in steps if (address > model.chosen) == is_after]

    def _step_row(self, address: Address, step: Step) -> ListRow:
        model = self._model
        buttons = {"switch": partial(model.change, address, "enabled", not step.enabled)}
        is_chosen = address == model.chosen
        if is_chosen:
            buttons["Move up"] = partial(model.move, address, -1)
            buttons["Move down"] = partial(model.move, address, 1)
            buttons["Remove"] = partial(model.remove, address)
        checkup = model.checkup
        cost = checkup.costs[address[0]] if checkup else None
        has_warning = checkup and address[0] in map(culprit_of, checkup.findings)
        return ListRow(
            step_name(step),
            partial(model.choose, address),
            note="" if is_chosen else _in_brief(step),
            is_chosen=is_chosen,
            key="⚠" if has_warning else "",
            tip="" if cost is None else f"{cost:.2f} ms an image",
            depth=len(address) - 1,
            is_on=step.enabled,
            buttons=buttons,
        )

    def _chosen_kind(self) -> object:
        """Return what the chosen step's controls depend on. They are not made anew while a slider moves."""
        step = self._model.chosen_step
        return self._model.chosen, type(step), self._model.load_count

    def _step_form(self, links: Links, _: object) -> list[w.Widget]:
        model = self._model
        step = model.chosen_step
        if step is None:
            return []

        def values() -> dict[str, Any]:
            return editing.values_of(model.chosen_step or step)

        change = partial(model.change, model.chosen)
        controls = [links.setting(setting, values, change) for setting in editing.step_settings(step)]
        if isinstance(step, OneOf):
            controls.append(links.picker("Add an option", model.menu.keys, partial(model.add, model.chosen)))
        return controls

    def _content(self) -> GridContent:
        model = self._model
        drawn = model.drawn
        if drawn is None:
            return NOTHING
        # A caption has room for one step, so it tells what the chosen one did.
        chosen = model.chosen if drawn.held is None and drawn.options.view in ("batch", "draws") else ()

        def tile_at(position: int) -> Tile:
            preview = model.preview(drawn)
            tile = captioned_tile(*preview._grid.tiles[position], drawn.data.class_names)
            actions = preview._applied[position]
            if chosen and chosen[0] < len(actions):
                action = actions[chosen[0]]
                return tile._replace(note=_without_name(str(action), step_name(action.step)))
            return tile._replace(note=_without_name(tile.note, tile.title.rpartition(" ")[2]))

        def load(positions: list[int]) -> list[Tile]:
            return list(map(tile_at, positions))

        def enlarge(position: int) -> str:
            preview = model.preview(drawn)
            index = int(preview.indices[position])
            original = model.previewer(drawn.data).original(index, drawn.options.style)
            title = markup.paragraph(f"{index}: {preview.filenames[position] or ''}", bold=True)
            table = markup.table(("Step", "Parameters"), parameter_rows(preview, position))
            return large_view([original, tile_at(position).pixels], title + table)

        return GridContent(drawn.data, model.tile_count, load, enlarge)

    def _histograms(self, drawn: Drawing) -> str:
        # Always the view of a batch. Other views show stages or extremes, which the model never gets.
        show = partial(self._model.previewer(drawn.data).show, seed=drawn.options.seed, epoch=drawn.options.epoch)
        values = {}
        for title, recipe in (("Before", Recipe([Resize(128)])), ("After", drawn.recipe)):
            images = show(recipe).images
            values[title] = np.concatenate([image[::2, ::2].reshape(-1, image.shape[2]) for image in images])
        legend = self._model.preview(drawn)._grid.legend
        return markup.image(plots.histograms(values).png) + markup.paragraph(legend, muted=True)

    def _status(self) -> str:
        model = self._model
        status = f"Epoch {model.options.epoch + 1}, seed {model.options.seed}"
        if model.drawn and model.checkup:
            status += f" · {sum(filter(None, model.checkup.costs)):.1f} ms an image"
            if not model.checkup.findings:
                status += " · no warnings"
        return status


def _without_name(note: str, step: str) -> str:
    """Shorten "rotated 10°" to "10°" where Rotate is named nearby. A bare number keeps its word."""
    return re.sub(rf"(?i)^{re.escape(step)}\w* (?=[-+×]|\d+°)", "", note) if step else note


def _in_brief(step: Step) -> str:
    """Put a step's main setting and its chance into a few characters."""
    words = []
    values = editing.values_of(step)
    name = next(iter(values), "p")
    value: Any = values.get(name)
    if name == editing.RANGE:
        words.append("{:.3g} to {:.3g}".format(*value))
    elif name != "p":
        text = f"{value:.3g}" if isinstance(value, float) else f"{value!s:.16}"
        words.append(_UNITS.get(name, "{}").format(text))
    if step.p < 1:
        words.append(f"{step.p:.0%}")
    return ", ".join(words)
