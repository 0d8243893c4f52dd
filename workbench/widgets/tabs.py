"""Workbench: the four panels in tabs, each handing its result to the next."""

import ipywidgets as w

from workbench import files, markup
from workbench.augment.recipe import Recipe
from workbench.records.reader import Records
from workbench.sources.listing import Source
from workbench.widgets import controls
from workbench.widgets.augmenter import AugmentPanel
from workbench.widgets.browser import BrowserPanel
from workbench.widgets.converter import ConverterPanel
from workbench.widgets.panel import Panel
from workbench.widgets.trainer import TrainingPanel


class Workbench(Panel):
    """From a folder to a trained model without typing code. `.code` is one script that repeats it all."""

    def __init__(self, source: Source | Records | files.PathLike | None = None) -> None:
        super().__init__()
        self.converter, self.browser = ConverterPanel(), BrowserPanel()
        self.augmenter, self.trainer = AugmentPanel(), TrainingPanel()
        self._panels = (self.converter, self.browser, self.augmenter, self.trainer)
        self._records: Records | None = None
        self._making: list[str] = []  # the Python that gives those records
        for panel in self._panels:
            panel._lock = self._lock  # they call each other, and separate locks could deadlock
        self.converter._on_result, self.browser._on_result = self._converted, self._browsed
        self.augmenter._on_train, self.trainer._results.on_mistakes = self._train_with, self._review

        self._tabs = w.Tab(self._panels, titles=("1. Convert", "2. Browse", "3. Augment", "4. Train"))
        self._path, self._saved = controls.text("Script", 300, "workbench_script.py"), w.HTML()
        save = self._button("Save the script", self._save)
        self._code_fold.titles = ["Python for all of it"]
        self._arrange(self._tabs, controls.row(self._path, save), self._error_area, self._saved, self._code_fold)
        self._code_fold.observe(lambda _: self._act(lambda: None), "selected_index")
        self._act(lambda: None)
        self.converter._act(lambda: self.converter._begin_with(source))

    def wait(self, timeout: float | None = None) -> None:
        for panel in self._panels:  # in the order in which they start each other's work
            panel.wait(timeout)
        super().wait(timeout)

    def _converted(self, records: Records, lines: list[str]) -> None:
        self._use(records, lines)
        self.browser._act(lambda: self.browser._open(records))

    def _browsed(self, records: Records, lines: list[str]) -> None:
        if lines:  # decisions were applied
            self._use(records, self._making + lines, self.augmenter.recipe)
        elif self._records is None or records._store is not self._records._store:
            self._use(records, [f"records = {records._code()}"])

    def _use(self, records: Records, making: list[str], recipe: Recipe | None = None) -> None:
        self._records, self._making = records, making
        self.augmenter._act(lambda: self.augmenter._use(records, recipe))
        self.trainer._act(lambda: self.trainer._use(records))

    def _train_with(self, recipe: Recipe) -> None:
        self.trainer.recipe = recipe
        self._tabs.selected_index = self._panels.index(self.trainer)

    def _review(self, mistakes: Records) -> None:
        self._tabs.selected_index = self._panels.index(self.browser)
        self.browser._act(lambda: self.browser._open(mistakes))

    def _save(self) -> None:
        files.write_bytes(self._path.value, self.code.encode())
        self._saved.value = markup.notice(
            f"Saved {self._path.value}. To run it here again, give it new folders or overwrite=True.", "success"
        )

    def _lines(self) -> list[str]:
        return (
            [*self._making, *self.trainer._training_lines()]
            if self._making
            else ["# Convert or open some records first."]
        )
