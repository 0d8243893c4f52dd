"""Workbench: the four panels in tabs, each handing its result to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import ipywidgets as w

from workbench import augment as aug
from workbench._util import files
from workbench.augment.recipe import Recipe
from workbench.data.dataset import Dataset
from workbench.formats.detect import DatasetLike
from workbench.panels.augment.augmenter import AugmentPanel
from workbench.panels.base import controls
from workbench.panels.base.panel import Panel
from workbench.panels.base.saver import Saver
from workbench.panels.base.still import Sketch
from workbench.panels.browse.browser import BrowserPanel
from workbench.panels.browse.browser_state import MISTAKES
from workbench.panels.convert.converter import ConverterPanel
from workbench.panels.convert.source_options import NO_GROUPS
from workbench.panels.train.trainer import TrainingPanel
from workbench.panels.train.training_state import TrainingState
from workbench.training.options import default_recipe

_FROM_AUGMENT = "from the Augment tab"
_HEADER = "# Each time this runs, it replaces the datasets, runs and files that it writes, except runs that it resumes."


@dataclass(frozen=True)
class WorkbenchState:
    data: Dataset | None = None  # that the last two tabs work on
    # The Python for each dataset that was written here, by path and checksum: a path may be written more than once.
    made: Mapping[Path, Mapping[str, list[str]]] = field(default_factory=dict)
    training: TrainingState = field(default_factory=TrainingState)
    first_recipe: Recipe | None = None  # that the Augment tab was given, before any edit
    path: str = "workbench_script.py"

    def making(self, data: Dataset) -> list[str]:
        """Python that gives a dataset as `records`, in any folder."""
        origin = data._origin
        versions = self.made.get(data.path.resolve())
        made = versions.get(data._catalog.checksum()) if versions else None
        if made is None:
            return [f"records = {origin.absolute()!r}"]
        is_as_written = not origin.selections and not any(value is not None for value in origin.call.options.values())
        return made if is_as_written else [*made, f"records = {origin!r}"]

    def lines(self) -> list[str]:
        ran = self.training.ran
        if ran is None and self.training.records is None:
            return ["# Convert or open a dataset first."]
        request = ran or self.training.request("train")
        if ran is not None and self._is_gone(ran.records):
            # The script would find other data there, and must not replace the run with a model of that.
            request = replace(ran, options=ran.settings, has_older_run=True)
        training = request.repeatable().lines()
        return [_HEADER, *self.making(request.records), *training, *self.training.uses.values()]

    def _is_gone(self, data: Dataset) -> bool:
        """Tell whether a dataset that was only opened here has since been replaced from here."""
        versions = self.made.get(data.path.resolve())
        return versions is not None and data._catalog.checksum() not in versions


class Workbench(Panel[WorkbenchState]):
    """From a folder to a trained model without typing code. `.code` is one script that repeats it all."""

    def __init__(self, source: DatasetLike | None = None) -> None:
        super().__init__(WorkbenchState())
        self.converter, self.browser = _ConvertTab(self, source), _BrowseTab(self)
        self.augmenter, self.trainer = _AugmentTab(self), _TrainTab(self)
        self._panels = (self.converter, self.browser, self.augmenter, self.trainer)
        self._tabs = w.Tab(self._panels, titles=("1. Convert", "2. Browse", "3. Augment", "4. Train"))
        self._saver = Saver(self._ui)
        path = self._bind("path", controls.text("Script", 300), self._saver.clear)
        save = self._ui.button("Save the script", self._save, at=self._saver.error_area)
        self._code_fold.titles = ["Python for all of it"]
        self._arrange(self._tabs, controls.row(path, save), self._saver, self._ui.error_area, self._code_fold)
        self._tabs.observe(lambda _: self._ui.guard(lambda: None), "selected_index")
        for panel in self._panels:
            panel._ui.listeners.append(self._follow_tabs)
        self._follow_tabs()
        if self.trainer.is_following():
            self._turn_to(self.trainer)
        if source is not None:
            self.browser.take(source)

    def wait(self, timeout: float | None = None) -> None:
        for panel in self._panels:  # in the order in which they start each other's work
            panel.wait(timeout)
        super().wait(timeout)

    def _follow_tabs(self) -> None:
        self._ui.guard(lambda: self._set(training=self.trainer.state))

    def _turn_to(self, panel: Panel) -> None:
        self._tabs.selected_index = self._panels.index(panel)

    def _wrote(self, data: Dataset, lines: list[str]) -> None:
        made = self._state.made
        path = data.path.resolve()
        versions = {**made.get(path, {}), data._catalog.checksum(): lines}
        self._set(made={**made, path: versions})
        self._use(data)

    def _opened(self, data: Dataset) -> None:
        if self._state.data is None or data._catalog is not self._state.data._catalog:
            self._use(data)

    def _use(self, data: Dataset) -> None:
        self._set(data=data)
        self.trainer.take(data)
        self._start_augmenting()

    def _start_augmenting(self) -> None:
        """With the recipe that suits the data and the model, unless the user has made their own."""
        state, recipe = self._state, self.augmenter.recipe
        if state.data is None:
            return
        if state.first_recipe is None or recipe == state.first_recipe:
            steps = list(default_recipe(state.data, self.trainer.state.model))
            steps.insert(sum(isinstance(step, aug.GeometricStep) for step in steps), aug.Flip(enabled=False))
            recipe = Recipe(steps)
            self._set(first_recipe=recipe)
        self.augmenter.take(state.data, recipe)

    def _save(self) -> None:
        self._saver.save("the script", self._state.path, lambda path: files.write_bytes(path, self.code.encode()))

    def _show(self, state: WorkbenchState) -> None:
        """The tabs show themselves."""

    def _sketch(self) -> Sketch | None:
        return self._panels[self._tabs.selected_index or 0]._sketch()


class _ConvertTab(ConverterPanel):
    def __init__(self, bench: Workbench, source: DatasetLike | None) -> None:
        self._bench = bench
        super().__init__(source)

    def _on_converted(self, source: Dataset, records: Dataset, line: str) -> None:
        self._bench._wrote(records, [*self._bench._state.making(source), line])
        self._bench.browser.take(records)


class _BrowseTab(BrowserPanel):
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        super().__init__()

    def take(self, data: DatasetLike) -> None:
        self._ui.act(lambda: self._open(data))

    def take_mistakes(self, data: Dataset, mistakes: Dataset) -> None:
        self._ui.act(lambda: self._show_mistakes(data, mistakes))

    def _on_opened(self, data: Dataset) -> None:
        if MISTAKES not in self._state.subsets:  # looking at an earlier run's mistakes chooses no dataset
            self._bench._opened(data)

    def _on_applied(self, data: Dataset, clean: Dataset, lines: list[str]) -> None:
        self._bench._wrote(clean, [*self._bench._state.making(data), *lines])


class _AugmentTab(AugmentPanel):
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        super().__init__()

    def take(self, data: Dataset, recipe: Recipe) -> None:
        self._ui.act(lambda: self._use(data, recipe))

    def _on_recipe(self, recipe: Recipe) -> None:
        self._bench.trainer.take_recipe(recipe)

    def _train_with(self, recipe: Recipe) -> None:
        self._on_recipe(recipe)
        self._bench._turn_to(self._bench.trainer)


class _TrainTab(TrainingPanel):
    _NAMES: ClassVar[Mapping[str, str]] = {
        **TrainingPanel._NAMES,
        "group_column": "“Group by” in the Convert tab",
        "group_column=False": f"“{NO_GROUPS}” beside “Group by” in the Convert tab",
    }

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        super().__init__()

    @property
    def state(self) -> TrainingState:
        return self._state

    def is_following(self) -> bool:
        return self._training.is_busy

    def take(self, data: Dataset) -> None:
        self._ui.act(lambda: self._use(data))

    def take_recipe(self, recipe: Recipe) -> None:
        self._ui.guard(lambda: self._choose_recipe(_FROM_AUGMENT, recipe))

    def _has_default_recipe(self) -> bool:
        return self._state.recipe in (None, self._bench._state.first_recipe)

    def _on_model(self) -> None:
        if self._state.recipe_name == _FROM_AUGMENT:
            self._bench._start_augmenting()

    def _review(self, state: TrainingState) -> None:
        assert state.ran is not None and state.outcome is not None
        self._bench._turn_to(self._bench.browser)
        self._bench.browser.take_mistakes(state.ran.records, state.outcome.evaluation.worst)
