"""ConverterPanel: choose a source, see what is in it, and convert it."""

from collections.abc import Mapping
from functools import partial
from typing import ClassVar

import ipywidgets as w

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.conversion.convert import convert
from workbench.conversion.settings import LAYOUTS, Settings
from workbench.conversion.survey import problems_html, survey
from workbench.data.dataset import Dataset
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image.codec import SUFFIXES
from workbench.image.preparation import ENCODINGS, FITS
from workbench.panels.base import controls
from workbench.panels.base.controls import field, row
from workbench.panels.base.grid import NOTHING, TileGrid
from workbench.panels.base.lane import Cancelled
from workbench.panels.base.panel import Panel
from workbench.panels.base.still import Sketch
from workbench.panels.convert.converter_state import AUTO, ConverterState, Scan, expectation, scan_of
from workbench.panels.convert.source_options import NO_GROUPS, SourceOptions
from workbench.tfrecord.records import Records
from workbench.viz import markup


class ConverterPanel(Panel[ConverterState]):
    """`source` is a source or its path, and `out` the folder to write. The result is `.records`."""

    _NAMES: ClassVar[Mapping[str, str]] = {
        "overwrite": "the box “Replace an older dataset”",
        "skip_bad": "the box “Skip corrupt files”",
        "format": "“Read as”",
        "shape": "“Height × width × channels”",
        "label_bytes": "“Label bytes”",
        "root": "“Images are under”",
        "path_column": "“Path column”",
        "label_column": "“Label column”",
        "group_column": "“Group by”",
        "group_column=False": f"“{NO_GROUPS}” beside “Group by”",
    }

    def __init__(self, source: DatasetLike | None = None, out: files.PathLike | None = None) -> None:
        super().__init__(ConverterState(out=str(out or controls.free_name("records"))))
        ui, self._source_error = self._ui, self._ui.area()
        self._dataset: Dataset | None = None  # a source that was made in Python, until another is chosen
        self._picker = controls.PathPicker(
            "Source",
            "a folder, an archive, a table, arrays, .bin files or records",
            lambda path: path.suffix.lower() not in SUFFIXES,
        )
        self._reading, self._meter, self._check_meter = SourceOptions(), controls.Meter(), controls.Meter()
        self._summary, self._balance, self._problems, self._expected, self._result = (w.HTML() for _ in range(5))
        self._grid = TileGrid(ui, label="Some of the images", columns=6, layout={"flex": "1 1 420px", "min_width": "0"})
        self._opening, self._estimating = ui.lane(at=self._source_error), ui.lane()
        self._checking = ui.lane(self._check_meter.report, at=self._source_error)
        self._converting = ui.lane(self._meter.report)

        def setting(name: str, control: w.Widget) -> w.Widget:
            return self._bind(name, control, partial(self._adjust, name))

        self._start = ui.button("Convert", self._convert, button_style="primary")
        self._cancel = ui.button("Cancel", self.stop)
        self._arrange(
            self._picker,
            self._reading,
            self._source_error,
            self._summary,
            row(self._balance, self._grid, align_items="flex-start"),
            self._check_meter,
            self._problems,
            row(
                setting("resplit", controls.tick("Split anew")),
                setting("train_size", field(w.IntSlider, "Training %", 260, continuous_update=False)),
                setting("test_size", field(w.IntSlider, "Test %", 230, continuous_update=False)),
                setting("seed", controls.text("Seed", 120)),
                setting("shards", controls.text("Shards", 140, placeholder="by size")),
            ),
            row(
                setting("size", controls.text("Size in pixels", 220, placeholder="as they are")),
                setting("fit", field(w.Dropdown, "Fit", 120, options=[AUTO, *FITS])),
                setting("encoding", field(w.Dropdown, "Encoding", 150, options=ENCODINGS)),
                setting("layout", field(w.Dropdown, "Layout", 160, options=LAYOUTS)),
            ),
            self._expected,
            row(
                self._bind("out", controls.text("Write to", 400)),
                self._bind("skip_bad", controls.tick("Skip corrupt files")),
                self._bind("overwrite", controls.tick("Replace an older dataset")),
            ),
            row(self._start, self._cancel, self._meter),
            ui.error_area,
            self._result,
            self._code_fold,
        )
        ui.on_change(self._choose, self._picker.path, at=self._source_error)
        ui.on_change(self._open, *self._reading.inputs, at=self._source_error)
        ui.on_change(self._regroup, self._reading.group, at=self._source_error)
        ui.act(lambda: self._begin_with(source), at=self._source_error)

    @property
    def records(self) -> Records | None:
        return self._state.records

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
            self._dataset = source
            self._picker.path.value = self._reading.adopt(source)
            self._opening.submit(lambda progress: scan_of(source, progress), self._use)
        else:
            self._picker.path.value = str(source or "")
            self._choose()

    def _choose(self) -> None:
        self._reading.reset()
        self._reading.show_for(None)
        self._open()

    def _open(self) -> None:
        self._dataset = None
        self._forget()
        if typed := self._picker.path.value.strip():
            opener = self._reading.opener(typed)
            self._opening.submit(lambda progress: scan_of(opener(progress), progress), self._use)

    def _regroup(self) -> None:
        """A dataset from Python is not opened again: it may be a selection, or have no path."""
        resplit = self._state.resplit
        if self._dataset is None:
            self._open()
        else:
            self._forget()
            if self._reading.group_column is None:  # an empty field goes back to the dataset's own choice
                self._reading.adopt(self._dataset)
            regroup = partial(open_dataset, self._dataset, group_column=self._reading.group_column)
            self._opening.submit(lambda progress: scan_of(regroup(), progress), self._use)
        self._set(resplit=resplit)

    def _forget(self) -> None:
        for lane in (self._opening, self._checking, self._estimating):
            lane.cancel()
        self._set(scan=None, problems="", expected="", resplit=False, ran=None, result="")

    def _use(self, scan: Scan) -> None:
        def check(progress: Watcher) -> str:
            found = survey(scan.listed, progress=progress)
            return ("" if found.bad else markup.notice("Every image decodes.", "success")) + problems_html(found)

        self._set(scan=scan)
        self._check_meter.begin("Checking the images…")
        self._checking.submit(check, lambda html: self._set(problems=html))
        self._ui.guard(self._adjust)

    def _adjust(self, changed: str = "") -> None:
        state = self._state
        if state.encoding == "raw" and state.layout != "simple":  # raw exists in one layout only
            self._set(**{"layout": "simple"} if changed == "encoding" else {"encoding": "keep"})
        self._set(test_size=min(state.test_size, 100 - state.train_size), expected="")
        self._estimating.cancel()
        settings = Settings(**self._state.settings())
        if (scan := state.scan) and any(scan.listed):
            self._estimating.submit(lambda _: expectation(scan.listed, settings), lambda html: self._set(expected=html))

    def _convert(self) -> None:
        source, out, options = asked = self._state.conversion()

        def show(records: Records) -> None:
            result = markup.notice(f"Written to {out}.", "success") + records._repr_html_()
            is_still_chosen = self._state.scan is not None and self._state.scan.source is source
            self._set(ran=asked if is_still_chosen else None, records=records, result=result, overwrite=False)
            self._on_converted(source, records, asked.call("records", overwrite=True))

        def stopped(error: Exception) -> None:
            if isinstance(error, Cancelled):
                self._set(result=markup.notice("Cancelled. Nothing was written.", "info"), overwrite=False)

        if not self._converting.is_busy:
            self._set(result="")
            self._meter.begin("Starting…")
            work = partial(convert, source, out, **options)
            self._converting.submit(lambda progress: work(progress=progress), show, otherwise=stopped, writes=True)

    def _on_converted(self, source: Dataset, records: Records, line: str) -> None:
        """For the Workbench. `line` makes `records` from `source`, under that one name, as often as it is run."""

    def _show(self, state: ConverterState) -> None:
        scan, bound, is_busy = state.scan, self._bound, self._converting.is_busy
        hint = "Looking…" if self._opening.is_busy else "Type a path and press Enter, or browse to one."
        self._summary.value = scan.summary if scan else markup.paragraph(hint, muted=True)
        self._balance.value = scan.balance if scan else ""
        self._problems.value, self._expected.value, self._result.value = state.problems, state.expected, state.result
        self._grid.show(scan.tiles if scan else NOTHING)
        bound["train_size"].disabled = bound["test_size"].disabled = not state.splits
        bound["fit"].disabled = not state.size.strip()
        self._start.disabled, self._cancel.disabled = is_busy or scan is None, not is_busy
        controls.show(bound["resplit"], scan and scan.has_own_splits)
        controls.show(self._meter, is_busy)
        controls.show(self._check_meter, scan and self._checking.is_busy)

    def _sketch(self) -> Sketch | None:
        return self._grid.sketch()
