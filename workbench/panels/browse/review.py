"""Review: the decisions in a file, matched to the examples of one dataset."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import xxhash

from workbench._util import files
from workbench.data.dataset import Dataset
from workbench.data.decisions import (
    Decision,
    Decisions,
    check_one_class,
    located,
    save_new_classes,
    snapshot,
)
from workbench.errors import WorkbenchError
from workbench.panels.base.jobs import Action, do_nothing
from workbench.tfrecord.catalog import RecordCatalog


def decisions_file(data: Dataset) -> Path:
    """Name a dataset's file of decisions. It is in the working folder, since the dataset's may be read-only.

    Records are known by their content. A folder or table is known by its path, since people edit those.
    """
    catalog = data._catalog
    sizes = [(shard.path.name, shard.size) for shard in catalog.shards] if isinstance(catalog, RecordCatalog) else []
    path = data.path.resolve()
    if sizes or not path.exists():
        identity = [*sizes, *(example.digest for example in data._whole()[:3])]
    else:
        identity = [str(path).removeprefix(f"{Path.cwd()}{os.sep}")]  # relative, so that a project can be moved
    return Path(f"{path.name}-{xxhash.xxh32_hexdigest(ascii(identity).encode())[:6]}.decisions.json")


class Review:
    def __init__(self, data: Dataset, decisions: Decisions | files.PathLike | None) -> None:
        self.data = data
        self.decisions = decisions if isinstance(decisions, Decisions) else Decisions(decisions or decisions_file(data))
        self.class_names = data.class_names  # `read` appends the classes that the decisions add
        self._first_counts = data.class_counts
        self._indices: dict[Decision, int | None] = {}  # finding a decision's example reads it, so that is done once
        self.on_change: Action = do_nothing
        self.read()

    def read(self) -> None:
        """Load the file, and work out what follows from it."""
        catalog = self.data._catalog
        self._words, self.latest_call, new_classes = snapshot(self.decisions)
        unseen = [decision for decision in (*self._words, *self.latest_call) if decision not in self._indices]
        self._indices |= dict.fromkeys(unseen)  # None stays for those that are not in this dataset
        self._indices |= located(unseen, catalog, {})
        indices = {decision: self._indices[decision] for decision in self._words}
        here = {index: decision for decision, index in indices.items() if index is not None}
        self.elsewhere_count = len(self._words) - len(here)
        self.marks = {index: self._words[decision] for index, decision in here.items()}  # each decision in words
        self.changes = {index: decision for index, decision in here.items() if self.marks[index] != "kept"}
        new_names = [decision.class_name for decision in self.changes.values() if decision.class_name]
        self.class_names = list(dict.fromkeys([*self.class_names, *new_classes, *new_names]))

        changed = self.data.select(np.isin(self.data.indices, list(self.changes)))
        self.class_counts = Counter[str | None](self._first_counts)
        self.class_counts.subtract(changed.class_counts)
        self.class_counts.update(self.changes[index].class_name for index in changed.indices.tolist())
        self.on_change()

    def latest_indices(self) -> list[int]:
        """List the examples here that Undo would change."""
        indices = [self._indices[decision] for decision in self.latest_call]
        return [index for index in indices if index is not None]

    def class_of(self, index: int) -> str | None:
        """Return an example's class as it has been decided, or None if it has none or is dropped."""
        if index in self.changes:
            return self.changes[index].class_name
        class_index = self.data._catalog.class_indices[index]
        return None if class_index < 0 else self.class_names[class_index]

    def of_class(self, data: Dataset, name: str) -> Dataset:
        """Pick the examples that have a class once the decisions are applied."""
        stored = data.filter(name) if name in data.class_names else data[:0]
        if not self.changes:
            return stored
        relabelled = [index for index, decision in self.changes.items() if decision.class_name == name]
        unchanged = np.setdiff1d(stored.indices, list(self.changes))
        return data.select(np.isin(data.indices, [*unchanged, *relabelled]))

    def add_class(self, typed: str) -> None:
        name = files.printable(typed.strip())
        for other in self.class_names:
            if other.casefold() == name.casefold():
                raise WorkbenchError(f"There is a class {other!r} already.")
        if name:
            self._set_classes([*self.class_names, name])

    def is_removable(self, name: str) -> bool:
        return name not in self._first_counts and not self.class_counts[name]

    def remove_class(self, name: str) -> None:
        self._set_classes([other for other in self.class_names if other != name])

    def keep(self, examples: Dataset) -> None:
        self._decide(Decisions.keep, examples)

    def drop(self, examples: Dataset) -> None:
        self._decide(Decisions.drop, examples)

    def relabel(self, names: Mapping[int, str]) -> None:
        """Give examples new classes, by their indices, as one action."""
        for index in names:
            check_one_class(*self.data._catalog.locate(index))
        if names:
            self._decide(Decisions.relabel, self.data.select(list(names)), list(names.values()))

    def clear(self, indices: Sequence[int]) -> None:
        decided = [index for index in indices if index in self.marks]
        if not decided:
            raise WorkbenchError("Nothing has been decided on the selected images.")
        self._decide(Decisions.undo, self.data.select(decided))

    def undo(self) -> None:
        self.check_current()
        if self.latest_call and not self.latest_indices():
            raise WorkbenchError(
                "The latest action was on examples that are not in this dataset, so it is not undone from here. "
                "To clear a decision, select its image and press U."
            )
        self._decide(Decisions.undo)

    def check_current(self) -> None:
        """Refuse to act on a file that has changed since it was shown, and show it as it is now."""
        current = snapshot(self.decisions)
        if current.words != self._words or current.latest_call != self.latest_call:
            self.read()
            raise WorkbenchError(
                f"{self.decisions.path} was changed outside this panel. Check the decided images, and press again."
            )

    def _decide(self, method: Callable[..., None], *arguments: object) -> None:
        """Call a method of Decisions, and load the result."""
        method(self.decisions, *arguments)
        self.read()

    def _set_classes(self, names: list[str]) -> None:
        save_new_classes(self.decisions, [name for name in names if name not in self._first_counts])
        self.class_names = names
