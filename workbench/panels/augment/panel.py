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
from workbench.panels.augment.fixes import culprit_of
from workbench.panels.augment.model import SETTINGS, AugmentModel, Drawing
from workbench.panels.base.components import Row, RowList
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
        self._build()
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
        return drawn and self._model.preview(drawn)

    def _build(self) -> None:
        model = self._model
        links = self._links
        hold = w.ToggleButton(description="Hold to compare", tooltip="Keep this recipe beside your next edits")
        toolbar = [
            links.choice(
                w.ToggleButtons(), lambda: _VIEWS, lambda: model.options.view, partial(model.set_option, "view")
            ),
            group("wb-grow"),
            links.control(hold, lambda: model.held is not None, model.hold),
            self._menu(
                "More", "top right", links.form(lambda: SETTINGS, lambda: vars(model.options), model.set_option)
            ),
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
                links.menu("Add a step", self._step_titles, partial(model.add, ()), "wb-grow"),
                links.menu("Presets", lambda: dict(zip(PRESETS, PRESETS, strict=True)), model.load_preset, "wb-narrow"),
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
                links.button("Save recipe", self._closing(model.save_recipe)),
                links.button("Load recipe", self._closing(model.load_recipe)),
            ),
            group(
                "wb-row",
                links.name_box("Image file", "grid_path"),
                links.button("Save grid", self._closing(model.save_grid)),
            ),
        ]
        histograms = links.slow_html(lambda: model.drawn if self._open_menu == "Values" else None, self._histograms)
        self._arrange(
            toolbar,
            body,
            [links.text(self._status, "wb-muted wb-grow")],
            links.button("Undo", model.undo, "wb-quiet", enabled=lambda: model.earlier),
            self._menu("Values", "bottom right", histograms, css="wb-quiet"),
            self._code_menu(),
            self._code_menu("TensorFlow code", lambda: model.recipe.tensorflow_code()),
            self._menu("Save", "bottom right", *files),
        )

    def _step_titles(self) -> dict[str, str]:
        return {title: title for title in self._model.menu}

    def _step_rows(self, *, is_after: bool) -> list[Row]:
        """List the steps up to the chosen one, or those after it. Its settings stand between the two lists."""
        model = self._model
        culprits = set(map(culprit_of, model.findings)) if model.checked is model.recipe else set()
        rows = []
        for address, step in editing.addressed(model.recipe.steps):
            if (address > model.chosen) != is_after:
                continue
            is_chosen = address == model.chosen
            buttons = {"switch": partial(model.change, address, "enabled", not step.enabled)}
            if is_chosen:
                buttons |= {
                    "Move up": partial(model.move, address, -1),
                    "Move down": partial(model.move, address, 1),
                    "Remove": partial(model.remove, address),
                }
            cost = model.costs[address[0]] if model.checked is model.recipe else None
            row = Row(step_name(step), partial(model.choose, address), "" if is_chosen else _in_brief(step), is_chosen)
            rows.append(
                row._replace(
                    key="⚠" if address[0] in culprits else "",
                    tip="" if cost is None else f"{cost:.2f} ms an image",
                    depth=len(address) - 1,
                    is_on=step.enabled,
                    buttons=buttons,
                )
            )
        return rows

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
            controls.append(links.menu("Add an option", self._step_titles, partial(model.add, model.chosen)))
        return controls

    def _content(self) -> GridContent:
        model = self._model
        drawn = model.drawn
        if drawn is None:
            return NOTHING
        # A caption has room for one step, so it tells what the chosen one did.
        captioned = model.chosen[:1] if drawn.held is None and drawn.options.view in ("batch", "draws") else ()

        def tile_at(position: int) -> Tile:
            preview = model.preview(drawn)
            tile = captioned_tile(*preview._grid.tiles[position], drawn.data.class_names)
            actions = [action for number, action in enumerate(preview._applied[position]) if number in captioned]
            if actions:
                return tile._replace(note=_without_name(str(actions[0]), step_name(actions[0].step)))
            return tile._replace(note=_without_name(tile.note, tile.title.rpartition(" ")[2]))

        def load(positions: list[int]) -> list[Tile]:
            return list(map(tile_at, positions))

        def enlarge(position: int) -> str:
            preview = model.preview(drawn)
            index = int(preview.indices[position])
            original = model.previewer(drawn.data).original(index, drawn.options.style)
            title = markup.paragraph(f"{index}: {preview.filenames[position] or ''}", bold=True)
            table = markup.table(("Step", "Parameters"), parameter_rows(preview, position))
            return large_view([Tile(original, "original"), tile_at(position)], title + table)

        return GridContent(drawn.data, model.tile_count, load, enlarge)

    def _histograms(self, drawn: Drawing) -> str:
        # Always the view of a batch. Other views show stages or extremes, which the model never gets.
        show = partial(self._model.previewer(drawn.data).show, seed=drawn.options.seed, epoch=drawn.options.epoch)
        values = {}
        for title, recipe in (("Before", Recipe([Resize(128)])), ("After", drawn.recipe)):
            images = show(recipe).images
            values[title] = np.concatenate([image[::2, ::2].reshape(-1, image.shape[2]) for image in images])
        return plots.histograms(values)._repr_html_() + markup.paragraph(
            self._model.preview(drawn)._grid.legend, muted=True
        )

    def _status(self) -> str:
        model = self._model
        parts = [f"Epoch {model.options.epoch + 1}, seed {model.options.seed}"]
        if model.drawn and model.checked is model.recipe:
            parts.append(f"{sum(filter(None, model.costs)):.1f} ms an image")
            parts += [] if model.findings else ["no warnings"]
        return " · ".join(parts)

    def _still_subject(self) -> object:
        return self._model.drawn

    def _draw_still(self) -> plots.Plot | None:
        return self._grid.still()


def _without_name(note: str, step: str) -> str:
    """Shorten "rotated 10°" to "10°" where Rotate is named nearby. A bare number keeps its word."""
    return re.sub(rf"(?i)^{re.escape(step)}\w* (?=[-+×]|\d+°)", "", note) if step else note


def _in_brief(step: Step) -> str:
    """Put a step's main setting and its chance into a few characters."""
    words = []
    for name, value in list(editing.values_of(step).items())[:1]:
        if name == editing.RANGE:
            words.append("{:.3g} to {:.3g}".format(*value))
        elif name != "p":
            text = f"{value:.3g}" if isinstance(value, float) else f"{value!s:.16}"
            words.append({"degrees": "±{}°", "delta": "±{}", "size": "{} px"}.get(name, "{}").format(text))
    return ", ".join([*words, f"{step.p:.0%}"] if step.p < 1 else words)
