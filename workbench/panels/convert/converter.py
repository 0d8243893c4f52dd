"""ConverterPanel: choose a source, see what is in it, and convert it."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import ipywidgets as w

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.conversion.convert import convert
from workbench.conversion.options import LAYOUTS, ConvertOptions
from workbench.conversion.survey import problems_html, survey
from workbench.data.dataset import Dataset
from workbench.errors import Choice
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.formats.registry import FORMATS
from workbench.image.codec import SUFFIXES
from workbench.image.preparation import ENCODINGS, FITS
from workbench.panels.base.controller import Cancelled
from workbench.panels.base.controls import (
    NO_GROUPS,
    Meter,
    PathPicker,
    as_choices,
    checkbox,
    dropdown,
    fill_form,
    free_name,
    hint,
    labelled,
    read_options,
    row,
    show_if,
    text_box,
)
from workbench.panels.base.grid import NOTHING, TileGrid
from workbench.panels.base.panel import Panel, Snapshot
from workbench.panels.convert.converter_state import AUTO, ConverterState, Scan, estimate_result, scan_source
from workbench.tfrecord.records import Records
from workbench.viz import markup

_GUESS = ("guess", None)


class ConverterPanel(Panel[ConverterState]):
    """Convert images to TFRecords with a form, in place of calling `wb.convert`.

    The panel shows some of the images, the class counts and any problems before it writes anything. The result is
    `.records`, and `.code` is the same conversion as Python.

    Args:
        source: Whatever `wb.open_dataset` opens, such as a folder of class folders. By default, choose it in the panel.
        out: The folder to write. By default "records", or "records-2" and so on if that exists.

    Example:
        >>> panel = wb.ConverterPanel("photos", "my_records")
        >>> panel.start()
        >>> panel.wait()
        >>> len(panel.records.splits["train"])
        50
    """

    _LABELS: ClassVar[Mapping[str, str]] = {
        "overwrite": "the box “Replace an older dataset”",
        "skip_bad": "the box “Skip corrupt files”",
        "choices": " Choose one below.",
        "group_column=False": f"“{NO_GROUPS}” beside “Group by”",
    }

    def __init__(self, source: DatasetLike | None = None, out: files.PathLike | None = None) -> None:
        super().__init__(ConverterState(out=str(out or free_name("records"))))
        ui = self._ui
        source_errors = self._source_errors = ui.error_area()
        self._dataset: Dataset | None = None  # a source that was made in Python, until another is chosen
        self._picker = PathPicker(
            "Source",
            "a folder, an archive, a table, arrays, .bin files or records",
            lambda path: path.suffix.lower() not in SUFFIXES,
        )
        self._reading = _SourceOptions()
        self._label_errors(self._reading.form | self._reading.group_form)
        self._choices = w.VBox(layout={"align_items": "flex-start"})
        self._meter = Meter()
        self._check_meter = Meter()
        self._summary = w.HTML()
        self._balance = w.HTML()
        self._grid = TileGrid(ui, label="Some of the images", columns=6, layout={"flex": "1 1 420px", "min_width": "0"})
        self._opening = ui.runner(errors=source_errors)
        self._estimating = ui.runner()
        self._checking = ui.runner(self._check_meter.report, errors=source_errors)
        self._converting = ui.runner(self._meter.report)
        self._start = ui.button("Convert", self._convert, button_style="primary")
        self._cancel = ui.button("Cancel", self.stop)

        split_controls = self._bind(
            self._adjust,
            resplit=checkbox("Split anew"),
            train_size=labelled(w.IntSlider, "Training %", 260, continuous_update=False),
            test_size=labelled(w.IntSlider, "Test %", 230, continuous_update=False),
            seed=text_box("Seed", 120),
            shards=text_box("Shards", 140, "by size"),
        )
        image_controls = self._bind(
            self._adjust,
            size=text_box("Size in pixels", 220, "as they are"),
            fit=dropdown("Fit", 120, AUTO, *FITS),
            encoding=dropdown("Encoding", 150, *ENCODINGS),
            layout=dropdown("Layout", 160, *LAYOUTS),
        )
        out_controls = self._bind(
            out=text_box("Write to", 400),
            skip_bad=checkbox("Skip corrupt files"),
            overwrite=checkbox("Replace an older dataset"),
        )
        self._arrange(
            self._picker,
            self._reading,
            source_errors,
            self._choices,
            self._summary,
            row(self._balance, self._grid, align_items="flex-start"),
            self._check_meter,
            self._html("problems"),
            row(*split_controls),
            row(*image_controls),
            self._html("expected"),
            row(*out_controls),
            row(self._start, self._cancel, self._meter),
            ui.errors,
            self._html("result"),
            self._code_fold,
        )
        ui.on_change(self._open_new_path, self._picker.path, errors=source_errors)
        ui.on_change(self._open, *self._reading.form.values(), errors=source_errors)
        ui.on_change(self._regroup, self._reading.group, errors=source_errors)
        ui.act(self._begin_with, source, errors=source_errors)

    @property
    def records(self) -> Records | None:
        """The dataset that the panel wrote last, or None before its first conversion.

        Example:
            >>> wb.ConverterPanel().records is None
            True
        """
        return self._state.records

    def start(self) -> None:
        """Convert in the background, as the Convert button does. `wait()` blocks until it is done.

        Example:
            >>> panel = wb.ConverterPanel("photos", "my_records")
            >>> panel.start()
            >>> panel.wait()
            >>> len(panel.records)
            60
        """
        self._opening.wait(None)
        self._ui.act(self._convert)

    def stop(self) -> None:
        """Cancel the conversion, as the Cancel button does. No part of a dataset is left behind.

        Example:
            >>> panel = wb.ConverterPanel("photos", "my_records")
            >>> panel.start()
            >>> panel.stop()
            >>> panel.wait()
        """
        self._converting.cancel()

    def _begin_with(self, source: DatasetLike | None) -> None:
        if isinstance(source, list | tuple):
            source = open_dataset(source)
        if isinstance(source, Dataset):
            self._dataset = source
            path = source._origin.call.argument
            self._picker.path.value = path if type(path) is str else ""
            self._reading.show_options_of(source)
            self._opening.submit(partial(scan_source, source), self._use, on_failure=self._ask)
        else:
            self._picker.path.value = str(source or "")
            self._open_new_path()

    def _open_new_path(self) -> None:
        self._reading.fill({})
        self._open()

    def _open(self) -> None:
        self._dataset = None
        self._forget()
        path = self._picker.path.value.strip()
        if path:
            opener = partial(open_dataset, path, **self._reading.options())
            self._opening.submit(
                lambda progress: scan_source(opener(progress=progress), progress), self._use, on_failure=self._ask
            )

    def _ask(self, error: Exception) -> None:
        """Show a question's choices as buttons, or else every control that may help."""
        choices: list[Choice] = getattr(error, "choices", [])
        self._choices.children = [
            self._ui.button(label, partial(self._answer, options), errors=self._source_errors, tooltip=label)
            for label, options in choices
        ]
        if not choices and not isinstance(error, Cancelled):
            self._reading.show_rows_for(None)

    def _answer(self, options: Mapping[str, Any]) -> None:
        if options.keys() == self._reading.group_form.keys():  # which also a dataset from Python can be asked
            fill_form(self._reading.group_form, options)
            self._regroup()
        else:
            self._reading.fill(options)
            self._open()

    def _regroup(self) -> None:
        """Apply “Group by”. A dataset from Python is not opened again: it may be a selection, or have no path."""
        resplit = self._state.resplit
        if self._dataset is None:
            self._open()
        else:
            self._forget()
            if not self._reading.group.value.strip():  # an empty box goes back to the dataset's choice
                self._reading.show_options_of(self._dataset)
            regroup = partial(open_dataset, self._dataset, **read_options(self._reading.group_form))
            self._opening.submit(lambda progress: scan_source(regroup(), progress), self._use, on_failure=self._ask)
        self._set(resplit=resplit)

    def _forget(self) -> None:
        for runner in (self._opening, self._checking, self._estimating):
            runner.cancel()
        for button in self._choices.children:
            button.close()
        self._choices.children = []
        self._set(scan=None, problems="", expected="", resplit=False, ran=None, result="")

    def _use(self, scan: Scan) -> None:
        def check(progress: Watcher) -> str:
            report = survey(scan.parts, progress=progress)
            verdict = "" if report.bad else markup.notice("Every image decodes.", "success")
            return verdict + problems_html(report)

        self._set(scan=scan)
        self._reading.show_rows_for(scan.source._catalog.format)
        self._check_meter.begin("Checking the images…")
        self._checking.submit(check, lambda html: self._set(problems=html))
        self._ui.guard(self._adjust)

    def _adjust(self) -> None:
        """Make the other settings fit the one that changed, and estimate the result again."""
        state = self._state
        if state.encoding == "raw" and state.layout != "simple":  # only the simple layout holds raw pixels
            if self._drawn_state.encoding == "raw":
                self._set(encoding="keep")
            else:
                self._set(layout="simple")
        self._set(test_size=min(state.test_size, 100 - state.train_size), expected="")
        self._estimating.cancel()
        options = ConvertOptions(**self._state.options())
        scan = state.scan
        if scan and any(scan.parts):
            self._estimating.submit(
                lambda _: estimate_result(scan.parts, options), lambda html: self._set(expected=html)
            )

    def _convert(self) -> None:
        request = self._state.request()
        source, out, options = request

        def show(records: Records) -> None:
            result = markup.notice(f"Written to {out}.", "success") + records._repr_html_()
            is_still_chosen = self._state.scan is not None and self._state.scan.source is source
            self._set(ran=request if is_still_chosen else None, records=records, result=result, overwrite=False)
            self._on_converted(source, records, request.line("records", overwrite=True))

        def stopped(error: Exception) -> None:
            if isinstance(error, Cancelled):
                self._set(result=markup.notice("Cancelled. Nothing was written.", "info"), overwrite=False)

        if not self._converting.is_busy:
            self._set(result="")
            self._meter.begin()
            self._converting.submit(
                lambda progress: convert(source, out, progress=progress, **options),
                show,
                on_failure=stopped,
                writes=True,
            )

    def _on_converted(self, source: Dataset, records: Records, line: str) -> None:
        """Tell the Workbench. `line` repeats the conversion, from a variable `records` into the same variable."""

    def _show(self, state: ConverterState) -> None:
        scan = state.scan
        bound = self._bound
        is_busy = self._converting.is_busy
        prompt = "Looking…" if self._opening.is_busy else "Type a path and press Enter, or browse to one."
        self._summary.value = scan.summary if scan else hint(prompt)
        show_if(not self._choices.children, self._summary)
        self._balance.value = scan.balance if scan else ""
        self._grid.show(scan.tiles if scan else NOTHING)
        bound["train_size"].disabled = bound["test_size"].disabled = not state.makes_splits
        bound["fit"].disabled = not state.size.strip()
        self._start.disabled = is_busy or scan is None
        self._cancel.disabled = not is_busy
        show_if(scan and scan.has_split_records, bound["resplit"])
        show_if(is_busy, self._meter)
        show_if(scan and self._checking.is_busy, self._check_meter)

    def _snapshot(self) -> Snapshot | None:
        return self._grid.snapshot()


class _SourceOptions(w.VBox):
    """The controls for how a folder, a table or a binary is read. Empty boxes and "guess" leave it to detection."""

    def __init__(self) -> None:
        read_as = dropdown("Read as", 220, ("detect", None), *as_choices(FORMATS))
        read_as.index = 0  # ipywidgets takes a value of None for no choice
        self._answers: dict[str, Any] = {}  # the options that a choice has set, and that have no control
        forms = {
            "binaries": {
                "shape": text_box("Height × width × channels", 300, "guess"),
                "label_bytes": dropdown("Label bytes", 160, _GUESS, ("0", 0), ("1", 1), ("2", 2)),
                "channels_first": dropdown("Colours in", 160, _GUESS, ("planes", True), ("rows", False)),
                "label_index": dropdown("Label", 170, ("last (fine)", None), ("first (coarse)", 0)),
            },
            "tables": {
                "path_column": text_box("Path column", 220, "find it"),
                "label_column": text_box("Label column", 220, "find it"),
                "split_column": text_box("Split column", 220, "find it"),
                "keep_columns": text_box("Keep columns", 300, "none, or names with commas"),
                "root": text_box("Images are under", 400, "the table's folder"),
            },
        }
        self.form = {"format": read_as} | forms["binaries"] | forms["tables"]
        self.group = text_box("Group by", 400, f"find it; or a column, folder or {NO_GROUPS}")
        self.group_form = {"group_column": self.group}
        self._rows = {FORMATS[name].title: row(*form.values()) for name, form in forms.items()}
        super().__init__([row(read_as, self.group), *self._rows.values()])
        self.show_rows_for("")

    def options(self) -> dict[str, Any]:
        return self._answers | read_options(self.form | self.group_form)

    def fill(self, options: Mapping[str, Any]) -> None:
        self._answers = dict(options)
        fill_form(self.form | self.group_form, options)

    def show_options_of(self, source: Dataset) -> None:
        """Show how a source that was made in Python is read."""
        function, _, arguments = source._origin.call
        options = {name: value for name, value in arguments.items() if value is not None}
        if function == "ImageFolder":
            options["format"] = options.pop("labels", "folders")
        if "label_index" in options:
            options["label_index"] = 0 if options["label_index"] in (0, -2) else None
        self.fill(options)

    def show_rows_for(self, title: str | None) -> None:
        """Show the controls of the format with this title, or for None all of them."""
        for row_title, controls in self._rows.items():
            show_if(title in (None, row_title), controls)
