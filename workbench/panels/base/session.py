"""Session: the one state that the Workbench's tabs share. A panel that stands alone has one to itself."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.augment.recipe import Recipe
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decision


class Session:
    def __init__(self) -> None:
        self.source: Dataset | None = None  # opened in the Convert tab
        self.convert_options: dict[str, Any] = {}  # set in the Convert tab
        self.data: Dataset | None = None  # used by the Browse, Augment and Train tabs
        self.recipe: Recipe | None = None  # shown in the Augment tab
        self.model = "small"  # chosen in the Train tab
        self.mistakes: Dataset | None = None  # a run's mistakes, to review in the Browse tab
        self.unapplied: set[Decision] = set()  # changes in the Browse tab that `data` lacks
        self.wants_applying = False  # the Train tab sets it, and the Browse tab then applies those changes
        self.observers: list[Callable[[str], None]] = []
        # The Python for each dataset that was written here, by path and checksum: a path may be written many times.
        self._scripts: dict[Path, dict[str, list[str]]] = {}
        self._first_sources: dict[Path, Path] = {}  # for each written dataset, the source at the start of its chain
        self._decided: dict[Path, tuple[Path, list[Decision]]] = {}  # by their file: the first source, and the changes

    @property
    def has_tabs(self) -> bool:
        return len(self.observers) > 1

    def share(self, name: str, value: object) -> None:
        """Set an attribute, and tell every tab."""
        setattr(self, name, value)
        for observer in self.observers:
            observer(name)

    def is_source(self, data: Dataset) -> bool:
        """Tell whether the Convert tab has the same path open."""
        return self.source is not None and self.source.path.resolve() == data.path.resolve()

    # Decisions

    def note_decisions(self, data: Dataset, file: Path, changes: list[Decision]) -> None:
        self._decided.pop(file, None)  # so that the latest come last
        self._decided[file] = (self._first_source(data), changes)

    def decisions_on(self, source: Dataset) -> list[Decision]:
        """List the changes that were decided on a dataset, or on any that was written from it here."""
        path = source.path.resolve()
        return [decision for first, changes in self._decided.values() if first == path for decision in changes]

    # Datasets that were written

    def share_written(self, source: Dataset, data: Dataset, lines: list[str]) -> None:
        """Use `data` from now on. `lines` is the Python that turns the variable `records` from `source` into `data`."""
        script = self.lines_for(source) + lines
        checksum = data._catalog.checksum()
        scripts = self._scripts_at(data)
        scripts.pop(checksum, None)  # so that the latest comes last
        scripts[checksum] = script
        self._first_sources[data.path.resolve()] = self._first_source(source)
        self.share("data", data)

    def lines_for(self, data: Dataset) -> list[str]:
        """Return Python that puts a dataset into a variable `records`, in any folder."""
        origin = data._origin
        scripts = self._scripts_at(data)
        if not scripts or data._catalog.checksum() not in scripts:
            return [f"records = {origin.absolute()!r}"]
        lines = scripts[data._catalog.checksum()]
        is_as_written = not origin.selections and all(value is None for value in origin.call.options.values())
        return lines if is_as_written else [*lines, f"records = {origin!r}"]

    def has_replaced(self, data: Dataset) -> bool:
        """Tell whether another dataset has since been written to this one's path, from here."""
        checksums = list(self._scripts_at(data))
        return bool(checksums) and data._catalog.checksum() != checksums[-1]

    def knows_origin_of(self, data: Dataset) -> bool:
        """Tell whether `lines_for` still gives this dataset: it was written here, or has not been replaced."""
        scripts = self._scripts_at(data)
        return not scripts or data._catalog.checksum() in scripts

    def _scripts_at(self, data: Dataset) -> dict[str, list[str]]:
        return self._scripts.setdefault(data.path.resolve(), {})

    def _first_source(self, data: Dataset) -> Path:
        path = data.path.resolve()
        return self._first_sources.get(path, path)
