"""Workbench: the four panels in tabs, on one session."""

from dataclasses import replace

import ipywidgets as w

from workbench import augment as aug
from workbench._util import files
from workbench.augment.recipe import Recipe
from workbench.formats.detect import DatasetLike
from workbench.panels.augment.editing import usual_position
from workbench.panels.augment.model import AugmentModel
from workbench.panels.augment.panel import AugmentPanel
from workbench.panels.base.jobs import do_nothing
from workbench.panels.base.links import group, styled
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

_TABS = {"1. Convert": 0, "2. Browse": 1, "3. Augment": 2, "4. Train": 3}
_HEADER = "# Each time this runs, it replaces the datasets, runs and files that it writes, except runs that it resumes."


class WorkbenchModel(Model):
    def __init__(self) -> None:
        super().__init__()
        self.convert = ConvertModel(session=self.session)
        self.browse = BrowseModel(session=self.session)
        self.augment = AugmentModel(session=self.session)
        self.train = TrainModel(session=self.session)
        self.tab = 0
        self.script_path = "workbench_script.py"
        self._first_recipe: Recipe | None = None  # that the Augment tab was given, before any edit

    def use(self, source: DatasetLike | None) -> None:
        self.convert.act(self.convert.use, source)
        self.browse.act(self.browse.use, source)
        self.train.act(self.train.open)
        if self.train.is_busy or (self.train.stopped and source is None):  # an earlier panel's job, or its run
            self.tab = _TABS["4. Train"]

    def on_session_change(self, name: str) -> None:
        session = self.session
        if name in ("mistakes", "wants_applying"):
            self.tab = _TABS["2. Browse"]
        elif name in ("data", "model") and session.data is not None and session.recipe == self._first_recipe:
            # The user has not edited the recipe, so it follows the data and the model.
            steps = list(default_recipe(session.data, session.model))
            steps.insert(usual_position(steps, aug.Flip()), aug.Flip(enabled=False))
            self._first_recipe = Recipe(steps)
            session.share("recipe", self._first_recipe)

    def save_script(self, code: str) -> None:
        self.save("the script", self.script_path, lambda path: files.write_bytes(path, code.encode()))

    def lines(self) -> list[str]:
        ran = self.train.ran
        if self.session.data is None:
            return ["# Convert or open a dataset first."]
        request = ran or self.train.request()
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
        self.converter = ConverterPanel._on(model.convert)
        self.browser = BrowserPanel._on(model.browse)
        self.augmenter = AugmentPanel._on(model.augment)
        self.trainer = TrainingPanel._on(model.train)
        self._panels: list[Panel] = [self.converter, self.browser, self.augmenter, self.trainer]
        self._build()
        model.act(model.use, source)

    @property
    def error(self) -> Exception | None:
        """The first exception that any tab is showing, or None.

        Example:
            >>> wb.Workbench().error is None
            True
        """
        errors = [panel._model.error for panel in (self, *self._panels)]
        return next(filter(None, errors), None)

    def wait(self, timeout: float | None = None) -> None:
        """Block until all four tabs have done their background work, and raise the first error among them.

        Args:
            timeout: How many seconds to wait for each tab, such as 60, before raising TimeoutError. By default there
                is no limit.

        Example:
            >>> bench = wb.Workbench("photos")
            >>> bench.converter.start()
            >>> bench.wait()
            >>> len(bench.converter.records)
            60
        """
        for panel in (*self._panels, *self._panels):  # twice, since a later tab may start an earlier one's work
            panel.wait(timeout)
        super().wait(timeout)

    def _build(self) -> None:
        model = self._model
        links = self._links
        save = links.button("Save the script", self._closing(lambda: model.save_script(self.code)))
        saving = group("wb-row", links.name_box("Script", "script_path"), save)
        script = self._code_menu("Script of all tabs", corner="top right", heading=saving)
        tabs = links.choice(w.ToggleButtons(), lambda: _TABS, lambda: model.tab, lambda tab: setattr(model, "tab", tab))
        for number, panel in enumerate(self._panels):
            links.shown_if(lambda number=number: model.tab == number, panel)  # type: ignore[misc]
            panel._model.listeners.append(lambda: model.guard(do_nothing))
        styled(self, "wb-bench")
        self._start_showing(
            group("wb-row wb-tabs", tabs, group("wb-grow"), script),
            self._banners(),
            group("wb-body", *self._panels, *self._menus),
        )

    def _still_subject(self) -> object:
        return self._panels[self._model.tab]._still_subject()

    def _draw_still(self) -> Plot | None:
        return self._panels[self._model.tab]._draw_still()
