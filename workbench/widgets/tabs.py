"""Workbench: the four panels in tabs, each handing its result to the next."""

from collections.abc import Callable

import ipywidgets as w

from workbench._util import files
from workbench.augment.recipe import Recipe
from workbench.data.dataset import Dataset, origin_of, source_of
from workbench.sources.detect import DatasetLike
from workbench.viz import markup
from workbench.widgets import controls
from workbench.widgets.augmenter import AugmentPanel
from workbench.widgets.browser import BrowserPanel
from workbench.widgets.converter import ConverterPanel
from workbench.widgets.panel import Panel
from workbench.widgets.trainer import TrainingPanel

HandOn = Callable[[Dataset, list[str]], None]  # a dataset, and the Python that made it


class _ConvertTab(ConverterPanel):
    def __init__(self, source: DatasetLike | None, hand_on: HandOn) -> None:
        self._hand_on = hand_on
        super().__init__(source)

    def _on_converted(self, records: Dataset, lines: list[str]) -> None:
        self._hand_on(records, lines)


class _BrowseTab(BrowserPanel):
    def __init__(self, hand_on: HandOn) -> None:
        self._hand_on = hand_on
        super().__init__()

    def take(self, data: DatasetLike) -> None:
        self._ui.act(lambda: self._open(data))

    def _on_dataset(self, data: Dataset, lines: list[str]) -> None:
        self._hand_on(data, lines)


class _AugmentTab(AugmentPanel):
    def __init__(self, hand_on: Callable[[Recipe], None]) -> None:
        self._hand_on = hand_on
        super().__init__()

    def take(self, data: Dataset, recipe: Recipe | None) -> None:
        self._ui.act(lambda: self._use(data, recipe))

    def _train_with(self, recipe: Recipe) -> None:
        self._hand_on(recipe)


class _TrainTab(TrainingPanel):
    def __init__(self, on_mistakes: Callable[[Dataset], None]) -> None:
        super().__init__()
        self._results.on_mistakes = on_mistakes

    def take(self, data: Dataset) -> None:
        self._ui.act(lambda: self._use(data))

    def lines(self) -> list[str]:
        return self._training_lines()


class Workbench(Panel):
    """From a folder to a trained model without typing code. `.code` is one script that repeats it all."""

    def __init__(self, source: DatasetLike | None = None) -> None:
        super().__init__()
        self._data: Dataset | None = None
        self._making: list[str] = []  # the Python that gives that dataset
        self.converter, self.browser = _ConvertTab(source, self._converted), _BrowseTab(self._browsed)
        self.augmenter, self.trainer = _AugmentTab(self._train_with), _TrainTab(self._review)
        self._panels = (self.converter, self.browser, self.augmenter, self.trainer)

        self._tabs = w.Tab(self._panels, titles=("1. Convert", "2. Browse", "3. Augment", "4. Train"))
        self._path, self._saved = controls.text("Script", 300, "workbench_script.py"), w.HTML()
        save = self._ui.button("Save the script", self._save)
        self._code_fold.titles = ["Python for all of it"]
        self._arrange(self._tabs, controls.row(self._path, save), self._ui.error_area, self._saved, self._code_fold)
        self._code_fold.observe(lambda _: self._ui.act(lambda: None), "selected_index")
        self._ui.act(lambda: None)
        if source is not None:
            self.browser.take(source)

    def wait(self, timeout: float | None = None) -> None:
        for panel in self._panels:  # in the order in which they start each other's work
            panel.wait(timeout)
        super().wait(timeout)

    def _converted(self, records: Dataset, lines: list[str]) -> None:
        self._use(records, lines)
        self.browser.take(records)

    def _browsed(self, data: Dataset, lines: list[str]) -> None:
        if lines:  # decisions were applied
            self._use(data, self._making + lines, self.augmenter.recipe)
        elif self._data is None or source_of(data) is not source_of(self._data):
            self._use(data, [f"records = {origin_of(data)!r}"])

    def _use(self, data: Dataset, making: list[str], recipe: Recipe | None = None) -> None:
        self._data, self._making = data, making
        self.augmenter.take(data, recipe)
        self.trainer.take(data)

    def _train_with(self, recipe: Recipe) -> None:
        self.trainer.recipe = recipe
        self._tabs.selected_index = self._panels.index(self.trainer)

    def _review(self, mistakes: Dataset) -> None:
        self._tabs.selected_index = self._panels.index(self.browser)
        self.browser.take(mistakes)

    def _save(self) -> None:
        files.write_bytes(self._path.value, self.code.encode())
        self._saved.value = markup.notice(
            f"Saved {self._path.value}. To run it here again, give it new folders or overwrite=True.", "success"
        )

    def _lines(self) -> list[str]:
        return [*self._making, *self.trainer.lines()] if self._making else ["# Convert or open a dataset first."]
