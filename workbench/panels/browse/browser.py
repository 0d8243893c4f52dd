"""BrowserPanel: look through any dataset, find what is wrong, and decide what to do."""

from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from typing import Any, ClassVar

import ipywidgets as w
import numpy as np

from workbench._util import files
from workbench.conversion.convert import convert
from workbench.data.dataset import (
    Dataset,
)
from workbench.data.decisions import Decisions
from workbench.errors import WorkbenchError, counted
from workbench.explore.embedding import Embeddings
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.panels.base import controls
from workbench.panels.base.controls import field, row
from workbench.panels.base.grid import NOTHING, Tile, TileGrid
from workbench.panels.base.lane import Cancelled
from workbench.panels.base.panel import Panel
from workbench.panels.base.python import call
from workbench.panels.base.still import Sketch
from workbench.panels.browse import browser_jobs as jobs
from workbench.panels.browse import examples
from workbench.panels.browse.browser_state import DECIDED, LASSOED, MISTAKES, SIMILAR, BrowserState, Subset
from workbench.panels.browse.reading_options import ReadingOptions
from workbench.panels.browse.review import Review
from workbench.panels.browse.scatter import Scatter
from workbench.tfrecord.records import Records, open_records
from workbench.viz import markup

_HEIGHT = 440  # pixels, of the grid and the pane beside it
_SIMILAR = 48  # images
_ALL = ("all", None)
_NO_FILTERS = {"subset": None, "split": None, "class_name": None, "filename": ""}
_PAGES = ("Image", "Map", "Findings", "Decisions")


class BrowserPanel(Panel[BrowserState]):
    """`records` is any dataset, or its path. `.records` is all that is open, and `.shown` what passes the filters.

    `decisions` is a file or `wb.Decisions`; by default one in the working folder. With `embeddings` it opens on the
    map, and with `mistakes`, such as `evaluation.worst`, on those.
    """

    _NAMES: ClassVar[Mapping[str, str]] = {
        "image_key": "“Image feature”",
        "label_key": "“Label feature”",
        "shape": "“Height × width × channels”",
        "dtype": "“Values”",
    }

    def __init__(
        self,
        records: DatasetLike | None = None,
        *,
        decisions: Decisions | files.PathLike | None = None,
        embeddings: Embeddings | None = None,
        mistakes: Dataset | None = None,
    ) -> None:
        super().__init__(BrowserState())
        ui, self._given_decisions = self._ui, decisions
        self._picker = controls.PathPicker("Records", "TFRecords, a folder of images or a table of labels")
        self._reading, self._meter, self._apply_meter = ReadingOptions(), controls.Meter(), controls.Meter()
        self._summary, self._count, self._charts, self._details = (w.HTML() for _ in range(4))
        self._verdict, self._report, self._written = (w.HTML() for _ in range(3))
        self._apply_error, reading_error = ui.area(), ui.area()
        self._opening, self._working = ui.lane(self._meter.report), ui.lane(self._meter.report)
        self._filtering, self._selecting = ui.lane(), ui.lane()
        self._writing = ui.lane(self._apply_meter.report, at=self._apply_error)

        filters = [
            self._bind(name, control, self._filter)
            for name, control in (
                ("subset", field(w.Dropdown, "Show", 200, options=[_ALL])),
                ("split", field(w.Dropdown, "Split", 130, options=[_ALL])),
                ("class_name", field(w.Dropdown, "Class", 160, options=[_ALL])),
                ("filename", controls.text("File name has", 190)),
                ("column", field(w.Dropdown, "Sort by", 170, options=[("nothing", None)])),
                ("descending", controls.tick("Descending")),
            )
        ]
        self._jump = controls.text("Go to record", 150)
        looks = [
            self._bind("columns", controls.tile_size()),
            self._bind("draw_boxes", controls.tick("Boxes")),
            self._bind("draw_masks", controls.tick("Masks")),
        ]
        self._audit = ui.button("Audit", self._run_audit, button_style="primary")
        self._explore = ui.button("Explore", self._run_explore, tooltip="Draw a map, and find wrong labels")
        self._verify, self._cancel = ui.button("Verify", self._run_verify), ui.button("Cancel", self._stop)
        self._similar = ui.button("Find similar", self._find_similar)

        self._review = Review(ui, self._selected, self._suggestion, self._decided)
        self._grid = TileGrid(
            ui,
            label="Examples",
            height=_HEIGHT,
            on_select=self._select,
            actions=self._review.actions,
            errors_at=self._review.error_area,
        )
        self._review.on_click(self._grid.focus)  # or the next keys would be JupyterLab's
        self._grid.layout = {"flex": "3 1 360px", "min_width": "0"}
        self._scatter = Scatter(ui, self._tile_on_map, self._lasso)
        self._map_hint = w.HTML(markup.paragraph("Press Explore to draw the map.", muted=True))
        color = self._bind("color", field(w.Dropdown, "Colour by", 220, options=["class"]))
        self._map = w.VBox([color, self._scatter])
        pages = [[row(self._similar), self._details], [self._map_hint, self._map], [self._report], [self._review.list]]
        self._pane = controls.pane(dict(zip(_PAGES, pages, strict=True)), _HEIGHT, flex="2 1 340px")

        self._apply = ui.button("Apply decisions", self._write, at=self._apply_error)
        self._cancel_apply = ui.button("Cancel", self._writing.cancel)
        out = self._bind("out", controls.text("New dataset", 300))
        overwrite = self._bind("overwrite", controls.tick("Replace an older dataset"))
        self._tools = row(self._audit, self._explore, self._verify, self._count)
        self._body = controls.column(
            row(*filters[:4]),
            row(*filters[4:], self._jump, *looks),
            self._review,
            row(self._grid, self._pane, align_items="flex-start"),
            row(out, self._apply, overwrite, self._apply_meter, self._cancel_apply),
            self._apply_error,
            self._written,
            controls.fold("Classes and sizes", self._charts),
        )
        self._reading_fold = controls.fold("How the records are read", self._reading, reading_error)
        self._arrange(
            self._picker,
            self._summary,
            row(self._tools, self._meter, self._cancel),
            self._verdict,
            ui.error_area,
            self._body,
            self._reading_fold,
            self._code_fold,
        )
        self._reopening = ui.lane(self._meter.report, at=reading_error)
        self._drawn: dict[str, tuple[object, ...]] = {}
        ui.on_change(lambda: self._open(self._picker.path.value.strip() or None), self._picker.path)
        ui.on_change(self._reopen, *self._reading.inputs, at=reading_error)
        ui.on_change(self._go_to, self._jump)
        ui.act(lambda: self._open(records, embeddings, mistakes))

    @property
    def records(self) -> Dataset | None:
        return self._state.records

    @property
    def shown(self) -> Dataset | None:
        return self._state.shown.data if self._state.shown else None

    @property
    def decisions(self) -> Decisions | None:
        return self._review.decisions

    # Opening

    def _open(
        self, records: DatasetLike | None, space: Embeddings | None = None, mistakes: Dataset | None = None
    ) -> None:
        self._forget()
        self._reading.adopt(None)
        if isinstance(records, Dataset | str | PathLike):
            self._picker.path.value = str(records.path if isinstance(records, Dataset) else records)
        if records is not None:
            load = partial(jobs.opened, partial(open_dataset, records), space, mistakes)
            self._opening.submit(load, self._use)

    def _reopen(self) -> None:
        _, path, options = ("", self._picker.path.value, {}) if self.records is None else self.records._origin.call
        opener = partial(open_records, path, **{**options, **self._reading.arguments()})
        self._forget()
        self._reopening.submit(partial(jobs.opened, opener, None, None), self._use)

    def _forget(self) -> None:
        for lane in (self._opening, self._reopening, self._working, self._filtering, self._selecting):
            lane.cancel()
        self._state = BrowserState(columns=self._state.columns)

    def _use(self, found: jobs.Changes) -> None:
        data = found["records"]
        self._review.use(data, self._given_decisions)
        self._reading.adopt(data if isinstance(data, Records) else None)
        self._set(**found, out=controls.free_name(f"{data.path.resolve().name.split('.')[0]}-clean"))
        self._turn_to("Map" if "map" in found else "Image")
        self._decided()
        self._filter()
        self._on_opened(data)

    # Choosing what to look at

    def _filter(self, then: Callable[[], None] = lambda: None) -> None:
        def show(shown: object) -> None:
            self._set(shown=shown)
            self._show(self._state)
            then()

        self._set(shown=None)
        if self.records is not None:
            self._filtering.submit(lambda _, state=self._state: state.filtered(), show, interrupt=True)  # type: ignore[misc]

    def _show_only(self, name: str, subset: Subset) -> None:
        self._set(subsets={**self._state.subsets, name: subset}, **_NO_FILTERS | {"subset": name}, column=None)
        self._filter()

    def _show_mistakes(self, data: Dataset, mistakes: Dataset) -> None:
        """What has been found in a dataset that is open already stays."""
        if self.records is not data:
            self._open(data, mistakes=mistakes)
            return
        self._show_only(MISTAKES, jobs.mistakes_in(data, mistakes))
        self._set(color=MISTAKES)

    def _go_to(self) -> None:
        index = controls.number_in(self._jump.value, "“Go to record”")
        if index is None or self.records is None:
            return
        if index not in self.records.indices:
            raise WorkbenchError(
                f"There is no record {index} here. They go up to {self.records.indices.max(initial=0):,}."
            )
        if self.shown is None or index not in self.shown.indices:  # the filters hide it
            self._set(**_NO_FILTERS)
        self._jump.value = ""
        self._turn_to("Image")
        self._filter(lambda: self._grid.go_to(int(np.argmax(self.shown.indices == index))))  # type: ignore[union-attr]

    def _select(self) -> None:
        self._selecting.cancel()
        if self.shown is not None and (position := self._grid.cursor) is not None:
            details = partial(examples.details, self._state, position)
            self._selecting.submit(lambda _: details(), partial(setattr, self._details, "value"))

    def _selected(self) -> Dataset:
        assert self.shown is not None
        return self.shown.select(self.shown.indices[self._grid.selected])

    def _suggestion(self, index: int) -> str | None:
        remarks = self._state.shown.remarks if self._state.shown else {}
        return remarks[index].suggestion if index in remarks else None

    def _decided(self) -> None:
        """The list that is on the screen stays as it is, so that no image moves away under the next key."""
        assert self.records is not None
        decided = Subset.of(self.records.select(list(self._review.made)))
        self._set(subsets={**self._state.subsets, DECIDED: decided}, written="")

    def _lasso(self, positions: np.ndarray) -> None:
        if self.records is None or not self._state.space:
            return
        if len(positions):
            self._show_only(LASSOED, Subset.of(self.records.select(self._state.space.data.indices[positions])))
        elif self._state.subset == LASSOED:
            self._set(subset=None)
            self._filter()

    def _tile_on_map(self, position: int) -> Tile:
        assert self._state.space is not None
        return examples.tiles(self._state, [int(self._state.space.data.indices[position])], {}, 128)[0]

    def _find_similar(self) -> None:
        data, space = self.records, self._state.space
        assert data is not None and space is not None and self.shown is not None and self._grid.cursor is not None
        index = int(self.shown.indices[self._grid.cursor])
        found = data._remarked(space.similar(index, _SIMILAR)._remarks)
        self._show_only(SIMILAR, Subset(found, f"space.similar({index}, count={_SIMILAR})"))

    # Long jobs

    def _run(self, work: Callable[..., Any], then: Callable[[Any], None]) -> None:
        def stopped(error: Exception) -> None:
            if isinstance(error, Cancelled) and self.records is data:
                self._set(verdict=markup.notice("Cancelled.", "info"))

        data = self.records
        self._set(verdict="")
        self._meter.begin("Starting…")
        self._working.submit(lambda progress: work(data, progress=progress), then, otherwise=stopped)

    def _stop(self) -> None:
        for lane in (self._opening, self._reopening, self._working):
            lane.cancel()

    def _run_audit(self) -> None:
        earlier = {finding.kind for finding in self._state.findings or ()}

        def show(changes: jobs.Changes) -> None:
            others = {name: one for name, one in self._state.subsets.items() if name not in earlier}
            self._set(**changes | {"subsets": others | changes["subsets"]})
            if self._state.subset in earlier:
                self._set(subset=self._state.subset if self._state.subset in changes["subsets"] else None)
                self._filter()
            self._turn_to("Findings")

        self._run(partial(jobs.audited, space=self._state.space), show)

    def _run_explore(self) -> None:
        def show(changes: jobs.Changes) -> None:
            self._set(**changes | {"subsets": {**self._state.subsets, **changes["subsets"]}})
            self._turn_to("Map")
            self._filter()

        self._run(jobs.explored, show)

    def _run_verify(self) -> None:
        self._run(jobs.verified, lambda changes: self._set(**changes))

    def _write(self) -> None:
        assert self.records is not None
        everything, out, decisions = self.records._whole(), self._state.out, self._review.to_apply()
        options: dict[str, Any] = {"skip_bad": True} | ({"layout": "keep"} if isinstance(everything, Records) else {})
        replacing: dict[str, Any] = {"overwrite": True} if self._state.overwrite else {}

        def lines(source: str, more: Mapping[str, Any]) -> list[str]:
            converting = call("wb.convert", source, repr(out), "decisions=decisions", **options, **more)
            return [f"decisions = wb.{decisions!r}", f"records = {converting}"]

        def show(clean: Records) -> None:
            self._set(written=markup.notice(f"Written to {out}. {clean._summary()}", "success"), overwrite=False)
            self._set(applied=tuple(lines(repr(everything._origin), replacing)))
            self._on_applied(everything, clean, lines("records", {"overwrite": True}))

        def stopped(error: Exception) -> None:
            if isinstance(error, Cancelled):
                self._set(written=markup.notice("Cancelled. Nothing was written.", "info"))

        self._set(written="")
        self._apply_meter.begin("Starting…")
        work = partial(convert, everything, out, decisions=decisions, **options, **replacing)
        self._writing.submit(lambda progress: work(progress=progress), show, otherwise=stopped, writes=True)

    def _on_opened(self, data: Dataset) -> None:
        """For the Workbench."""

    def _on_applied(self, data: Dataset, clean: Dataset, lines: list[str]) -> None:
        """For the Workbench. `lines` make `clean` from `data`, under the name `records`, as often as they are run."""

    # The view

    def _turn_to(self, page: str) -> None:
        self._pane.selected_index = _PAGES.index(page)

    def _has_changed(self, part: str, *inputs: object) -> bool:
        earlier, self._drawn[part] = self._drawn.get(part), inputs
        return earlier is None or any(one is not other for one, other in zip(earlier, inputs, strict=True))

    def _show(self, state: BrowserState) -> None:
        data, bound = state.records, self._bound
        prompt = markup.paragraph("Type a path and press Enter, or browse to one.", muted=True)
        self._summary.value = state.summary if data is not None or self._picker.path.value else prompt
        self._verdict.value, self._written.value, self._charts.value = state.verdict, state.written, state.charts
        self._report.value = state.report or markup.paragraph(
            "Press Audit to look for copies and poor images.", muted=True
        )
        if self._has_changed("choices", data, state.subsets):
            self._show_choices(state)
        self._show_grid(state)
        if (
            self._has_changed("map", state.map, state.color, state.shown, state.subsets.get(state.color))
            and state.map
            and state.space
        ):
            is_in_grid = np.isin(state.space.data.indices, self.shown.indices if self.shown is not None else ())
            self._scatter.show(state.map.points, state.coloring(), is_in_grid)
        self._review.refresh(has_selection=len(self._grid.selected) > 0)

        is_busy = any(lane.is_busy for lane in (self._opening, self._reopening, self._working))
        self._audit.disabled = self._verify.disabled = is_busy
        self._explore.disabled = is_busy or state.space is not None or data is None or not data._has_images
        self._similar.disabled = self._grid.cursor is None
        self._apply.disabled = self._writing.is_busy or not self._review.has_changes
        schema = data._catalog.schema if data is not None else None
        for widget, is_shown in (
            (self._body, data is not None),
            (self._tools, data is not None),
            (self._verify, isinstance(data, Records)),
            (self._cancel, is_busy),
            (self._meter, is_busy),
            (self._cancel_apply, self._writing.is_busy),
            (self._apply_meter, self._writing.is_busy),
            (self._similar, state.space),
            (self._map, state.map),
            (self._map_hint, not state.map),
            (bound["draw_boxes"], schema and schema.box_keys),
            (bound["draw_masks"], schema and schema.mask_key),
            (self._reading_fold, isinstance(data, Records) or (data is None and self._picker.path.value)),
        ):
            controls.show(widget, is_shown)

    def _show_choices(self, state: BrowserState) -> None:
        data, bound = state.records, self._bound
        subsets = [(f"{name} ({len(one.data):,})", name) for name, one in state.subsets.items()]
        controls.set_options(bound["subset"], [_ALL, *subsets])
        controls.set_options(bound["color"], state.colors())
        if self._has_changed("filters", data):
            splits, classes = ((), ()) if data is None else (data.splits, data._catalog.classes.names)
            for name, first, names in (
                ("split", _ALL, splits),
                ("class_name", _ALL, classes),
                ("column", ("nothing", None), state.column_names),
            ):
                controls.set_options(bound[name], [first, *((one, one) for one in names)])
                bound[name].disabled = not names
            bound["filename"].disabled = data is None or data._catalog.schema.filename_key is None

    def _show_grid(self, state: BrowserState) -> None:
        is_new = self._has_changed("examples", state.shown)
        looks = (state.shown, state.columns, state.draw_boxes, state.draw_masks, self._review.made)
        if self._has_changed("tiles", *looks):
            self._grid.columns = state.columns
            content = examples.content(state, self._review.made) if state.shown else NOTHING
            self._grid.show(content, same_examples=not is_new)
        if self._grid.cursor is None:
            self._details.value = examples.HINT
        if self.shown is None:
            self._count.value = markup.paragraph("Filtering…", muted=True)
        else:
            selected = f", {count:,} selected" if (count := len(self._grid.selected)) else ""
            self._count.value = markup.paragraph(counted(len(self.shown), self.shown._catalog.NOUN) + selected)

    def _sketch(self) -> Sketch | None:
        if self._state.map and _PAGES[self._pane.selected_index or 0] == "Map":
            return Sketch(self._state.map, type(self._state.map).plot)
        return self._grid.sketch()
