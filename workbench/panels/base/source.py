"""SourceModel: what Convert and Browse share. It opens a dataset, offers ways to read it, and writes a new one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.conversion.convert import convert
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decision, Decisions
from workbench.data.groups import FOLDER
from workbench.data.schema import DTYPES
from workbench.errors import Choice, CorruptImage, WorkbenchError, counted, keywords
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.formats.options import ReadOptions
from workbench.formats.registry import FORMATS
from workbench.panels.base.jobs import Action
from workbench.panels.base.model import Fix, Model
from workbench.panels.base.session import Session
from workbench.panels.base.settings import AUTO, Setting, by_label, cleaned
from workbench.tfrecord.records import Records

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


class Conversion(NamedTuple):
    """The arguments of a call of `convert`."""

    source: Dataset
    out: str
    options: dict[str, Any]
    decisions: Sequence[Decision]

    def perform(self, progress: Watcher) -> Records:
        decisions = Decisions.of(self.decisions) if self.decisions else None
        return convert(self.source, self.out, decisions=decisions, progress=progress, **self.options)

    def lines(self, source_code: str, **more_options: object) -> list[str]:
        call = f"records = wb.convert({source_code}, {self.out!r}"
        options = keywords(self.options | more_options)
        if not self.decisions:
            return [f"{call}{options})"]
        return [f"decisions = wb.{Decisions.of(self.decisions)!r}", f"{call}, decisions=decisions{options})"]


class SourceModel(Model):
    def __init__(self, session: Session | None) -> None:
        super().__init__(session)
        self.path = ""
        self.reading: dict[str, Any] = {}  # the options of `open_dataset`
        self.source: Dataset | None = None
        self.read_settings: list[Setting] = []  # kept if opening fails, so that the user can undo the bad setting
        self.out = ""  # the folder to write
        self.opening = self.long_runner()
        self.writing = self.long_runner()
        self._from_python: DatasetLike | None = None  # a source passed as an object, which no path can reopen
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

    def choose_path(self, typed: str) -> None:
        """Open a path. If it is the same as before, read it again with the same options: its files may have changed."""
        self.open_menu = ""
        path = cleaned(typed)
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
        if self._from_python is not None:
            return self._from_python
        return self.path or None

    def write(self, conversion: Conversion, on_written: Action, retry: Action) -> None:
        """Convert in the background, and share the result. A failure's buttons call `retry` with further options."""

        def show(records: Records) -> None:
            on_written(records)
            skipped = f" It leaves out {counted(len(records.skipped), 'corrupt file')}." if records.skipped else ""
            self.say(f"Wrote {records._summary()}.{skipped}", "success")
            self.session.share_written(conversion.source, records, conversion.lines("records", overwrite=True))

        if not conversion.out:
            raise WorkbenchError("Type a name for the new dataset first.")
        if not self.writing.is_busy:
            self.begin("Converting…")
            self.writing.submit(conversion.perform, show, on_failure=partial(self.offer_remedies, retry), writes=True)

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
            self.read_settings = [Setting(name, _READ_LABELS[name]) for name in ("shape", "root")]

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
    features = by_label(_feature_keys(data) if FORMATS[name].open else ())
    choices: dict[str, Mapping[str, Any]] = {
        "format": {format.title: name for name, format in FORMATS.items()},
        "group_column": {"none": False} | by_label([FOLDER, *catalog.group_columns]) | columns | features,
        "path_column": columns,
        "label_column": columns,
        "split_column": {"none": False} | columns,
        "keep_columns": {"keep all": list(columns.values())},
        "image_key": features,
        "label_key": features,
        "dtype": by_label(DTYPES),
        "channels_first": {"planes": True, "rows": False},
        "label_bytes": {"0": 0, "1": 1, "2": 2},
        "label_index": {"first (coarse)": 0},
    }
    wanted = {"format", "group_column", *FORMATS["tables" if columns else name].options, *stated}
    return [
        Setting(option, label, choices={AUTO: None, **choices[option]} if choices.get(option) else {})
        for option, label in _READ_LABELS.items()
        if option in wanted
    ]


def _feature_keys(data: Dataset) -> list[str]:
    keys = []
    for index in data._spread(16):
        with suppress(CorruptImage):
            keys += sorted(data._catalog.details(index))
    return keys
