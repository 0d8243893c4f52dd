"""TrainingPanel: start, watch, stop, resume and compare runs."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import ipywidgets as w
import numpy as np

from workbench._util import files
from workbench.augment.recipe import PRESETS, Recipe, as_recipe
from workbench.data.dataset import Dataset
from workbench.errors import check_choice
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.panels.augment.editing import as_list
from workbench.panels.base.grid import (
    NOTHING,
    GridContent,
    Tile,
    TileGrid,
    captioned_tile,
    dataset_content,
    example_tile,
    large_view,
)
from workbench.panels.base.links import group, span, styled
from workbench.panels.base.panel import Panel
from workbench.panels.train import charts
from workbench.panels.train.form import EPOCHS, MILD, OWN, PRETRAINED_SETTINGS, SETTINGS, STORED
from workbench.panels.train.model import TrainModel
from workbench.panels.train.request import Outcome
from workbench.training.evaluation import Evaluation, scores_html
from workbench.training.options import DEFAULTS
from workbench.training.run import Run
from workbench.viz import markup, plots
from workbench.viz.display import Displayed

_PAGES = ("Mistakes", "Heat maps", "Confusion", "Compare", "Label photos")
_TILE_SIDE = 150  # pixels, so that a caption has room for two class names
_FORMATS = "End the name in .keras, .tflite or .onnx, or in / for a SavedModel."


class TrainingPanel(Panel[TrainModel]):
    """Train a classifier in the background, watch its curves, look at its mistakes and export it.

    The results are `.run` and `.evaluation`. If an earlier panel is still training the same run, this one follows it.
    If a run was stopped, the panel offers to resume it.

    Args:
        records: Any dataset, or its path.
        out: The run's folder. By default "runs/run", or "runs/run-2" and so on if that exists.
        recipe: The augmentation. By default a mild one without flips, which suits the data and the model.
        model: "small", "resnet" or "pretrained".
        epochs: How many passes over the training images, such as 10. By default more for a small dataset.
        custom: Your own steps, functions or layers that an earlier run's recipe uses, if `recipe` does not have them.

    Example:
        >>> panel = wb.TrainingPanel(records, "runs/first", epochs=1)
        >>> print(panel.code)
        import workbench as wb
        ...
        run = wb.train(records, 'runs/first', epochs=1)
        ...
    """

    def __init__(
        self,
        records: DatasetLike | None = None,
        out: files.PathLike | None = None,
        *,
        recipe: Recipe | None = None,
        model: str = "small",
        epochs: int | None = None,
        custom: Iterable[Any] = (),
    ) -> None:
        check_choice("model", model, DEFAULTS)
        super().__init__(TrainModel(out, as_list(custom)))
        if recipe is not None:
            self.recipe = recipe

        def begin() -> None:
            self._model.form.choose_model(model)
            self._model.session.share("data", None if records is None else open_dataset(records))
            self._model.form.set_option("epochs", epochs)
            self._model.open()

        self._model.act(begin)

    @property
    def run(self) -> Run | None:
        """The run that the panel trained, stopped or opened last. None before that, and while it trains.

        Example:
            >>> wb.TrainingPanel(records).run is None
            True
        """
        return self._model.run

    @property
    def evaluation(self) -> Evaluation | None:
        """The finished run's scores and mistakes on the validation split, as `run.evaluate` returns them, or None.

        Example:
            >>> wb.TrainingPanel(records).evaluation is None
            True
        """
        return self._model.outcome.evaluation if self._model.outcome else None

    @property
    def recipe(self) -> Recipe | None:
        """The chosen recipe, or None if the choice is left to `wb.train`. Assign one to use it for the next run.

        Example:
            >>> panel = wb.TrainingPanel(records)
            >>> panel.recipe = wb.Recipe.light(32)
            >>> "recipe=recipe" in panel.code
            True
        """
        return self._model.form.recipe

    @recipe.setter
    def recipe(self, recipe: Recipe) -> None:
        self._model.act(self._model.session.share, "recipe", as_recipe(recipe))

    def start(self) -> None:
        """Train in the background, as the Train button does. `wait()` blocks until the run has been scored.

        Example:
            >>> panel = wb.TrainingPanel(records, recipe=wb.Recipe.light(16), epochs=1)
            >>> panel.start()
            >>> panel.wait()
            >>> len(panel.run.history["loss"])
            1
        """
        self._model.act(self._model.train)

    def stop(self) -> None:
        """Stop training within a batch, as the Stop button does. Complete epochs are kept, and Resume continues.

        Example:
            >>> panel = wb.TrainingPanel(records, epochs=100)
            >>> panel.start()
            >>> panel.stop()
            >>> panel.wait()
        """
        self._model.stop()

    def _build(self) -> list[w.Widget]:
        model = self._model
        links = self._links
        self._page = _PAGES[0]
        links.follow(lambda: model.verdict, self._on_verdict)
        self._grid = TileGrid(links, "Images", side=_TILE_SIDE)
        links.follow(self._grid_subject, lambda _: self._grid.show(self._content()))

        def curves() -> str:
            return "" if self._is_on("Confusion", "Label photos") else charts.curves(model.histories)

        pages = links.toggles(_PAGES, lambda: self._page, self._turn_to)
        review = links.shown_if(
            lambda: model.session.has_tabs and not model.is_data_replaced,
            links.button("Review in Browse", model.review_mistakes, "wb-quiet"),
        )
        body = group(
            "wb-column wb-fill wb-training",
            links.html(partial(charts.cards, model), "wb-cards"),
            links.html(curves, "wb-curves"),
            links.shown_if(lambda: model.outcome, group("wb-row", pages, group("wb-grow"), review)),
            links.text(self._hint, "wb-muted wb-wraps"),
            links.shown_if(lambda: not self._is_on("Confusion", "Compare", "Label photos"), self._grid),
            links.slow_html(lambda: self.evaluation if self._is_on("Confusion") else None, scores_html, "wb-page"),
            links.shown_if(lambda: self._is_on("Compare"), self._comparing_page()),
            links.shown_if(lambda: self._is_on("Label photos"), self._labelling_page()),
        )
        export = self._menu(
            "Export",
            "wb-small",
            links.text(lambda: model.run and f"The model of {model.run.path}. {_FORMATS}", "wb-wraps"),
            links.name_box("Model file", "model_path"),
            links.button("Export the model", model.export, button_style="primary"),
        )
        earlier = links.picker("Earlier runs", lambda: model.earlier, model.open_earlier)
        links.traits(export, disabled=lambda: model.run is None or model.is_busy)
        return self._frame(self._toolbar(), [body], [earlier], self._code_menu(), export)

    def _toolbar(self) -> list[w.Widget]:
        model = self._model
        links = self._links
        form = model.form

        def recipes() -> dict[str, str]:
            names = {}
            if model.session.recipe is not None:
                names["recipe: from Augment" if model.session.has_tabs else f"recipe: {OWN}"] = OWN
            stored = [] if form.stored_recipe is None else [STORED]
            return names | {f"recipe: {name}": name for name in (*stored, MILD, *PRESETS)}

        def settings() -> list[Any]:
            return SETTINGS + PRETRAINED_SETTINGS if form.model_name == "pretrained" else SETTINGS

        def can_train() -> bool:
            return model.session.data is not None and not model.is_busy

        models = {f"{name} model": name for name in DEFAULTS}
        folder = links.text_box("Run folder", lambda: form.out, model.set_out)
        more = group("wb-form", folder, links.form(settings, lambda: form.options, form.set_option))
        train = links.button("Train", model.train, button_style="primary", enabled=can_train)
        return [
            links.html(self._title, "wb-grow"),
            links.dropdown("Model", lambda: models, lambda: form.model_name, form.choose_model),
            links.dropdown("Recipe", recipes, lambda: form.recipe_name, partial(setattr, form, "recipe_name")),
            styled(links.setting(EPOCHS, lambda: form.options, form.set_option), "wb-tiny"),
            self._menu("More", "wb-top", more),
            links.shown_if(lambda: not model.training.is_busy, train),
            links.shown_if(lambda: model.training.is_busy, links.button("Stop", model.stop)),
        ]

    def _comparing_page(self) -> w.Widget:
        model = self._model
        links = self._links

        def others() -> list[str]:
            return [folder for folder in model.earlier if model.ran and folder != model.ran.out]

        twin = links.button("Train it without augmentation", model.train_plain, enabled=lambda: not model.is_busy)
        choices = group("wb-row", twin, links.picker("Compare with an earlier run", others, model.compare_with))
        return group("wb-column", choices, links.text(lambda: model.verdict, "wb-wraps"))

    def _labelling_page(self) -> w.Widget:
        model = self._model
        links = self._links
        photos = styled(links.name_box("Photos", "photos_path", "a folder of images"), "wb-grow")
        label = links.button("Label the photos", model.label_photos, enabled=lambda: not model.is_busy)
        predictions = links.slow_html(lambda: model.predictions, Displayed._repr_html_, "wb-page")
        controls = group("wb-row", photos, links.name_box("Labels file", "labels_path"), label)
        return group("wb-column wb-fill", controls, predictions)

    def _is_on(self, *pages: str) -> bool:
        return self._model.outcome is not None and self._page in pages

    def _on_verdict(self, verdict: str) -> None:
        if verdict:
            self._page = "Compare"

    def _turn_to(self, page: str) -> None:
        self._page = page
        if page == "Heat maps":
            self._model.uses[page] = "heat_maps = run.explain(evaluation.worst)"

    def _title(self) -> str:
        model = self._model
        data = model.session.data
        return span(model.form.folder, "wb-strong") + ("" if data is None else span(f"on {data.path.name}", "wb-muted"))

    def _hint(self) -> str:
        model = self._model
        if model.session.data is None:
            return "Convert or open a dataset first."
        if model.outcome is None:
            return "" if model.ran else f"{model.session.data._summary()}. Press Train to start."
        if self._is_on("Mistakes", "Heat maps") and not model.outcome.evaluation.mistakes:
            return "There are no mistakes."
        return ""

    def _grid_subject(self) -> object:
        model = self._model
        return (model.outcome, self._page, model.is_data_replaced) if model.outcome else model.session.data

    def _content(self) -> GridContent:
        outcome = self._model.outcome
        if outcome is None:
            return dataset_content(_mixed(self._model.session.data))
        if self._model.is_data_replaced:
            return NOTHING
        if self._page == "Heat maps":
            return _heat_maps(outcome)
        return dataset_content(outcome.evaluation.worst, _mistake_tile)

    def _still_subject(self) -> object:
        model = self._model
        if model.training.is_busy:
            return None
        return model.histories or model.session.data

    def _draw_still(self) -> plots.Plot | None:
        groups = {name: [history] for name, history in self._model.histories.items() if history["loss"]}
        return plots.curves(groups) if groups else self._grid.still()


def _mixed(data: Dataset | None) -> Dataset | None:
    """Shuffle a dataset, since one that is listed class by class would show only its first class."""
    return None if data is None else data.select(np.random.RandomState(0).permutation(data.indices))


def _mistake_tile(mistakes: Dataset, index: int, side: int) -> Tile:
    tile = example_tile(mistakes, index, side)
    remark = mistakes._remarks[index]
    return tile._replace(note=f"→ {remark.suggestion}", tip=f"{tile.tip}\n{remark.words}")


def _heat_maps(outcome: Outcome) -> GridContent:
    """Describe the mistakes' tiles with heat maps, each of which is computed when it comes into view."""
    mistakes = outcome.evaluation.worst

    def load(positions: list[int]) -> list[Tile]:
        chosen = mistakes.select(mistakes.indices[positions])
        grid = outcome.run.explain(chosen, count=len(chosen), progress=False)._grid
        return [captioned_tile(pixels, f"{caption}\n{grid.legend}") for pixels, caption in grid.tiles]

    def enlarge(position: int) -> str:
        [tile] = load([position])
        return large_view([tile.pixels], markup.paragraph(tile.tip))

    return GridContent(outcome, len(mistakes), load, enlarge)
