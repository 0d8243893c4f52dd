"""The browser's side for one record: all of it, and the decisions to drop or relabel it."""

from collections.abc import Callable
from pathlib import Path

import ipywidgets as w
import xxhash

from workbench._util import files
from workbench.data.dataset import Dataset, source_of, whole
from workbench.data.decisions import Decision, Decisions, located
from workbench.data.example import Example
from workbench.errors import counted
from workbench.tfrecord.source import RecordSource
from workbench.viz import markup
from workbench.widgets.controller import Controller
from workbench.widgets.controls import field, row


def decisions_file(data: Dataset) -> Path:
    """In the working folder, since the dataset's own may be read-only. The same data finds it again."""
    source = source_of(data)
    sizes = [(shard.path.name, shard.size) for shard in source.shards] if isinstance(source, RecordSource) else []
    identity = [*sizes, *(example.digest for example in whole(data)[:3])]
    return Path(f"{data.path.resolve().name}-{xxhash.xxh32_hexdigest(ascii(identity).encode())[:6]}.decisions.json")


class Review(w.VBox):
    def __init__(self, ui: Controller, on_decision: Callable[[], None]) -> None:
        self.example: Example | None = None
        self.decisions: Decisions | None = None
        self.made: dict[int, Decision] = {}
        self._on_decision = on_decision
        self._details, self._status = w.HTML(), w.HTML()
        self.new_class = field(w.Combobox, "", 120, placeholder="class", continuous_update=True)
        self.drop = ui.button("Drop", self._drop)
        self.relabel = ui.button("Relabel as", self._relabel)
        self.undo = ui.button("Undo", self._undo)
        actions = row(self.drop, self.relabel, self.new_class, self.undo, grid_gap="2px")
        super().__init__([actions, self._status, self._details], layout={"flex": "0 0 340px"})

    def use(self, data: Dataset, decisions: Decisions | files.PathLike | None) -> None:
        self.decisions = decisions if isinstance(decisions, Decisions) else Decisions(decisions or decisions_file(data))
        self._source = source_of(data)
        self.new_class.options = data.class_names
        self.select(None, "")

    def select(self, example: Example | None, details: str) -> None:
        self.example = example
        self._details.value = details or markup.paragraph(
            "Select an image, or go to a record, to see all of it.", muted=True
        )
        self._refresh()

    def _drop(self) -> None:
        assert self.decisions is not None and self.example is not None
        self.decisions.drop(self.example)
        self._decided()

    def _relabel(self) -> None:
        assert self.decisions is not None and self.example is not None
        self.decisions.relabel(self.example, self.new_class.value.strip())
        self._decided()

    def _undo(self) -> None:
        assert self.decisions is not None
        self.decisions.undo()
        self._decided()

    def _decided(self) -> None:
        self._refresh()
        self._on_decision()

    def _refresh(self) -> None:
        self.made = {index: one for one, index in located(self.decisions or (), self._source, {}).items()}
        self.drop.disabled = self.relabel.disabled = self.example is None
        self.undo.disabled = not self.decisions
        kept = f"{counted(len(self.made), 'decision')}, kept in {self.decisions.path}" if self.decisions else ""
        self._status.value = markup.paragraph(kept, muted=True) if kept else ""
