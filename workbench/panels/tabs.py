"""Workbench: the four panels in tabs, on one session."""

from dataclasses import replace
from functools import partial

import ipywidgets as w

from workbench import augment as aug
from workbench._util import files
from workbench.augment.recipe import Recipe
from workbench.formats.detect import DatasetLike
from workbench.panels.augment.editing import final_side, resized, usual_position, with_steps
from workbench.panels.augment.model import AugmentModel
from workbench.panels.augment.panel import AugmentPanel
from workbench.panels.base.jobs import do_nothing
from workbench.panels.base.links import group
from workbench.panels.base.model import Model
from workbench.panels.base.panel import Panel
from workbench.panels.browse.model import BrowseModel
from workbench.panels.browse.panel import BrowserPanel
from workbench.panels.convert.model import ConvertModel
from workbench.panels.convert.panel import ConverterPanel
from workbench.panels.train.model import TrainModel
from workbench.panels.train.panel import TrainingPanel
from workbench.training.options import default_recipe
from workbench.viz.plots import Plot

_TITLES = ("1. Convert", "2. Browse", "3. Augment", "4. Train")
_HEADER = "# Each time this runs, it replaces the datasets, runs and files that it writes, except runs that it resumes."


class WorkbenchModel(Model):
    def __init__(self) -> None:
        super().__init__()
        self.convert = ConvertModel(session=self.session)
        self.browse = BrowseModel(session=self.session)
        self.augment = AugmentModel(session=self.session)
        self.train = TrainModel(session=self.session)
        self.tabs = [self.convert, self.browse, self.augment, self.train]
        self.tab: Model = self.convert
        self.script_path = "workbench_script.py"
        self._default_recipe: Recipe | None = None  # for the data and the model

    def use(self, source: DatasetLike | None) -> None:
        self.convert.act(self.convert.use, source)
        self.browse.act(self.browse.use, source)
        self.train.act(self.train.open)
        if self.train.is_busy or (self.train.stopped and source is None):  # an earlier panel left a job or a run
            self.tab = self.train

    def on_session_change(self, name: str) -> None:
        data = self.session.data
        if name in ("mistakes", "wants_applying"):
            self.tab = self.browse
        elif name == "source" and self.browse.source is None and self.browse.error:
            if self.browse.path == self.convert.path:  # both tabs asked the same question, and one has its answer
                self.browse.act(self.browse.use, self.session.source)
        elif name in ("data", "model") and data is not None:
            self._adapt_recipe(list(default_recipe(data, self.session.model)))

    def _adapt_recipe(self, default_steps: list[aug.Step]) -> None:
        """Suit the recipe to the data and the model. An edited recipe keeps its steps, and any size that was set."""
        recipe = self.session.recipe
        earlier = self._default_recipe
        default_steps.insert(usual_position(default_steps, aug.Flip()), aug.Flip(enabled=False))
        self._default_recipe = Recipe(default_steps)
        side = final_side(default_steps)
        if recipe is None or recipe == earlier:
            self.session.share("recipe", self._default_recipe)
        elif earlier and final_side(recipe.steps) == final_side(earlier.steps) and final_side(recipe.steps) != side:
            self.session.share("recipe", with_steps(recipe, resized(recipe.steps, side)))

    def save_script(self, code: str) -> None:
        self.save("the script", self.script_path, lambda path: files.write_bytes(path, code.encode()))

    def lines(self) -> list[str]:
        ran = self.train.ran
        if self.session.data is None:
            return ["# Convert or open a dataset first."]
        request = ran or self.train.form.request()
        if ran and not self.session.knows_origin_of(ran.records):
            # The script would find other data there, and must not replace the run with a model of that.
            request = replace(ran, options=ran.settings, has_older_run=True)
        data_lines = self.session.lines_for(request.records)
        return [_HEADER, *data_lines, *request.repeatable().lines(), *self.train.uses.values()]


class Workbench(Panel[WorkbenchModel]):
    """Go from a folder of images to a trained model without typing code: the four panels, in tabs.

    The tabs share one dataset and one recipe, and `.code` is one script that repeats it all.

    Args:
        source: Whatever `wb.open_dataset` opens, such as a folder of class folders. By default, choose it in the
            first tab.

    Attributes:
        converter: The `wb.ConverterPanel` in the first tab.
        browser: The `wb.BrowserPanel` in the second.
        augmenter: The `wb.AugmentPanel` in the third.
        trainer: The `wb.TrainingPanel` in the fourth.

    Example:
        >>> bench = wb.Workbench("photos")
        >>> bench.wait()
        >>> len(bench.browser.records)
        60
    """

    def __init__(self, source: DatasetLike | None = None) -> None:
        model = WorkbenchModel()
        super().__init__(model)
        model.act(model.use, source)

    def _build(self) -> list[w.Widget]:
        model = self._model
        links = self._links
        self.converter = ConverterPanel._on(model.convert)
        self.browser = BrowserPanel._on(model.browse)
        self.augmenter = AugmentPanel._on(model.augment)
        self.trainer = TrainingPanel._on(model.train)
        panels: list[Panel] = [self.converter, self.browser, self.augmenter, self.trainer]
        self._panels = dict(zip(model.tabs, panels, strict=True))
        for tab, panel in self._panels.items():
            links.shown_if(lambda tab=tab: model.tab is tab, panel)  # type: ignore[misc]
            tab.listeners.append(partial(model.guard, do_nothing))

        tabs = links.toggles(
            dict(zip(_TITLES, model.tabs, strict=True)), lambda: model.tab, partial(setattr, model, "tab")
        )
        save = links.button("Save the script", lambda: model.save_script(self.code))
        saving = group("wb-row", links.name_box("Script", "script_path"), save)
        title = "Script of all tabs"
        script = self._menu(title, "wb-top", saving, self._code_box(title), css="wb-quiet")
        self.add_class("wb-bench")
        return [
            group("wb-row wb-tabs", tabs, group("wb-grow"), script),
            self._banners(),
            group("wb-body", *panels, *self._menus),
        ]

    def _still_subject(self) -> object:
        return self._panels[self._model.tab]._still_subject()

    def _draw_still(self) -> Plot | None:
        return self._panels[self._model.tab]._draw_still()
