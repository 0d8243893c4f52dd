"""ConverterPanel: choose a source, see what is in it, and convert it."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar

import ipywidgets as w
import numpy as np

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.conversion.convert import convert
from workbench.conversion.settings import LAYOUTS, TRAIN_SIZE, Settings, open_sources
from workbench.conversion.survey import Survey, problems_html, read_as, survey
from workbench.data import example
from workbench.data.dataset import Dataset, origin_of, source_of, spread, unsplit
from workbench.data.splits import SPLITS, UNSPLIT, quotas
from workbench.errors import WorkbenchError, counted
from workbench.image.codec import SUFFIXES
from workbench.image.preparation import ENCODINGS, FITS
from workbench.sources.detect import DatasetLike, open_dataset
from workbench.tfrecord.records import Records
from workbench.viz import markup
from workbench.widgets import controls, tiles
from workbench.widgets.controls import field, row
from workbench.widgets.panel import Panel, call, changed_from
from workbench.widgets.source_options import SourceOptions

_SAMPLED = 24  # images that the expected size is worked out from


class ConverterPanel(Panel):
    """`source` is a source or its path, and `out` the folder to write. The result is `.records`."""

    _CONTROLS: ClassVar[Mapping[str, str]] = {
        "overwrite": "the box “Replace an older dataset”",
        "skip_bad": "the box “Skip corrupt files”",
        "format": "“Read as”",
        "shape": "“Height × width × channels”",
        "label_bytes": "“Label bytes”",
        "root": "“Images are under”",
        "path_column": "“Path column”",
        "label_column": "“Label column”",
        "size": "“Size in pixels”",
    }

    def __init__(self, source: DatasetLike | None = None, out: files.PathLike | None = None) -> None:
        super().__init__()
        self.records: Records | None = None
        self._source: Dataset | None = None
        self._listed: list[Dataset] = []  # the source, as it was when it was looked at

        self._picker = controls.PathPicker(
            "Source",
            "a folder, an archive, a table, arrays, .bin files or records",
            lambda path: path.suffix.lower() not in SUFFIXES,
        )
        self._reading = SourceOptions()
        self._summary, self._balance, self._problems, self._expected, self._result = (w.HTML() for _ in range(5))
        self._grid = tiles.TileGrid(6)
        self._grid.layout.flex = "1 1 420px"
        self._train = field(w.IntSlider, "Training %", 260, value=round(100 * TRAIN_SIZE), continuous_update=False)
        self._test = field(w.IntSlider, "Test %", 230, continuous_update=False)
        self._size = controls.text("Size in pixels", 220, placeholder="as they are")
        self._fit = field(w.Dropdown, "Fit", 120, options=FITS, disabled=True)
        self._encoding = field(w.Dropdown, "Encoding", 150, options=ENCODINGS)
        self._layout = field(w.Dropdown, "Layout", 160, options=LAYOUTS)
        self._shards, self._seed = controls.text("Shards", 140, placeholder="by size"), controls.text("Seed", 120, 0)
        self._out = controls.text("Write to", 400, out or controls.free_name("records"))
        self._skip_bad, self._overwrite = controls.tick("Skip corrupt files"), controls.tick("Replace an older dataset")
        self._start = self._ui.button("Convert", self._convert, button_style="primary", disabled=True)
        self._cancel = self._ui.button("Cancel", self.stop, disabled=True)
        self._meter, self._check_meter = controls.Meter(), controls.Meter()
        self._opening, self._estimating = self._ui.lane(), self._ui.lane()
        self._checking = self._ui.lane(self._check_meter.report, self._check_meter.end)
        self._converting = self._ui.lane(self._meter.report, self._show_state)
        self._arrange(
            self._picker,
            self._reading,
            self._summary,
            row(self._balance, self._grid, align_items="flex-start"),
            self._check_meter,
            self._problems,
            row(self._train, self._test, self._seed, self._shards),
            row(self._size, self._fit, self._encoding, self._layout),
            self._expected,
            row(self._out, self._skip_bad, self._overwrite),
            row(self._start, self._cancel, self._meter),
            self._ui.error_area,
            self._result,
            self._code_fold,
        )
        self._ui.on_change(self._choose, self._picker.path)
        self._ui.on_change(self._open, *self._reading.inputs)
        self._ui.on_change(lambda: self._adjust(raw_wins=True), self._encoding)
        self._ui.on_change(
            self._adjust, self._train, self._test, self._size, self._fit, self._layout, self._shards, self._seed
        )
        self._ui.on_change(lambda: None, self._out, self._skip_bad, self._overwrite)
        self._ui.act(lambda: self._begin_with(source))

    def start(self) -> None:
        """Convert, as the button does."""
        self._opening.wait(None)
        self._ui.act(self._convert)

    def stop(self) -> None:
        """Cancel the conversion. Nothing is published."""
        self._converting.cancel()

    def _begin_with(self, source: DatasetLike | None) -> None:
        if isinstance(source, list | tuple):
            source = open_dataset(source)
        if isinstance(source, Dataset):
            self._picker.path.value = self._reading.adopt(source)
            self._look_at(lambda progress: source)
        else:
            self._picker.path.value = str(source or "")
            self._choose()

    def _choose(self) -> None:
        self._reading.reset()
        self._reading.show_for(None)
        self._open()

    def _open(self) -> None:
        self._forget_source()
        if self._picker.path.value.strip():
            self._look_at(self._reading.opener(self._picker.path.value.strip()))

    def _forget_source(self) -> None:
        self._source, self._listed = None, []
        for lane in (self._opening, self._checking, self._estimating):
            lane.cancel()
        self._summary.value = markup.paragraph("Type a path and press Enter, or browse to one.", muted=True)
        self._balance.value = self._problems.value = self._expected.value = ""
        self._grid.show([])
        self._show_state()

    def _look_at(self, opener: Callable[[Watcher], Dataset]) -> None:
        def look(progress: Watcher) -> Callable[[], None]:
            try:
                source = opener(progress)
                listed = open_sources(source, progress)
                merged = Dataset(Settings().task(listed).source)
            finally:
                self._summary.value = ""
            shown = tiles.encoded(example.tiles(source_of(merged), spread(merged, 12), 128))
            return partial(show, source, listed, merged, shown)

        def show(source: Dataset, listed: list[Dataset], merged: Dataset, shown: list[tiles.Tile]) -> None:
            self._source, self._listed = source, listed
            title = f"{counted(len(merged), 'image')} in {counted(len(merged.class_names), 'class')}"
            self._summary.value = (
                markup.paragraph(title, bold=True)
                + markup.paragraph(read_as(source_of(merged).format, merged.class_names))
                + markup.notices(source_of(merged).notes, "info")
            )
            self._balance.value = markup.bars(merged.class_counts)
            self._grid.show(shown)
            self._train.disabled = self._test.disabled = not isinstance(source, Records) and not unsplit(merged)
            self._show_state()
            self._adjust()
            self._checking.submit(
                lambda progress: survey(listed, progress=progress), self._show_problems, interrupt=True
            )

        self._summary.value = markup.paragraph("Looking…", muted=True)
        self._opening.submit(look, lambda then: then(), interrupt=True)

    def _show_problems(self, found: Survey) -> None:
        if self._source is not None:
            all_valid = "" if found.bad else markup.notice("Every image decodes.", "success")
            self._problems.value = all_valid + problems_html(found)

    def _adjust(self, raw_wins: bool = False) -> None:
        if self._encoding.value == "raw" and self._layout.value != "simple":  # raw exists in one layout only
            self._layout.value, self._encoding.value = ("simple", "raw") if raw_wins else (self._layout.value, "keep")
        self._test.value = min(self._test.value, 100 - self._train.value)
        self._fit.disabled = not self._size.value.strip()
        settings, listed = Settings(**self._settings()), self._listed
        if any(listed):
            self._expected.value = ""
            show = partial(setattr, self._expected, "value")
            self._estimating.submit(lambda _: _expectation(listed, settings), show, interrupt=True)

    def _settings(self) -> dict[str, Any]:
        shares = {"train_size": self._train.value / 100, "test_size": self._test.value / 100}
        size = controls.sides_in(self._size)
        options = {
            **({} if self._train.disabled else shares),
            "seed": controls.number_in(self._seed) or 0,
            "size": size,
            "fit": self._fit.value if size else FITS[0],
            "encoding": self._encoding.value,
            "layout": self._layout.value,
            "shards": controls.number_in(self._shards),
        }
        return changed_from(asdict(Settings(train_size=TRAIN_SIZE)), options)

    def _options(self) -> dict[str, Any]:
        flags = {"skip_bad": self._skip_bad.value, "overwrite": self._overwrite.value}
        return self._settings() | {name: True for name, is_set in flags.items() if is_set}

    def _lines(self) -> list[str]:
        if self._source is None:
            return ["# Choose a source first."]
        return [
            f"source = {origin_of(self._source)!r}",
            "records = " + call("wb.convert", "source", repr(self._out.value), **self._options()),
        ]

    def _convert(self) -> None:
        source, out, options, lines = self._source, self._out.value, self._options(), self._lines()
        if source is None:
            raise WorkbenchError("There is no source to convert. Choose one first.")

        def show(records: Records) -> None:
            self.records = records
            self._result.value = markup.notice(f"Written to {out}.", "success") + records._repr_html_()
            self._on_converted(records, lines)

        if not self._converting.is_busy:
            self._result.value = ""
            self._meter.begin("Starting…")
            self._converting.submit(lambda progress: convert(source, out, progress=progress, **options), show)
            self._show_state()

    def _on_converted(self, records: Records, lines: list[str]) -> None:
        """For a subclass that hands the result on. `lines` is the Python that made it."""

    def _show_state(self) -> None:
        is_busy = self._converting.is_busy
        self._start.disabled, self._cancel.disabled = is_busy or self._source is None, not is_busy
        if not is_busy:
            self._meter.end()
            if self._converting.was_cancelled:
                self._result.value = markup.notice("Cancelled. Nothing was written.", "info")


def _expectation(listed: list[Dataset], settings: Settings) -> str:
    task = settings.task(listed)
    source = task.source
    lengths = [int(task.prepare(range(at, at + 1))[0].rows["length"][0]) for at in spread(Dataset(source), _SAMPLED)]
    size = len(source) * sum(lengths) / max(1, len(lengths) - lengths.count(0))
    if settings.layout == "keep" and not settings.asks_for_split:
        return markup.paragraph(f"Expect about {files.byte_size(size)}, split as it is.", muted=True)
    is_free = source.splits == UNSPLIT
    sizes = np.unique(source.class_indices[is_free], return_counts=True)[1].tolist()
    ready = np.bincount(source.splits[~is_free], minlength=len(SPLITS))
    counts = sum((quotas(size, settings.shares) for size in sizes), ready)
    splits = ", ".join(f"{count:,} {name}" for name, count in zip(SPLITS, counts, strict=True) if count)
    return markup.paragraph(f"Expect about {files.byte_size(size)}: {splits}.", muted=True)
