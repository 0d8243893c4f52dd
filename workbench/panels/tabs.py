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
from workbench.panels.base.controller import do_nothing
from workbench.panels.base.controls import NO_GROUPS, Saver, row, text_box
from workbench.panels.base.panel import Panel, Snapshot
from workbench.panels.browse.browser import BrowserPanel
from workbench.panels.browse.browser_state import MISTAKES
from workbench.panels.convert.converter import ConverterPanel
from workbench.panels.train.trainer import TrainingPanel
from workbench.panels.train.training_state import TrainingState
from workbench.training.options import default_recipe

_FROM_AUGMENT = "from the Augment tab"
_HEADER = "# Each time this runs, it replaces the datasets, runs and files that it writes, except runs that it resumes."


@dataclass(frozen=True)
class WorkbenchState:
    data: Dataset | None = None  # that the last two tabs work on
    # The Python for each dataset that was written here, by path and checksum: a path may be written more than once.
    written: Mapping[Path, Mapping[str, list[str]]] = field(default_factory=dict)
    training: TrainingState = field(default_factory=TrainingState)
    first_recipe: Recipe | None = None  # that the Augment tab was given, before any edit
    path: str = "workbench_script.py"

    def lines_for(self, data: Dataset) -> list[str]:
        """Return Python that puts a dataset into a variable `records`, in any folder."""
        origin = data._origin
        versions = self.written.get(data.path.resolve())
        lines = versions.get(data._catalog.checksum()) if versions else None
        if lines is None:
            return [f"records = {origin.absolute()!r}"]
        is_as_written = not origin.selections and all(value is None for value in origin.call.options.values())
        return lines if is_as_written else [*lines, f"records = {origin!r}"]

    def lines(self) -> list[str]:
        ran = self.training.ran
        if ran is None and self.training.records is None:
            return ["# Convert or open a dataset first."]
        request = ran or self.training.request("train")
        if ran is not None and self._is_gone(ran.records):
            # The script would find other data there, and must not replace the run with a model of that.
            request = replace(ran, options=ran.settings, has_older_run=True)
        training = request.repeatable().lines()
        return [_HEADER, *self.lines_for(request.records), *training, *self.training.uses.values()]

    def _is_gone(self, data: Dataset) -> bool:
        """Tell whether a dataset that was only opened here has since been replaced from here."""
        versions = self.written.get(data.path.resolve())
        return versions is not None and data._catalog.checksum() not in versions


class Workbench(Panel[WorkbenchState]):
    """Go from a folder of images to a trained model without typing code: the four panels, in tabs.

    Each tab hands its result to the next, and `.code` is one script that repeats it all.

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
        super().__init__(WorkbenchState())
        self.converter = _ConvertTab(self, source)
        self.browser = _BrowseTab(self)
        self.augmenter = _AugmentTab(self)
        self.trainer = _TrainTab(self)
        self._panels = (self.converter, self.browser, self.augmenter, self.trainer)
        self._tabs = w.Tab(self._panels, titles=("1. Convert", "2. Browse", "3. Augment", "4. Train"))
        self._saver = Saver(self._ui)
        [path] = self._bind(self._saver.clear, path=text_box("Script", 300))
        save = self._saver.button("Save the script", self._save)
        self._code_fold.titles = ["Python for all of it"]
        self._arrange(self._tabs, row(path, save), self._saver, self._ui.errors, self._code_fold)
        self._tabs.observe(lambda _: self._ui.guard(do_nothing), "selected_index")  # redraws the still image
        for panel in self._panels:
            panel._ui.redraws.append(self._follow_tabs)
        self._follow_tabs()
        if self.trainer._training.is_busy:  # it follows an earlier panel's job
            self._turn_to(self.trainer)
        if source is not None:
            self._browse(source)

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
        for panel in self._panels:  # in the order in which they start each other's work
            panel.wait(timeout)
        super().wait(timeout)

    def _follow_tabs(self) -> None:
        self._ui.guard(lambda: self._set(training=self.trainer._state))

    def _turn_to(self, panel: Panel) -> None:
        self._tabs.selected_index = self._panels.index(panel)

    def _browse(self, data: DatasetLike) -> None:
        self.browser._ui.act(self.browser._open, data)

    def _on_written(self, source: Dataset, data: Dataset, lines: list[str]) -> None:
        """Remember the `lines` that made `data` from `source`, and use `data` from now on."""
        written = self._state.written
        path = data.path.resolve()
        versions = {**written.get(path, {}), data._catalog.checksum(): self._state.lines_for(source) + lines}
        self._set(written={**written, path: versions})
        self._use(data)

    def _use(self, data: Dataset) -> None:
        self._set(data=data)
        self.trainer._ui.act(self.trainer._use, data)
        self._start_augmenting()

    def _start_augmenting(self) -> None:
        """Give the Augment tab the dataset, with a recipe that suits it and the model unless the user has made one."""
        state = self._state
        if state.data is None:
            return
        recipe = self.augmenter.recipe
        if state.first_recipe is None or recipe == state.first_recipe:
            steps = list(default_recipe(state.data, self.trainer._state.model))
            geometric_count = sum(isinstance(step, aug.GeometricStep) for step in steps)
            steps.insert(geometric_count, aug.Flip(enabled=False))
            recipe = Recipe(steps)
            self._set(first_recipe=recipe)
        self.augmenter._ui.act(self.augmenter._use, state.data, recipe)

    def _save(self) -> None:
        self._saver.save("the script", self._state.path, lambda path: files.write_bytes(path, self.code.encode()))

    def _snapshot(self) -> Snapshot | None:
        return self._panels[self._tabs.selected_index or 0]._snapshot()


class _Tab:
    """A base class for the panels inside a Workbench, which hand their results to it."""

    def __init__(self, bench: Workbench, *arguments: object) -> None:
        self._bench = bench
        super().__init__(*arguments)


class _ConvertTab(_Tab, ConverterPanel):
    def _on_converted(self, source: Dataset, records: Dataset, line: str) -> None:
        self._bench._on_written(source, records, [line])
        self._bench._browse(records)


class _BrowseTab(_Tab, BrowserPanel):
    def _on_opened(self, data: Dataset) -> None:
        current = self._bench._state.data
        is_new = current is None or data._catalog is not current._catalog
        if is_new and MISTAKES not in self._state.subsets:  # looking at an earlier run's mistakes chooses no dataset
            self._bench._use(data)

    def _on_applied(self, data: Dataset, clean: Dataset, lines: list[str]) -> None:
        self._bench._on_written(data, clean, lines)


class _AugmentTab(_Tab, AugmentPanel):
    def _pass_recipe_on(self) -> None:
        trainer = self._bench.trainer
        trainer._ui.guard(trainer._choose_recipe, _FROM_AUGMENT, self.recipe)

    def _open_trainer(self) -> None:
        self._pass_recipe_on()
        self._bench._turn_to(self._bench.trainer)


class _TrainTab(_Tab, TrainingPanel):
    _LABELS: ClassVar[Mapping[str, str]] = {
        **TrainingPanel._LABELS,
        "group_column": "“Group by” in the Convert tab",
        "group_column=False": f"“{NO_GROUPS}” beside “Group by” in the Convert tab",
    }

    def _has_default_recipe(self) -> bool:
        return self._state.recipe in (None, self._bench._state.first_recipe)

    def _on_new_model(self) -> None:
        if self._state.recipe_name == _FROM_AUGMENT:
            self._bench._start_augmenting()

    def _browse_mistakes(self, records: Dataset, mistakes: Dataset) -> None:
        browser = self._bench.browser
        self._bench._turn_to(browser)
        browser._ui.act(browser._show_mistakes, records, mistakes)
