"""BrowserPanel: page through any dataset, find what is wrong, and decide what to do."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import Any, ClassVar

import ipywidgets as w
import numpy as np

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.analysis.audit import audit
from workbench.conversion.convert import convert
from workbench.data import example as examples
from workbench.data.dataset import Dataset, feature_table, has_images, origin_of, source_of, spread, summary, whole
from workbench.data.decisions import Decisions
from workbench.data.example import Example
from workbench.errors import CorruptImage, WorkbenchError, counted
from workbench.sources.detect import DatasetLike, open_dataset
from workbench.tfrecord.framing import Damage
from workbench.tfrecord.records import Records, open_records
from workbench.viz import markup
from workbench.viz.findings import Findings
from workbench.widgets import controls, tiles
from workbench.widgets.controls import field, row
from workbench.widgets.panel import Panel, call
from workbench.widgets.reading_options import ReadingOptions
from workbench.widgets.review import Review

PAGE = 16
_ALL = ("all", None)


class BrowserPanel(Panel):
    """`records` is any dataset, or its path. `.records` is all that is open, and `.shown` what passes the filters.

    `decisions` is a file or `wb.Decisions`; by default one in the working folder.
    """

    _CONTROLS: ClassVar[Mapping[str, str]] = {
        "overwrite": "wb.convert(…, overwrite=True)",
        "image_key": "“Image feature”",
        "shape": "“Height × width × channels”",
        "dtype": "“Values”",
    }

    def __init__(
        self, records: DatasetLike | None = None, *, decisions: Decisions | files.PathLike | None = None
    ) -> None:
        super().__init__()
        self.records: Dataset | None = None
        self.shown: Dataset | None = None
        self._given_decisions, self._findings = decisions, Findings()
        self._page: list[int] = []
        self._tiles: list[tiles.Tile] = []
        self._applied: list[str] = []

        self._picker, self._reading = (
            controls.PathPicker("Records", "TFRecords, a folder of images or a table of labels"),
            ReadingOptions(),
        )
        self._summary, self._count, self._table, self._charts = (w.HTML() for _ in range(4))
        self._verdict, self._report, self._written = (w.HTML() for _ in range(3))
        self._split, self._class = field(w.Dropdown, "Split", 140), field(w.Dropdown, "Class", 180)
        self._name, self._kind = controls.text("File name has", 220), field(w.Dropdown, "Finding", 210)
        self._number = field(w.BoundedIntText, "Page", 130, min=1, max=1)
        self._jump = controls.text("Go to record", 170)
        self._back = self._ui.button("Previous", partial(self._turn, -1))
        self._forward = self._ui.button("Next", partial(self._turn, 1))
        self._audit = self._ui.button("Audit", self._run_audit, button_style="primary")
        self._verify = self._ui.button("Verify", self._run_verify)
        self._out, self._apply = controls.text("New dataset", 340), self._ui.button("Apply decisions", self._write)
        self._grid = tiles.TileGrid(4, lambda position: self._ui.act(partial(self._select, self._page[position])))
        self._review, self._meter = Review(self._ui, self._show_tiles), controls.Meter()
        self._paging, self._selecting = self._ui.lane(), self._ui.lane()
        self._working = self._ui.lane(self._meter.report, self._show_state)
        self._cancel = self._ui.button("Cancel", self._working.cancel)
        left = w.VBox([self._grid, self._table], layout={"flex": "1 1 400px", "min_width": "0"})
        self._body = w.VBox(
            [
                row(self._split, self._class, self._name, self._kind),
                row(self._back, self._forward, self._number, self._count, self._jump, self._audit, self._verify),
                self._verdict,
                row(left, self._review, align_items="flex-start"),
                self._report,
                row(self._out, self._apply),
                controls.fold("Classes and sizes", self._charts),
            ],
            layout={"grid_gap": "6px"},
        )
        self._reading_fold = controls.fold("How the records are read", self._reading)
        self._arrange(
            self._picker,
            self._summary,
            row(self._meter, self._cancel),
            self._ui.error_area,
            self._body,
            self._written,
            self._reading_fold,
            self._code_fold,
        )
        self._ui.on_change(lambda: self._open(self._picker.path.value.strip() or None), self._picker.path)
        self._ui.on_change(self._reopen, *self._reading.inputs)
        self._ui.on_change(self._filter, self._split, self._class, self._name, self._kind)
        self._ui.on_change(self._show_page, self._number)
        self._ui.on_change(self._go_to, self._jump)
        self._ui.act(lambda: self._open(records))

    @property
    def decisions(self) -> Decisions | None:
        return self._review.decisions

    def _open(self, records: DatasetLike | None, **arguments: Any) -> None:
        def load(progress: Watcher) -> tuple[Dataset, str]:
            opener: Callable[..., Dataset] = open_records if arguments else open_dataset
            opened = opener(records, progress=progress, **arguments)
            return opened, _charts(opened)

        if not arguments:
            self.records = self.shown = None
            self._reading.adopt(None)
            prompt = markup.paragraph("Type a path and press Enter, or browse to one.", muted=True)
            self._summary.value = prompt if records is None else ""
            if isinstance(records, Dataset | str | PathLike):
                self._picker.path.value = str(records.path if isinstance(records, Dataset) else records)
        if records is not None:
            self._working.submit(load, lambda loaded: self._use(*loaded), interrupt=True)
        self._show_state()

    def _reopen(self) -> None:
        _, path, options = ("", self._picker.path.value, {}) if self.records is None else origin_of(self.records).call
        self._open(path, **{**options, **self._reading.arguments()})

    def _use(self, records: Dataset, charts: str) -> None:
        self._review.use(records, self._given_decisions)
        self.records, self._findings, self._applied = records, Findings(), []
        self._reading.adopt(records if isinstance(records, Records) else None)
        self._summary.value = markup.paragraph(summary(records), bold=True) + markup.notices(records.notes)
        self._charts.value, self._verdict.value, self._report.value = charts, "", ""
        self._out.value = controls.free_name(f"{records.path.resolve().name.split('.')[0]}-clean")
        self._name.value, self._name.disabled = "", source_of(records).schema.filename_key is None
        for control, names in ((self._split, records.splits), (self._class, records.class_names), (self._kind, ())):
            controls.set_options(control, [_ALL, *((name, name) for name in names)])
            control.index, control.disabled = 0, not names
        self._filter()
        self._on_dataset(records, [])

    def _filter(self) -> None:
        records, split, name, kind = self.records, self._split.value, self._name.value or None, self._kind.value
        class_name, found = self._class.value, [finding for finding in self._findings if finding.kind == kind]
        assert records is not None

        def narrow(_: object) -> Dataset:
            shown = (records.splits[split] if split else records).filter(class_name, filename=name)
            return (
                shown.select(dict.fromkeys(index for finding in found for index in finding.records)) if kind else shown
            )

        self._paging.submit(narrow, self._show_filtered, interrupt=True)

    def _show_filtered(self, shown: Dataset, position: int = 0) -> None:
        self.shown = shown
        self._number.max = max(1, -(-len(shown) // PAGE))
        self._number.value = position // PAGE + 1
        self._count.value = markup.paragraph(f"of {self._number.max:,} ({counted(len(shown), source_of(shown).NOUN)})")
        self._show_page()

    def _turn(self, by: int) -> None:
        self._number.value += by
        self._show_page()

    def _show_page(self) -> None:
        assert self.shown is not None
        page = self.shown[(self._number.value - 1) * PAGE :][:PAGE]
        self._back.disabled, self._forward.disabled = self._number.value == 1, self._number.value == self._number.max

        def load(_: object) -> tuple[list[tiles.Tile], str]:
            if not has_images(page):
                return [], feature_table(page)
            return tiles.encoded(examples.tiles(source_of(page), page.indices, 160)), ""

        def show(loaded: tuple[list[tiles.Tile], str]) -> None:
            self._page, (self._tiles, self._table.value) = page.indices.tolist(), loaded
            self._show_tiles()

        self._paging.submit(load, show)

    def _show_tiles(self) -> None:
        chosen, shown = self._review.example, []
        for index, (png, caption, styles) in zip(self._page, self._tiles, strict=False):
            if decision := self._review.made.get(index):
                caption = caption.replace("\n", f", {decision}\n", 1) if "\n" in caption else f"{caption}, {decision}"
                if decision.class_name is None:
                    styles += ("dropped",)
            if chosen and chosen.index == index:
                styles += ("chosen",)
            shown.append(tiles.Tile(png, caption, styles))
        self._grid.show(shown)
        self._show_state()

    def _go_to(self) -> None:
        if (index := controls.number_in(self._jump)) is None or self.records is None or self.shown is None:
            return
        if not len(self.records.select([index])):
            raise WorkbenchError(
                f"There is no record {index} here. They go up to {self.records.indices.max(initial=0):,}."
            )
        shown = self.shown
        if not len(shown.select([index])):  # the filters hide it
            self._split.index = self._class.index = self._kind.index = 0
            shown, self._name.value = self.records, ""
        self._show_filtered(shown, int(np.argmax(shown.indices == index)))
        self._select(index)

    def _select(self, index: int) -> None:
        assert self.records is not None
        source, remarks = (
            source_of(self.records),
            [markup.notice(one) for one in self._findings if index in one.records],
        )

        def load(_: object) -> tuple[Example, str]:
            example = Example(source, index)
            return example, example._repr_html_() + "".join(remarks)

        def show(loaded: tuple[Example, str]) -> None:
            self._review.select(*loaded)
            self._show_tiles()

        self._selecting.submit(load, show)

    def _run(self, work: Callable[..., Any], then: Callable[[Any], None]) -> None:
        self._meter.begin("Starting…")
        self._working.submit(lambda progress: work(self.records, progress=progress), then)
        self._show_state()

    def _run_audit(self) -> None:
        def work(records: Dataset, progress: Watcher) -> tuple[Findings, str]:
            findings = audit(records, progress=progress)
            return findings, findings._repr_html_() if findings else ""

        def show(result: tuple[Findings, str]) -> None:
            self._findings, self._report.value = result
            kinds = Counter(finding.kind for finding in self._findings)
            controls.set_options(self._kind, [_ALL, *((f"{kind} ({count})", kind) for kind, count in kinds.items())])
            self._kind.disabled = not kinds
            found = f"{counted(kinds.total(), 'finding')}, listed below the grid. Choose a kind under Finding."
            self._verdict.value = markup.notice(found) if kinds else markup.notice("Nothing found.", "success")

        self._run(work, show)

    def _run_verify(self) -> None:
        def show(damage: list[Damage]) -> None:
            faults = "".join(markup.notice(fault, "error") for fault in damage[:50])
            self._verdict.value = faults or markup.notice("Every checksum is right.", "success")

        self._run(Records.verify, show)

    def _write(self) -> None:
        assert self.decisions is not None and self.records is not None
        everything, out = whole(self.records), self._out.value
        options: dict[str, Any] = {"decisions": str(self.decisions.path), "skip_bad": True}
        if isinstance(everything, Records):
            options["layout"] = "keep"

        def show(clean: Records) -> None:
            self._applied = ["records = " + call("wb.convert", repr(origin_of(everything)), repr(out), **options)]
            self._written.value = markup.notice(f"Written to {out}.", "success") + clean._repr_html_()
            self._on_dataset(clean, self._applied)

        self._run(lambda _, progress: convert(everything, out, progress=progress, **options), show)

    def _on_dataset(self, data: Dataset, lines: list[str]) -> None:
        """For a subclass that hands on what was opened, or else made by the Python in `lines`."""

    def _show_state(self) -> None:
        is_busy = self._working.is_busy
        self._audit.disabled = self._verify.disabled = is_busy
        self._apply.disabled = is_busy or not self._review.made
        controls.show(self._cancel, is_busy)
        controls.show(self._body, self.records is not None)
        controls.show(self._verify, isinstance(self.records, Records))
        has_failed = self.records is None and self._picker.path.value
        controls.show(self._reading_fold, has_failed or isinstance(self.records, Records))
        if not is_busy:
            self._meter.end()

    def _lines(self) -> list[str]:
        if self.records is None or self.shown is None:
            return ["# Choose some records first."]
        origin = origin_of(self.records)
        filters = origin_of(self.shown).selections[len(origin.selections) :]
        lines = [f"records = {origin!r}", f"shown = records{''.join(map(str, filters))}"]
        if self._findings:
            lines.append("findings = wb.audit(records)")
        return [*lines, *self._applied]


def _charts(records: Dataset) -> str:
    sides: Counter[int] = Counter()
    for index in spread(records, 200) if has_images(records) else ():
        with suppress(CorruptImage):
            sides[min(source_of(records).image(index).shape[:2])] += 1
    if len(sides) <= 8:
        sizes = {f"{side} pixels": sides[side] for side in sorted(sides)}
    else:
        counts, edges = np.histogram(list(sides.elements()), 8)
        sizes = {
            f"{low:.0f} to {high:.0f} pixels": int(count)
            for low, high, count in zip(edges, edges[1:], counts, strict=False)
        }
    charts = {"Examples by class": records.class_counts, f"Shorter side, of {counted(sides.total(), 'image')}": sizes}
    columns = "".join(
        f"<div>{markup.paragraph(title, bold=True)}{markup.bars(counts)}</div>"
        for title, counts in charts.items()
        if counts
    )
    return f'<div style="display:flex;flex-wrap:wrap;gap:2em">{columns}</div>'
