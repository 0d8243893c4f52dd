"""SourceModel: a model that opens a dataset by its path, and offers other ways to read it. Convert and Browse are."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.data.dataset import Dataset
from workbench.data.groups import FOLDER
from workbench.data.schema import DTYPES
from workbench.errors import Choice, CorruptImage
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.formats.options import ReadOptions
from workbench.formats.registry import FORMATS
from workbench.panels.base.model import Fix, Model
from workbench.panels.base.session import Session
from workbench.panels.base.settings import AUTO, Setting

_READ_LABELS = {
    "format": "Read as",
    "group_column": "Group by",
    "path_column": "Image column",
    "label_column": "Label column",
    "split_column": "Split column",
    "keep_columns": "Other columns",
    "root": "Images are under",
    "image_key": "Image feature",
    "label_key": "Label feature",
    "shape": "Height × width × channels",
    "dtype": "Values",
    "channels_first": "Colors are in",
    "label_bytes": "Label bytes",
    "label_index": "Label",
}


class SourceModel(Model):
    def __init__(self, session: Session | None) -> None:
        super().__init__(session)
        self.path = ""
        self.reading: dict[str, Any] = {}  # the options of `open_dataset`
        self.source: Dataset | None = None
        self.read_settings: list[Setting] = []  # they outlast a failed opening, so that its cause can be changed back
        self.opening = self.runner(is_long=True)
        self._from_python: DatasetLike | None = None  # a source that no path and options give again
        self.labels |= _READ_LABELS

    def use(self, source: DatasetLike | None) -> None:
        """Open a source that was given in Python, and show its path and options."""
        self.path = ""
        self.reading = {}
        self.read_settings = []
        self._from_python = None
        arguments = source._origin.path_and_options() if isinstance(source, Dataset) else None
        if files.is_path(source):
            self.path = str(source)
        elif arguments:
            self.path, self.reading = arguments
        else:
            self._from_python = source
        self._open(source)

    def choose_path(self, path: str) -> None:
        """Open a path. If it is the same as before, read it again with the same options: its files may have changed."""
        if path == self.path:
            self.reopen()
        else:
            self.use(path or None)

    def set_reading(self, name: str, value: Any) -> None:
        self.answer(self.reading | {name: value})

    def answer(self, options: Mapping[str, Any]) -> None:
        self.reading = {name: value for name, value in options.items() if value is not None}
        self.reopen()

    def reopen(self) -> None:
        self._open(self.argument, **self.reading)

    @property
    def argument(self) -> Any:
        """What `open_dataset` is given."""
        return (self.path or None) if self._from_python is None else self._from_python

    def forget(self) -> None:
        """Drop all that was found in the earlier source."""

    def inspect(self, data: Dataset, progress: Watcher) -> Any:
        """Look at a source that has opened, in the background. `on_opened` gets the result."""

    def on_opened(self, data: Dataset, inspection: Any) -> None:
        raise NotImplementedError

    def on_question(self, error: Exception) -> None:
        """Offer a question's choices as buttons."""
        choices: list[Choice] = getattr(error, "choices", [])
        self.fixes = [Fix(label, partial(self.answer, options)) for label, options in choices]
        if not choices and not self.read_settings:  # it may be a file of bare pixels, or a table apart from its images
            self.read_settings = _settings({"shape": {}, "root": {}})

    def _open(self, source: Any, **options: Any) -> None:
        def work(progress: Watcher) -> tuple[Dataset, list[Setting], Any]:
            data = open_dataset(source, progress=progress, **options)
            with ReadOptions.of(**reading).asking_about(source):  # so that a further answer keeps the earlier ones
                return data, _read_settings(data, reading), self.inspect(data, progress)

        def show(result: tuple[Dataset, list[Setting], Any]) -> None:
            self.source, self.read_settings, inspection = result
            self.on_opened(self.source, inspection)

        reading = self.reading
        self.opening.cancel()
        self.source = None
        self.forget()
        if source is not None:
            self.begin("Opening…")
            self.opening.submit(work, show, on_failure=self.on_question)


def _read_settings(data: Dataset, stated: Mapping[str, Any]) -> list[Setting]:
    """List the options that apply to a dataset's format, with the columns and features that it has as choices."""
    catalog = data._catalog
    name = next((name for name, format in FORMATS.items() if format.title == catalog.format), "folders")
    columns = {f"column {title + 1}" if isinstance(title, int) else title: title for title in catalog.column_titles}
    features: dict[str, str] = {}
    for index in data._spread(16) if FORMATS[name].open else ():
        with suppress(CorruptImage):
            features |= {key: key for key in sorted(catalog.details(index))}
    groups = {title: title for title in (FOLDER, *catalog.group_columns)}
    choices: dict[str, Mapping[str, Any]] = {
        "format": {format.title: name for name, format in FORMATS.items()},
        "group_column": {"none": False, **groups, **columns, **features},
        **dict.fromkeys(("path_column", "label_column", "split_column"), columns),
        "keep_columns": {"keep all": list(columns.values())},
        **dict.fromkeys(("image_key", "label_key"), features),
        "dtype": {dtype: dtype for dtype in DTYPES},
        "channels_first": {"planes": True, "rows": False},
        "label_bytes": {"0": 0, "1": 1, "2": 2},
        "label_index": {"first (coarse)": 0},
    }
    wanted = {"format", "group_column", *FORMATS["tables" if columns else name].options, *stated}
    return _settings({option: choices.get(option, {}) for option in _READ_LABELS if option in wanted})


def _settings(choices_by_option: Mapping[str, Mapping[str, Any]]) -> list[Setting]:
    return [
        Setting(name, _READ_LABELS[name], choices=choices and {AUTO: None, **choices})
        for name, choices in choices_by_option.items()
    ]
