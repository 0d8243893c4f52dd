"""BrowserPanel: page through anybody's records, find what is wrong, and decide what to do."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import Any, ClassVar

import ipywidgets as w
import numpy as np

from workbench import files, markup, pictures
from workbench.auditing.checks import audit
from workbench.conversion.converting import convert
from workbench.errors import BadPicture, WorkbenchError, counted
from workbench.findings import Findings
from workbench.progress import Watcher
from workbench.records.decisions import Decisions
from workbench.records.example import Example
from workbench.records.framing import Damage
from workbench.records.opening import RecordsLike, open_records
from workbench.records.reader import Records
from workbench.widgets import controls, tiles
from workbench.widgets.controls import field, row
from workbench.widgets.panel import Panel, call
from workbench.widgets.reading import ReadingOptions
from workbench.widgets.reviewing import Review

PAGE = 16
_ALL = ("all", None)


class BrowserPanel(Panel):
    """`records` may be a path. `decisions` is a file or `wb.Decisions`; by default one in the working folder.

    `.records` is all that is open, and `.shown` what passes the filters.
    """

    _WORDING: ClassVar[Mapping[str, str]] = {", or pass overwrite=True": ""}

    def __init__(
        self, records: RecordsLike | None = None, *, decisions: Decisions | files.PathLike | None = None
    ) -> None:
        super().__init__()
        self.records: Records | None = None
        self.shown: Records | None = None
        self._given_decisions, self._findings = decisions, Findings()
        self._page: list[int] = []
        self._tiles: list[tiles.Tile] = []
        self._applied: list[str] = []
        self._on_result: Callable[[Records, list[str]], None] = lambda records, lines: None

        self._picker, self._reading = (
            controls.PathPicker("Records", "a TFRecord file, or a folder of them"),
            ReadingOptions(),
        )
        self._summary, self._count, self._table, self._charts = (w.HTML() for _ in range(4))
        self._verdict, self._report, self._written = (w.HTML() for _ in range(3))
        self._split, self._class = field(w.Dropdown, "Split", 140), field(w.Dropdown, "Class", 180)
        self._name, self._kind = controls.text("File name has", 220), field(w.Dropdown, "Finding", 210)
        self._number = field(w.BoundedIntText, "Page", 130, min=1, max=1)
        self._jump = controls.text("Go to record", 170)
        self._back = self._button("Previous", partial(self._turn, -1))
        self._forward = self._button("Next", partial(self._turn, 1))
        self._audit = self._button("Audit", self._run_audit, button_style="primary")
        self._verify = self._button("Verify", self._run_verify)
        self._out, self._apply = controls.text("New dataset", 340), self._button("Apply decisions", self._write)
        self._grid = tiles.TileGrid(4, lambda position: self._act(partial(self._select, self._page[position])))
        self._review, self._meter = Review(self, self._show_tiles), controls.Meter()
        self._paging, self._selecting = self._lane(), self._lane()
        self._working = self._lane(self._meter.report, self._show_state)
        self._cancel = self._button("Cancel", self._working.cancel)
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
            self._error_area,
            self._body,
            self._written,
            self._reading_fold,
            self._code_fold,
        )
        self._on_change(lambda: self._open(self._picker.path.value.strip() or None), self._picker.path)
        self._on_change(self._reopen, *self._reading.inputs)
        self._on_change(self._filter, self._split, self._class, self._name, self._kind)
        self._on_change(self._show_page, self._number)
        self._on_change(self._go_to, self._jump)
        self._act(lambda: self._open(records))

    @property
    def decisions(self) -> Decisions | None:
        return self._review.decisions

    def _open(self, records: RecordsLike | None, **arguments: Any) -> None:
        def load(progress: Watcher) -> tuple[Records, str]:
            assert records is not None
            opened = records if isinstance(records, Records) else open_records(records, progress=progress, **arguments)
            return opened, _charts(opened)

        if not arguments:
            self.records = self.shown = None
            self._reading.adopt(None)
            self._summary.value = markup.paragraph("Type a path and press Enter, or browse to one.", muted=True) * (
                records is None
            )
            if isinstance(records, Records | str | PathLike):
                self._picker.path.value = str(records.path if isinstance(records, Records) else records)
        if records is not None:
            self._working.submit(load, lambda loaded: self._use(*loaded), interrupt=True)
        self._show_state()

    def _reopen(self) -> None:
        given = dict(self.records._store.arguments) if self.records is not None else {"path": self._picker.path.value}
        self._open(given.pop("path"), **given | self._reading.arguments())

    def _use(self, records: Records, charts: str) -> None:
        self._review.use(records, self._given_decisions)
        self.records, self._findings, self._applied = records, Findings(), []
        self._reading.adopt(records)
        self._summary.value = markup.paragraph(records, bold=True) + "".join(map(markup.notice, records._remarks()))
        self._charts.value, self._verdict.value, self._report.value = charts, "", ""
        self._out.value = controls.free_name(f"{records.path.resolve().name.split('.')[0]}-clean")
        self._name.value, self._name.disabled = "", records.layout.filename_key is None
        for control, names in ((self._split, records.splits), (self._class, records.class_names), (self._kind, ())):
            controls.set_options(control, [_ALL, *((name, name) for name in names)])
            control.index, control.disabled = 0, not names
        self._filter()
        self._on_result(records, [])

    def _filter(self) -> None:
        records, split, name, kind = self.records, self._split.value, self._name.value or None, self._kind.value
        class_name, found = self._class.value, [finding for finding in self._findings if finding.kind == kind]
        assert records is not None

        def narrow(_: object) -> Records:
            shown = (records.splits[split] if split else records).filter(class_name, filename=name)
            return (
                shown.select(dict.fromkeys(index for finding in found for index in finding.records)) if kind else shown
            )

        self._paging.submit(narrow, self._show_filtered, interrupt=True)

    def _show_filtered(self, shown: Records, position: int = 0) -> None:
        self.shown = shown
        self._number.max = max(1, -(-len(shown) // PAGE))
        self._number.value = position // PAGE + 1
        self._count.value = markup.paragraph(f"of {self._number.max:,} ({counted(len(shown), 'record')})")
        self._show_page()

    def _turn(self, by: int) -> None:
        self._number.value += by
        self._show_page()

    def _show_page(self) -> None:
        assert self.shown is not None
        page = self.shown[(self._number.value - 1) * PAGE :][:PAGE]
        self._back.disabled, self._forward.disabled = self._number.value == 1, self._number.value == self._number.max

        def load(_: object) -> tuple[list[tiles.Tile], str]:
            if page.layout.image_key is None:
                return [], page._feature_table()
            return tiles.encoded(page._tiles(page.indices, 160)), ""

        def show(loaded: tuple[list[tiles.Tile], str]) -> None:
            self._page, (self._tiles, self._table.value) = page.indices.tolist(), loaded
            self._show_tiles()

        self._paging.submit(load, show)

    def _show_tiles(self) -> None:
        chosen, shown = self._review.example, []
        for index, (png, caption, styles) in zip(self._page, self._tiles, strict=False):
            if decision := self._review.made.get(index):
                caption = caption.replace("\n", f", {decision}\n", 1) if "\n" in caption else f"{caption}, {decision}"
                styles += ("dropped",) * (decision.class_name is None)
            shown.append(tiles.Tile(png, caption, styles + ("chosen",) * bool(chosen and chosen.index == index)))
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
        store, remarks = self.records._store, [markup.notice(one) for one in self._findings if index in one.records]

        def load(_: object) -> tuple[Example, str]:
            example = Example(store, index)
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
        def work(records: Records, progress: Watcher) -> tuple[Findings, str]:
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
        whole, out = Records(self.records._store), self._out.value
        options: dict[str, Any] = {"decisions": str(self.decisions.path), "skip_bad": True}

        def show(clean: Records) -> None:
            self._applied = ["records = " + call("wb.convert", whole._code(), repr(out), **options)]
            self._written.value = markup.notice(f"Written to {out}.", "success") + clean._repr_html_()
            self._on_result(clean, self._applied)

        self._run(lambda _, progress: convert(whole, out, progress=progress, **options), show)

    def _show_state(self) -> None:
        is_busy = self._working.is_busy
        self._audit.disabled = self._verify.disabled = is_busy
        self._apply.disabled = is_busy or not self._review.made
        controls.show(self._cancel, is_busy)
        controls.show(self._body, self.records is not None)
        controls.show(self._reading_fold, self._picker.path.value or self.records is not None)
        if not is_busy:
            self._meter.end()

    def _lines(self) -> list[str]:
        if self.records is None or self.shown is None:
            return ["# Choose some records first."]
        view = self.shown._view.removeprefix(self.records._view)
        findings = ["findings = wb.audit(records)"] * bool(self._findings)
        return [f"records = {self.records._code()}", f"shown = records{view}", *findings, *self._applied]


def _charts(records: Records) -> str:
    sides: Counter[int] = Counter()
    for example in records[:: max(1, len(records) // 200)] if records.layout.image_key else ():
        with suppress(BadPicture):
            sides[min(pictures.size_of(example._picture()))] += 1
    if len(sides) <= 8:
        sizes = {f"{side} pixels": sides[side] for side in sorted(sides)}
    else:
        counts, edges = np.histogram(list(sides.elements()), 8)
        sizes = {
            f"{low:.0f} to {high:.0f} pixels": int(count)
            for low, high, count in zip(edges, edges[1:], counts, strict=False)
        }
    charts = {"Records by class": records.class_counts, f"Shorter side, of {counted(sides.total(), 'image')}": sizes}
    columns = "".join(
        f"<div>{markup.paragraph(title, bold=True)}{markup.bars(counts)}</div>"
        for title, counts in charts.items()
        if counts
    )
    return f'<div style="display:flex;flex-wrap:wrap;gap:2em">{columns}</div>'
